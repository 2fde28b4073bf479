"""2D vectors and box overlap. Vectors are tuples, which are faster than NumPy arrays at this size."""

from typing import Sequence, Tuple, Union

import numpy as np

Vector2 = Tuple[float, float]  # (x, y) or (width, height)
Boxes = Union[np.ndarray, Sequence[float], Sequence[Sequence[float]]]

ZERO: Vector2 = (0.0, 0.0)


def lerp(start: Vector2, end: Vector2, fraction: float) -> Vector2:
    """Interpolate linearly from `start` (`fraction` 0) to `end` (`fraction` 1)."""
    return start[0] + fraction * (end[0] - start[0]), start[1] + fraction * (end[1] - start[1])


def add_scaled(point: Vector2, vector: Vector2, scale: float = 1.0) -> Vector2:
    """Return `point + scale * vector`."""
    return point[0] + scale * vector[0], point[1] + scale * vector[1]


def scale_vector(vector: Vector2, scale: float) -> Vector2:
    return scale * vector[0], scale * vector[1]


def compute_iou(boxes_a: Boxes, boxes_b: Boxes) -> np.ndarray:
    """Return the intersection over union of two sets of boxes.

    Args:
        boxes_a: Shape (..., 4), as x, y, width and height.
        boxes_b: The same; leading dimensions are broadcast against those of `boxes_a`.

    Returns:
        Values from 0 to 1 in the broadcast leading shape; 0 where a box contains NaN or the union is empty.
    """
    a, b = np.asarray(boxes_a, float), np.asarray(boxes_b, float)
    top_left = np.maximum(a[..., :2], b[..., :2])
    bottom_right = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    intersection = np.maximum(bottom_right - top_left, 0).prod(axis=-1)
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - intersection
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.minimum(np.nan_to_num(intersection / union), 1)
