"""Model directories of older formats, as stored in tests/stored. No test here depends on a shipped model."""

from pathlib import Path

import pytest
from model_helpers import copy_model_directory, edit_document, get_error_message, read_document
from sequences import compute_success_rate, make_sequence, track_sequence

from lotrack.manifest import compute_sha256, load_manifest
from lotrack.tracker import resolve_configs

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
FORMAT_1 = "model-format-1"
FORMAT_2 = "model-format-2"  # the earlier layout, with two graphs for the small search
RELEASED_EDGE = "model-format-2-released/lightocean-edge"
RELEASED_LIGHTOCEAN = "model-format-2-released/lightocean"
RELEASED_BOBBY = "model-format-2-released/bobby"
EDGE_MODELS = [FORMAT_1, FORMAT_2, RELEASED_EDGE]
ALL_MODELS = [*EDGE_MODELS, RELEASED_LIGHTOCEAN, RELEASED_BOBBY]

# (old key, new key, edited value). The values are distinct and none is a default, so a swapped key fails the test.
TRACKING_EDITS = [
    ("keep", "max_cost_tracking", 5.1),
    ("regain", "max_cost_coasting", 1.2),
    ("confirm", "max_cost_redetection", 2.3),
    ("clutter_cost", "clutter_weight", 0.4),
    ("confirm_frames", "min_hits", 4),
    ("least", "min_logit", -2.1),
    ("hint", "weak_candidate_logit", -3.2),
    ("rival", "min_reinit_logit", 1.7),
    ("doubt", "drift_logit_threshold", 0.8),
    ("colour_weight", "color_weight", 5.5),
    ("distance_cost", "distance_weight", 1.3),
    ("coast_frames", "max_coasting_frames", 9),
    ("search_crops", "redetection_crops_per_frame", 3),
    ("eager_frames", "redetection_backoff_frames", 70),
    ("trust", "confidence_bias", 0.9),
    ("trust_first", "confidence_verification_weight", 0.7),
    ("trust_latest", "confidence_candidate_weight", 0.15),
    ("flow_frames", "max_skipped_frames", 2),
    ("size_rate", "size_update_rate", 0.33),
]
EDGE_MATCHER_EDITS = [
    ("target_size", "target_size_in_crop", 48),
    ("first_cell", "grid_offset", 2.5),
    ("window", "window_penalty", 6.5),
    ("refresh_frames", "template_update_interval", 8),
    ("refresh_evidence", "template_update_min_logit", 0.25),
]
MATCHER_EDITS = {
    **dict.fromkeys(EDGE_MODELS, EDGE_MATCHER_EDITS),
    RELEASED_LIGHTOCEAN: [
        ("first_cell", "grid_offset", 1.0),
        ("size_penalty", "size_penalty", 0.07),
        ("window", "window_influence", 0.3),
        ("refresh_frames", "template_update_interval", 90),
        ("refresh_confidence", "template_update_min_confidence", 0.6),
        ("retry_frames", "template_retry_interval", 7),
    ],
    RELEASED_BOBBY: [
        ("target_size", "target_size_in_crop", 60),
        ("refresh_frames", "template_update_interval", 12),
        ("refresh_confidence", "template_update_min_confidence", 0.6),
    ],
}

COMMON_PROGRAMS = {"init", "search", "search_initial", "verify"}
EXPECTED_PROGRAMS = {
    FORMAT_1: COMMON_PROGRAMS | {"update_template", "renew", "restore"},  # the last two are no longer run
    FORMAT_2: COMMON_PROGRAMS | {"update_template", "search_small", "verify_small"},
    RELEASED_EDGE: COMMON_PROGRAMS | {"update_template", "search_small", "verify_small"},
    RELEASED_LIGHTOCEAN: COMMON_PROGRAMS | {"update_template"},
    RELEASED_BOBBY: COMMON_PROGRAMS | {"update_exemplar_1", "update_exemplar_2", "update_exemplar_3"},
}


def make_occlusion_sequence():
    """The target is invisible on frames 20 to 29."""
    return make_sequence(60, lambda index: None if 20 <= index < 30 else (100 + 4 * index, 180))


@pytest.mark.parametrize("name", EDGE_MODELS)
def test_stored_model_tracks_and_redetects_target(name):
    rows = track_sequence(make_occlusion_sequence(), model=STORED_DIRECTORY / name)
    assert compute_success_rate(rows[:19] + rows[45:]) == 1


