"""Writing the manifest of an exported model, and the names of the files that it lists."""

import json
from pathlib import Path
from typing import Any

from lotrack.config_schema import get_overrides
from lotrack.manifest import FORMAT_VERSION, MANIFEST_FILENAME, compute_sha256

from .partition import CROP_TENSORS, ExportPlan, Subgraph, Tensors
from .tracing import Trace


def get_graph_filenames(graph_name: str, *, int8: bool = False) -> dict[str, str]:
    """Return the names of a graph's ONNX file and reference file, under the manifest's keys `file` and `reference`."""
    stem = f"{graph_name}.int8" if int8 else graph_name
    return {"file": f"{stem}.onnx", "reference": f"{stem}.npz"}


def write_manifest(directory: Path, architecture: str, plan: ExportPlan, trace: Trace) -> None:
    """Write the manifest for the graph files in `directory`, which holds no other files. `trace` gives the shapes."""
    buffers: dict[str, Any] = {}
    programs: dict[str, list[Any]] = {name: [] for name in plan.programs}
    for program_name, calls in plan.programs.items():
        for call in calls:
            bindings = {name: call.get_buffer_name(name) for name in plan.subgraphs[call.graph].tensor_names}
            programs[program_name].append({"graph": call.graph, "buffers": bindings})
            for tensor_name, buffer_name in bindings.items():
                buffers[buffer_name] = {
                    "shape": trace[call.graph][tensor_name].shape,
                    "role": plan.get_buffer_role(buffer_name),
                    "accepts_uint8": buffer_name in CROP_TENSORS,
                }
    document = {
        "format": FORMAT_VERSION,
        "architecture": architecture,
        "matcher": get_overrides(plan.matcher_config),
        "tracking": {},
        "graphs": {name: _describe_graph(name, subgraph, trace[name]) for name, subgraph in plan.subgraphs.items()},
        "buffers": buffers,
        "programs": programs,
        "sha256": {path.name: compute_sha256(path) for path in sorted(directory.iterdir())},
    }
    (directory / MANIFEST_FILENAME).write_text(json.dumps(document, indent=1) + "\n")


def _describe_graph(name: str, subgraph: Subgraph, tensors: Tensors) -> dict[str, Any]:
    entry: dict[str, Any] = {
        **get_graph_filenames(name),
        "inputs": {tensor_name: tensors[tensor_name].shape for tensor_name in subgraph.input_names},
        "outputs": {tensor_name: tensors[tensor_name].shape for tensor_name in subgraph.output_names},
    }
    if subgraph.int8_module is not None:
        entry["int8"] = get_graph_filenames(name, int8=True)
    return entry
