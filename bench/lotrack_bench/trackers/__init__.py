"""Adapters that give lo-track and the baseline trackers one interface."""

from .base import Prediction, TrackerAdapter
from .spec import ABLATION_NAMES, LOTRACK, SPEC_SYNTAX, STORED_RESULTS, TrackerSpec, parse_tracker_specs

__all__ = [
    "ABLATION_NAMES",
    "LOTRACK",
    "SPEC_SYNTAX",
    "STORED_RESULTS",
    "Prediction",
    "TrackerAdapter",
    "TrackerSpec",
    "parse_tracker_specs",
]
