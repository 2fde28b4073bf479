"""Color and lighting augmentation."""

import math
import random

import cv2
import numpy as np

from lotrack.geometry import Vector2

from ..config import AugmentationConfig
from .compositing import Cutout

LUMA_WEIGHTS = np.array([0.114, 0.587, 0.299], np.float32)  # BGR
MIN_RECOLOR_DIFFERENCE = 28  # mean absolute change, from 0 to 255, in the channel that changes most


def sample_color_matrix(config: AugmentationConfig, rng: random.Random) -> np.ndarray:
    """Return a 3x3 matrix for all crops of a sample, which changes the saturation and may permute the channels."""
    matrix = np.eye(3, dtype=np.float32)
    if rng.random() < config.channel_shuffle_probability:
        matrix = matrix[rng.sample(range(3), 3)]
    saturation = 0 if rng.random() < config.grayscale_probability else rng.uniform(*config.saturation_range)
    return saturation * matrix + (1 - saturation) * LUMA_WEIGHTS


def recolor_cutout(cutout: Cutout, rng: random.Random) -> Cutout | None:
    """Return a copy with other colors, everywhere or in one half as with other clothing; None if it is too similar."""
    pixels = cutout.pixels.copy()
    x, y, width, height = (max(int(value), 0) for value in cutout.box)
    middle, bottom = y + height // 2, y + height
    all_rows = (np.s_[:], np.s_[y:bottom])
    upper_half, lower_half = (np.s_[:middle], np.s_[y:middle]), (np.s_[middle:], np.s_[middle:bottom])
    recolored_rows, box_rows = rng.choice((all_rows, all_rows, upper_half, lower_half))
    original = cutout.pixels[box_rows, x : x + width]
    if not original.size:
        return None
    matrix = np.zeros((4, 5), np.float32)
    matrix[3, 3] = 1  # keeps the alpha channel
    gain = rng.choice((0.35, 0.6, 1, 1, 1.5, -0.8))
    max_tint = rng.choice((0, 20, 45))
    offset = 220 if gain < 0 else rng.choice((0, 0, 60))
    for row, column in enumerate(rng.sample(range(3), 3)):
        matrix[row, column], matrix[row, 4] = gain, offset + rng.uniform(-max_tint, max_tint)
    pixels[recolored_rows] = cv2.transform(pixels[recolored_rows], matrix)
    is_opaque = (original[..., 3] > 128).view(np.uint8)
    difference = cv2.mean(cv2.absdiff(original, pixels[box_rows, x : x + width]), is_opaque)
    return Cutout(pixels, cutout.box) if max(difference[:3]) > MIN_RECOLOR_DIFFERENCE else None


def transfer_colors(
    canvas: np.ndarray, box_size: Vector2, reference: np.ndarray, reference_box_size: Vector2
) -> np.ndarray:
    """Return `canvas` tinted so that its centered box has the vertical color profile of the reference's."""
    band_offsets = _compute_band_colors(reference, reference_box_size) - _compute_band_colors(canvas, box_size)
    row_positions = (np.arange(len(canvas)) - len(canvas) / 2) / box_size[1]
    row_offsets = [np.interp(row_positions, (-0.27, 0, 0.27), channel) for channel in band_offsets.T]
    return (canvas + np.transpose(row_offsets)[:, None]).clip(0, 255).astype(np.uint8)


def _compute_band_colors(canvas: np.ndarray, box_size: Vector2) -> np.ndarray:
    """Return the mean BGR of three horizontal bands inside a centered box, as (3, 3)."""
    center = (len(canvas) - 1) / 2
    interior_size = (math.ceil(0.5 * box_size[0]), math.ceil(0.8 * box_size[1]) + 2)
    interior = cv2.getRectSubPix(canvas, interior_size, (center, center))
    return cv2.resize(interior, (1, 3), interpolation=cv2.INTER_AREA)[:, 0].astype(np.float32)


def add_shadows(canvas: np.ndarray, rng: random.Random, numpy_rng: np.random.Generator) -> None:
    """Darken random regions: one shadow edge, as from a building, or patches, as from foliage."""
    grid_size = rng.choice((2, 3, 6, 14))
    noise = cv2.resize(numpy_rng.standard_normal((grid_size, grid_size), np.float32), canvas.shape[:2])
    illumination = np.clip(noise * (1200 / grid_size) + 170, rng.uniform(80, 170), 255).astype(np.uint8)
    cv2.multiply(canvas, cv2.cvtColor(illumination, cv2.COLOR_GRAY2BGR), canvas, 1 / 255)


def jitter_lighting(canvas: np.ndarray, rng: random.Random) -> np.ndarray:
    """Return the crop as if taken at another time and distance: other illumination, haze, and sometimes blur."""
    gain, haze = math.exp(rng.gauss(0, 0.22)), rng.uniform(-0.15, 0.3)
    channel_gains = np.diag([gain * (1 - haze) * rng.gauss(1, 0.05) for _ in range(3)])
    canvas = cv2.transform(canvas, np.hstack((channel_gains, np.full((3, 1), 130 * haze))))
    return cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.8, 2)) if rng.random() < 0.25 else canvas
