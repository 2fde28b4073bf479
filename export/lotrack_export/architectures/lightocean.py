"""The export plan of `lightocean`."""

from lotrack_train.models.lightocean import MATCHER_CONFIG, LightOcean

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

INITIAL_BINDINGS = {"template": "initial_template"}
BUFFER_ROLES = {"search_features": "scratch", "maps": "output"}
PROGRAMS: dict[str, Program] = {
    "init": [
        SubgraphCall("template_backbone", {"features": "static"}),
        SubgraphCall("template_update", {"dynamic": "static"}),
        SubgraphCall("template_update", {"dynamic": "static", **INITIAL_BINDINGS}),
    ],
    "update_template": [SubgraphCall("template_backbone", {"features": "dynamic"}), SubgraphCall("template_update")],
    **make_search_programs(INITIAL_BINDINGS),
}


def make_export_plan(network: LightOcean) -> ExportPlan:
    head = MethodModule(network, network.forward_head)
    subgraphs = {
        **make_backbone_subgraphs(network),
        "template_update": Subgraph(network.update, ("static", "dynamic"), ("template",)),
        "fusion_heads": Subgraph(head, ("template", "search_features"), ("maps",)),
    }
    return ExportPlan(subgraphs, PROGRAMS, BUFFER_ROLES, _make_trace_inputs, MATCHER_CONFIG)


def _make_trace_inputs(example: ExampleInput) -> list[ProgramRun]:
    static_crop, dynamic_crop = map(to_interleaved_input, example.templates)
    return [("init", {"template_crop": static_crop}), ("update_template", {"template_crop": dynamic_crop})]
