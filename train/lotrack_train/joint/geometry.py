"""The crop geometry of `lotrack.image.crop`, for batches of tensors."""

from functools import cache

import torch
from torch import Tensor

from lotrack.image.crop import MAX_ASPECT_RATIO
from lotrack.matchers.lightocean_edge import LightOceanEdgeConfig

from ..models.map_losses import make_cell_centers

get_cell_centers = cache(make_cell_centers)  # a copy to the device in every step would wait for the previous step


def compute_crop_scales(sizes: Tensor, context_margins: Tensor | float, target_size_in_crop: int) -> Tensor:
    """Map (..., 2) box sizes to image pixels per crop pixel along x and y, as `compute_context_size` does."""
    sides = (sizes.prod(-1).sqrt() + context_margins) / target_size_in_crop
    aspect_ratios = sizes[..., 0] / sizes[..., 1]
    stretches = (aspect_ratios / aspect_ratios.clamp(1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO)).sqrt()
    return torch.stack((sides * stretches, sides / stretches), -1)


def compute_box_masks(config: LightOceanEdgeConfig, box_sizes: Tensor) -> Tensor:
    """Map (N, 2, 2) box sizes in two templates to (N, 2, rows, columns), as `compute_cell_coverage` does."""
    column_count, half_stride = config.template_size // config.stride, config.stride / 2
    centers = get_cell_centers(config, config.template_size, box_sizes.device)[0, :column_count]
    half_sizes = box_sizes[..., None] / 2
    overlaps = torch.minimum(centers + half_stride, half_sizes) - torch.maximum(centers - half_stride, -half_sizes)
    coverage_x, coverage_y = (overlaps.clamp(min=0) / config.stride).unbind(2)
    return coverage_y[..., :, None] * coverage_x[..., None, :]


def make_pixel_centers(size: int, device: torch.device) -> Tensor:
    """Return the positions of a crop's pixels along one side, from its center."""
    return torch.arange(size, device=device) + 0.5 - size / 2
