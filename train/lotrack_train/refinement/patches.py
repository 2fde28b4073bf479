"""Patches: the surroundings of one object, scaled so that its box is the same centered square as in a refiner crop."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from lotrack.image.crop import compute_crop_transform

from ..data.instance_crop import MIN_MASK_COVERAGE
from ..models.refiner import BOX_SIZE

PATCH_SIZE = 144
BACKGROUND_TRACK = -1  # the track id of a patch without an annotated object
BACKGROUND_ATTEMPT_COUNT = 4
UNKNOWN_ERROR = np.full(4, np.nan)

OUTLINE_ANGLES = np.arange(16) * np.pi / 8
OUTLINE_DIRECTIONS = np.stack((np.cos(OUTLINE_ANGLES), np.sin(OUTLINE_ANGLES)), 1)
ROUNDED_SQUARE_OUTLINE = 0.5 * OUTLINE_DIRECTIONS / np.linalg.norm(OUTLINE_DIRECTIONS, 4, axis=1, keepdims=True)


class Patch(NamedTuple):
    """A patch file holds one array per field."""

    pixels: np.ndarray  # (PATCH_SIZE, PATCH_SIZE, 4): BGR, and the object's mask or zeros
    scene: int  # the image or clip, within one patch file
    track: int
    aspect: float  # the box's width divided by its height
    has_mask: bool
    outline: np.ndarray  # (16, 2): extreme points of the object, in box sizes from its center
    error: np.ndarray  # of the tracker's box: center offset in box sizes, and log size ratio; NaN if unknown


def make_patch(
    image: np.ndarray,
    box: np.ndarray,
    scene: int,
    track: int,
    mask: np.ndarray | None = None,
    error: np.ndarray = UNKNOWN_ERROR,
) -> Patch:
    """`box` is center and size. `mask` has the image's size, and is ignored unless it spans the box."""
    pixels = cv2.cvtColor(_warp_to_patch(image, box, cv2.BORDER_REFLECT), cv2.COLOR_BGR2BGRA)
    pixels[..., 3] = 0
    outline, has_mask = ROUNDED_SQUARE_OUTLINE, False
    if mask is not None:
        margin = (PATCH_SIZE - BOX_SIZE) // 2 - 1
        inside = slice(margin, -margin)
        pixels[inside, inside, 3] = _warp_to_patch(mask, box, cv2.BORDER_CONSTANT)[inside, inside]
        points = (np.argwhere(pixels[..., 3] > 127)[:, ::-1] + 0.5 - PATCH_SIZE / 2) / BOX_SIZE
        if len(points) > MIN_MASK_COVERAGE * BOX_SIZE**2 and np.ptp(points, axis=0).min() > 0.9:
            extremes = points[(points @ OUTLINE_DIRECTIONS.T).argmax(0)]
            outline, has_mask = (extremes - extremes.min(0)) / np.ptp(extremes, axis=0) - 0.5, True
    return Patch(pixels, scene, track, box[2] / box[3], has_mask, outline, error)


def draw_background_patch(
    image: np.ndarray, boxes: np.ndarray, scene: int, rng: np.random.Generator
) -> Iterator[Patch]:
    """Yield at most one patch, of a size similar to one of `boxes`, that barely overlaps any of them."""
    image_size = np.array(image.shape[1::-1])
    for _ in range(BACKGROUND_ATTEMPT_COUNT):
        size = np.minimum(boxes[rng.integers(len(boxes)), 2:] * np.exp(rng.normal(0, 0.3, 2)), image_size / 4)
        center = rng.uniform(size, image_size - size)
        if (np.abs(boxes[:, :2] - center) > 0.4 * (boxes[:, 2:] + size)).any(1).all():
            yield make_patch(image, np.concatenate((center, size)), scene, BACKGROUND_TRACK)
            return


def _warp_to_patch(image: np.ndarray, box: np.ndarray, border_mode: int) -> np.ndarray:
    (x, y), (scale_x, scale_y) = box[:2], box[2:] / BOX_SIZE
    transform = compute_crop_transform((x, y), (scale_x, scale_y), PATCH_SIZE)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    return cv2.warpAffine(image, transform, (PATCH_SIZE, PATCH_SIZE), flags=flags, borderMode=border_mode)
