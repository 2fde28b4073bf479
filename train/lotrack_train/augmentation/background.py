"""Backgrounds to composite a target on, and background patches that occlude it."""

import math
import random
from typing import NamedTuple

import cv2
import numpy as np

from lotrack.geometry import Vector2
from lotrack.image.crop import crop_image

from ..config import AugmentationConfig
from ..data.annotations import Box
from ..data.instance_crop import make_feathered_alpha
from ..data.instances import Instance
from .compositing import Cutout, blend_cutout

REGION_RADIUS_RATIO = 0.65  # half the side of a region, in search crop sizes
MAX_CENTER_JITTER = 24  # crop pixels


class BackgroundRegion(NamedTuple):
    image: np.ndarray
    center: Vector2
    crop_scale: float  # image pixels per crop pixel


class BackgroundSampler:
    """Draws backgrounds for the crops of one target. It is not modified after construction.

    Attributes:
        current_region: The target's background at the time of the search crops.
    """

    def __init__(
        self,
        instances_by_scene: list[list[Instance]],
        target: Instance,
        search_size: int,
        config: AugmentationConfig,
        rng: random.Random,
    ) -> None:
        self._instances_by_scene, self._target, self._search_size = instances_by_scene, target, search_size
        self._config, self._rng = config, rng
        self.current_region = self.sample_region()

    def sample_region(self) -> BackgroundRegion:
        """Return a region that does not contain the target."""
        rng, crop, source_image = self._rng, self._target.crops[-1], self._target.full_image
        # A feathered box blends in best on its own image.
        if not crop.has_mask and rng.random() < self._config.source_background_probability:
            region = self._sample_region_in(source_image)
            scale = source_image.shape[1] / crop.image.shape[1]
            clearance = max(
                abs(region.center[axis] - scale * crop.center[axis]) - scale * crop.size[axis] / 2 for axis in (0, 1)
            )
            if clearance >= REGION_RADIUS_RATIO * self._search_size * region.crop_scale:
                return region
        for _ in range(4):
            # Prefer large images, which are mostly aerial.
            candidates = (rng.choice(self._instances_by_scene)[0] for _ in range(2))
            other = max(candidates, key=lambda instance: instance.full_image.size)
            if other.scene is not self._target.scene:
                return self._sample_region_in(other.full_image)
        blurred_image = cv2.resize(cv2.resize(source_image, (3, 3), interpolation=cv2.INTER_AREA), (256, 256))
        return self._sample_region_in(blurred_image)

    def choose_region(self, current_probability: float) -> BackgroundRegion:
        """Return `current_region` with probability `current_probability`, and otherwise a new region."""
        return self.current_region if self._rng.random() < current_probability else self.sample_region()

    def render_region(self, region: BackgroundRegion, size: int) -> np.ndarray:
        """Return a new `size` x `size` canvas from near the region's center."""
        x, y = (
            value + self._rng.uniform(-MAX_CENTER_JITTER, MAX_CENTER_JITTER) * region.crop_scale
            for value in region.center
        )
        return crop_image(region.image, (x, y), (region.crop_scale, region.crop_scale), size)

    def make_patch(self, size: Vector2, region: BackgroundRegion | None = None) -> Cutout:
        """Return a feathered patch of `size` crop pixels, from `region` or from a random one."""
        width, height = (min(max(length, 2), self._search_size) for length in size)
        columns, rows = round(1.6 * width), round(1.6 * height)
        region = region or self.choose_region(0.5)
        source_size = (max(round(columns * region.crop_scale), 1), max(round(rows * region.crop_scale), 1))
        colors = cv2.resize(cv2.getRectSubPix(region.image, source_size, region.center), (columns, rows))
        pixels = cv2.merge((colors, make_feathered_alpha((rows, columns), (width, height), self._rng)))
        return Cutout(pixels, ((columns - width) / 2, (rows - height) / 2, width, height))

    def occlude_box(self, canvas: np.ndarray, box: Box, patch_size: Vector2, patch_offset: Vector2) -> None:
        """Blend a patch over `box`. Its size, and its offset from the box's center, are relative to the box's size."""
        x, y, width, height = box
        center = (x + width * (0.5 + patch_offset[0]), y + height * (0.5 + patch_offset[1]))
        blend_cutout(canvas, self.make_patch((width * patch_size[0], height * patch_size[1])), center)

    def _sample_region_in(self, image: np.ndarray) -> BackgroundRegion:
        rng, (rows, columns) = self._rng, image.shape[:2]
        max_crop_scale = min(rows, columns) / (2 * REGION_RADIUS_RATIO * self._search_size)
        crop_scale = min(math.exp(rng.uniform(-0.7, 0.8)), max_crop_scale)
        radius = REGION_RADIUS_RATIO * self._search_size * crop_scale
        center = (rng.uniform(radius, columns - radius), rng.uniform(radius, rows - radius))
        return BackgroundRegion(image, center, crop_scale)
