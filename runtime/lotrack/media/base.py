"""The types that pass from sources to outputs."""

from pathlib import Path
from typing import Dict, NamedTuple, Optional, Sequence, Union

import numpy as np

from ..result import Result

Results = Dict[int, Result]  # by target id

DEFAULT_FRAME_RATE = 30.0  # frames per second


class Frame(NamedTuple):
    """One decoded frame. Threads share `image`, so it must not be modified.

    Attributes:
        index: Counts from 0. The dropped frames of a live source leave gaps.
        time: Seconds on the source's clock.
        image: (height, width, 3) uint8 BGR, or (height, width) uint8 or uint16 grayscale.
        arrival_time: When a live source's frame was decoded, or a file's was played, on the monotonic clock.
        arrival_utc: The same instant in seconds since the Unix epoch. None unless the source is live.
        latency: Seconds from `arrival_time` until the frame's results were ready; 0 before it is tracked.
    """

    index: int  # type: ignore[assignment]  # hides tuple.index
    time: float
    image: np.ndarray
    arrival_time: float = 0.0
    arrival_utc: Optional[float] = None
    latency: float = 0.0


class SourceInfo:
    """The properties of a source that outputs may read."""

    name = ""  # for messages
    is_live = False  # True if it produces frames whether or not they are read
    frame_rate = DEFAULT_FRAME_RATE  # nominal frames per second; valid after the first frame
    frame_count: Optional[int] = None  # an estimate; None if unknown
    paths: Sequence[Union[str, Path]] = ()  # the files that it may read
