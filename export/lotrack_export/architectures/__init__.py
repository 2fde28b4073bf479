"""The export plans, one module per architecture."""

from collections.abc import Callable
from typing import Any

from lotrack_train.models import Bobby, LightOcean, LightOceanEdge, LightOceanLarge, TrackerNetwork

from ..partition import ExportPlan
from . import bobby, lightocean, lightocean_edge, lightocean_large

_PLAN_FACTORIES: dict[type[TrackerNetwork], Callable[[Any], ExportPlan]] = {
    LightOceanEdge: lightocean_edge.make_export_plan,
    LightOceanLarge: lightocean_large.make_export_plan,
    LightOcean: lightocean.make_export_plan,
    Bobby: bobby.make_export_plan,
}


def make_export_plan(network: TrackerNetwork) -> ExportPlan:
    return _PLAN_FACTORIES[type(network)](network)
