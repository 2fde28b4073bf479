"""The two ways to select a target on a frame: a box or a point, in pixels."""

from typing import NamedTuple, Union

from ..result import Box


class Point(NamedTuple):
    """Selects the object under it, whose box `propose_box` estimates."""

    x: float
    y: float


Selection = Union[Box, Point]


def make_box_from_corners(x0: float, y0: float, x1: float, y1: float) -> Box:
    """Return the box with the given opposite corners, which may be in any order."""
    return Box(min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0))
