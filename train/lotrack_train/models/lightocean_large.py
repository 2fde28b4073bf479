"""`lightocean-large`: a ResNet-18 trunk with attention fusion, for the `lightocean-edge` matcher."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, scaled_dot_product_attention

from lotrack.geometry import Vector2
from lotrack.image.crop import compute_cell_coverage
from lotrack.matchers.lightocean_edge import MAP_COUNT, LightOceanEdgeConfig

from ..crop_spec import CropSpec
from .base import TrackerNetwork
from .layers import ConvNorm, ResidualBlock, correlate_cells, flatten_cells, share_weights, unflatten_cells
from .map_losses import compute_map_losses, make_cell_centers
from .pretrained import make_classifier

CLASSIFIER_NAME = "resnet18.a1_in1k"
MATCHER_CONFIG = LightOceanEdgeConfig(
    template_size=112, search_size=208, target_size_in_crop=64, stride=16, grid_offset=8.0
)
TEMPLATE_GRID = MATCHER_CONFIG.compute_cell_centers(MATCHER_CONFIG.template_size)
PIXEL_STD = 58  # the scale that the pretrained stem expects; its batch norm removes the mean
TRUNK_CHANNELS = 256
TRUNK_MODULE_NAMES = ("conv1", "bn1", "layer1", "layer2", "layer3")
FEATURE_CHANNELS = 128
HEAD_COUNT = 4
FUSION_LAYER_COUNT = 3
BOX_L1_WEIGHT = 4.0


def make_pointwise(
    in_channels: int = FEATURE_CHANNELS, out_channels: int = FEATURE_CHANNELS, gain: float = 1.0
) -> ConvNorm:
    """Return a 1x1 convolution whose batch norm starts with the scale `gain`."""
    layer = ConvNorm(in_channels, out_channels, 1)
    nn.init.constant_(layer.get_parameter("1.weight"), gain)
    return layer


class Attention(nn.Module):
    """Multi-head attention whose keys and values can be cached with the template."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (make_pointwise() for _ in range(3))
        self.output = make_pointwise(gain=0.5)

    def project_memory(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and the values, each (N, heads, cells, channels)."""
        return _split_heads(self.key(memory)), _split_heads(self.value(memory))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        attended = scaled_dot_product_attention(_split_heads(self.query(x)), keys, values).transpose(1, 2)
        return x + self.output(attended.reshape(-1, *x.shape[2:], FEATURE_CHANNELS).permute(0, 3, 1, 2))


class Backbone(nn.Module):
    """Maps a crop to (N, FEATURE_CHANNELS, size / 16, size / 16) features."""

    def __init__(self) -> None:
        super().__init__()
        resnet = make_classifier(CLASSIFIER_NAME)
        self.conv1, self.bn1 = resnet.conv1, resnet.bn1
        self.layer1, self.layer2, self.layer3 = resnet.layer1, resnet.layer2, resnet.layer3
        self.lateral1, self.lateral2 = ConvNorm(64, 64, 4, 4), ConvNorm(128, 128, 2, 2)
        self.adjust = make_pointwise(64 + 128 + TRUNK_CHANNELS)

    def extract_features(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and those of the trunk's last stage, which can be distilled."""
        stride4 = self.layer1(max_pool2d(self.bn1(self.conv1(crop / PIXEL_STD)).relu(), 3, 2, 1))
        stride8 = self.layer2(stride4)
        stride16 = self.layer3(stride8)
        stages = self.lateral1(stride4).relu(), self.lateral2(stride8).relu(), stride16
        return self.adjust(torch.cat(stages, 1)), stride16

    def forward(self, crop: Tensor) -> Tensor:
        return self.extract_features(crop)[0]


class TemplateUpdate(nn.Module):
    """Adds the boxes' geometry to the static and dynamic features, which are stacked by rows, and attends over both."""

    def __init__(self) -> None:
        super().__init__()
        channels, grid_size = FEATURE_CHANNELS, len(TEMPLATE_GRID)
        self.local_geometry = nn.Conv2d(1, channels, 3, padding=1)
        self.global_geometry = nn.Conv2d(1, channels, grid_size)
        self.position = nn.Parameter(0.5 * torch.randn(1, channels, 2 * grid_size, grid_size))
        self.embed = nn.Sequential(nn.ReLU(), make_pointwise(), nn.ReLU(), make_pointwise(gain=0.7))
        self.attention = Attention()
        self.mlp = nn.Sequential(
            make_pointwise(channels, 2 * channels), nn.ReLU(), make_pointwise(2 * channels, channels, gain=0.5)
        )

    def forward(self, features: Tensor, masks: Tensor) -> Tensor:
        geometry = [self.local_geometry(mask) + self.global_geometry(mask) for mask in torch.split(3 * masks, 1, 1)]
        memory = features + self.embed(torch.cat(geometry, 2) + self.position)
        memory = self.attention(memory, *self.attention.project_memory(memory))
        return memory + self.mlp(memory)


def compute_box_mask(size: Vector2, frame_fraction: float) -> np.ndarray:
    """Return the template metadata: the fraction of each template cell inside a centered box of `size`."""
    return compute_cell_coverage(TEMPLATE_GRID, *size)


class LightOceanLarge(TrackerNetwork):
    CROP_SPEC = CropSpec(
        MATCHER_CONFIG.template_size,
        MATCHER_CONFIG.search_size,
        MATCHER_CONFIG.stride,
        MATCHER_CONFIG.compute_crop_scale,
        compute_box_mask,
        template_count=2,
        static_only_probability=0.24,
        max_frame_gaps=(150, 12),
    )
    FEATURE_CHANNELS = FEATURE_CHANNELS

    backbone: Backbone

    def __init__(self) -> None:
        super().__init__()
        channels = FEATURE_CHANNELS
        self.backbone = Backbone()
        self.template_backbone = share_weights(self.backbone)
        self.update = TemplateUpdate()
        self.join = make_pointwise(2 * len(TEMPLATE_GRID) ** 2 + 3 * channels)
        self.attentions: Any = nn.ModuleList(Attention() for _ in range(FUSION_LAYER_COUNT))
        self.mixers = nn.ModuleList(ResidualBlock(channels) for _ in range(FUSION_LAYER_COUNT + 1))
        self.towers = ConvNorm(channels, 2 * channels, 3)
        self.score, self.box = nn.Conv2d(channels, 1, 1), nn.Conv2d(channels, 4, 1)
        self.confidence = nn.Sequential(
            nn.Conv2d(channels, 64, 1), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.ReLU(), nn.Conv2d(64, 1, 1)
        )
        nn.init.constant_(self.get_parameter("score.bias"), -4.0)
        nn.init.normal_(self.box.weight, std=0.01)

    def load_trunk(self, classifier_weights: Mapping[str, Tensor]) -> None:
        """Initialize the trunk from the state dict of timm's `CLASSIFIER_NAME`, which takes RGB."""
        weights = {**classifier_weights, "conv1.weight": classifier_weights["conv1.weight"].flip(1)}
        for backbone in (self.backbone, self.template_backbone):
            backbone.load_state_dict(weights, strict=False)

    def get_trunk_parameters(self) -> list[Tensor]:
        return [value for name, value in self.backbone.named_parameters() if name.startswith(TRUNK_MODULE_NAMES)]

    def forward_with_trunk(
        self, templates: Tensor, template_metadata: Tensor, searches: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like `forward`, but return the trunk's features instead of the backbone's."""
        template = self._encode_template_crops(templates, template_metadata)
        features, trunk_features = self.backbone.extract_features(searches)
        return self._match_features(template, features), trunk_features

    def encode_template(self, features: tuple[Tensor, ...], template_metadata: Tensor) -> tuple[Tensor, ...]:
        """Return the feature cells, the memory cells, and then the keys and the values of each fusion layer."""
        stacked_features = torch.cat(features, 2)
        memory = self.update(stacked_features, template_metadata)
        projections = (tensor for attention in self.attentions for tensor in attention.project_memory(memory))
        return flatten_cells(stacked_features), flatten_cells(memory), *projections

    def forward_head(self, *template_and_features: Tensor) -> Tensor:
        """Return the maps that `lightocean_edge.Heads` describes."""
        template_cells, memory, *projections, search = template_and_features
        cells = flatten_cells(search)
        similarity = correlate_cells(cells, template_cells)
        match_weights = similarity.softmax(-1)
        difference = (cells - match_weights @ template_cells).abs()
        joined = unflatten_cells(torch.cat((similarity, cells, difference, match_weights @ memory), 2))
        x = self.mixers[0](self.join(joined).relu())
        for index, attention in enumerate(self.attentions):
            x = self.mixers[index + 1](attention(x, *projections[2 * index : 2 * index + 2]))
        score_features, box_features = self.towers(x).relu().split(FEATURE_CHANNELS, 1)
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 is too coarse for coordinates
            score_features, box_features = score_features.float(), box_features.float()
            maps = self.score(score_features), self.confidence(score_features), self.box(box_features)
            return torch.cat(maps, 1).reshape(-1, MAP_COUNT, int(cells.shape[1]))

    def compute_losses(self, outputs: Tensor, target_boxes: Tensor, search_size: int) -> dict[str, Tensor]:
        cell_centers = make_cell_centers(MATCHER_CONFIG, search_size, outputs.device)
        target_size = MATCHER_CONFIG.target_size_in_crop
        return compute_map_losses(outputs, target_boxes, cell_centers, target_size, BOX_L1_WEIGHT)


def _split_heads(maps: Tensor) -> Tensor:
    return torch.unflatten(flatten_cells(maps), 2, (HEAD_COUNT, -1)).transpose(1, 2)
