"""The subset of ONNX that an FP32 graph may use: what the Jetson Nano's TensorRT versions, 7.1 and 8.2, can parse."""

import onnx

OPSET_VERSION = 11
MAX_IR_VERSION = 6

# TensorRT also parses BatchNormalization. It is left out so that an unfolded batch norm is an error.
SUPPORTED_OPERATORS = frozenset(
    """Abs Add AveragePool Cast Clip Concat Constant Conv ConvTranspose Div Expand Flatten Gather Gemm
    GlobalAveragePool GlobalMaxPool HardSigmoid Identity LeakyRelu MatMul Max MaxPool Min Mul Neg Pad Pow PRelu
    ReduceL2 ReduceMax ReduceMean ReduceSum Relu Reshape Resize Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh
    Transpose Unsqueeze""".split()  # noqa: SIM905
)


def find_incompatibilities(model: onnx.ModelProto) -> list[str]:
    """Return one message for each way in which `model` is outside the supported subset."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    operator_names = {node.op_type for node in graph.node}
    messages = [f"unsupported operator {name}" for name in sorted(operator_names - SUPPORTED_OPERATORS)]

    opset_versions = [opset.version for opset in model.opset_import]
    if opset_versions != [OPSET_VERSION] or model.ir_version > MAX_IR_VERSION:
        messages.append(
            f"opsets {opset_versions} with IR version {model.ir_version}, "
            f"expected opset {OPSET_VERSION} with IR version at most {MAX_IR_VERSION}"
        )

    tensors = (*graph.input, *graph.output, *graph.value_info)
    shapes = {tensor.name: [dim.dim_value for dim in tensor.type.tensor_type.shape.dim] for tensor in tensors}
    messages += [f"tensor {name!r} has no static shape" for name, shape in shapes.items() if not all(shape)]

    initializer_names = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] not in initializer_names:
            messages.append(f"Conv {node.name!r} has a non-constant kernel")
        if node.op_type == "Softmax":
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            if axis not in (-1, len(shapes[node.input[0]]) - 1):
                messages.append(f"Softmax {node.name!r} is over axis {axis}, expected the last axis")
    return messages