@pytest.mark.parametrize("name", [RELEASED_LIGHTOCEAN, RELEASED_BOBBY])
def test_stored_paper_model_tracks_with_template_updates(tmp_path, name):
    directory = copy_model_directory(STORED_DIRECTORY / name, tmp_path)
    with edit_document(directory) as document:
        document["settings"]["refresh_frames"] = 2
    rows = track_sequence(make_sequence(10, lambda index: (100 + 4 * index, 180)), model=directory)
    assert compute_success_rate(rows) == 1


@pytest.mark.parametrize("name", ALL_MODELS)
def test_migration_preserves_every_graph_buffer_and_binding(name):
    document, manifest = read_document(STORED_DIRECTORY / name), load_manifest(STORED_DIRECTORY / name)
    assert set(manifest.programs) == EXPECTED_PROGRAMS[name]
    # Migration preserves order, which pairs each old name with its new name.
    graph_names, buffer_names = (
        dict(zip(document["graphs"], manifest.graphs)),
        dict(zip(document["buffers"], manifest.buffers)),
    )
    for old_name, entry in document["graphs"].items():
        graph, int8_graph = manifest.graphs[graph_names[old_name]], manifest.int8_graphs.get(graph_names[old_name])
        assert (graph.path.name, graph.reference_path.name) == (entry["file"], entry["reference"])
        assert (int8_graph and int8_graph.path.name) == entry.get("int8", {}).get("file")
    for old_name, entry in document["buffers"].items():
        expected_role = entry["role"].replace("target", "state")
        assert manifest.buffers[buffer_names[old_name]] == (tuple(entry["shape"]), expected_role, entry["pixels"])
    expected_programs = [
        [
            (graph_names[call["graph"]], {tensor: buffer_names[buffer] for tensor, buffer in call["buffers"].items()})
            for call in calls
        ]
        for calls in document["programs"].values()
    ]
    assert list(manifest.programs.values()) == expected_programs


@pytest.mark.parametrize("name", EDGE_MODELS)
def test_no_old_graph_or_buffer_name_remains(name):
    manifest = load_manifest(STORED_DIRECTORY / name)
    words = {word for key in [*manifest.graphs, *manifest.buffers] for word in key.split("_")}
    assert not words & {"glance", "first", "mixer", "layout"}


@pytest.mark.parametrize("name", ALL_MODELS)
def test_edits_to_old_keys_reach_the_configs(tmp_path, name):
    directory = copy_model_directory(STORED_DIRECTORY / name, tmp_path)
    with edit_document(directory) as document:
        assert set(document["following"]) <= {old_key for old_key, _, _ in TRACKING_EDITS}
        document["following"].update({old_key: value for old_key, _, value in TRACKING_EDITS})
        document["settings"].update({old_key: value for old_key, _, value in MATCHER_EDITS[name]})
    for config, edits in zip(resolve_configs(load_manifest(directory)), (TRACKING_EDITS, MATCHER_EDITS[name])):
        assert {key: getattr(config, key) for _, key, _ in edits} == {key: value for _, key, value in edits}


@pytest.mark.parametrize("name", EDGE_MODELS)
def test_edit_that_disables_redetection_takes_effect(tmp_path, name):
    directory = copy_model_directory(STORED_DIRECTORY / name, tmp_path)
    with edit_document(directory) as document:
        document["following"]["search_crops"] = 0
    rows = track_sequence(make_occlusion_sequence(), model=directory)
    assert {result.state for result, _ in rows[45:]} == {"lost"}


def test_loading_does_not_modify_the_directory(tmp_path):
    directory = copy_model_directory(STORED_DIRECTORY / FORMAT_1, tmp_path)
    expected_hashes = {path: compute_sha256(path) for path in directory.iterdir()}
    load_manifest(directory)
    assert {path: compute_sha256(path) for path in directory.iterdir()} == expected_hashes


@pytest.mark.parametrize(
    "section, key, expected_text",
    [
        ("following", "kep", "'kep'"),
        ("following", "max_cost_tracking", "both 'keep' and its new name 'max_cost_tracking'"),
        ("settings", "sagging", "'sagging'"),  # ignored in format 1 only
    ],
)
def test_key_that_would_have_no_effect_is_rejected(tmp_path, section, key, expected_text):
    directory = copy_model_directory(STORED_DIRECTORY / FORMAT_2, tmp_path)
    with edit_document(directory) as document:
        document[section][key] = 1.0
    assert expected_text in get_error_message(directory)
