"""Photometric augmentation on the device: on-screen display (OSD) graphics, blur, a color transform and noise."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

SPRITE_COUNT = 512
SPRITE_SIZE = 128
OSD_PROBABILITY = 0.07


class PhotometricParameters(NamedTuple):
    color_matrices: Tensor  # (N, 3, 3)
    color_offsets: Tensor  # (N, 3)
    blur_weights: Tensor  # (N, 2): of the image at half and at a quarter of its resolution
    noise_ranges: Tensor  # (N,): of uniform noise, in gray levels
    osd: Tensor  # (N, 7): sprite index, x and y from the crop's center, sprite pixels per crop pixel, and BGR color


def render_osd_sprites() -> Tensor:
    """Return (SPRITE_COUNT, size, size) alpha masks of crosshairs, rings and text. The first is empty."""
    rng, middle = np.random.default_rng(0), SPRITE_SIZE // 2
    sprites = np.zeros((SPRITE_COUNT, SPRITE_SIZE, SPRITE_SIZE), np.uint8)
    for sprite in sprites[1:]:
        thickness, radius, kind = int(rng.integers(1, 6)), int(rng.integers(12, 60)), rng.random()
        if kind < 0.65:
            gap = int(radius * rng.choice((0, 0, 0.3, 0.5)))
            for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
                start, end = ((middle + distance * x, middle + distance * y) for distance in (gap, radius))
                cv2.line(sprite, start, end, (255,), thickness)
        if 0.5 < kind < 0.72:
            cv2.circle(sprite, (middle, middle), radius // 2, (255,), thickness, cv2.LINE_AA)
        if kind >= 0.72:
            text, font_scale = "".join(rng.choice(list("0123456789.:ALTSPDVm "), 12)), rng.uniform(0.5, 1.3)
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(sprite, text, (2, middle + 8), font, font_scale, (255,), min(thickness, 3), cv2.LINE_AA)
    # Sampling clamps to the border, which must therefore be transparent.
    return torch.from_numpy(np.pad(sprites[:, 1:-1, 1:-1], ((0, 0), (1, 1), (1, 1)))) / 255


def select_sprites(presence_draws: Tensor, index_draws: Tensor) -> Tensor:
    """Map two uniform draws to a sprite index, which is 0, the empty sprite, for most."""
    return (presence_draws < OSD_PROBABILITY) * (1 + (SPRITE_COUNT - 2) * index_draws).floor()


def apply_photometric(crops: Tensor, sprites: Tensor, parameters: PhotometricParameters) -> Tensor:
    """Map (N, size, size, 3) crops to float (N, 3, size, size) ones, in channels-last memory."""
    color_matrices, color_offsets, blur_weights, noise_ranges, osd = parameters
    positions = torch.arange(crops.shape[1], device=crops.device) - crops.shape[1] / 2
    columns, rows = (
        ((positions - osd[:, axis, None]) * osd[:, 3, None] + SPRITE_SIZE / 2).long().clamp(0, SPRITE_SIZE - 1)
        for axis in (1, 2)
    )
    alpha = sprites[osd[:, 0, None, None].long(), rows[:, :, None], columns[:, None, :]]
    images = torch.lerp(crops.permute(0, 3, 1, 2).float(), osd[:, 4:, None, None], alpha[:, None])
    blurred = [interpolate(avg_pool2d(images, factor), scale_factor=factor, mode="bilinear") for factor in (2, 4)]
    for level, blurred_images in enumerate(blurred):
        images = torch.lerp(images, blurred_images, blur_weights[:, level, None, None, None])
    blue, green, red = (color_matrices[:, :, channel, None, None] * images[:, channel, None] for channel in range(3))
    images = blue + green + red + color_offsets[:, :, None, None]
    images = images + noise_ranges[:, None, None, None] * (torch.rand_like(images[:, :1]) - 0.5)
    return images.clamp(0, 255).contiguous(memory_format=torch.channels_last)
