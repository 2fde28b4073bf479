"""Keeps a source's frame size constant, so that coordinates and output video stay valid when the resolution changes."""

from typing import Optional, Tuple

import cv2
import numpy as np

from ...console import print_message
from .base import has_same_aspect_ratio


class FrameResizer:
    """Fits every image to the first one's size. A different aspect ratio is centered and padded with black."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._output_size: Optional[Tuple[int, int]] = None
        self._previous_size: Optional[Tuple[int, int]] = None

    def fit_image(self, image: np.ndarray, display_size: Optional[Tuple[int, int]] = None) -> np.ndarray:
        """Return `image` itself if it fits, or else a new image.

        `display_size` is the true (width, height) of an image that has been stretched to another size.
        """
        image_size = (image.shape[1], image.shape[0])
        width, height = size = display_size or image_size
        output_width, output_height = self._output_size = self._output_size or size
        is_new_size, self._previous_size = size != self._previous_size, size
        if has_same_aspect_ratio(size, self._output_size):
            if image_size == self._output_size:
                return image
            return cv2.resize(image, self._output_size, interpolation=cv2.INTER_AREA)
        if is_new_size:
            print_message(
                f"{self._source_name}: the frame size changed to {width}x{height}; "
                f"padding it to {output_width}x{output_height}"
            )
        scale = min(output_width / width, output_height / height)
        scaled_width, scaled_height = max(round(width * scale), 1), max(round(height * scale), 1)
        left, top = (output_width - scaled_width) // 2, (output_height - scaled_height) // 2
        canvas: np.ndarray = np.zeros((output_height, output_width, *image.shape[2:]), image.dtype)
        canvas[top : top + scaled_height, left : left + scaled_width] = cv2.resize(
            image, (scaled_width, scaled_height), interpolation=cv2.INTER_AREA
        )
        return canvas
