"""Graph changes that TensorRT 8.5 and later accept only in the ONNX file.

The Nano's TensorRT versions need none of them, so the `onnx` package is not required there.
"""

import warnings
from typing import Collection

import onnx

FLOAT16_MIN_POSITIVE = 2.0**-24
FLOAT16_MAX = 65504.0


def convert_to_float16(serialized_model: bytes) -> bytes:
    """Return the model with float16 weights and activations. Its inputs and outputs remain float32."""
    from onnxconverter_common.float16 import convert_float_to_float16  # type: ignore[import-untyped]

    model = onnx.load_from_string(serialized_model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # one is issued for every weight that underflows float16
        model = convert_float_to_float16(model, FLOAT16_MIN_POSITIVE, FLOAT16_MAX, keep_io_types=True)
    return model.SerializeToString()


def convert_inputs_to_uint8(serialized_model: bytes, input_names: Collection[str]) -> bytes:
    """Return the model with the inputs in `input_names` declared as uint8 and cast to float32."""
    model = onnx.load_from_string(serialized_model)
    for tensor in (tensor for tensor in model.graph.input if tensor.name in input_names):
        tensor.type.tensor_type.elem_type = onnx.TensorProto.UINT8
        float_name = f"{tensor.name}/float"
        for node in model.graph.node:
            node.input[:] = [float_name if name == tensor.name else name for name in node.input]
        cast = onnx.helper.make_node("Cast", [tensor.name], [float_name], float_name, to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, cast)
    return model.SerializeToString()
