"""Camera effects: resolution, motion blur, exposure, white balance and the frame's border."""

import math
import random
from typing import NamedTuple

import cv2
import numpy as np

from lotrack.image.crop import FILL_VALUE

from ..data.annotations import Box

CONTRAST_PIVOT = 114  # the gray level that a change of contrast leaves fixed
MIN_VISIBLE_FRACTION = 0.3  # of a box; a target with less inside the frame counts as absent


class CameraParameters(NamedTuple):
    color_matrix: np.ndarray  # 3x3, BGR
    contrast: float
    resolution: float  # simulated frame pixels per crop pixel
    motion_blur_probability: float


def reduce_resolution(canvas: np.ndarray, resolution: float) -> np.ndarray:
    """Return the crop downscaled by the factor `resolution` and upscaled again."""
    reduced_size = max(round(len(canvas) * resolution), 8)
    source = cv2.blur(canvas, (3, 3)) if resolution < 0.5 else canvas
    return cv2.resize(cv2.resize(source, (reduced_size, reduced_size)), canvas.shape[:2])


def apply_camera_effects(canvas: np.ndarray, camera: CameraParameters, rng: random.Random) -> np.ndarray:
    """Return the crop with the camera's resolution and colors, and random motion blur, exposure and white balance."""
    if camera.resolution < 0.9:
        canvas = reduce_resolution(canvas, camera.resolution)
    if rng.random() < camera.motion_blur_probability:
        length = rng.choice((3, 5, 7, 9))
        canvas = cv2.blur(canvas, rng.choice(((length, 1), (1, length), (3, 3))))
    gain = math.exp(rng.gauss(0, 0.11))
    channel_gains = np.array([[gain * camera.contrast * rng.gauss(1, 0.025)] for _ in range(3)])
    offset = gain * CONTRAST_PIVOT * (1 - camera.contrast) + rng.gauss(0, 6)
    return cv2.transform(canvas, np.hstack((channel_gains * camera.color_matrix, np.full((3, 1), offset))))


def truncate_at_random_border(
    canvas: np.ndarray, box: Box | None, max_fraction: float, rng: random.Random
) -> Box | None:
    """Apply `truncate_at_border` on a random side, to at most `max_fraction` of the canvas."""
    axis, at_start = rng.randrange(2), rng.random() < 0.5
    return truncate_at_border(canvas, box, axis, at_start, round(len(canvas) * rng.uniform(0.05, max_fraction)))


def truncate_at_border(canvas: np.ndarray, box: Box | None, axis: int, at_start: bool, depth: int) -> Box | None:
    """Simulate the frame's border by padding `depth` pixels at the start or the end of `axis` (0 is x, 1 is y).

    Returns the visible part of `box`, or None if that is less than `MIN_VISIBLE_FRACTION` of it.
    """
    size = len(canvas)
    canvas.swapaxes(0, 1 - axis)[np.s_[:depth] if at_start else np.s_[size - depth :]] = FILL_VALUE
    if box is None:
        return None
    start, length = box[axis], box[axis + 2]
    start, end = (max(start, depth), start + length) if at_start else (start, min(start + length, size - depth))
    if end - start < MIN_VISIBLE_FRACTION * length:
        return None
    return (box[0], start, box[2], end - start) if axis else (start, box[1], end - start, box[3])
