"""Global image motion, estimated by phase correlation of thumbnails."""

from collections import deque
from functools import lru_cache
from typing import Optional, Tuple

import cv2
import numpy as np

from ..geometry import Vector2
from ..result import Box
from .config import TrackingConfig

MAX_EXCLUDED_FRACTION = 0.25  # of a thumbnail; a larger target leaves too little background to correlate


@lru_cache(8)
def get_taper_window(size: Tuple[int, int]) -> np.ndarray:
    """Return a square-root Hann window for an image of `size` (width, height)."""
    return np.outer(*(np.hanning(side + 2)[1:-1] ** 0.5 for side in size[::-1])).astype(np.float32)


class Thumbnail:
    """A strided copy of a frame's green channel, shared by all targets.

    Most thumbnails are never correlated, so all other processing is deferred to `compute_plane`.
    """

    __slots__ = ("_pixels", "_size", "_strides")

    def __init__(self, config: TrackingConfig, frame: np.ndarray) -> None:
        self._size = width, height = config.thumbnail_width, config.thumbnail_height
        shape = frame.shape
        self._strides = stride_x, stride_y = shape[1] // width or 1, shape[0] // height or 1
        self._pixels = (frame[::stride_y, ::stride_x] if len(shape) == 2 else frame[::stride_y, ::stride_x, 1]).copy()

    def to_bytes(self) -> bytes:
        return self._pixels.tobytes()

    def compute_plane(self, excluded_box: Box) -> np.ndarray:
        """Return the zero-mean, tapered float32 image that is correlated. `excluded_box` is in frame pixels."""
        plane = cv2.resize(self._pixels.astype(np.float32), self._size)
        # The target would bias the estimate toward its own motion, so it is replaced by the median of its surroundings.
        (x, y, width, height), (scale_x, scale_y) = excluded_box, self.get_scale()
        left, top = max(int(x / scale_x) - 1, 0), max(int(y / scale_y) - 1, 0)
        region = plane[top : int((y + height) / scale_y) + 2, left : int((x + width) / scale_x) + 2]
        if 0 < region.size <= MAX_EXCLUDED_FRACTION * plane.size:
            region[:] = np.sort(np.concatenate((region[0], region[-1])))[region.shape[1]]
        return (plane - cv2.mean(plane)[0]) * get_taper_window(self._size)

    def get_scale(self) -> Vector2:
        """Return the frame pixels per pixel of `compute_plane`, along x and y."""
        (row_count, column_count), (stride_x, stride_y) = self._pixels.shape, self._strides
        return stride_x * column_count / self._size[0], stride_y * row_count / self._size[1]


class CameraMotionEstimator:
    """Stores the thumbnails of the last three frames, and estimates their shift on demand."""

    def __init__(self, config: TrackingConfig, frame: np.ndarray, box: Box) -> None:
        self._config = config
        self._thumbnails = deque([Thumbnail(config, frame)], maxlen=3)
        self._target_boxes = deque([box], maxlen=2)  # of the frames before the latest

    def add_frame(self, thumbnail: Thumbnail) -> None:
        self._thumbnails.append(thumbnail)

    def add_target_box(self, box: Box) -> None:
        """Record the box that was reported for the latest frame."""
        self._target_boxes.append(box)

    def estimate_shift(self, frames_ago: int = 0) -> Optional[Vector2]:
        """Return the background's displacement in pixels between a frame and its predecessor, or None if unknown."""
        if len(self._thumbnails) < frames_ago + 2:
            return None
        previous, current = self._thumbnails[-frames_ago - 2], self._thumbnails[-frames_ago - 1]
        previous_box = self._target_boxes[-frames_ago - 1]
        current_box = self._target_boxes[-frames_ago] if frames_ago else previous_box  # not known yet on this frame
        (x, y), peak_response = cv2.phaseCorrelate(
            previous.compute_plane(previous_box), current.compute_plane(current_box)
        )
        scale_x, scale_y = self._thumbnails[-1].get_scale()
        return (x * scale_x, y * scale_y) if peak_response >= self._config.min_peak_response else None
