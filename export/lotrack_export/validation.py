"""Comparison of exported graphs with PyTorch.

Each `validate_*` function returns the error that it measured, and raises `LoTrackError` if that exceeds the tolerance.
"""

from collections.abc import Iterable

import numpy as np
import onnx
import onnxruntime
from torch import Tensor

from lotrack.backends.validation import compute_relative_error
from lotrack.errors import LoTrackError

from .operators import find_incompatibilities
from .partition import ExportPlan, Subgraph, Tensors
from .quantization import cast_crops_to_uint8
from .tracing import Arrays, Trace, select_arrays

FP32_TOLERANCE = 1e-4  # largest absolute error, relative to the output's largest magnitude, or to 1 if that is less
INT8_TOLERANCE = 0.2  # RMS error, relative to the output's standard deviation


def validate_partition(plan: ExportPlan, graph_name: str, traces: list[Trace], expected_outputs: list[Tensor]) -> float:
    """Compare the first output of a graph in each of `traces` with that of the unpartitioned network."""
    output_name = plan.subgraphs[graph_name].output_names[0]
    pairs = [
        (trace[graph_name][output_name].numpy(), expected.numpy())
        for trace, expected in zip(traces, expected_outputs, strict=True)
    ]
    return _validate_fp32_outputs("the partitioned network", pairs)


def validate_fp32_graph(name: str, model: onnx.ModelProto, subgraph: Subgraph, traced_tensors: list[Tensors]) -> float:
    """Compare `model` with the tensors traced for `subgraph`. Also rejects ONNX that the Nano cannot parse."""
    if incompatibilities := find_incompatibilities(model):
        raise LoTrackError(f"graph {name!r} would not run on the Jetson Nano: {'; '.join(incompatibilities)}")
    results = run_onnx_model(model, (select_arrays(tensors, subgraph.input_names) for tensors in traced_tensors))
    pairs = [
        (actual, tensors[output_name].numpy())
        for outputs, tensors in zip(results, traced_tensors, strict=True)
        for actual, output_name in zip(outputs, subgraph.output_names, strict=True)
    ]
    return _validate_fp32_outputs(f"graph {name!r}", pairs)


def validate_int8_graph(name: str, model: onnx.ModelProto, subgraph: Subgraph, traced_tensors: list[Tensors]) -> float:
    """Compare the quantized `model` with the FP32 tensors traced for `subgraph`."""
    inputs = (cast_crops_to_uint8(select_arrays(tensors, subgraph.input_names)) for tensors in traced_tensors)
    results = run_onnx_model(model, inputs)
    output_errors = []
    for index, output_name in enumerate(subgraph.output_names):
        actual = np.array([outputs[index] for outputs in results])
        expected = np.array([tensors[output_name].numpy() for tensors in traced_tensors])
        output_errors.append(np.sqrt(np.mean((actual - expected) ** 2)) / np.std(expected))
    error = float(np.max(output_errors))
    _check_tolerance(f"graph {name!r} in INT8", error, INT8_TOLERANCE)
    return error


def run_onnx_model(model: onnx.ModelProto, inputs: Iterable[Arrays]) -> list[list[np.ndarray]]:
    """Run `model` on the CPU once for each of `inputs`. Returns each run's outputs, in the graph's order."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only: an INT8 graph may keep a constant that it no longer uses
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return [session.run(None, arrays) for arrays in inputs]


def _validate_fp32_outputs(description: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    error = compute_relative_error(pairs, min_scale=1.0)
    _check_tolerance(description, error, FP32_TOLERANCE)
    return error


def _check_tolerance(description: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:  # also rejects NaN
        raise LoTrackError(
            f"{description} differs from PyTorch by {error:.2g} (tolerance {tolerance:g}); nothing was written"
        )
