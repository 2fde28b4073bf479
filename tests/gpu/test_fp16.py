"""The shipped graphs in FP16: no tensor overflows, and the results stay close to FP32."""

from contextlib import closing
from functools import partial
from itertools import product

import numpy as np
import pytest
from fake_tensorrt import get_cpu_session
from harness import load_demo_sequence, run_tracker, stack_boxes

from lotrack.backends import create_backend
from lotrack.backends.validation import TOLERANCE, compute_reference_error
from lotrack.manifest import list_shipped_models, load_manifest

onnx = pytest.importorskip("onnx")
emulate_fp16 = pytest.importorskip("emulate_fp16")

MAX_MAGNITUDE = 65504 / 4  # the float16 maximum, with a safety factor of 4
# Operators that accumulate. Each maps to the operator that bounds its partial sums when applied to absolute values.
BOUNDING_OPERATORS = {
    "Conv": "Conv",
    "Gemm": "Gemm",
    "MatMul": "MatMul",
    "ReduceSum": "ReduceSum",
    "ReduceMean": "ReduceSum",
}
EXTREME_IMAGE_COUNT = 10


@pytest.fixture(scope="module", params=list_shipped_models())
def model(request):
    return request.param


@pytest.fixture(scope="module")
def fp16_directory(model, tmp_path_factory):
    return emulate_fp16.write_fp16_model(model, tmp_path_factory.mktemp("fp16") / model)


def create_instrumented_session(onnx_path):
    """Return a session that outputs every float tensor, and an upper bound of the partial sums of every reduction."""
    onnx_model = onnx.load(onnx_path)
    graph, tensor_names = onnx_model.graph, emulate_fp16.list_float_tensors(onnx_model)
    for node in [node for node in graph.node if node.op_type in BOUNDING_OPERATORS]:
        bound_name = f"{node.output[0]}/bound"
        abs_names = [f"{bound_name}/{index}" for index in range(len(node.input))]
        graph.node.extend(
            onnx.helper.make_node("Abs", [input_name], [abs_name])
            for input_name, abs_name in zip(node.input, abs_names)
        )
        graph.node.append(onnx.helper.make_node(BOUNDING_OPERATORS[node.op_type], abs_names, [bound_name]))
        graph.node[-1].attribute.extend(node.attribute)
        tensor_names.append(bound_name)
    io_names = {tensor.name for tensor in (*graph.input, *graph.output)}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names if name not in io_names)
    return get_cpu_session(onnx_model.SerializeToString())


def make_extreme_images(shape):
    """Return interleaved BGR crops: black, white, noise, and full-contrast stripes and checkerboards."""
    rows, columns = np.indices(shape[-2:])
    masks = [0 * rows, 0 * rows + 1, np.random.RandomState(0).randint(2, size=rows.shape), columns % 3 == 2]
    masks += [
        (rows // side + is_checkered * columns // (3 * side)) % 2 for side in (1, 4, 16) for is_checkered in (0, 1)
    ]
    assert len(masks) == EXTREME_IMAGE_COUNT
    return [np.broadcast_to(255 * mask, shape).astype(np.float32) for mask in masks]


def test_tensors_and_partial_sums_do_not_approach_overflow(model):
    manifest = load_manifest(model)
    sessions = {name: create_instrumented_session(graph.path) for name, graph in manifest.graphs.items()}
    references = {name: dict(np.load(graph.reference_path)) for name, graph in manifest.graphs.items()}
    images = {name: make_extreme_images(spec.shape) for name, spec in manifest.buffers.items() if spec.accepts_uint8}
    peaks = {}  # by (graph name, tensor name)
    # None selects the reference input.
    for image_index, fill_value in product([None, *range(EXTREME_IMAGE_COUNT)], (None, 0, 1)):
        buffers = {}
        for call in (call for calls in manifest.programs.values() for call in calls):
            inputs = {}
            for tensor_name in manifest.graphs[call.graph].inputs:
                buffer_name, reference = call.buffers[tensor_name], references[call.graph][tensor_name]
                if buffer_name in images:
                    inputs[tensor_name] = reference if image_index is None else images[buffer_name][image_index]
                elif manifest.buffers[buffer_name].role == "input":
                    inputs[tensor_name] = reference if fill_value is None else np.full_like(reference, fill_value)
                else:
                    inputs[tensor_name] = buffers.get(buffer_name, reference)
            session = sessions[call.graph]
            for output, values in zip(session.get_outputs(), session.run(None, inputs)):
                peaks[call.graph, output.name] = np.abs(values).max(initial=peaks.get((call.graph, output.name), 0))
                buffers[call.buffers.get(output.name)] = values
    assert {key: peak for key, peak in peaks.items() if not peak < MAX_MAGNITUDE} == {}


def test_rounding_error_is_below_a_quarter_of_the_tolerance(fp16_directory):
    manifest = load_manifest(fp16_directory)
    with closing(create_backend("cpu", manifest, None)) as backend:
        for name, graph in manifest.graphs.items():
            assert 1e-5 < compute_reference_error(graph, partial(backend.run_graph, name)) < TOLERANCE / 4


def test_fp16_boxes_are_close_to_fp32(model, fp16_directory, without_int8):
    fp32_boxes = stack_boxes(run_tracker(load_demo_sequence(60), "cpu", model=model))
    fp16_boxes = stack_boxes(run_tracker(load_demo_sequence(60), "cpu", model=fp16_directory))
    assert 0 < np.median(np.abs(fp32_boxes - fp16_boxes)) < 0.2
