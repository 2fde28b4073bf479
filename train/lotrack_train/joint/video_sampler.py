"""Samples from real video, drawn and cropped on the device. Tensors have the leading shape (N, VIEW_COUNT)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.lightocean_large import MATCHER_CONFIG
from ..packed.random_values import RandomValues
from .frame_store import sample_pixels
from .geometry import compute_crop_scales, make_pixel_centers
from .samples import SEARCH_VIEWS, TEMPLATE_VIEWS, VIEW_COUNT, Samples
from .video_tracks import NEIGHBOR_COUNT, VideoTracks

MAX_TARGET_OFFSET = 0.4 * MATCHER_CONFIG.search_size  # from the center of a search crop, in its pixels
HIDDEN_OVERLAY_DISTANCE = 100.0  # box sizes, which is far outside the crop


class VideoParameters(NamedTuple):
    """Everything that is random about N samples. The first four fields are arguments of `render_crops`."""

    layouts: Tensor
    crop_centers: Tensor
    matrices: Tensor
    overlays: Tensor
    template_box_sizes: Tensor
    target_boxes: Tensor
    is_tiny: Tensor  # (N,): the crops are scaled as for a tiny target


class ViewRows(NamedTuple):
    rows: Tensor  # of `VideoTracks`
    neighbor_rows: Tensor  # of a similar object in the same frame
    is_other_clip: Tensor  # (N, 2): a search crop shows another clip


def render_crops(
    pixels: Tensor, layouts: Tensor, centers: Tensor, matrices: Tensor, overlays: Tensor, size: int
) -> Tensor:
    """Return (N, size, size, 3) uint8 crops.

    Args:
        pixels: See `FrameStore`.
        layouts: (N, 3), of the frames.
        centers: (N, 2), in frame pixels.
        matrices: (N, 2, 2), from crop offsets to frame offsets.
        overlays: (N, 6): the center, the radii and the source shift of a feathered patch of the same frame, in crop
            pixels.
        size: The side of a crop.
    """
    positions = make_pixel_centers(size, pixels.device)
    u, v = positions[None, None, :], positions[None, :, None]
    xu, xv, yu, yv = matrices.flatten(1)[..., None, None].unbind(1)
    overlay_u, overlay_v, radius_u, radius_v, shift_u, shift_v = overlays[..., None, None].unbind(1)
    x, y = centers[:, 0, None, None] + xu * u + xv * v, centers[:, 1, None, None] + yu * u + yv * v
    distances = (((u - overlay_u) / radius_u) ** 4 + ((v - overlay_v) / radius_v) ** 4).sqrt().sqrt()
    alpha = ((1.25 - distances) / 0.25).clamp(0, 1)[..., None]
    overlay = sample_pixels(pixels, layouts, x + xu * shift_u + xv * shift_v, y + yu * shift_u + yv * shift_v)
    return (torch.lerp(sample_pixels(pixels, layouts, x, y), overlay, alpha) + 0.5).to(torch.uint8)


def render_samples(
    tracks: VideoTracks, parameters: VideoParameters, render: Callable[..., Tensor] = render_crops
) -> Samples:
    """Crop the samples that `parameters` describes. `render` may be a compiled `render_crops`."""
    templates, searches = (
        render(tracks.pixels, *(values[:, views].flatten(0, 1).contiguous() for values in parameters[:4]), size)
        for views, size in ((TEMPLATE_VIEWS, MATCHER_CONFIG.template_size), (SEARCH_VIEWS, MATCHER_CONFIG.search_size))
    )
    return Samples(
        torch.unflatten(templates, 0, (-1, 2)),
        parameters.template_box_sizes,
        torch.unflatten(searches, 0, (-1, 2)),
        parameters.target_boxes,
    )


def draw_video_parameters(tracks: VideoTracks, sample_count: int) -> VideoParameters:
    random = RandomValues(tracks.boxes.device, (sample_count,))
    uniform, normal = random.draw_uniform, random.draw_normal
    rows, neighbor_rows, is_other_clip = _draw_rows(tracks, random)

    # Each sample has its own labeling convention, which only the static template shows exactly.
    boxes, is_relabeled = tracks.boxes[rows], uniform(1, 1) < 0.5
    centers = boxes[..., :2] + boxes[..., 2:] * is_relabeled * 0.035 * normal(1, 2)
    sizes = boxes[..., 2:] * (is_relabeled * (0.02 + 0.06 * normal(1, 1) + 0.08 * normal(1, 2))).exp()

    error_std = torch.where(uniform(1) < 0.6, 0.08, 0.25)
    estimated_sizes = sizes * _draw_log_size_errors(error_std, random).exp()
    stretches = (0.12 * normal(1, 1) + 0.03 * normal(VIEW_COUNT, 1)).exp()
    stretches = torch.cat((stretches, 1 / stretches), 2)
    # An enlarged tiny target fills less of its crop, because of the context margin.
    is_tiny = uniform(1) < 0.1
    margins = torch.maximum(tracks.context_margins[rows], is_tiny * uniform(1) * 0.45 * sizes.prod(2).sqrt())
    scales = compute_crop_scales(estimated_sizes * stretches, margins, MATCHER_CONFIG.target_size_in_crop) / stretches
    sizes_in_crop = sizes / scales

    # The target's offset from the crop's center. Some search crops are centered on a neighbor.
    offsets = torch.zeros_like(centers)
    offsets[:, 1] = 0.5 * error_std * normal(2) * sizes_in_crop[:, 1]
    search_offsets = MAX_TARGET_OFFSET * (2 * uniform(2, 2) - 1) * torch.where(uniform(2, 1) < 0.45, 1, 1 / 3)
    is_on_neighbor = (uniform(2) < 0.2) & (neighbor_rows != rows)[:, SEARCH_VIEWS] & ~is_other_clip
    neighbor_offsets = ((centers - tracks.boxes[neighbor_rows, :2]) / scales)[:, SEARCH_VIEWS] + 10 * normal(2, 2)
    offsets[:, SEARCH_VIEWS] = torch.where(is_on_neighbor[..., None], neighbor_offsets, search_offsets)
    is_erased = torch.zeros_like(rows, dtype=torch.bool)
    is_erased[:, SEARCH_VIEWS] = (uniform(2) < 0.1) | (offsets[:, SEARCH_VIEWS].abs().amax(2) > MAX_TARGET_OFFSET + 2)
    overlays = _draw_overlays(offsets, sizes_in_crop, is_erased[..., None], random)

    # Mirror, transpose and roll. Everything above is along the frame's axes.
    signs = torch.ones_like(centers)
    signs[..., 0] = torch.where(uniform(1) < 0.5, -1.0, 1.0)
    signs[:, 0, 0] *= torch.where(uniform() < 0.12, -1.0, 1.0)
    is_transposed = (uniform(1) < 0.1).repeat(1, VIEW_COUNT)
    is_transposed[:, 0] ^= uniform() < 0.03  # the camera has rolled since the first frame
    angles = 0.04 * normal(VIEW_COUNT) * ~is_erased
    rotations = torch.stack((angles.cos(), -angles.sin(), angles.sin(), angles.cos()), 2).reshape(-1, VIEW_COUNT, 2, 2)
    matrices = rotations * scales[..., None, :]
    crop_centers = centers - (matrices * offsets[..., None, :]).sum(3)
    overlays[:, :, 0::2] *= signs[:, :, None]
    geometry = torch.stack((offsets * signs, sizes_in_crop, estimated_sizes / scales), 2)
    matrices, overlays, geometry = (
        torch.where(is_transposed[..., None, None], values.flip(3), values)
        for values in (matrices * signs[..., None, :], overlays, geometry)
    )
    target_boxes = geometry[:, SEARCH_VIEWS, :2].flatten(2) * ~(is_erased[:, SEARCH_VIEWS] | is_other_clip)[..., None]

    template_box_sizes = geometry[:, TEMPLATE_VIEWS, 2]
    view_values = tracks.layouts[rows], crop_centers, matrices, overlays.flatten(2), template_box_sizes
    is_static_only = uniform() < 0.22
    for values in view_values:
        values[:, 1] = torch.where(is_static_only.reshape(-1, *[1] * (values.ndim - 2)), values[:, 0], values[:, 1])
    return VideoParameters(*view_values, target_boxes, is_tiny[:, 0])


def _draw_rows(tracks: VideoTracks, random: RandomValues) -> ViewRows:
    uniform = random.draw_uniform
    starts, lengths, clip_indices = tracks.tracks[random.draw_weighted_indices(tracks.cumulative_weights)].unbind(1)
    dynamic = random.draw_indices(lengths)
    static = random.draw_nearby_indices(dynamic, torch.where(uniform() < 0.7, 200, 20), lengths)
    search_gaps = torch.where(uniform() < 0.75, 7, 30)
    searches = [random.draw_nearby_indices(dynamic, search_gaps, lengths) for _ in range(2)]
    rows = starts[:, None] + torch.stack((static, dynamic, *searches), 1)
    neighbor_indices = (uniform(VIEW_COUNT) * NEIGHBOR_COUNT).long().clamp(max=NEIGHBOR_COUNT - 1)
    neighbor_rows = tracks.neighbor_rows[rows, neighbor_indices]
    rows[:, 1] = torch.where(uniform() < 0.04, neighbor_rows[:, 1], rows[:, 1])  # a template of the wrong object
    other_tracks = tracks.tracks[random.draw_weighted_indices(tracks.cumulative_weights)]
    other_starts, other_lengths, other_clip_indices = other_tracks.unbind(1)
    is_other_clip = (uniform(2) < 0.04) & (other_clip_indices != clip_indices)[:, None]
    other_rows = (other_starts + other_lengths // 2)[:, None]
    rows[:, SEARCH_VIEWS] = torch.where(is_other_clip, other_rows, rows[:, SEARCH_VIEWS])
    return ViewRows(rows, neighbor_rows, is_other_clip)


def _draw_log_size_errors(error_std: Tensor, random: RandomValues) -> Tensor:
    """Simulate the tracker's error in the dynamic template's box, which also affects the search crops' scale."""
    uniform, normal = random.draw_uniform, random.draw_normal
    dynamic_errors = (error_std * (0.7 * normal(1) + 0.7 * normal(2)))[:, None]
    search_errors = 0.6 * dynamic_errors + 0.15 * normal(2, 1) + 0.05 * normal(2, 2)
    search_errors = torch.where(uniform(2, 1) < 0.15, 1.4 * uniform(2, 1) - 0.7, search_errors)
    return torch.cat((0.01 * normal(1, 2), dynamic_errors, search_errors), 1)


