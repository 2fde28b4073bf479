import pytest
from model_helpers import copy_model_directory, edit_document, get_error_message, read_document
from sequences import compute_success_rate, make_sequence, track_sequence

from lotrack.config_schema import get_overrides
from lotrack.manifest import DEFAULT_MODEL, FORMAT_VERSION, SHIPPED_MODELS_DIRECTORY, list_shipped_models, load_manifest
from lotrack.tracker import resolve_configs


@pytest.fixture
def model_directory(tmp_path):
    return copy_model_directory(SHIPPED_MODELS_DIRECTORY / DEFAULT_MODEL, tmp_path)


def test_copy_with_byte_order_mark_and_crlf_line_endings_loads(model_directory):
    path = model_directory / "manifest.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert compute_success_rate(track_sequence(make_sequence(10), model=model_directory)) == 1


@pytest.mark.parametrize("name", list_shipped_models())
def test_shipped_manifest_has_current_format_and_only_overrides(name):
    manifest = load_manifest(name)
    tracking_config, matcher_config = resolve_configs(manifest)
    assert read_document(manifest.directory)["format"] == FORMAT_VERSION
    assert manifest.tracking == get_overrides(tracking_config)
    assert manifest.matcher == get_overrides(matcher_config)


def test_overrides_in_manifest_are_applied(model_directory):
    with edit_document(model_directory) as document:
        document["tracking"]["max_coasting_frames"] = 11
        document["matcher"]["template_update_interval"] = 12
    tracking_config, matcher_config = resolve_configs(load_manifest(model_directory))
    assert (tracking_config.max_coasting_frames, matcher_config.template_update_interval) == (11, 12)


def test_unknown_model_name_error_lists_shipped_models():
    assert DEFAULT_MODEL in get_error_message("lightocean-egde")


def test_unsupported_format_error_names_supported_formats(model_directory):
    with edit_document(model_directory) as document:
        document["format"] = 7
    assert "format 7, but this release reads formats 1 to 3" in get_error_message(model_directory)


@pytest.mark.parametrize("filename", ["manifest.json", "fusion_heads.onnx"])
def test_truncated_or_missing_file_is_named(model_directory, filename):
    path = model_directory / filename
    path.write_bytes(path.read_bytes()[:900])
    assert f"{filename} is corrupt" in get_error_message(model_directory)
    path.unlink()
    assert filename in get_error_message(model_directory)


@pytest.mark.parametrize("text", ["[]", "null", '"text"', "{}", '{"format": []}', '{"format": 2}'])
def test_json_that_is_not_a_manifest_is_rejected(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    assert "manifest.json" in get_error_message(tmp_path)


DELETE = object()


@pytest.mark.parametrize(
    "key_path, value, expected_text",
    [
        (["graphs"], DELETE, "missing key 'graphs'"),
        (["architecture"], "other", "'other'"),
        (["following"], {"keep": 4.0}, "'following' is named 'tracking'"),
        (["sha256", "fusion_heads.onnx"], DELETE, "no entry for 'fusion_heads.onnx'"),
        (["programs", "update_template"], DELETE, "update_template"),
        (["programs", "search_small"], DELETE, "search_small"),
        (["programs", "verify", 0, "graph"], "other", "undefined graph 'other'"),
        (["programs", "verify", 0, "buffers", "maps"], DELETE, "does not bind tensor 'maps'"),
        (["programs", "verify", 0, "buffers", "maps"], "other", "undefined buffer 'other'"),
        (["buffers", "maps", "shape"], [1, 6, 99], "buffer 'maps' has shape (1, 6, 99)"),
        (["buffers", "maps", "shape"], [1, "6"], "expected positive integers"),
        (["buffers", "template", "role"], "target", "role 'target'"),
        (["matcher", "small_search_size"], 96, "small_search_size=96"),
        (["matcher", "search_size"], 192, "search_size=192"),
        (["matcher", "stride"], 0, "stride"),
        (["matcher", "stride"], DELETE, "stride"),
        (["matcher", "window_penalty"], "wide", "window_penalty"),
        (["tracking"], [], "'tracking' must be a JSON object"),
        (["tracking", "max_cost_traking"], 0.5, "max_cost_traking"),
        (["tracking", "max_cost_tracking"], float("nan"), "max_cost_tracking"),
        (["tracking", "redetection_crops_per_frame"], 1.5, "redetection_crops_per_frame"),
    ],
)
def test_invalid_manifest_error_names_file_and_key(model_directory, key_path, value, expected_text):
    with edit_document(model_directory) as container:
        for key in key_path[:-1]:
            container = container[key]
        if value is DELETE:
            del container[key_path[-1]]
        else:
            container[key_path[-1]] = value
    message = get_error_message(model_directory)
    assert str(model_directory / "manifest.json") in message
    assert expected_text in message
