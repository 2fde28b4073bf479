"""Closed-loop validation: many subsequences are tracked at once, with the tracker's basic rules and no re-detection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lotrack.errors import InputError
from lotrack.image.crop import CONTEXT_MARGIN
from lotrack.matchers.lightocean_edge import LightOceanEdgeConfig

from ..models import TrackerNetwork
from ..models.losses import compute_iou
from ..packed.clips import PackedClip
from .frame_store import FrameStore, sample_pixels
from .geometry import compute_box_masks, compute_crop_scales, get_cell_centers, make_pixel_centers

MIN_RUN_LENGTH, MAX_RUN_LENGTH = 40, 150  # frames
MIN_START_INTERVAL = 30  # annotated frames between the starts of a clip's runs
STARTS_PER_CLIP = 12  # in each direction, approximately, for a long clip
ON_TARGET_IOU = 0.3

MIN_ACCEPTED_LOGIT = -2.5
VELOCITY_DAMPING, VELOCITY_UPDATE_RATE = 0.8, 0.5
CROP_SIZE_UPDATE_RATE, MAX_LOG_SIZE_STEP = 0.26, 0.35
REPORTED_SIZE_UPDATE_RATE = 0.75


class EncodedTemplate(NamedTuple):
    features: Tensor
    box_sizes: Tensor  # (runs, 2), in crop pixels


class Validator:
    """Runs start at regular intervals of each clip, in both directions. Positions are in source pixels."""

    def __init__(self, clips: Sequence[PackedClip], device: torch.device) -> None:
        regions = [np.tile((0, 0, *clip.size), (len(clip.windows), 1)) for clip in clips]
        self._store, self._clip_count = FrameStore(clips, regions, device), len(clips)
        frame_tables, runs, clip_indices = [], [], []
        for clip_index, clip in enumerate(clips):
            frame_count, frames = len(clip.windows), clip.annotations[:, 0].astype(int)
            boxes = np.full((frame_count, 4), np.nan)
            boxes[frames] = clip.annotations[:, 2:] / clip.windows[frames, 2:]
            boxes[:, :2] += clip.windows[:, :2]
            frame_tables.append(np.hstack((boxes, clip.windows, np.tile(clip.frame_size, (frame_count, 1)))))
            for direction in (1, -1):
                for start in frames[::direction][:: max(MIN_START_INTERVAL, len(frames) // STARTS_PER_CLIP)]:
                    indices = start + direction * np.arange(MAX_RUN_LENGTH)
                    is_valid = (indices >= 0) & (indices < frame_count)
                    if is_valid.sum() >= MIN_RUN_LENGTH:
                        runs.append(np.where(is_valid, self._store.first_frame_indices[clip_index] + indices, -1))
                        clip_indices.append(clip_index)
        if not runs:
            raise InputError(f"{clips[0].video_path.parent}: no validation clip has {MIN_RUN_LENGTH} frames")
        frame_table = torch.tensor(np.concatenate(frame_tables), dtype=torch.float32, device=device)
        self._boxes, self._windows, self._frame_sizes = frame_table.tensor_split((4, 7), 1)
        self._runs = torch.tensor(np.array(runs), device=device)  # frame indices; -1 after a run's end
        self._runs = self._runs[:, : int((self._runs >= 0).sum(1).max())]
        self._clip_indices = torch.tensor(clip_indices, device=device)

    @torch.no_grad()
    def evaluate_network(self, network: TrackerNetwork, config: LightOceanEdgeConfig) -> dict[str, float]:
        """Return the success AUC, the fraction of frames on target, and the mean IoU in those, averaged over clips."""
        with torch.autocast(self._runs.device.type, torch.float16, enabled=self._runs.is_cuda):
            ious = self._track_runs(network, config)
        is_scored, is_on_target = ious.isfinite(), ious > ON_TARGET_IOU
        success_rates = (ious[..., None] > torch.linspace(0, 1, 21, device=ious.device)).float().mean(2)
        return {
            "auc": self._average_over_clips(success_rates, is_scored),
            "on_target": self._average_over_clips(is_on_target.float(), is_scored),
            "iou_on_target": self._average_over_clips(ious, is_on_target),
        }

    def _track_runs(self, network: TrackerNetwork, config: LightOceanEdgeConfig) -> Tensor:
        """Return the (runs, frames) IoU, which is NaN where there is no ground truth."""
        frames = self._runs[:, 0]
        centers, sizes = self._boxes[frames].chunk(2, 1)
        static = dynamic = self._encode_template(network, config, frames, centers, sizes)
        reported_sizes, velocities, ious = sizes, torch.zeros_like(centers), []
        for step in range(1, self._runs.shape[1]):
            is_running = self._runs[:, step] >= 0
            frames = torch.where(is_running, self._runs[:, step], frames)
            predictions = centers + VELOCITY_DAMPING * velocities
            crops, scales = self._crop_frames(config, frames, predictions, sizes, config.search_size)
            masks = compute_box_masks(config, torch.stack((static.box_sizes, dynamic.box_sizes), 1))
            template = network.encode_template((static.features, dynamic.features), masks)
            offsets, sizes_in_crop, logits = _decode_maps(
                network.forward_head(*template, network.backbone(crops)), config
            )
            detected_centers, detected_sizes = predictions + scales * offsets, scales * sizes_in_crop

            is_accepted, frame_sizes = logits > MIN_ACCEPTED_LOGIT, self._frame_sizes[frames]
            new_centers = torch.where(is_accepted, detected_centers, predictions).clamp(min=0).minimum(frame_sizes)
            velocities, centers = torch.lerp(velocities, new_centers - centers, VELOCITY_UPDATE_RATE), new_centers
            log_steps = (detected_sizes / sizes).log().clamp(-MAX_LOG_SIZE_STEP, MAX_LOG_SIZE_STEP)
            sizes = (sizes * (is_accepted * CROP_SIZE_UPDATE_RATE * log_steps).exp()).clamp(2, 900)
            reported_sizes = reported_sizes * (detected_sizes / reported_sizes) ** (
                is_accepted * REPORTED_SIZE_UPDATE_RATE
            )
            if step % config.template_update_interval == 0:
                latest = self._encode_template(network, config, frames, detected_centers, detected_sizes)
                is_updated = logits > config.template_update_min_logit
                dynamic = EncodedTemplate(
                    torch.where(is_updated[..., None, None], latest.features, dynamic.features),
                    torch.where(is_updated, latest.box_sizes, dynamic.box_sizes),
                )
            lower, upper = (
                (centers - reported_sizes / 2).clamp(min=0),
                (centers + reported_sizes / 2).minimum(frame_sizes),
            )
            iou, _ = compute_iou(torch.cat(((lower + upper) / 2, upper - lower), 1), self._boxes[frames])
            ious.append(torch.where(is_running, iou, torch.nan))
        return torch.stack(ious, 1)

    def _encode_template(
        self, network: TrackerNetwork, config: LightOceanEdgeConfig, frames: Tensor, centers: Tensor, sizes: Tensor
    ) -> EncodedTemplate:
        crops, scales = self._crop_frames(config, frames, centers, sizes, config.template_size)
        return EncodedTemplate(network.template_backbone(crops), sizes / scales)

    def _crop_frames(
        self, config: LightOceanEdgeConfig, frames: Tensor, centers: Tensor, sizes: Tensor, crop_size: int
    ) -> tuple[Tensor, Tensor]:
        """Return (runs, 3, crop_size, crop_size) crops, and their scales in source pixels per crop pixel."""
        scales, windows = compute_crop_scales(sizes, CONTEXT_MARGIN, config.target_size_in_crop), self._windows[frames]
        packed_centers, packed_scales = (centers - windows[:, :2]) * windows[:, 2:], scales * windows[:, 2:]
        positions = make_pixel_centers(crop_size, frames.device)
        x, y = (packed_centers[..., None] + packed_scales[..., None] * positions).unbind(1)
        crops = sample_pixels(self._store.pixels, self._store.layouts[frames], x[:, None, :], y[:, :, None])
        return crops.permute(0, 3, 1, 2), scales

    def _average_over_clips(self, values: Tensor, is_included: Tensor) -> float:
        totals, counts = (
            values.new_zeros(self._clip_count).index_add(0, self._clip_indices, terms.sum(1))
            for terms in (torch.where(is_included, values, 0.0), is_included.float())
        )
        return (totals / counts.clamp(min=1)).mean().item()


def _decode_maps(maps: Tensor, config: LightOceanEdgeConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean offset and size, in crop pixels, of the cells that agree with the best one, and its logit."""
    maps, cell_centers = maps.float(), get_cell_centers(config, config.search_size, maps.device)
    squared_distances = (cell_centers**2).sum(0) / config.target_size_in_crop**2
    best_cells = (maps[:, 0] - config.window_penalty * squared_distances / (1 + squared_distances)).argmax(1, True)
    offsets = cell_centers + config.stride * maps[:, 2:4]
    best_offsets = offsets.gather(2, best_cells[:, None].expand(-1, 2, 1))
    is_agreeing = (offsets - best_offsets).abs().amax(1) < config.stride / 2
    weights = maps[:, 0].masked_fill(~is_agreeing, -torch.inf).softmax(1)[:, None]
    sizes = config.target_size_in_crop * (weights * maps[:, 4:]).sum(2).clamp(-3, 2).exp()
    return (weights * offsets).sum(2), sizes, maps[:, 1].gather(1, best_cells)