def _draw_overlays(offsets: Tensor, box_sizes: Tensor, is_erased: Tensor, random: RandomValues) -> Tensor:
    """Return (N, VIEW_COUNT, 3, 2) centers, radii and source shifts.

    An overlay erases the target, occludes part of it, or lies elsewhere so that its seam carries no information.
    """
    uniform = random.draw_uniform
    angles = 6.2832 * uniform(VIEW_COUNT, 2)
    directions = torch.stack((angles.cos(), angles.sin()), 3)
    overlay_directions, source_directions = (directions / directions.abs().amax(3, keepdim=True)).unbind(2)
    kinds = uniform(VIEW_COUNT, 1)
    distances = torch.where(kinds < 0.18, 0.65 + 0.35 * uniform(VIEW_COUNT, 1), 1.4 + 1.2 * uniform(VIEW_COUNT, 1))
    distances = torch.where(kinds < 0.45, distances, HIDDEN_OVERLAY_DISTANCE)
    distances[:, 0] = HIDDEN_OVERLAY_DISTANCE
    distances = torch.where(is_erased, 0.0, distances)
    radii = box_sizes * torch.where(is_erased, 0.6 + 0.15 * uniform(VIEW_COUNT, 2), 0.4 + 0.25 * uniform(VIEW_COUNT, 2))
    shift_directions = torch.where(is_erased, source_directions, overlay_directions)
    shifts = shift_directions * box_sizes * (1.35 + 0.4 * uniform(VIEW_COUNT, 1))
    return torch.stack((offsets + overlay_directions * distances * box_sizes, radii, shifts), 2)
