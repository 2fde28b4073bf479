"""The recent frames, for selections that were made on delayed video."""

from collections import deque
from typing import Deque, List

import cv2
import numpy as np

from ..image import to_display_bgr
from ..media import Frame
from ..result import Box
from .selection import Point, Selection

HISTORY_DURATION = 2.0  # seconds
MAX_HISTORY_SIZE = 96 << 20  # bytes; 36 color frames of 1280x720
DELAY_TOLERANCE = 0.25  # seconds
TIME_EPSILON = 0.001  # seconds
BOX_SIDE, PATCH_SIDE = 32, 48  # pixels; a box and its surroundings after resampling
POINT_BOX_SIDES = (12, 18, 27, 40, 60, 90, 135)  # pixels; the size of the object at a point is unknown
GRADIENT_NOISE = 10.0  # keeps the ratio near 1 in a uniform area


class FrameHistory:
    """Holds the last `HISTORY_DURATION` seconds of frames, subsampled in time if they exceed `max_size` bytes."""

    def __init__(self, max_size: int = MAX_HISTORY_SIZE) -> None:
        self._max_size = max_size
        self._frames: Deque[Frame] = deque()

    def add_frame(self, frame: Frame) -> None:
        """Append the newest frame, which is always kept."""
        frames = self._frames
        capacity = max(self._max_size // frame.image.nbytes, 3)
        min_interval = HISTORY_DURATION / (capacity - 2)
        if len(frames) > 1 and frames[-1].arrival_time // min_interval == frames[-2].arrival_time // min_interval:
            frames.pop()
        frames.append(frame)
        while len(frames) > capacity or frames[0].arrival_time < frame.arrival_time - HISTORY_DURATION:
            frames.popleft()

    def find_selected_frames(self, selection: Selection, request_time: float, video_delay: float) -> List[Frame]:
        """Return the frame on which `selection` was most likely made, and all later frames.

        That frame arrived about `video_delay` seconds before the monotonic `request_time`. The true delay is seldom
        known and varies, so this is the frame within `DELAY_TOLERANCE` in which the selection best fits an object.
        """
        frames = list(self._frames)
        time_errors = [abs(frame.arrival_time - (request_time - video_delay)) for frame in frames]
        indices = sorted(range(len(frames)), key=time_errors.__getitem__)  # so that the nearest frame wins a tie
        if not indices:
            return []
        tolerance = min(DELAY_TOLERANCE, video_delay) + TIME_EPSILON
        candidates = [index for index in indices if time_errors[index] <= tolerance] or indices[:1]
        return frames[max(candidates, key=lambda index: _score_selection(frames[index].image, selection)) :]


def _score_selection(image: np.ndarray, selection: Selection) -> float:
    if not isinstance(selection, Point):
        return compute_objectness(image, selection)
    x, y = selection
    return max(compute_objectness(image, Box(x - side / 2, y - side / 2, side, side)) for side in POINT_BOX_SIDES)


def compute_objectness(image: np.ndarray, box: Box) -> float:
    """Return the ratio of the mean gradient magnitude inside `box` to that around it."""
    center_x, center_y = box.x + box.w / 2, box.y + box.h / 2
    scale_x, scale_y = box.w / BOX_SIDE, box.h / BOX_SIDE
    transform = np.array(
        [[scale_x, 0, center_x - scale_x * PATCH_SIDE / 2], [0, scale_y, center_y - scale_y * PATCH_SIDE / 2]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(image, transform, (PATCH_SIDE, PATCH_SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    patch = to_display_bgr(patch).astype(np.float32)
    magnitude = np.hypot(cv2.Sobel(patch, -1, 1, 0), cv2.Sobel(patch, -1, 0, 1)).sum(axis=2) + GRADIENT_NOISE
    offsets = np.abs(np.arange(PATCH_SIDE) - (PATCH_SIDE - 1) / 2)
    # The object's outline lies on the edge of the box, so the inside extends one pixel beyond it.
    distances = np.maximum.outer(offsets, offsets) - BOX_SIDE / 2
    return float(magnitude[distances < 1].mean() / magnitude[distances > 2].mean())
