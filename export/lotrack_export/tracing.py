"""Running an export plan in PyTorch, to record the tensors that its ONNX graphs must reproduce."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from lotrack_train.models import TrackerNetwork

from .partition import ExampleInput, ExportPlan, Tensors, to_interleaved_input

type Trace = dict[str, Tensors]  # by graph name: the inputs and outputs of the graph's last execution
type Arrays = dict[str, Any]  # NumPy arrays by tensor name


@torch.no_grad()
def trace_programs(plan: ExportPlan, example: ExampleInput) -> Trace:
    """Run the programs that load the templates of `example`, and then `search` on its search crop."""
    buffers: Tensors = {}
    trace: Trace = {}
    search_run = ("search", {"search_crop": to_interleaved_input(example.search_crop)})
    for program_name, program_inputs in (*plan.make_trace_inputs(example), search_run):
        buffers |= program_inputs
        for call in plan.programs[program_name]:
            subgraph = plan.subgraphs[call.graph]
            inputs = {name: buffers[call.get_buffer_name(name)] for name in subgraph.input_names}
            result = subgraph.module(*inputs.values())
            outputs = dict(zip(subgraph.output_names, [result] if isinstance(result, Tensor) else result, strict=True))
            buffers |= {call.get_buffer_name(name): value for name, value in outputs.items()}
            trace[call.graph] = inputs | outputs
    return trace


@torch.no_grad()
def run_reference(network: TrackerNetwork, example: ExampleInput) -> Tensor:
    """Return the output of the unpartitioned network, as training computes it."""
    templates, searches = (
        crops.permute(0, 3, 1, 2).float() for crops in (example.templates, example.search_crop[None])
    )
    return network(templates, example.template_metadata[None], searches)[0]


def select_arrays(tensors: Tensors, names: Iterable[str]) -> Arrays:
    """Return the tensors in `names` as NumPy arrays that share their memory."""
    return {name: tensors[name].numpy() for name in names}
