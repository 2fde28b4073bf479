"""FP16 emulation on a CPU. `python emulate_fp16.py MODEL OUTPUT_DIRECTORY` writes a model directory to benchmark.

onnxruntime casts a float16 graph back to float32, so this module rounds every weight and activation explicitly.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lotrack.manifest import MANIFEST_FILENAME, compute_sha256, load_manifest


def list_float_tensors(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    tensors = (*graph.input, *graph.value_info, *graph.output)
    return [tensor.name for tensor in tensors if tensor.type.tensor_type.elem_type == TensorProto.FLOAT]


def make_rounding_nodes(input_name, output_name):
    return [
        helper.make_node("Cast", [input_name], [f"{output_name}/fp16"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", [f"{output_name}/fp16"], [output_name], to=TensorProto.FLOAT),
    ]


def load_with_fp16_rounding(onnx_path):
    """Return the ONNX model with its weights, inputs and node outputs rounded to float16."""
    model = onnx.load(onnx_path)
    graph, float_names = model.graph, set(list_float_tensors(model))
    for weight in graph.initializer:
        if weight.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(weight).astype(np.float16).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    rounded_inputs = {tensor.name: f"{tensor.name}/rounded" for tensor in graph.input}
    nodes = [node for names in rounded_inputs.items() for node in make_rounding_nodes(*names)]
    for node in graph.node:
        float_outputs = [name for name in node.output if name in float_names]
        node.input[:] = [rounded_inputs.get(name, name) for name in node.input]
        node.output[:] = [f"{name}/exact" if name in float_names else name for name in node.output]
        nodes += [node, *(cast for name in float_outputs for cast in make_rounding_nodes(f"{name}/exact", name))]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


def write_fp16_model(model, output_directory):
    """Copy `model` to `output_directory`, with FP16 rounding in every graph and the INT8 graphs disabled."""
    manifest = load_manifest(model)
    shutil.copytree(manifest.directory, output_directory)
    manifest_path = output_directory / MANIFEST_FILENAME
    document = json.loads(manifest_path.read_text())
    for graph in manifest.graphs.values():
        output_path = output_directory / graph.path.name
        onnx.save(load_with_fp16_rounding(graph.path), output_path)
        document["sha256"][output_path.name] = compute_sha256(output_path)
    for graph_entry in document["graphs"].values():
        graph_entry.pop("int8", None)
    manifest_path.write_text(json.dumps(document))
    return output_directory


if __name__ == "__main__":
    write_fp16_model(sys.argv[1], Path(sys.argv[2]))
