"""Geometric augmentation of an instance: rotation, stretch, shear, elastic deformation and thinning."""

import math
import random
from typing import NamedTuple

import cv2
import numpy as np

from lotrack.geometry import Vector2

from ..data.instance_crop import InstanceCrop
from .compositing import Cutout

DEFORMATION_GRID_SIZE = 4
UNMASKED_POSE_STRENGTH = 0.4  # without a mask the box cannot be recomputed, so a strong change would invalidate it


class Pose(NamedTuple):
    mirror: float  # -1 flips horizontally; 1 does not
    quarter_turns: int
    angle: float  # radians, in addition to `quarter_turns`
    log_stretch: float  # the width is multiplied by its exponential, and the height is divided by it
    shear: float
    deformation: np.ndarray  # (DEFORMATION_GRID_SIZE, DEFORMATION_GRID_SIZE, 2) offsets, in object sizes

    def add_jitter(self, strength: float, rng: random.Random, numpy_rng: np.random.Generator) -> Pose:
        """Return a copy with Gaussian noise. At `strength` 1, the angle's standard deviation is 0.2 radians."""
        noise = numpy_rng.standard_normal(self.deformation.shape, np.float32)
        return self._replace(
            angle=self.angle + rng.gauss(0, 0.2 * strength),
            log_stretch=self.log_stretch + rng.gauss(0, 0.12 * strength),
            shear=self.shear + rng.gauss(0, 0.1 * strength),
            deformation=self.deformation + noise * (0.045 * strength),
        )


def make_rigid_pose(mirror: float, quarter_turns: int) -> Pose:
    deformation = np.zeros((DEFORMATION_GRID_SIZE, DEFORMATION_GRID_SIZE, 2), np.float32)
    return Pose(mirror, quarter_turns, 0.0, 0.0, 0.0, deformation)


def estimate_rotated_size(size: Vector2, angle: float) -> Vector2:
    """Return the axis-aligned size of a rotated object, assuming a shape between an ellipse and a rectangle."""
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    width, height = size
    power = 1.7  # 1 is exact for a rectangle, and 2 for an ellipse
    return (
        ((width * cos) ** power + (height * sin) ** power) ** (1 / power),
        ((width * sin) ** power + (height * cos) ** power) ** (1 / power),
    )


def warp_instance(crop: InstanceCrop, pose: Pose, side: float) -> Cutout:
    """Render an instance in `pose`, scaled so that its box has a side of about `side` pixels after rotation.

    A tracker scales its crops by the box. If rotation enlarged boxes here, the network would learn to grow them.
    """
    strength = 1.0 if crop.has_mask else UNMASKED_POSE_STRENGTH
    angle = pose.angle * strength + pose.quarter_turns * math.pi / 2
    scale = side / math.sqrt(math.prod(estimate_rotated_size(crop.size, angle)))
    cos, sin, stretch = math.cos(angle), math.sin(angle), math.exp(pose.log_stretch)
    scale_x, scale_y, shear = scale * stretch * pose.mirror, scale / stretch, pose.shear * strength
    matrix = np.array(((cos * scale_x, (cos * shear - sin) * scale_y), (sin * scale_x, (sin * shear + cos) * scale_y)))
    sprite_size = np.array(crop.sprite.shape[1::-1])
    columns, rows = np.clip(np.abs(matrix) @ sprite_size * (0.85 if crop.has_mask else 1), 4, 320).astype(int).tolist()

    # Linear resizing reproduces an affine map from its values on a coarse grid, to which the deformation is added.
    ticks = np.linspace(-0.5, 0.5, DEFORMATION_GRID_SIZE)
    (a, b), (c, d) = matrix.tolist()
    inverse = np.array(((d, -c), (-b, a))) / (a * d - b * c)
    grid = ticks[None, :, None] * (columns * inverse[0]) + ticks[:, None, None] * (rows * inverse[1])
    grid += (sprite_size - 1) / 2 + pose.deformation * (strength * min(crop.size) * 1.3)
    pad_x, pad_y = (round(length / (2 * DEFORMATION_GRID_SIZE - 2)) for length in (columns, rows))
    source_map = cv2.resize(grid.astype(np.float32), (columns + 2 * pad_x, rows + 2 * pad_y))
    pixels = cv2.remap(crop.sprite, source_map[pad_y : pad_y + rows, pad_x : pad_x + columns], None, cv2.INTER_LINEAR)

    if crop.has_mask:
        x, y, mask_width, mask_height = cv2.boundingRect((pixels[..., 3] > 100).view(np.uint8))
        if mask_width > 1 and mask_height > 1:
            return Cutout(pixels, (x, y, mask_width, mask_height))
    width, height = estimate_rotated_size((crop.size[0] * abs(scale_x), crop.size[1] * scale_y), angle)
    return Cutout(pixels, ((columns - width) / 2, (rows - height) / 2, width, height))


def thin_mask(crop: InstanceCrop, rng: random.Random) -> InstanceCrop:
    """Reduce the mask to a disk and a few lines, to imitate a bird or a bicycle, whose box is mostly background.

    Returns `crop` unchanged if too little of the object would remain.
    """
    sprite, skeleton = crop.sprite.copy(), np.zeros(crop.sprite.shape[:2], np.uint8)
    min_side, center = min(crop.size), np.divide(skeleton.shape[::-1], 2)
    disk_center = (center + [rng.gauss(0, 0.1 * length) for length in crop.size]).astype(int).tolist()
    cv2.circle(skeleton, disk_center, round(min_side * rng.uniform(0.08, 0.2)), (255,), -1, cv2.LINE_AA)
    angle = rng.uniform(0, 2 * math.pi)
    for _ in range(rng.randint(2, 4)):
        angle += rng.uniform(1.4, 3.2)
        endpoint = (center + np.multiply(crop.size, (math.cos(angle), math.sin(angle)))).astype(int).tolist()
        cv2.line(skeleton, disk_center, endpoint, (255,), math.ceil(min_side * rng.uniform(0.04, 0.14)), cv2.LINE_AA)
    sprite[..., 3] = np.minimum(sprite[..., 3], skeleton)
    return crop._replace(sprite=sprite) if np.mean(sprite[..., 3] > 128) > 0.02 else crop
