"""8-bit BGR crops from frames of any pixel format.

Pixels are converted after cropping, so the cost does not depend on the frame size.
"""

from typing import Dict, Optional, Tuple

import cv2
import numpy as np

from ..geometry import Vector2
from .crop import FILL_VALUE, compute_context_size, crop_image
from .frame import MIN_INTENSITY_RANGE, to_bgr

RANGE_SAMPLE_SIZE = 32  # samples per side of the grid from which the 16-bit range is estimated
RANGE_SAMPLE_RADIUS = 2  # target sizes
RANGE_OUTLIER_COUNT = 9  # values ignored at each end: three dead or hot pixels of three channels
RANGE_PADDING = 0.1  # the fraction of the range that is added at each end


class Cropper:
    """Makes the crops of one target and owns their buffers.

    16-bit pixels are mapped to 8 bits through one slowly adapting intensity range, so that all crops are consistent.
    """

    def __init__(self) -> None:
        self._buffers: Dict[int, np.ndarray] = {}  # by crop size
        self._range: Optional[Tuple[float, float]] = None

    def crop_region(self, frame: np.ndarray, center: Vector2, crop_scale: Vector2, size: int) -> np.ndarray:
        """Return a (size, size, 3) uint8 crop; see `crop_image`. The next crop of this size may overwrite it."""
        if frame.dtype == np.uint8:
            self._buffers[size] = crop = crop_image(frame, center, crop_scale, size, out=self._buffers.get(size))
            return to_bgr(crop)
        black_level, gain = self._get_levels()
        return self._to_uint8_bgr(crop_image(frame, center, crop_scale, size, fill=black_level + FILL_VALUE / gain))

    def resize_frame(self, frame: np.ndarray, size: Tuple[int, int]) -> np.ndarray:
        """Return the whole frame as 8-bit BGR, resized to `size` (width, height)."""
        return self._to_uint8_bgr(cv2.resize(frame, size, interpolation=cv2.INTER_NEAREST))

    def update_range(self, frame: np.ndarray, center: Vector2, size: Vector2, update_rate: float) -> None:
        """Move the 16-bit range toward that of the target and its surroundings. Call it before cropping a frame."""
        if frame.dtype == np.uint8:
            return
        radii = [RANGE_SAMPLE_RADIUS * side for side in compute_context_size(*size)]
        rows, columns = (
            np.linspace(center[axis] - radii[axis], center[axis] + radii[axis], RANGE_SAMPLE_SIZE)
            .clip(0, frame.shape[1 - axis] - 1)
            .astype(int)
            for axis in (1, 0)
        )
        samples = np.sort(to_bgr(frame[np.ix_(rows, columns)]), axis=None)
        low, high = float(samples[RANGE_OUTLIER_COUNT]), float(samples[-1 - RANGE_OUTLIER_COUNT])
        padding = RANGE_PADDING * (high - low)
        low, high = low - padding, high + padding
        previous_low, previous_high = self._range or (low, high)
        # Disjoint ranges mean that the camera has recalibrated. Gradual adaptation would take too long.
        rate = 1 if low > previous_high or high < previous_low else update_rate
        self._range = (previous_low + rate * (low - previous_low), previous_high + rate * (high - previous_high))

    def _get_levels(self) -> Tuple[float, float]:
        """Return the black level and the gain that map the 16-bit range to 0..255."""
        low, high = self._range or (0, 65535)
        return low, 255 / max(high - low, MIN_INTENSITY_RANGE)

    def _to_uint8_bgr(self, image: np.ndarray) -> np.ndarray:
        if image.dtype != np.uint8:
            black_level, gain = self._get_levels()
            image = cv2.addWeighted(image, gain, image, 0, -black_level * gain, dtype=cv2.CV_8U)
        return to_bgr(image)
