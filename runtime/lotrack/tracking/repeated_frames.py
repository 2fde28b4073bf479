"""Detection of sources that deliver each frame several times, as a 9 Hz thermal core does on a 30 Hz interface."""

import numpy as np

from ..result import Box
from .camera_motion import Thumbnail

MAX_REPEAT_COUNT = 7  # a longer run of identical frames is a frozen or static picture, not a cadence
BOX_SAMPLES_PER_SIDE = 6


class RepeatFilter:
    """Skips as many identical frames as the previous run had.

    A picture that simply stops changing has no such cadence, so it is still processed.

    Attributes:
        cadence: Source frames per distinct frame; 1 for an ordinary source.
    """

    def __init__(self) -> None:
        self._thumbnail_bytes = self._box_bytes = b""
        self._box_slices = slice(0), slice(0)
        self._repeat_count = 0
        self.cadence = 1

    def should_skip(self, frame: np.ndarray, thumbnail: Thumbnail) -> bool:
        """Count a frame, and return whether it is an expected repeat of the last recorded one."""
        previous_bytes, self._thumbnail_bytes = self._thumbnail_bytes, thumbnail.to_bytes()
        if self._thumbnail_bytes == previous_bytes and frame[self._box_slices].tobytes() == self._box_bytes:
            self._repeat_count += 1
            return self._repeat_count < self.cadence
        self.cadence = self._repeat_count + 1 if self._repeat_count <= MAX_REPEAT_COUNT else 1
        self._repeat_count = 0
        return False

    def record_frame(self, frame: np.ndarray, box: Box) -> None:
        """Sample a processed frame inside `box`, since a small target may move between the thumbnail's pixels."""
        x, y, width, height = map(int, box)
        self._box_slices = (
            slice(y, y + height + 1, height // BOX_SAMPLES_PER_SIDE + 1),
            slice(x, x + width + 1, width // BOX_SAMPLES_PER_SIDE + 1),
        )
        self._box_bytes = frame[self._box_slices].tobytes()
