from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from lotrack import Tracker
from lotrack.console.extras import MIN_PYTHON_VERSIONS
from lotrack.manifest import DEFAULT_MODEL, list_shipped_models, load_manifest
from lotrack.media.synthetic import generate_demo_frames
from lotrack_export import partition, validation
from lotrack_export.cli import main
from lotrack_export.operators import find_incompatibilities
from lotrack_export.quantization import MAX_QUANTIZED_WEIGHT, quantize_model

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def track_demo_sequence(model):
    """Return the boxes of the 15 frames after the first."""
    frames = generate_demo_frames()
    with Tracker(model, "cpu") as tracker:
        tracker.init(*next(frames)[:2])
        return [tracker.update(image).box for image, _, _ in islice(frames, 15)]


def get_program_bindings(manifest):
    """Return each program's graphs and buffers without tensor names, which are fixed when a graph is exported."""
    return {
        name: [(call.graph, list(call.buffers.values())) for call in calls] for name, calls in manifest.programs.items()
    }


def make_single_node_model(node, shape, initializers=()):
    """Return an opset 11 model with the input `x` and the output `y`."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph([node], "", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)


@pytest.mark.parametrize("name", list_shipped_models())
def test_shipped_model_matches_export_of_shipped_checkpoint(tmp_path, image_dataset, name, without_int8):
    assert main([name, str(tmp_path / "model"), "--data", str(image_dataset)]) == 0
    exported, shipped = load_manifest(tmp_path / "model"), load_manifest(name)
    assert exported.buffers == shipped.buffers
    assert get_program_bindings(exported) == get_program_bindings(shipped)
    assert (exported.matcher, exported.tracking) == (shipped.matcher, shipped.tracking)
    assert list(exported.int8_graphs) == list(shipped.int8_graphs)
    assert np.allclose(track_demo_sequence(tmp_path / "model"), track_demo_sequence(name), atol=0.05)


def test_format_1_checkpoint_exports(tmp_path):
    assert main([str(STORED_DIRECTORY / "checkpoint-format-1.pt"), str(tmp_path / "model")]) == 0
    expected_boxes = track_demo_sequence(STORED_DIRECTORY / "model-format-1")
    assert np.allclose(track_demo_sequence(tmp_path / "model"), expected_boxes, atol=3)


def test_int8_graph_outside_tolerance_is_rejected(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(validation, "INT8_TOLERANCE", 0.001)
    assert main([DEFAULT_MODEL, str(tmp_path / "model")]) == 1
    assert "in INT8 differs from PyTorch" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_weight_rounding_errors_cancel_on_constant_input():
    weights = np.full((1, 4, 3, 3), 0.4, np.float32)  # rounded independently, each would be 0
    weights[0, 0, 0, 0] = MAX_QUANTIZED_WEIGHT  # makes the quantization scale 1
    conv = helper.make_node("Conv", ["x", "w"], ["y"], "conv")
    model = make_single_node_model(conv, None, [onnx.numpy_helper.from_array(weights, "w")])
    inputs = [{"x": np.ones_like(weights)}]
    ((output,),) = validation.run_onnx_model(quantize_model(model, inputs), inputs)
    assert output.item() == pytest.approx(weights.sum(), abs=0.5)


@pytest.mark.parametrize("name", list_shipped_models())
def test_shipped_graphs_use_supported_onnx_subset(name):
    for graph in load_manifest(name).graphs.values():
        assert find_incompatibilities(onnx.load(graph.path)) == []


def test_default_search_program_has_at_most_35_convolutions():
    manifest = load_manifest()
    graphs = [onnx.load(manifest.graphs[call.graph].path).graph for call in manifest.programs["search"]]
    assert 10 < sum(node.op_type == "Conv" for graph in graphs for node in graph.node) <= 35


@pytest.mark.parametrize(
    "node, expected_text",
    [
        (helper.make_node("Exp", ["x"], ["y"]), "operator Exp"),
        (helper.make_node("Softmax", ["x"], ["y"], axis=1), "last axis"),
        (helper.make_node("Conv", ["x", "x"], ["y"]), "kernel"),
    ],
)
def test_unsupported_node_is_reported(node, expected_text):
    (message,) = find_incompatibilities(make_single_node_model(node, (1, 1, 1, 1)))
    assert expected_text in message


def test_export_that_differs_from_pytorch_is_rejected(tmp_path, monkeypatch, capsys):
    make_interleaved_backbone = partition.make_interleaved_backbone

    def make_perturbed_backbone(backbone, stem_conv_name):
        backbone = make_interleaved_backbone(backbone, stem_conv_name)
        backbone.get_parameter("stem.0.0.weight").data *= 1.01
        return backbone

    monkeypatch.setattr(partition, "make_interleaved_backbone", make_perturbed_backbone)
    assert main([DEFAULT_MODEL, str(tmp_path / "model")]) == 1
    assert "differs from PyTorch" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_unsupported_python_version_prints_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(MIN_PYTHON_VERSIONS, "train", (4, 0))
    assert main([DEFAULT_MODEL, str(tmp_path / "model")]) == 2
    assert capsys.readouterr().err == "lo-export: the [train] extra needs Python 4.0 or later\n"


def test_replace_rejects_directory_without_manifest(tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    assert main([DEFAULT_MODEL, str(tmp_path), "--replace"]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_existing_model_is_overwritten_only_with_replace(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    assert main(["bobby", str(tmp_path)]) == 2
    assert (tmp_path / "manifest.json").read_text() == "{}"
    assert main(["bobby", str(tmp_path), "--replace"]) == 0
    assert load_manifest(tmp_path).architecture == "bobby"
