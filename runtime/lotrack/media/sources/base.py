"""The interface of a frame source."""

from typing import Callable, Iterator, NamedTuple, Tuple

import numpy as np

from ...errors import InputError
from ...image.frame import MAX_FRAME_SIDE
from ..base import SourceInfo

TimedImage = Tuple[np.ndarray, float]  # an image, and its time in seconds
PipeFactory = Callable[[], int]  # returns the write descriptor of a new pipe, which the caller closes

TIME_TOLERANCE = 0.0005  # seconds; lets a rounded --start or --end select the intended frame
ASPECT_RATIO_TOLERANCE = 0.01  # relative
UNSUPPORTED_FRAME_RATE_MESSAGE = "--fps applies only to image directories and raw streams; this source has timestamps"


class TimeRange(NamedTuple):
    """The frames with `start` <= time < `end`, in seconds."""

    start: float = 0.0
    end: float = float("inf")


FULL_RANGE = TimeRange()


class Source(SourceInfo):
    def read_frames(self) -> Iterator[TimedImage]:
        """Yield each image with its time. Times increase strictly, and no image's buffer is reused."""
        raise NotImplementedError

    def enable_stream_copy(self, open_pipe: PipeFactory) -> None:
        """If the source can, make each connection write its compressed video, as MPEG-TS, to a new pipe."""

    def close(self) -> None:
        """Release the source's resources. Safe while another thread is inside `read_frames`."""


def validate_frame_size(source_name: str, width: int, height: int) -> None:
    if max(width, height) > MAX_FRAME_SIDE:
        raise InputError(
            f"{source_name}: frame size {width}x{height} is too large: the limit is {MAX_FRAME_SIDE} pixels per side"
        )


def has_same_aspect_ratio(size: Tuple[int, int], reference_size: Tuple[int, int]) -> bool:
    """Compare two sizes, each (width, height)."""
    return abs(size[0] * reference_size[1] / (size[1] * reference_size[0]) - 1) <= ASPECT_RATIO_TOLERANCE
