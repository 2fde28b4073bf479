"""The two networks of a joint run, with their optimizers and losses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, grid_sample, mse_loss

from lotrack.matchers.lightocean_edge import LightOceanEdgeConfig

from ..models import LightOceanEdge, LightOceanLarge, TrackerNetwork, lightocean_edge, lightocean_large
from ..models.lightocean_large import BOX_L1_WEIGHT, TRUNK_CHANNELS
from ..models.map_losses import compute_map_losses
from ..packed.timed_training import Learner, use_mixed_precision
from ..training.optimizer import BatchedMuon, is_hidden_convolution
from .batches import Compiler
from .geometry import compute_box_masks, get_cell_centers
from .samples import JointBatch
from .video_sampler import MAX_TARGET_OFFSET

LARGE, EDGE = lightocean_large.MATCHER_CONFIG, lightocean_edge.MATCHER_CONFIG
EDGE_PIXEL_SIZE = LARGE.target_size_in_crop / EDGE.target_size_in_crop  # in pixels of the large network's crops
MAX_GRADIENT_NORM = 20.0
MUON_WEIGHT_DECAY = 0.04

type Metrics = dict[str, Tensor]


class TrackerLearner[Network: TrackerNetwork](Learner[Network]):
    """`trunk_parameters` are pretrained, and get lower learning rates. `extra_parameters` are not the network's."""

    matcher_config: LightOceanEdgeConfig

    def _make_optimizers(
        self, learning_rate: float, trunk_parameters: Sequence[Tensor] = (), extra_parameters: Sequence[Tensor] = ()
    ) -> list[torch.optim.Optimizer]:
        trunk_ids = set(map(id, trunk_parameters))
        parameters = [value for value in (*self.network.parameters(), *extra_parameters) if id(value) not in trunk_ids]
        muon = BatchedMuon(filter(is_hidden_convolution, parameters), MUON_WEIGHT_DECAY)
        muon.param_groups[0]["peak_lr"] = learning_rate
        groups = [
            {"params": values, "weight_decay": weight_decay, "peak_lr": lr_factor * learning_rate}
            for values, weight_decay, lr_factor in (
                ([value for value in parameters if not is_hidden_convolution(value)], 0.0, 1.0),
                ([value for value in trunk_parameters if value.ndim > 1], 0.02, 0.6),
                ([value for value in trunk_parameters if value.ndim == 1], 0.0, 0.2),
            )
            if values
        ]
        return [muon, torch.optim.AdamW(groups, betas=(0.9, 0.99))]


class LargeLearner(TrackerLearner[LightOceanLarge]):
    matcher_config = LARGE

    def __init__(
        self, network: LightOceanLarge, learning_rate: float, device: torch.device, compile_function: Compiler
    ) -> None:
        super().__init__("lightocean-large", network, device, MAX_GRADIENT_NORM)
        self.optimizers = self._make_optimizers(learning_rate, network.get_trunk_parameters())
        self._forward = compile_function(network.forward_with_trunk)
        self._compute_map_losses = compile_function(compute_map_losses)

    def compute_loss(self, batch: JointBatch) -> tuple[Tensor, Metrics, Tensor]:
        """Return the loss, its terms and metrics, and the trunk's features of the search crops."""
        masks = compute_box_masks(LARGE, batch.template_box_sizes)
        with use_mixed_precision(self.device):
            maps, trunk_features = self._forward(batch.templates, masks, batch.searches)
        cell_centers = get_cell_centers(LARGE, LARGE.search_size, maps.device)
        metrics = self._compute_map_losses(
            maps, batch.target_boxes, cell_centers, LARGE.target_size_in_crop, BOX_L1_WEIGHT
        )
        return _sum_losses(metrics), metrics, trunk_features.detach()


class EdgeLearner(TrackerLearner[LightOceanEdge]):
    """Its crops are resampled from the large network's, whose trunk it distills."""

    matcher_config = EDGE

    def __init__(
        self, network: LightOceanEdge, learning_rate: float, device: torch.device, distillation_weight: float
    ) -> None:
        super().__init__("lightocean-edge", network, device, MAX_GRADIENT_NORM)
        self.projection = nn.Conv2d(network.FEATURE_CHANNELS, TRUNK_CHANNELS, 1).to(device)
        self.optimizers = self._make_optimizers(learning_rate, extra_parameters=list(self.projection.parameters()))
        self._distillation_weight = distillation_weight

    def compute_loss(self, batch: JointBatch, trunk_features: Tensor, search_size: int) -> tuple[Tensor, Metrics]:
        # The smaller crop moves toward the target, so that the target stays inside it.
        boxes, search_extent = batch.target_boxes, EDGE_PIXEL_SIZE * search_size
        random_centers = MAX_TARGET_OFFSET * (torch.rand_like(boxes[:, :2]) - 0.5)
        max_shift = (LARGE.search_size - search_extent) / 2
        centers = torch.where(boxes[:, 2:] > 0, boxes[:, :2], random_centers) * max_shift / MAX_TARGET_OFFSET
        boxes = torch.cat((boxes[:, :2] - centers, boxes[:, 2:]), 1) / EDGE_PIXEL_SIZE
        template_fraction = EDGE_PIXEL_SIZE * EDGE.template_size / LARGE.template_size
        templates = _resample_maps(batch.templates, torch.zeros_like(centers), template_fraction, EDGE.template_size)
        search_fraction = search_extent / LARGE.search_size
        searches = _resample_maps(batch.searches, centers / LARGE.search_size, search_fraction, search_size)

        masks = compute_box_masks(EDGE, batch.template_box_sizes / EDGE_PIXEL_SIZE)
        with use_mixed_precision(self.device):
            maps, features = self.network(templates, masks, searches)
            projected_features = self.projection(features)
        cell_centers = get_cell_centers(EDGE, search_size, maps.device)
        metrics = compute_map_losses(maps.float(), boxes, cell_centers, EDGE.target_size_in_crop, BOX_L1_WEIGHT)

        # Resampling assumes that a cell is in the middle of its stride. This network's cells are at `grid_offset`, and
        # the trunk's are at the center of their first pixel.
        grid_shift = (EDGE.grid_offset - EDGE.stride / 2) * EDGE_PIXEL_SIZE + (LARGE.stride - 1) / 2
        trunk_centers = (centers + grid_shift) / LARGE.search_size
        expected = _resample_maps(trunk_features.float(), trunk_centers, search_fraction, search_size // EDGE.stride)
        expected = batch_norm(expected, None, None, training=True, eps=1e-3)
        metrics["distillation"] = mse_loss(projected_features.float(), expected)
        return _sum_losses(metrics) + self._distillation_weight * metrics["distillation"], metrics


def _sum_losses(metrics: Metrics) -> Tensor:
    return metrics["score"] + metrics["box"] + metrics["confidence"]


def _resample_maps(maps: Tensor, centers: Tensor, extent: float, size: int) -> Tensor:
    """Resample a square of each map to `size`. `extent` and the (N, 2) `centers` are fractions of the maps' side."""
    positions = extent * ((torch.arange(size, device=maps.device) + 0.5) * 2 / size - 1)
    grid = torch.stack(torch.meshgrid(positions, positions, indexing="xy"), 2) + 2 * centers[:, None, None]
    resampled = grid_sample(maps, grid, padding_mode="border", align_corners=False)
    return resampled.contiguous(memory_format=torch.channels_last)
