"""Patch files in device memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ..models.refiner import BOX_SIZE, make_position_grid
from .patches import BACKGROUND_TRACK, PATCH_SIZE, Patch


class PatchStore:
    """The fields of `Patch` as tensors. Positions and sizes are in box sizes, relative to a patch's center.

    Attributes:
        scenes: Unique across files.
        track_starts, track_lengths, track_file_indices: NumPy arrays with one entry per object.
        background_indices: Of the patches without an object.
    """

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        self.paths, self.device = paths, device
        columns = {name: [_read_column(path, name) for path in paths] for name in Patch._fields[1:]}
        patch_counts = list(map(len, columns["track"]))
        self.pixels = torch.empty(sum(patch_counts), PATCH_SIZE, PATCH_SIZE, 4, dtype=torch.uint8, device=device)
        for path, file_pixels in zip(paths, torch.split(self.pixels, patch_counts), strict=True):
            file_pixels.copy_(torch.from_numpy(_read_column(path, "pixels")))
        self.aspects, self.outlines, self.errors = (
            torch.tensor(np.concatenate(columns[name]), dtype=torch.float32, device=device)
            for name in ("aspect", "outline", "error")
        )
        self.has_mask = torch.tensor(np.concatenate(columns["has_mask"]), device=device)

        file_indices = np.repeat(np.arange(len(paths)), patch_counts)
        scenes, tracks = np.concatenate(columns["scene"]), np.concatenate(columns["track"])
        is_new_scene = np.r_[True, (np.diff(file_indices) != 0) | (np.diff(scenes) != 0)]
        starts = np.flatnonzero(is_new_scene | np.r_[True, np.diff(tracks) != 0])
        is_object = tracks[starts] != BACKGROUND_TRACK
        self.track_starts, self.track_lengths = starts[is_object], np.diff(starts, append=len(tracks))[is_object]
        self.track_file_indices = file_indices[self.track_starts]
        self.scenes = torch.tensor(is_new_scene.cumsum(), device=device)
        self.background_indices = torch.tensor(np.flatnonzero(tracks == BACKGROUND_TRACK), device=device)
        self._pixel_positions = make_position_grid(1).to(device)

    def compute_crop_points(self, centers: Tensor, sizes: Tensor) -> Tensor:
        """Return the (N, size, size, 2) positions of the pixels of the crops around N boxes."""
        return centers[:, None, None] + sizes[:, None, None] * self._pixel_positions

    def sample_patches(self, indices: Tensor, points: Tensor) -> Tensor:
        """Return the (N, 4, size, size) float pixels of N patches at `points`."""
        patches = self.pixels[indices].permute(0, 3, 1, 2).float()
        grid = points * (2 * BOX_SIZE / PATCH_SIZE)
        return grid_sample(patches, grid, padding_mode="reflection", align_corners=False)


def _read_column(path: Path, name: str) -> np.ndarray:
    with np.load(path) as file:
        return np.asarray(file[name])
