"""The export plan of `lightocean-edge`."""

from lotrack_train.models.lightocean_edge import MATCHER_CONFIG, LightOceanEdge

from ..partition import (
    ExampleInput,
    ExportPlan,
    Program,
    ProgramRun,
    Subgraph,
    SubgraphCall,
    make_backbone_subgraphs,
    make_search_programs,
    to_interleaved_input,
)
from .lightocean_edge_fused import FusedHead, FusedTemplateUpdate, Int8Backbone, SmallSearchGraph

TEMPLATE_TENSORS = ("template", "fusion_weights", "position_embedding")
INITIAL_BINDINGS = {name: f"initial_{name}" for name in TEMPLATE_TENSORS}  # the template as of the first frame
BUFFER_ROLES = {"masks": "input", "search_features": "scratch", "maps": "output", "small_search_maps": "output"}

SMALL_SEARCH_PROGRAMS = {
    "search_small": [SubgraphCall("small_search")],
    "verify_small": [SubgraphCall("small_search", INITIAL_BINDINGS)],
}


def make_export_plan(network: LightOceanEdge) -> ExportPlan:
    backbones = make_backbone_subgraphs(network, make_int8_module=Int8Backbone)
    head = FusedHead(network)
    subgraphs = {
        **backbones,
        "template_update": Subgraph(FusedTemplateUpdate(network), ("static", "dynamic", "masks"), TEMPLATE_TENSORS),
        "fusion_heads": Subgraph(head, (*TEMPLATE_TENSORS, "search_features"), ("maps",), int8_module=head),
        "small_search": Subgraph(
            SmallSearchGraph(backbones["search_backbone"].module, head),
            ("small_search_crop", *TEMPLATE_TENSORS),
            ("small_search_maps",),
            int8_module=SmallSearchGraph(Int8Backbone(network.backbone), head),
        ),
    }
    programs = make_programs(INITIAL_BINDINGS) | SMALL_SEARCH_PROGRAMS
    return ExportPlan(subgraphs, programs, BUFFER_ROLES, _make_trace_inputs, MATCHER_CONFIG)


def make_programs(initial_bindings: dict[str, str]) -> dict[str, Program]:
    """Return the programs that the `lightocean-edge` matcher requires of any model."""
    update_template = [SubgraphCall("template_backbone", {"features": "dynamic"}), SubgraphCall("template_update")]
    return {
        "init": [
            SubgraphCall("template_backbone", {"features": "static"}),
            *update_template,
            SubgraphCall("template_update", initial_bindings),
        ],
        "update_template": update_template,
        **make_search_programs(initial_bindings),
    }


def make_template_runs(example: ExampleInput) -> list[ProgramRun]:
    """Return the runs of the programs from `make_programs` that load the templates of `example`."""
    static_crop, dynamic_crop = map(to_interleaved_input, example.templates)
    return [
        ("init", {"template_crop": static_crop, "masks": example.template_metadata[None]}),
        ("update_template", {"template_crop": dynamic_crop}),
    ]


def _make_trace_inputs(example: ExampleInput) -> list[ProgramRun]:
    margin = (MATCHER_CONFIG.search_size - MATCHER_CONFIG.small_search_size) // 2
    small_search_crop = to_interleaved_input(example.search_crop[margin:-margin, margin:-margin])
    return [*make_template_runs(example), ("search_small", {"small_search_crop": small_search_crop})]
