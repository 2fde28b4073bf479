"""`lightocean-edge`: LightOcean's four modules, built from plain convolutions. Equation numbers refer to its paper."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from lotrack.geometry import Vector2
from lotrack.image.crop import compute_cell_coverage
from lotrack.matchers.lightocean_edge import LightOceanEdgeConfig

from ..crop_spec import CropSpec
from .base import TrackerNetwork
from .layers import (
    ChannelAttention,
    ConvNorm,
    PointwiseLinear,
    ResidualBlock,
    concatenate_cells,
    correlate_cells,
    flatten_cells,
    make_conv_bn_relu,
    share_weights,
    unflatten_cells,
)
from .map_losses import compute_map_losses, make_cell_centers

MATCHER_CONFIG = LightOceanEdgeConfig(
    template_size=80, search_size=144, target_size_in_crop=50, stride=16, grid_offset=2.0, small_search_size=112
)
FEATURE_CHANNELS = 64
TEMPLATE_GRID = MATCHER_CONFIG.compute_cell_centers(MATCHER_CONFIG.template_size)
TEMPLATE_CELL_COUNT = len(TEMPLATE_GRID) ** 2


class NetworkConfig(NamedTuple):
    """The hyperparameters that a checkpoint records. Multiples of 16 channels suit onnxruntime and TensorRT."""

    stem_channels: int = 32
    middle_channels: int = 48
    fused_channels: int = 64
    tower_channels: int = 48
    use_attention: bool = False  # equation 6, which adds eleven operators to every frame


class Backbone(nn.Module):
    """Maps a crop to (N, FEATURE_CHANNELS, size / 16, size / 16) features."""

    def __init__(self, stem_channels: int, middle_channels: int) -> None:
        super().__init__()
        self.stem: nn.Module = make_conv_bn_relu(3, stem_channels, 4, 4)
        self.body = nn.Sequential(
            make_conv_bn_relu(stem_channels, middle_channels, 3, 2),
            ResidualBlock(middle_channels),
            make_conv_bn_relu(middle_channels, FEATURE_CHANNELS, 3, 2),
            *(ResidualBlock(FEATURE_CHANNELS) for _ in range(3)),
        )
        self.pool = nn.AvgPool2d(4)
        self.adjust = ConvNorm(FEATURE_CHANNELS + stem_channels, FEATURE_CHANNELS, 1)

    def forward(self, crop: Tensor) -> Tensor:
        patches = self.stem(crop)  # unpadded, so its batch norm also normalizes the pixel values
        # The pooled stem preserves color, which separates distractors from the target and which deeper layers discard.
        return self.adjust(torch.cat((self.body(patches), self.pool(patches)), 1))


class Template(NamedTuple):
    cells: Tensor  # (N, cells, FEATURE_CHANNELS): correlated with the search features
    mean_feature: Tensor  # (N, 1, FEATURE_CHANNELS): averaged over the target's box
    position_embedding: Tensor  # (N, cells, fused_channels): each cell's position in the box, for the cells it matches


class TemplateUpdate(nn.Module):
    """Fuses static and dynamic features into one template (equations 1 to 3)."""

    def __init__(self, fused_channels: int) -> None:
        super().__init__()
        channels, grid_size = FEATURE_CHANNELS, len(TEMPLATE_GRID)
        self.foreground_embedding = nn.Parameter(0.3 * torch.randn(1, channels, 1, 1))
        self.reduce = make_conv_bn_relu(2 * channels, channels, 1)
        self.restore = ConvNorm(channels, channels, 1)
        self.mix_logit = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.position_embedding = nn.Parameter(torch.randn(channels * grid_size * grid_size))
        self.mask_encoder = nn.Conv2d(2, channels, grid_size)
        self.content_encoder = nn.Conv2d(channels, channels, 1)
        self.position_encoder = nn.Sequential(
            nn.ReLU(), nn.Conv2d(channels, channels, 1), nn.ReLU(), nn.Conv2d(channels, fused_channels, 1)
        )

    def forward(self, static: Tensor, dynamic: Tensor, masks: Tensor) -> Template:
        """`masks` is (N, 2, rows, columns): the fraction of each cell inside the static and the dynamic box."""
        static_mask, dynamic_mask = torch.split(masks, 1, 1)
        static = static + static_mask * self.foreground_embedding
        dynamic = dynamic + dynamic_mask * self.foreground_embedding
        keys = flatten_cells(dynamic)
        attended = torch.softmax(correlate_cells(flatten_cells(static), keys), -1) @ keys
        # The skip connection keeps the dynamic template in the same feature space as the search features.
        enhanced = dynamic + 0.3 * self.restore(self.reduce(concatenate_cells(keys, attended)))
        static_weight = torch.sigmoid(self.mix_logit)
        template = static_weight * static + (1 - static_weight) * enhanced
        weights = (static_mask + dynamic_mask) ** 2
        mean_feature = (template * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 0.01)
        position_embedding = self.position_encoder(
            self.content_encoder(template)
            + self.mask_encoder(3 * masks)
            + self.position_embedding.reshape(1, FEATURE_CHANNELS, len(TEMPLATE_GRID), -1)
        )
        return Template(*map(flatten_cells, (template, mean_feature, position_embedding)))


class Fusion(nn.Module):
    """Pixel-wise correlation (equations 4 and 5), concatenated with the search features."""

    def __init__(self, fused_channels: int, use_attention: bool) -> None:
        super().__init__()
        self.attention = ChannelAttention(TEMPLATE_CELL_COUNT) if use_attention else nn.Identity()
        self.projection = ConvNorm(TEMPLATE_CELL_COUNT + 3 * FEATURE_CHANNELS, fused_channels, 1)
        self.blocks = nn.Sequential(nn.ReLU(), ResidualBlock(fused_channels), ResidualBlock(fused_channels))

    def forward(self, template: Template, search: Tensor) -> Tensor:
        search = flatten_cells(search)
        similarity = correlate_cells(search, template.cells)
        # Similarity identifies the category. A cell's difference from its best matches identifies the instance.
        match_weights = torch.softmax(similarity, -1)
        difference = (search - match_weights @ template.cells).abs()
        projected = self.projection(
            concatenate_cells(self.attention(similarity), search, search * template.mean_feature, difference)
        )
        return self.blocks(projected + unflatten_cells(match_weights @ template.position_embedding))


class Heads(nn.Module):
    """Maps fused features to (N, 6, cells): score logit, confidence logit, x, y, log width and log height.

    The score ranks the cells. The confidence is the probability that a cell's box is on the target. x and y are the
    offset from the cell to the box's center, in strides. Sizes are in units of `target_size_in_crop`.
    """

    def __init__(self, fused_channels: int, tower_channels: int) -> None:
        super().__init__()
        self.score_tower = make_conv_bn_relu(fused_channels, tower_channels, 3)
        self.score = PointwiseLinear(tower_channels, 1)
        self.box_tower = make_conv_bn_relu(fused_channels, tower_channels, 3)
        self.box = PointwiseLinear(tower_channels, 4)
        self.confidence = nn.Sequential(
            PointwiseLinear(tower_channels, tower_channels),
            nn.ReLU(),
            PointwiseLinear(tower_channels, tower_channels),
            nn.ReLU(),
            PointwiseLinear(tower_channels, 1),
        )
        nn.init.constant_(self.get_parameter("score.bias"), -3.5)
        nn.init.normal_(self.box.weight, std=0.01)

    def forward(self, fused: Tensor) -> Tensor:
        score_features, box_features = (
            tower(fused).permute(0, 2, 3, 1).reshape(-1, self.box.in_channels)
            for tower in (self.score_tower, self.box_tower)
        )
        outputs = torch.cat((self.score(score_features), self.confidence(score_features), self.box(box_features)), 1)
        return outputs.reshape(-1, int(fused.shape[2]) ** 2, 6).transpose(1, 2)


def compute_box_mask(size: Vector2, frame_fraction: float) -> np.ndarray:
    """Return the template metadata: the fraction of each template cell inside a centered box of `size`."""
    return compute_cell_coverage(TEMPLATE_GRID, *size)


class LightOceanEdge(TrackerNetwork):
    CROP_SPEC = CropSpec(
        MATCHER_CONFIG.template_size,
        MATCHER_CONFIG.search_size,
        MATCHER_CONFIG.stride,
        MATCHER_CONFIG.compute_crop_scale,
        compute_box_mask,
        template_count=2,
        static_only_probability=0.24,
        max_frame_gaps=(150, 12),
        small_search_trim=(MATCHER_CONFIG.search_size - MATCHER_CONFIG.small_search_size)
        // (2 * MATCHER_CONFIG.stride),
    )
    FEATURE_CHANNELS = FEATURE_CHANNELS

    def __init__(self, config: NetworkConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or NetworkConfig()
        self.backbone = Backbone(config.stem_channels, config.middle_channels)
        self.template_backbone = share_weights(self.backbone)
        self.update = TemplateUpdate(config.fused_channels)
        self.fusion = Fusion(config.fused_channels, config.use_attention)
        self.heads = Heads(config.fused_channels, config.tower_channels)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(NetworkConfig(**config))

    def get_config(self) -> dict[str, Any]:
        return self.config._asdict()

    def encode_template(self, features: tuple[Tensor, ...], template_metadata: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.update(*features, template_metadata))

    def forward_head(self, *template_and_features: Tensor) -> Tensor:
        *template, search = template_and_features
        return self.heads(self.fusion(Template(*template), search))

    def compute_losses(self, outputs: Tensor, target_boxes: Tensor, search_size: int) -> dict[str, Tensor]:
        cell_centers = make_cell_centers(MATCHER_CONFIG, search_size, outputs.device)
        return compute_map_losses(outputs, target_boxes, cell_centers, MATCHER_CONFIG.target_size_in_crop)
