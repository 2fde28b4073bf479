"""Video input and output. `sources` and `outputs` share the modules beside them, and never import each other."""

from .base import DEFAULT_FRAME_RATE, Frame, Results, SourceInfo

__all__ = ["DEFAULT_FRAME_RATE", "Frame", "Results", "SourceInfo"]
