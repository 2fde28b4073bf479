"""The build code on a real parser and builder: TensorRT-RTX, which has TensorRT 11's API and builds without a GPU."""

import pytest

from lotrack.backends.tensorrt import make_engine_spec
from lotrack.manifest import list_shipped_models, load_manifest
from lotrack_engines import EngineError, TensorRtApi
from lotrack_engines.build_process import build_plan_in_subprocess

trt = pytest.importorskip("tensorrt_rtx")
onnx = pytest.importorskip("onnx")


@pytest.mark.parametrize(
    "model, graph_name", [(model, name) for model in list_shipped_models() for name in load_manifest(model).graphs]
)
def test_shipped_graph_builds_in_both_precisions(model, graph_name, monkeypatch, capfd):
    spec = make_engine_spec(load_manifest(model), graph_name)
    builds = []  # (I/O tensors, whether any layer computes in FP16)
    original_build = trt.Builder.build_serialized_network

    def record_build(builder, network, config):
        tensors = [network.get_input(index) for index in range(network.num_inputs)]
        tensors += [network.get_output(index) for index in range(network.num_outputs)]
        layer_dtypes = {network.get_layer(index).get_output(0).dtype for index in range(network.num_layers)}
        io_tensors = {tensor.name: (tuple(tensor.shape), tensor.dtype) for tensor in tensors}
        builds.append((io_tensors, trt.DataType.HALF in layer_dtypes))
        return original_build(builder, network, config)

    monkeypatch.setattr(trt.Builder, "build_serialized_network", record_build)
    assert all(TensorRtApi(trt).build_plan(spec, precision) for precision in ("FP16", "FP32"))
    expected_tensors = {
        name: (shape, trt.uint8 if name in spec.pixel_inputs else trt.float32) for name, shape in spec.shapes.items()
    }
    assert builds == [(expected_tensors, True), (expected_tensors, False)]
    assert not capfd.readouterr().out


def test_graph_builds_in_child_process(caplog, capfd):
    manifest = load_manifest()
    spec = make_engine_spec(manifest, manifest.programs["search"][0].graph)
    assert build_plan_in_subprocess(TensorRtApi(trt), spec, "FP16")
    assert not caplog.messages and not capfd.readouterr().out


def test_parse_error_is_one_line_with_the_cause(tmp_path):
    manifest = load_manifest()
    spec = make_engine_spec(manifest, manifest.programs["search"][0].graph)
    onnx_model = onnx.load(spec.path)
    onnx_model.graph.node[1].op_type = "UnknownOperator"
    onnx.save(onnx_model, tmp_path / "invalid.onnx")
    with pytest.raises(EngineError, match=r"\ATensorRT cannot parse the graph \(.*UnknownOperator.*\)\Z"):
        TensorRtApi(trt).build_plan(spec._replace(path=tmp_path / "invalid.onnx"), "FP32")
