"""Training crops for the refiner, warped and composited on the device.

A batch of N samples has N templates, then N queries, then a negative for each of N / 2 random queries. Each of these
crops is a "view". Lengths are in box sizes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lotrack.errors import InputError
from lotrack.image.crop import FILL_VALUE

from ..packed.groups import apply_shares, get_group_value
from ..packed.photometric import PhotometricParameters, apply_photometric, render_osd_sprites, select_sprites
from ..packed.random_values import RandomValues
from .patch_store import PatchStore

PALETTE_COUNT = 251


class RefinerBatch(NamedTuple):
    crops: Tensor  # (views, 3, size, size)
    edges: Tensor  # (N, 4): the true box in each query, as `Refiner.predict_edges` returns it
    template_indices: Tensor  # (N,): the template that each query is refined with
    box_weights: Tensor  # (N,)
    tracks: Tensor  # (N,): equal for the same object


class Views(NamedTuple):
    sample_count: int
    sample_indices: Tensor  # (views,)
    patch_indices: Tensor  # (views,)
    is_template: Tensor  # (views, 1)
    is_negative: Tensor  # (views, 1)


class Poses(NamedTuple):
    matrices: Tensor  # (views, 2, 2), from patch positions to view positions
    angles: Tensor  # (views,), in radians
    mirror_signs: Tensor  # (views,)


class RefinerSampler:
    """`shares` of the samples and `box_weights` in the box loss are by prefix of the patch files' names."""

    def __init__(self, store: PatchStore, shares: Mapping[str, float], box_weights: Mapping[str, float]) -> None:
        if not len(store.background_indices):
            raise InputError(f"{store.paths[0].parent}: has no background patches, because objects fill every image")
        self._store, self._random = store, RandomValues(store.device)
        file_indices = store.track_file_indices
        names = [store.paths[index].name for index in file_indices]
        # Prefer long tracks, and files with few tracks.
        weights = np.minimum(store.track_lengths, 300) ** 0.6 / np.bincount(file_indices)[file_indices] ** 0.3
        weights = apply_shares(weights, names, shares)
        self._cumulative_weights, self._box_weights = (
            torch.tensor(values, dtype=torch.float32, device=store.device)
            for values in (
                weights.cumsum() / weights.sum(),
                [get_group_value(name, box_weights, 1.0) for name in names],
            )
        )
        self._track_starts = torch.tensor(store.track_starts, device=store.device)
        self._track_lengths = torch.tensor(store.track_lengths, device=store.device)
        # Without any mask, these are transparent patches, so no occluding objects are drawn.
        self._occluder_indices = store.has_mask.nonzero()[:, 0] if store.has_mask.any() else store.background_indices
        self._sprites = render_osd_sprites().to(store.device)

    def draw_batch(self, sample_count: int) -> RefinerBatch:
        store, uniform, normal = self._store, self._random.draw_uniform, self._random.draw_normal
        tracks, views = self._draw_views(sample_count)
        view_count, sample_indices = len(views.patch_indices), views.sample_indices
        # The other queries are refined with the template of another object.
        has_own_template = uniform(sample_count) < torch.where(self._track_lengths[tracks] > 1, 0.95, 0.6)
        poses = self._draw_poses(views)
        outlines = store.outlines[views.patch_indices] @ poses.matrices.mT
        sizes, centers = outlines.amax(1) - outlines.amin(1), (outlines.amax(1) + outlines.amin(1)) / 2

        # Each sample has its own labeling convention, which only its template shows.
        is_relabeled = (has_own_template & (uniform(sample_count) < 0.35))[:, None]
        centers = centers + sizes * (is_relabeled * 0.025 * normal(sample_count, 2))[sample_indices]
        log_size_changes = 0.02 + 0.04 * normal(sample_count, 1) + 0.06 * normal(sample_count, 2)
        sizes = sizes * (is_relabeled * log_size_changes).exp()[sample_indices]

        offsets, log_sizes = self._draw_box_errors(views, poses)
        # A negative shows the erased target, a background patch, or the area beside the target.
        kinds = uniform(view_count, 1)
        is_erased, is_beside = views.is_negative & (kinds < 0.45), views.is_negative & (kinds > 0.85)
        is_background = views.is_negative & ~is_erased & ~is_beside
        directions = normal(view_count, 2)
        directions = directions / directions.abs().amax(1, keepdim=True)
        crop_centers = centers + sizes * torch.where(is_beside, 0.9 * directions, offsets)
        crop_sizes = sizes * torch.where(is_beside, -0.35, log_sizes).exp()
        edges = torch.cat((centers - sizes / 2 - crop_centers, centers + sizes / 2 - crop_centers), 1)
        edges = (edges / crop_sizes.repeat(1, 2))[sample_count : 2 * sample_count]

        inverses = torch.linalg.inv_ex(poses.matrices)[0][:, None, None]  # `inv` would wait for the device
        points = (inverses * store.compute_crop_points(crop_centers, crop_sizes)[..., None, :]).sum(4)
        images = self._render_views(views, points, is_background)
        images = self._add_overlays(images, views, points, directions, is_erased, is_background)
        images = self._add_frame_borders(images, points, directions)
        crops = apply_photometric(images.permute(0, 2, 3, 1), self._sprites, self._draw_photometric(views))
        own_indices = torch.arange(sample_count, device=store.device)
        template_indices = torch.where(has_own_template, own_indices, own_indices.roll(1))
        return RefinerBatch(crops, edges, template_indices, self._box_weights[tracks], tracks)

    def _draw_views(self, sample_count: int) -> tuple[Tensor, Views]:
        """Return the samples' track indices, and their views."""
        device = self._store.device
        random = RandomValues(device, (sample_count,))
        # Sorted, so that the adjacent sample, whose template a query may get, is from the same data set.
        tracks = random.draw_weighted_indices(self._cumulative_weights).sort().values
        lengths = self._track_lengths[tracks]
        queries = random.draw_indices(lengths)
        templates = random.draw_nearby_indices(queries, torch.where(random.draw_uniform() < 0.65, 250, 20), lengths)
        negative_samples = torch.randperm(sample_count, device=device)[: sample_count // 2]
        sample_indices = torch.cat((torch.arange(sample_count, device=device).repeat(2), negative_samples))
        frame_offsets = torch.cat((templates, queries, queries[negative_samples]))
        patch_indices = self._track_starts[tracks][sample_indices] + frame_offsets
        roles = torch.arange(len(patch_indices), device=device)[:, None] // sample_count
        return tracks, Views(sample_count, sample_indices, patch_indices, roles == 0, roles == 2)

    def _draw_poses(self, views: Views) -> Poses:
        """Restore a patch's aspect ratio, and rotate, shear and mirror it. Only a mask gives a rotated object's box."""
        random = RandomValues(self._store.device, (len(views.patch_indices),))
        uniform, normal = random.draw_uniform, random.draw_normal

        def draw_flags(sample_probability: float, view_probability: float) -> Tensor:
            sample_flags = self._random.draw_uniform(views.sample_count) < sample_probability
            return sample_flags[views.sample_indices] ^ (uniform() < view_probability)

        has_mask, aspects = self._store.has_mask[views.patch_indices], self._store.aspects[views.patch_indices]
        angles = normal() * torch.where(has_mask, 0.2, 0.04) + has_mask * (uniform() < 0.1) * normal()
        angles = angles + torch.pi / 2 * draw_flags(0.1, 0.02)
        matrices = torch.stack((angles.cos(), -angles.sin(), angles.sin(), angles.cos()), 1).reshape(-1, 2, 2)
        matrices = matrices + has_mask[:, None, None] * 0.1 * normal(2, 2).clamp(-2, 2)
        mirror_signs = 1 - 2.0 * draw_flags(0.5, 0.1)
        matrices = matrices * torch.stack((mirror_signs * aspects.sqrt(), aspects.rsqrt()), 1)[:, None]
        return Poses(matrices, angles, mirror_signs)

    def _draw_box_errors(self, views: Views, poses: Poses) -> tuple[Tensor, Tensor]:
        """Return the input boxes' offsets and log size ratios: Gaussian, or often the tracker's recorded error."""
        random = RandomValues(self._store.device, (len(views.patch_indices),))
        uniform, normal = random.draw_uniform, random.draw_normal
        scales = torch.where(uniform(1) < 0.2, 1.8, torch.where(uniform(1) < 0.3, 0.4, 1.0))
        errors = torch.cat((0.06 * scales * normal(2), scales * (0.09 * normal(1) + 0.11 * normal(2))), 1)
        recorded_errors = self._store.errors[views.patch_indices]
        is_recorded = recorded_errors[:, :1].isfinite() & (uniform(1) < 0.35) & (poses.angles.abs() < 0.5)[:, None]
        recorded_errors[:, 0] *= poses.mirror_signs
        errors = torch.where(is_recorded, recorded_errors + 0.3 * errors, errors)
        errors = errors * torch.where(views.is_template, 0.15, 1.0)
        return errors[:, :2], errors[:, 2:]

    def _render_views(self, views: Views, points: Tensor, is_background: Tensor) -> Tensor:
        """Return (views, 3, size, size) images. Some objects with a mask are composited on another background."""
        store, random = self._store, RandomValues(self._store.device, (len(points),))
        images, alpha = torch.split(store.sample_patches(views.patch_indices, points), 3, 1)
        background_points = store.compute_crop_points(0.1 * random.draw_normal(2), (0.2 * random.draw_normal(2)).exp())
        backgrounds = store.sample_patches(random.draw_elements(store.background_indices), background_points)[:, :3]
        is_composited = store.has_mask[views.patch_indices] & (random.draw_uniform() < 0.55)
        weights = torch.maximum(is_composited[:, None, None, None] * (1 - alpha / 255), is_background[..., None, None])
        return torch.lerp(images, backgrounds, weights)

    def _add_overlays(
        self, images: Tensor, views: Views, points: Tensor, directions: Tensor, is_erased: Tensor, is_background: Tensor
    ) -> Tensor:
        """Draw another object that touches or occludes the target, or a feathered part of the same patch.

        The latter erases the target, or lies beside it so that its seam carries no information.
        """
        random = RandomValues(self._store.device, (len(points),))
        uniform = random.draw_uniform
        is_object = ~is_erased & (uniform(1) < 0.15)
        is_shown = is_erased | (~is_background & (((uniform(1) < 0.4) & ~views.is_template) | is_object))
        centers = directions * (0.7 + 0.5 * uniform(1) + 0.3 * ~is_object) * ~is_erased
        relative_points = points - centers[:, None, None]
        indices = torch.where(is_object[:, 0], random.draw_elements(self._occluder_indices), views.patch_indices)
        is_object = is_object[..., None, None]
        source_points = torch.where(
            is_object, relative_points, 0.55 * relative_points + 0.95 * directions[:, None, None]
        )
        overlays, masks = torch.split(self._store.sample_patches(indices, source_points), 3, 1)
        feathered_alpha = ((0.78 - relative_points.square().square().sum(3).sqrt().sqrt()) / 0.18).clamp(0, 1)[:, None]
        object_alpha = masks / 255 * (relative_points.abs().amax(3) < 0.6)[:, None]
        alpha = torch.where(is_object, object_alpha, feathered_alpha)
        return torch.lerp(images, overlays, alpha * is_shown[..., None, None])

    def _add_frame_borders(self, images: Tensor, points: Tensor, directions: Tensor) -> Tensor:
        """Fill one side of a few crops, as the runtime fills the area outside the frame."""
        uniform = RandomValues(self._store.device, (len(points),)).draw_uniform
        distances = torch.where(uniform(1) < 0.06, 0.5 + 0.4 * uniform(1), torch.inf)
        normals = (directions.abs() == 1) * directions
        is_outside = (points * normals[:, None, None]).sum(3) > distances[..., None]
        return torch.where(is_outside[:, None], FILL_VALUE, images)

    def _draw_photometric(self, views: Views) -> PhotometricParameters:
        """All objects of a scene share a palette, so that it does not distinguish them. Lighting differs by view."""
        device = self._store.device
        per_palette, per_view = (
            RandomValues(device, (PALETTE_COUNT,)),
            RandomValues(device, (len(views.patch_indices),)),
        )
        per_sample, uniform, normal = (
            RandomValues(device, (views.sample_count,)),
            per_view.draw_uniform,
            per_view.draw_normal,
        )
        identity = torch.eye(3, device=device)
        is_permuted = per_palette.draw_uniform(1, 1) < 0.35
        palettes = torch.where(is_permuted, identity[per_palette.draw_uniform(3).argsort(1)], identity)
        saturations = (0.5 + per_palette.draw_uniform(1, 1)) * (per_palette.draw_uniform(1, 1) > 0.03)
        palette_indices = self._store.scenes[views.patch_indices] % PALETTE_COUNT
        palettes = (saturations * palettes + (1 - saturations) / 3)[palette_indices]
        palettes = torch.where(uniform(1, 1) < 0.04, 1 / 3, palettes)
        log_gains = (0.14 * per_palette.draw_normal(1) + 0.05 * per_palette.draw_normal(3))[palette_indices]
        gains = (log_gains + 0.12 * normal(1) + 0.025 * normal(3)).exp()
        contrasts = (0.16 * per_palette.draw_normal(1)[palette_indices] + 0.08 * normal(1) - 0.05).exp()

        sharpness = per_sample.draw_uniform()[views.sample_indices] + 0.12 * normal()
        blur_weights = [(sharpness < threshold) * (2 * uniform()).clamp(max=1) for threshold in (0.4, 0.15)]
        style = per_sample.draw_uniform(6)[views.sample_indices]
        sprite_indices = select_sprites(style[:, :1], style[:, 1:2]) * (uniform(1) < 0.6)
        zooms = (1.5 * style[:, 2:3] - 0.5 + 0.2 * normal(1)).exp()
        colors = torch.where(style[:, 3:4] < 0.3, 255.0, 255 * style[:, 3:].round())
        osd = torch.cat((sprite_indices, 10 * normal(2), zooms, colors), 1)
        return PhotometricParameters(
            (gains * contrasts)[..., None] * palettes,
            gains * FILL_VALUE * (1 - contrasts),
            torch.stack(blur_weights, 1),
            20 * uniform() ** 3,
            osd,
        )
