"""Decoded video frames in one flat buffer on the device, and bilinear sampling from it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from lotrack.image.crop import FILL_VALUE

from ..packed.clips import PackedClip


class FrameStore:
    """Holds one region of each frame of `clips`. `regions` has a (frames, 4) left, top, right and bottom per clip.

    Attributes:
        pixels: One int32 of packed BGRA per pixel.
        layouts: (frames, 3) offset in `pixels`, height and width, for the frames of all clips in order.
        first_frame_indices: Each clip's first row in `layouts`.
    """

    def __init__(self, clips: Sequence[PackedClip], regions: Sequence[np.ndarray], device: torch.device) -> None:
        left, top, right, bottom = np.concatenate(regions).T
        pixel_counts = (bottom - top) * (right - left)
        self._offsets = pixel_counts.cumsum() - pixel_counts
        self.pixels = torch.empty(int(pixel_counts.sum()), dtype=torch.int32, device=device)
        self.layouts = torch.tensor(np.column_stack((self._offsets, bottom - top, right - left)), device=device)
        self.first_frame_indices = np.cumsum([0, *map(len, regions)])[:-1].tolist()
        with ThreadPoolExecutor() as executor:
            list(executor.map(self._load_clip, clips, regions, self.first_frame_indices))

    def _load_clip(self, clip: PackedClip, regions: np.ndarray, first_frame_index: int) -> None:
        frames = zip(clip.read_frames(), regions.tolist(), strict=True)
        for index, (frame, (left, top, right, bottom)) in enumerate(frames, first_frame_index):
            packed = cv2.cvtColor(frame[top:bottom, left:right], cv2.COLOR_BGR2BGRA).view(np.int32).ravel()
            self.pixels[self._offsets[index] :][: len(packed)].copy_(torch.from_numpy(packed))


def sample_pixels(pixels: Tensor, layouts: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return (N, rows, columns, 3) samples of N frames. `x` and `y` broadcast to (N, rows, columns)."""
    offset, height, width = (layouts[:, index, None, None] for index in range(3))
    left, top = (x - 0.5).floor(), (y - 0.5).floor()
    channel_shifts = 8 * torch.arange(3, device=x.device, dtype=torch.int32)
    total = x.new_zeros(())
    for row_step in (0, 1):
        for column_step in (0, 1):
            column, row = left.long() + column_step, top.long() + row_step
            weight = (1 - (x - 0.5 - left - column_step).abs()) * (1 - (y - 0.5 - top - row_step).abs())
            is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            packed = pixels[offset + torch.where(is_inside, row * width + column, 0)]
            colors = (packed[..., None] >> channel_shifts & 255).float()
            total = total + weight[..., None] * torch.where(is_inside[..., None], colors, FILL_VALUE)
    return total
