"""The tracker's output for one target on one frame."""

from enum import Enum
from typing import NamedTuple, Tuple


class State(str, Enum):
    """The state of a track. Compares equal to, and prints as, its string value."""

    TRACKING = "tracking"  # the target was detected on this frame
    COASTING = "coasting"  # it was missed for a few frames; the box is a prediction
    LOST = "lost"  # it was missed for longer; the box is only the last estimate of its position

    def __str__(self) -> str:
        return str(self.value)


class Box(NamedTuple):
    """A box's top-left corner and size, in pixels from the frame's top-left corner."""

    x: float
    y: float
    w: float
    h: float


class Result(NamedTuple):
    box: Box
    confidence: float  # the probability, from 0 to 1, that the box is on the target
    state: State
    velocity: Tuple[float, float]  # of the box center, in pixels per frame
    reacquired: bool = False  # true from a re-detection of a lost target until the target is given a box again
