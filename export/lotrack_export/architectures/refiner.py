"""The refiner's graph and programs, which can be added to the export plan of any architecture."""

import dataclasses

import torch
from torch import Tensor

from lotrack_train.models.refiner import CROP_SIZE, FEATURE_CHANNELS, Refiner

from ..partition import ExampleInput, ExportPlan, Program, ProgramRun, Subgraph, SubgraphCall, to_interleaved_input
from .refiner_fused import CELL_COUNT, FusedRefiner

# A graph cannot read and write the same buffer, so `init_refiner` swaps the two. The template that it reads is stale
# and affects only its edges.
PROGRAMS: dict[str, Program] = {
    "init_refiner": [
        SubgraphCall("refiner", {"refiner_template": "refiner_features", "refiner_features": "refiner_template"})
    ],
    "refine": [SubgraphCall("refiner")],
}
BUFFER_ROLES = {"refiner_features": "scratch", "refinement": "output"}
TEMPLATE_SHIFT = 5  # pixels between an example's template crop and query crop, along each axis


def add_refiner(plan: ExportPlan, refiner: Refiner) -> ExportPlan:
    """Return a copy of `plan` that also exports `refiner`."""
    subgraph = Subgraph(
        FusedRefiner(refiner),
        ("refiner_crop", "refiner_template"),
        ("refinement", "refiner_features"),
        int8_module=FusedRefiner(refiner, for_int8=True),
    )
    return dataclasses.replace(
        plan,
        subgraphs=plan.subgraphs | {"refiner": subgraph},
        programs=plan.programs | PROGRAMS,
        buffer_roles=plan.buffer_roles | BUFFER_ROLES,
        make_trace_inputs=lambda example: plan.make_trace_inputs(example) + _make_trace_inputs(example),
    )


@torch.no_grad()
def run_refiner_reference(refiner: Refiner, example: ExampleInput) -> Tensor:
    """Return the `refinement` for `example`, as training computes it."""
    features, embeddings = refiner.encode_crops(_extract_crops(example).permute(0, 3, 1, 2).float())
    return torch.cat((refiner.predict_edges(features[1:], features[:1]), embeddings[1:]), 1)


def _extract_crops(example: ExampleInput) -> Tensor:
    """Return a template crop and a query crop, as (2, size, size, 3), from the middle of the example's search crop."""
    margin = (len(example.search_crop) - CROP_SIZE) // 2
    windows = (slice(start, start + CROP_SIZE) for start in (margin + TEMPLATE_SHIFT, margin))
    return torch.stack([example.search_crop[window, window] for window in windows])


def _make_trace_inputs(example: ExampleInput) -> list[ProgramRun]:
    template_crop, query_crop = map(to_interleaved_input, _extract_crops(example))
    stale_features = torch.zeros(FEATURE_CHANNELS, CELL_COUNT)
    return [
        ("init_refiner", {"refiner_crop": template_crop, "refiner_features": stale_features}),
        ("refine", {"refiner_crop": query_crop}),
    ]
