"""Samples at the crop sizes of `lightocean-large`, and the photometric augmentation that makes a batch of them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lotrack.image.crop import FILL_VALUE

from ..packed.photometric import PhotometricParameters, select_sprites
from ..packed.random_values import RandomValues

# The four views of a sample are the static template, the dynamic template and two search crops.
VIEW_COUNT = 4
TEMPLATE_VIEWS, SEARCH_VIEWS = slice(0, 2), slice(2, 4)


class Samples(NamedTuple):
    templates: Tensor  # (N, 2, size, size, 3) uint8
    template_box_sizes: Tensor  # (N, 2, 2), in crop pixels
    searches: Tensor  # (N, 2, size, size, 3) uint8
    target_boxes: Tensor  # (N, 2, 4): center, relative to the crop's center, and size; zeros if absent


class JointBatch(NamedTuple):
    """Crops and boxes are ordered as `TrackerNetwork.forward` expects."""

    templates: Tensor  # (2 * N, 3, size, size)
    template_box_sizes: Tensor  # (N, 2, 2)
    searches: Tensor  # (2 * N, 3, size, size)
    target_boxes: Tensor  # (2 * N, 4)


def augment_samples(
    samples: Samples,
    strengths: Tensor,
    is_tiny: Tensor,
    apply_parameters: Callable[[Tensor, PhotometricParameters], Tensor],
) -> JointBatch:
    """Return a batch of recolored `samples`, whose last sample is modified in place.

    Args:
        samples: N samples.
        strengths: (N,) multipliers of the color changes and of the probability of blur.
        is_tiny: (N,) whether to blur a sample so that it resembles an enlarged tiny target.
        apply_parameters: `apply_photometric`, bound to its sprites.
    """
    # One search crop of each batch shows the static of an analog video link.
    search_size = samples.searches.shape[2]
    noise_size = int(torch.randint(24, search_size, ()))
    noise = 255 * torch.rand(1, 1, noise_size, noise_size, device=strengths.device)
    samples.searches[-1, 0] = interpolate(noise, search_size, mode="bilinear")[0, 0, ..., None]
    samples.target_boxes[-1, 0] = 0

    parameters = draw_photometric_parameters(strengths, is_tiny, samples.target_boxes)
    templates, searches = (
        apply_parameters(
            _flatten_views(crops), PhotometricParameters(*(_flatten_views(values[:, views]) for values in parameters))
        )
        for crops, views in ((samples.templates, TEMPLATE_VIEWS), (samples.searches, SEARCH_VIEWS))
    )
    return JointBatch(templates, samples.template_box_sizes, searches, _flatten_views(samples.target_boxes))


def draw_photometric_parameters(strengths: Tensor, is_tiny: Tensor, target_boxes: Tensor) -> PhotometricParameters:
    """Draw parameters with the leading shape (N, VIEW_COUNT): one palette per sample, and lighting per view."""
    random = RandomValues(strengths.device, (len(strengths),))
    uniform, normal, strengths = random.draw_uniform, random.draw_normal, strengths[:, None, None]
    identity = torch.eye(3, device=random.device)
    permutations = identity[uniform(3).argsort(1)]
    palettes = torch.where(uniform(1, 1) < 0.35 * strengths, permutations, identity)
    saturations = (1 + strengths * (uniform(1, 1) - 0.5)) * (uniform(1, 1) > 0.03)
    palettes = saturations * palettes + (1 - saturations) / 3
    log_gains = 0.16 * normal(1, 1) + 0.06 * normal(1, 3) + 0.1 * normal(VIEW_COUNT, 1) + 0.02 * normal(VIEW_COUNT, 3)
    gains = (strengths * log_gains).exp()
    contrasts = (strengths * (0.18 * normal(1, 1) + 0.06 * normal(VIEW_COUNT, 1) - 0.05)).exp()
    matrices = (gains * contrasts)[..., None] * palettes[:, None]
    blur_draws, half_blur_weights, noise_draws = uniform(VIEW_COUNT, 3).unbind(2)

    # A camera's night mode: one view and all later ones are gray.
    is_gray = torch.arange(VIEW_COUNT, device=random.device) > uniform(1) * 80 - 0.5
    matrices = torch.where(is_gray[..., None, None], matrices.mean(2, keepdim=True), matrices)

    # An OSD graphic lies on the target in the templates, and usually elsewhere in the search crops.
    style = uniform(1, 6).expand(-1, VIEW_COUNT, -1)
    sprite_indices = select_sprites(style[..., :1], style[..., 1:2]) * (uniform(VIEW_COUNT, 1) < 0.85)
    positions = 9 * normal(1, 2) + 4 * normal(VIEW_COUNT, 2)
    positions[:, SEARCH_VIEWS] += torch.where(uniform(2, 1) < 0.25, target_boxes[..., :2], 28 * normal(2, 2))
    zooms = (1.5 * style[..., 2:3] - 0.5 + 0.1 * normal(VIEW_COUNT, 1)).exp()
    colors = torch.where(uniform(1, 1) < 0.5, 255.0, 255 * style[..., 3:].round())

    half_blur_weights = (blur_draws < 0.15 * strengths[..., 0]) * half_blur_weights
    quarter_blur_weights = (is_tiny[:, None] | (blur_draws < 0.04 * strengths[..., 0])).float()
    return PhotometricParameters(
        matrices,
        gains * FILL_VALUE * (1 - contrasts),
        torch.stack((half_blur_weights, quarter_blur_weights), 2),
        22 * noise_draws**3,
        torch.cat((sprite_indices, positions, zooms, colors), 2),
    )


def _flatten_views(values: Tensor) -> Tensor:
    """Reshape (N, views, ...) to (views * N, ...), with all first views first."""
    return values.transpose(0, 1).flatten(0, 1).contiguous()
