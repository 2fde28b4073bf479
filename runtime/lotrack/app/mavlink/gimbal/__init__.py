"""Keeps the target centered through the autopilot's gimbal manager.

Nothing in this package reads a clock or performs I/O. Times are monotonic seconds, supplied by the caller.
"""

from .controller import GimbalController, TargetObservation
from .manager import GIMBAL_MESSAGE_IDS

__all__ = ["GIMBAL_MESSAGE_IDS", "GimbalController", "TargetObservation"]
