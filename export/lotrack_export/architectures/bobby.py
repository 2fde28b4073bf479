"""The export plan of `bobby`."""

from lotrack.matchers.bobby import EXEMPLAR_COUNT, EXEMPLAR_UPDATE_PROGRAMS
from lotrack_train.models.bobby import MATCHER_CONFIG, Bobby

from ..partition import (
    ExampleInput,
    ExportPlan,
    MethodModule,
    Program,
    ProgramRun,
    Subgraph,
    SubgraphCall,
    make_backbone_subgraphs,
    make_search_programs,
    to_interleaved_input,
)

EXEMPLAR_BUFFERS = tuple(f"exemplar_{index}" for index in range(EXEMPLAR_COUNT))
BUFFER_ROLES = {"auxiliary": "input", "features": "scratch", "search_features": "scratch", "outputs": "output"}


def make_export_plan(network: Bobby) -> ExportPlan:
    exemplar_encoder = MethodModule(network, network.encode_exemplar)
    head = MethodModule(network, network.forward_head)
    subgraphs = {
        **make_backbone_subgraphs(network),
        "exemplar": Subgraph(exemplar_encoder, ("features", "auxiliary"), ("exemplar",)),
        "fusion_heads": Subgraph(head, (*EXEMPLAR_BUFFERS, "search_features"), ("outputs",)),
    }
    initial_buffer, *dynamic_buffers = EXEMPLAR_BUFFERS
    programs = {
        "init": _make_exemplar_program(*EXEMPLAR_BUFFERS),
        **dict(zip(EXEMPLAR_UPDATE_PROGRAMS, map(_make_exemplar_program, dynamic_buffers), strict=True)),
        **make_search_programs(dict.fromkeys(EXEMPLAR_BUFFERS, initial_buffer)),
    }
    return ExportPlan(subgraphs, programs, BUFFER_ROLES, _make_trace_inputs, MATCHER_CONFIG)


def _make_exemplar_program(*buffer_names: str) -> Program:
    """Return a program that encodes the template crop into each of `buffer_names`."""
    return [SubgraphCall("template_backbone"), *(SubgraphCall("exemplar", {"exemplar": name}) for name in buffer_names)]


def _make_trace_inputs(example: ExampleInput) -> list[ProgramRun]:
    program_names = ("init", *EXEMPLAR_UPDATE_PROGRAMS)
    return [
        (program_name, {"template_crop": to_interleaved_input(crop), "auxiliary": metadata[None]})
        for program_name, crop, metadata in zip(
            program_names, example.templates, example.template_metadata, strict=True
        )
    ]
