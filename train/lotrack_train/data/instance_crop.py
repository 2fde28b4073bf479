"""Extraction of an annotated object, with an alpha channel, from its image."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from lotrack.errors import InputError
from lotrack.geometry import Vector2

from .annotations import Annotation

SPRITE_MARGIN = 0.3  # fraction of the box's size that is added on each side, to leave room for feathering
MIN_MASK_COVERAGE = 0.15  # a mask that covers less of its box is ignored


class InstanceCrop(NamedTuple):
    """An object in one image, downscaled so that cropping it does not alias. The arrays are shared: do not modify."""

    image: np.ndarray  # the whole downscaled image, BGR
    center: Vector2  # of the box, in `image` pixels
    size: Vector2
    sprite: np.ndarray  # the centered object and its margin, BGRA
    has_mask: bool  # whether the alpha channel is a segmentation mask, rather than a feathered box

    @property
    def side(self) -> float:
        """The square root of the box's area."""
        return math.sqrt(math.prod(self.size))


def read_image(path: Path) -> np.ndarray:
    image = cv2.imread(str(path))
    if image is None:
        raise InputError(f"{path}: not a readable image")
    return image


def read_mask(annotation: Annotation, image_shape: tuple[int, ...]) -> np.ndarray | None:
    """Return a (rows, columns) mask that is 255 on the object and 0 elsewhere, or None if it is not segmented."""
    mask = np.zeros(image_shape[:2], np.uint8)
    if annotation.polygon:
        return cv2.fillPoly(mask, [np.reshape(annotation.polygon, (-1, 2)).round().astype(np.int32)], (255,))
    if annotation.mask_path is None:
        return None
    x, y, width, height = (max(round(value), 0) for value in annotation.box)
    region = np.s_[y : y + height, x : x + width]
    mask[region] = read_mask_file(annotation.mask_path, annotation.mask_id)[region]
    return mask


def read_mask_file(path: Path, mask_id: int | None) -> np.ndarray:
    """Return a mask that is 255 where a palette image has the index `mask_id`, or where a binary one is set."""
    with Image.open(path) as file:
        values = np.asarray(file if mask_id else file.convert("L"))
    return (values == mask_id if mask_id else values >= 128) * np.uint8(255)


def make_feathered_alpha(shape: tuple[int, ...], box_size: Vector2, rng: random.Random) -> np.ndarray:
    """Return a soft, rounded alpha over a centered box. Its radius is random, so the seam does not reveal the box."""
    x, y = (
        np.abs(np.arange(length, dtype=np.float32) - (length - 1) / 2) / (side / 2 * rng.uniform(1.05, 1.3))
        for length, side in zip(shape[1::-1], box_size, strict=True)
    )
    radius = np.sqrt(np.sqrt(y[:, None] ** 4 + x**4))
    return (np.clip((1.2 - radius) / 0.3, 0, 1) * 255).astype(np.uint8)


def extract_instance_crop(
    image: np.ndarray, annotation: Annotation, max_side: float, rng: random.Random
) -> InstanceCrop:
    """Extract an object, downscaling the image by an integer factor if the object's side exceeds `max_side` pixels."""
    x, y, width, height = annotation.box
    mask = read_mask(annotation, image.shape)
    factor = math.ceil(math.sqrt(width * height) / max_side)
    if factor > 1 and min(image.shape[:2]) >= factor:
        rows, columns = (length // factor for length in image.shape[:2])
        region = np.s_[: rows * factor, : columns * factor]  # an exact integer ratio is OpenCV's fast path
        image = cv2.resize(image[region], (columns, rows), interpolation=cv2.INTER_AREA)
        if mask is not None:
            mask = cv2.resize(mask[region], (columns, rows), interpolation=cv2.INTER_LINEAR)
        x, y, width, height = (value / factor for value in annotation.box)
    center, size = (x + width / 2, y + height / 2), (width, height)
    sprite_size = (round(width * (1 + 2 * SPRITE_MARGIN)) + 2, round(height * (1 + 2 * SPRITE_MARGIN)) + 2)
    pixel_center = (center[0] - 0.5, center[1] - 0.5)
    colors = cv2.getRectSubPix(image, sprite_size, pixel_center)
    if mask is not None:
        alpha = cv2.getRectSubPix(np.pad(mask, 1), sprite_size, (pixel_center[0] + 1, pixel_center[1] + 1))
        if cv2.countNonZero(alpha) > MIN_MASK_COVERAGE * width * height:
            return InstanceCrop(image, center, size, cv2.merge((colors, alpha)), has_mask=True)
    sprite = cv2.merge((colors, make_feathered_alpha(colors.shape, size, rng)))
    return InstanceCrop(image, center, size, sprite, has_mask=False)
