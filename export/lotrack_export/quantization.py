"""Static INT8 quantization of graphs, for CPUs."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from .partition import CROP_TENSORS
from .tracing import Arrays

MAX_QUANTIZED_WEIGHT = 64  # the largest magnitude of a 7-bit weight


class CalibrationReader(CalibrationDataReader):  # type: ignore[misc]
    """Supplies a graph's calibration inputs to onnxruntime's quantizer."""

    def __init__(self, calibration_inputs: Iterable[Arrays]) -> None:
        self._calibration_inputs = iter(calibration_inputs)

    def get_next(self) -> Arrays | None:
        return next(self._calibration_inputs, None)


def quantize_model(model: onnx.ModelProto, calibration_inputs: list[Arrays]) -> onnx.ModelProto:
    """Return the INT8 variant of `model`, which takes its crop as uint8.

    Args:
        model: An FP32 graph.
        calibration_inputs: The inputs that determine the activation ranges. Their crops must span 0 to 255, so that
            the crop's quantization scale is 1.
    """
    float_weights = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_path = Path(temporary_directory, "int8.onnx")
        logging.disable(logging.WARNING)  # the quantizer logs advice to the root logger on every call
        try:
            quantize_static(
                model,
                output_path,
                CalibrationReader(calibration_inputs),
                QuantFormat.QOperator,
                nodes_to_quantize=_select_nodes_to_quantize(model.graph),
                per_channel=True,
                reduce_range=True,  # 7-bit weights, because AVX2 sums pairs of products in 16 bits
                activation_type=QuantType.QUInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        quantized_model = onnx.load(output_path)
    _apply_error_diffusion(quantized_model.graph, float_weights)
    _convert_crop_input_to_uint8(quantized_model.graph)
    return quantized_model


def cast_crops_to_uint8(inputs: Arrays) -> Arrays:
    """Convert the inputs of an FP32 graph to those of its INT8 variant."""
    return {name: value.astype(np.uint8) if name in CROP_TENSORS else value for name, value in inputs.items()}


def _select_nodes_to_quantize(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the convolutions, and of the nodes between them that would otherwise need dequantization."""
    node_names = []
    quantized_tensors: set[str] = set()
    for node in graph.node:
        if node.op_type == "Conv" or (node.op_type in ("Add", "Relu", "Concat") and node.input[0] in quantized_tensors):
            node_names.append(node.name)
            quantized_tensors.update(node.output)
    return node_names


def _apply_error_diffusion(graph: onnx.GraphProto, float_weights: Arrays) -> None:
    """Requantize the convolution weights in place, carrying each weight's rounding error over to the next.

    Adjacent weights multiply correlated inputs, so their errors then largely cancel.
    """
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "QLinearConv":
            weight_tensor, scale_tensor = (initializers[name] for name in node.input[3:5])
            weights = float_weights[weight_tensor.name.removesuffix("_quantized")]
            rounded_sums = (weights.reshape(len(weights), -1) / to_array(scale_tensor)[:, None]).cumsum(1).round()
            quantized_weights = np.diff(rounded_sums, prepend=0).clip(-MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_WEIGHT)
            weight_tensor.CopyFrom(
                from_array(quantized_weights.astype(np.int8).reshape(weights.shape), weight_tensor.name)
            )


def _convert_crop_input_to_uint8(graph: onnx.GraphProto) -> None:
    """Make the graph's crop input uint8, in place, and remove the node that quantized it with a scale of 1.

    A subtraction of the mean pixel value before that node is removed too, because the zero point equals that value.
    """
    for tensor in graph.input:
        if tensor.name in CROP_TENSORS:
            tensor.type.tensor_type.elem_type = onnx.TensorProto.UINT8
            for node in graph.node:  # in topological order
                if node.op_type in ("Sub", "QuantizeLinear"):
                    is_last_node = node.op_type == "QuantizeLinear"
                    node.op_type = "Identity"
                    del node.input[1:]
                    if is_last_node:
                        break
            del graph.value_info[:]  # the inferred types of the tensors before that node are now wrong
