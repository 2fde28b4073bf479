"""Template matching that replaces the network on some frames, at a quarter of the cost of a small search.

OpenCV's Lucas-Kanade flow is not used: it wakes a thread pool, which then spins for longer than a frame takes.
"""

from typing import Optional, Tuple

import cv2
import numpy as np

from ..geometry import ZERO, Vector2
from ..image.cropper import Cropper
from ..matchers.base import Candidate
from .config import TrackingConfig


def fit_parabola(previous: float, middle: float, following: float) -> Tuple[float, float]:
    """Fit a parabola to three equally spaced values. Returns its minimum's offset from, and depth below, `middle`."""
    offset = (previous - following) / max(2 * (previous + following - 2 * middle), 1)
    return offset, offset * (previous - following) / 4


class PatchTracker:
    """Propagates the network's latest candidate for up to `max_skipped_frames` frames.

    Template matching follows the background if that fills most of the box. It is therefore enabled only while the
    network's consecutive candidates contain the same pixels.
    """

    def __init__(self, config: TrackingConfig, cropper: Cropper) -> None:
        self._config, self._cropper = config, cropper
        self._template: Optional[np.ndarray] = None
        self._template_norm = 0.0  # the L2 norm of the template minus its mean
        self._candidate = Candidate(ZERO, ZERO, 0)
        self._patch_scale = ZERO  # frame pixels per patch pixel
        self._remaining_frames = 0
        self._cooldown_frames = 0

    def set_template(self, frame: np.ndarray, candidate: Candidate, size: Vector2) -> None:
        """Take the template from a candidate of the network. `size` is the target's smoothed size."""
        config = self._config
        self._cooldown_frames -= 1
        if self._cooldown_frames >= 0 or not config.max_skipped_frames:
            return
        side = config.patch_size
        self._candidate, self._patch_scale = candidate, (size[0] / side, size[1] / side)
        previous_template, self._template = self._template, self._crop_patch(frame, candidate.center, side)
        if previous_template is None:
            return
        self._template_norm = side * cv2.meanStdDev(self._template)[1].item()
        if cv2.norm(previous_template, self._template) < config.patch_max_template_error * self._template_norm:
            self._remaining_frames = config.max_skipped_frames
        else:
            self._template, self._cooldown_frames = None, config.patch_cooldown_frames

    def match_template(self, frame: np.ndarray, predicted_center: Vector2) -> Optional[Candidate]:
        """Return the template's candidate at its position in `frame`, or None if the network must run."""
        remaining_frames, self._remaining_frames = self._remaining_frames, 0
        if not remaining_frames or self._template is None:
            return None
        config = self._config
        radius = config.patch_search_radius
        search_patch = self._crop_patch(frame, predicted_center, config.patch_size + 2 * radius)
        errors = cv2.matchTemplate(search_patch, self._template, cv2.TM_SQDIFF)
        min_error, _, (x, y), _ = cv2.minMaxLoc(errors)
        if not (0 < x < 2 * radius and 0 < y < 2 * radius):  # the true minimum may be outside the search patch
            return None
        row_above, middle_row, row_below = errors[y - 1 : y + 2, x - 1 : x + 2].tolist()
        offset_x, depth_x = fit_parabola(*middle_row)
        offset_y, depth_y = fit_parabola(row_above[1], middle_row[1], row_below[1])
        if min_error - depth_x - depth_y > (config.patch_max_match_error * self._template_norm) ** 2:
            return None
        self._remaining_frames = remaining_frames - 1
        scale_x, scale_y = self._patch_scale
        center_x = predicted_center[0] + (x + offset_x - radius) * scale_x
        center_y = predicted_center[1] + (y + offset_y - radius) * scale_y
        return Candidate((center_x, center_y), self._candidate.size, self._candidate.logit)

    def _crop_patch(self, frame: np.ndarray, center: Vector2, side: int) -> np.ndarray:
        """Return a grayscale patch, downsampled from twice its size: aliasing would count as a change of appearance."""
        scale_x, scale_y = self._patch_scale
        supersampled = self._cropper.crop_region(frame, center, (scale_x / 2, scale_y / 2), 2 * side)
        return cv2.resize(cv2.cvtColor(supersampled, cv2.COLOR_BGR2GRAY), (side, side))
