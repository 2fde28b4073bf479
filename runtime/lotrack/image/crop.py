"""Crop geometry, shared by training and tracking.

Coordinates are continuous: pixel (i, j) covers [i, i + 1) x [j, j + 1).
"""

import math
from typing import Optional

import cv2
import numpy as np

from ..geometry import Vector2

FILL_VALUE = 114  # the gray level of crop pixels outside the image
CONTEXT_MARGIN = 4.0  # pixels added to the context size, which widens the search region of a tiny target
MAX_ASPECT_RATIO = 3.0  # a more elongated target is compressed to this ratio, so that its ends stay inside the crop
# Above this crop scale, bilinear interpolation doubles the memory that is read without reducing aliasing.
MAX_BILINEAR_SCALE = 3.0


def compute_context_size(width: float, height: float, divisor: float = 1) -> Vector2:
    """Return the unit of length along x and y, in pixels, in which crops around a target are measured.

    Config fields call this unit "target sizes". With `divisor` set to the target's size in crop pixels, the result is
    the crop scale.
    """
    side = (math.sqrt(width * height) + CONTEXT_MARGIN) / divisor
    aspect_ratio = width / height
    stretch = math.sqrt(aspect_ratio / min(max(aspect_ratio, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO))
    return side * stretch, side / stretch


def compute_crop_transform(center: Vector2, crop_scale: Vector2, size: int, angle: float = 0.0) -> np.ndarray:
    """Return the 2x3 affine transform from crop pixel indices to image pixel indices. See `crop_image`."""
    cos, sin = math.cos(angle), math.sin(angle)
    xx, xy, yx, yy = crop_scale[0] * cos, -crop_scale[1] * sin, crop_scale[0] * sin, crop_scale[1] * cos
    half = (size - 1) / 2
    return np.array(((xx, xy, center[0] - 0.5 - half * (xx + xy)), (yx, yy, center[1] - 0.5 - half * (yx + yy))))


def crop_image(
    image: np.ndarray,
    center: Vector2,
    crop_scale: Vector2,
    size: int,
    angle: float = 0.0,
    out: Optional[np.ndarray] = None,
    fill: float = FILL_VALUE,
) -> np.ndarray:
    """Sample a square crop. The cost depends only on `size`.

    Args:
        image: Shape (height, width) or (height, width, channels).
        center: The crop's center, in image pixels.
        crop_scale: Image pixels per crop pixel along x and y; a negative value mirrors that axis.
        size: The crop's side, in crop pixels.
        angle: The crop's rotation, in radians.
        out: Receives the crop if its shape and dtype match; otherwise a new array is returned.
        fill: The value of pixels outside the image.
    """
    transform = compute_crop_transform(center, crop_scale, size, angle)
    interpolation = cv2.INTER_NEAREST if min(map(abs, crop_scale)) > MAX_BILINEAR_SCALE else cv2.INTER_LINEAR
    flags = cv2.WARP_INVERSE_MAP | interpolation
    return cv2.warpAffine(image, transform, (size, size), out, flags, cv2.BORDER_CONSTANT, (fill,) * 4)


def compute_cell_centers(size: int, stride: int, grid_offset: float) -> np.ndarray:
    """Return the positions of a feature map's cells along one side of a crop, in crop pixels from its center."""
    return np.arange(grid_offset, size, stride, dtype=np.float32) - size / 2


def make_cell_grid(cell_centers: np.ndarray) -> np.ndarray:
    """Return the x and y of every cell of a square feature map, with shape (2, cell count), in row-major order."""
    return np.reshape(np.meshgrid(cell_centers, cell_centers), (2, -1))


def compute_cell_coverage(cell_centers: np.ndarray, width: float, height: float) -> np.ndarray:
    """Return the fraction of each cell, as (rows, columns), that a centered box of this size in crop pixels covers."""
    half_stride = (cell_centers[1] - cell_centers[0]) / 2
    half_size = np.array(((width / 2,), (height / 2,)), np.float32)
    overlap = np.minimum(cell_centers + half_stride, half_size) - np.maximum(cell_centers - half_stride, -half_size)
    coverage_x, coverage_y = np.maximum(overlap, 0) / (2 * half_stride)
    return np.outer(coverage_y, coverage_x)
