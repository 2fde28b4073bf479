"""The target's color histogram. It rejects distractors, and cheaply ranks the regions of a frame for re-detection."""

from functools import lru_cache
from typing import Tuple

import cv2
import numpy as np

from ..geometry import Vector2
from ..image.cropper import Cropper
from .config import TrackingConfig


@lru_cache(8)
def get_patch_regions(config: TrackingConfig) -> Tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the foreground and the background pixels of a patch that spans twice the box."""
    side = config.color_patch_size
    offsets = np.abs(np.mgrid[:side, :side].reshape(2, -1) - (side - 1) / 2) / (side / 4)  # 1 at the box's edges
    return (
        np.flatnonzero(np.hypot(*offsets) <= config.color_foreground_radius),
        np.flatnonzero(offsets.max(0) > config.color_background_radius),
    )


class ColorModel:
    """Holds the initial histogram, and an adaptive one that tends to half the initial and half recent colors."""

    def __init__(
        self, config: TrackingConfig, cropper: Cropper, frame: np.ndarray, center: Vector2, size: Vector2
    ) -> None:
        self._config, self._cropper = config, cropper
        bin_count = config.color_bins
        self._quantization_table = (np.arange(256) * bin_count // 256).astype(np.uint8)
        self._channel_strides = np.array([[bin_count**2, bin_count, 1]], np.float32)
        self._foreground_indices, self._background_indices = get_patch_regions(config)
        self._initial_histogram = self._adaptive_histogram = self._compute_box_histogram(frame, center, size)

    def update_histogram(self, frame: np.ndarray, center: Vector2, size: Vector2) -> None:
        rate = self._config.color_update_rate
        histogram_sum = self._initial_histogram + self._compute_box_histogram(frame, center, size)
        self._adaptive_histogram = (1 - rate) * self._adaptive_histogram + rate / 2 * histogram_sum

    def compute_similarity(self, frame: np.ndarray, center: Vector2, size: Vector2, use_initial: bool = False) -> float:
        """Return the Bhattacharyya coefficient, from 0 to 1, between a box's colors and the target's."""
        target_histogram = self._initial_histogram if use_initial else self._adaptive_histogram
        return float(np.sqrt(self._compute_box_histogram(frame, center, size) * target_histogram).sum())

    def compute_back_projection(self, frame: np.ndarray, size: Tuple[int, int], use_initial: bool) -> np.ndarray:
        """Return a float32 map of `size` (width, height): how specific each color is to the target, from 0 to 1."""
        config = self._config
        bin_indices = self._quantize_colors(self._cropper.resize_frame(frame, (2 * size[0], 2 * size[1])))
        target_histogram = self._initial_histogram if use_initial else self._adaptive_histogram
        frame_histogram = self._compute_histogram(bin_indices[::2, ::2])
        ratios = target_histogram / (
            target_histogram + config.color_frame_weight * frame_histogram + config.color_regularization
        )
        return cv2.resize(ratios.take(bin_indices), size, interpolation=cv2.INTER_AREA)

    def _compute_box_histogram(self, frame: np.ndarray, center: Vector2, size: Vector2) -> np.ndarray:
        """Return the box's normalized histogram, with the colors that also surround it weighted down."""
        side = self._config.color_patch_size
        patch = self._cropper.crop_region(frame, center, (2 * size[0] / side, 2 * size[1] / side), side)
        bin_indices = self._quantize_colors(patch)
        foreground = self._compute_histogram(bin_indices.take(self._foreground_indices))
        background = self._compute_histogram(bin_indices.take(self._background_indices))
        weighted = foreground * foreground / (foreground + self._config.color_background_weight * background + 1e-9)
        return weighted / weighted.sum()

    def _quantize_colors(self, image: np.ndarray) -> np.ndarray:
        """Return the histogram bin index of each pixel of an 8-bit BGR image."""
        return cv2.transform(cv2.LUT(image, self._quantization_table).astype(np.uint16), self._channel_strides)

    def _compute_histogram(self, bin_indices: np.ndarray) -> np.ndarray:
        counts = np.bincount(bin_indices.ravel(), minlength=self._config.color_bins**3)
        return counts.astype(np.float32) / bin_indices.size
