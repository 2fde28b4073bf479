"""lo-track: a fast single-object tracker for drones that reports when it has lost its target."""

from . import environment  # noqa: F401  (must be imported before numpy and onnxruntime)
from .errors import InputError, LoTrackError
from .opencv import TrackerCV
from .result import Box, Result, State
from .tracker import MultiTracker, Tracker

__version__ = "0.2.0"  # setup.py reads this line, so it must stay a string literal

__all__ = ["Box", "InputError", "LoTrackError", "MultiTracker", "Result", "State", "Tracker", "TrackerCV"]
