"""`lightocean`: the network of the LightOcean paper. Section and equation numbers refer to it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lotrack.geometry import Vector2
from lotrack.image.crop import make_cell_grid
from lotrack.matchers.lightocean import LightOceanConfig

from ..crop_spec import CropSpec
from .base import TrackerNetwork
from .layers import (
    ChannelAttention,
    ConvNorm,
    concatenate_cells,
    correlate_cells,
    flatten_cells,
    make_conv_bn_relu,
    share_weights,
)
from .losses import average_over_targets, compute_iou, make_gaussian_target, normalize_weights

MATCHER_CONFIG = LightOceanConfig(template_size=127, search_size=255, stride=16, grid_offset=0.5)
FEATURE_CHANNELS = 64
TEMPLATE_CELL_COUNT = 8 * 8
BACKBONE_STAGES = ((48, 4, 2, 1), (96, 8, 2, 1), (192, 4, 1, 2))  # channels, unit count, stride, dilation


def make_depthwise_conv(channels: int, stride: int, dilation: int) -> ConvNorm:
    return ConvNorm(channels, channels, 3, stride, channels, dilation)


class ShuffleUnit(nn.Module):
    """A ShuffleNetV2 unit. The first unit of a stage transforms all its input channels, and the others half."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, dilation: int) -> None:
        super().__init__()
        branch_channels, is_first_unit = out_channels // 2, in_channels != out_channels
        self.shortcut: nn.Module | None = None
        if is_first_unit:
            self.shortcut = nn.Sequential(
                make_depthwise_conv(in_channels, stride, dilation), make_conv_bn_relu(in_channels, branch_channels, 1)
            )
        self.residual = nn.Sequential(
            make_conv_bn_relu(in_channels if is_first_unit else branch_channels, branch_channels, 1),
            make_depthwise_conv(branch_channels, stride, dilation),
            make_conv_bn_relu(branch_channels, branch_channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut, residual = torch.split(x, int(x.shape[1]) // 2, 1) if self.shortcut is None else (self.shortcut(x), x)
        residual = self.residual(residual)
        if not torch.onnx.is_in_onnx_export():  # channel_shuffle preserves channels-last, but has no ONNX operator
            return nn.functional.channel_shuffle(torch.cat((shortcut, residual), 1), 2)
        _, channels, rows, columns = map(int, residual.shape)
        interleaved = torch.cat([branch.reshape(-1, channels, 1, rows * columns) for branch in (shortcut, residual)], 2)
        return interleaved.reshape(-1, 2 * channels, rows, columns)


class Backbone(nn.Module):
    """ShuffleNetV2 0.5x up to stage 4, and the adjustment layer (section III-A)."""

    def __init__(self) -> None:
        super().__init__()
        units, in_channels = [], 24
        self.stem = make_conv_bn_relu(3, in_channels, 3, 2)
        for out_channels, unit_count, stride, dilation in BACKBONE_STAGES:
            units.append(ShuffleUnit(in_channels, out_channels, stride, 1))
            units += [ShuffleUnit(out_channels, out_channels, 1, dilation) for _ in range(unit_count - 1)]
            in_channels = out_channels
        self.body = nn.Sequential(nn.MaxPool2d(3, 2, 1), *units)
        self.adjust = ConvNorm(in_channels, FEATURE_CHANNELS, 1)

    def forward(self, crop: Tensor) -> Tensor:
        return self.adjust(self.body(self.stem(crop)))


class TemplateUpdate(nn.Module):
    """Fuses static and dynamic features into (N, cells, FEATURE_CHANNELS) (equations 1 to 3)."""

    def __init__(self) -> None:
        super().__init__()
        self.reduce = make_conv_bn_relu(2 * FEATURE_CHANNELS, FEATURE_CHANNELS, 1)
        self.mix_weight = nn.Parameter(torch.tensor([0.6]))

    def forward(self, static: Tensor, dynamic: Tensor) -> Tensor:
        dynamic = flatten_cells(dynamic)
        weights = torch.softmax(correlate_cells(dynamic, flatten_cells(static)), -1)
        enhanced = self.reduce(concatenate_cells(dynamic, weights @ dynamic))
        return flatten_cells(self.mix_weight * static + (1 - self.mix_weight) * enhanced)


def make_tower(block_count: int) -> nn.Sequential:
    """Stack the paper's lightweight blocks: depthwise-separable convolution, batch norm and ReLU."""
    channels = FEATURE_CHANNELS
    return nn.Sequential(
        *(
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, 1, 1, groups=channels, bias=False),
                make_conv_bn_relu(channels, channels, 1),
            )
            for _ in range(block_count)
        )
    )


def make_empty_metadata(size: Vector2, frame_fraction: float) -> np.ndarray:
    return np.zeros(0, np.float32)


class LightOcean(TrackerNetwork):
    CROP_SPEC = CropSpec(
        MATCHER_CONFIG.template_size,
        MATCHER_CONFIG.search_size,
        MATCHER_CONFIG.stride,
        MATCHER_CONFIG.compute_crop_scale,
        make_empty_metadata,
        template_count=2,
        static_only_probability=0.6,
        max_frame_gaps=(200, 100),
    )
    FEATURE_CHANNELS = FEATURE_CHANNELS
    HAS_CONFIDENCE_STAGE = True

    def __init__(self) -> None:
        super().__init__()
        channels = FEATURE_CHANNELS
        self.backbone = Backbone()
        self.template_backbone = share_weights(self.backbone)
        self.update = TemplateUpdate()
        self.attention = ChannelAttention(TEMPLATE_CELL_COUNT)
        self.reduce = make_conv_bn_relu(TEMPLATE_CELL_COUNT + channels, channels, 1)
        self.score_tower, self.score = make_tower(2), nn.Conv2d(channels, 1, 1)
        self.box_tower, self.box = make_tower(4), nn.Conv2d(channels, 4, 1)
        self.confidence = nn.Sequential(
            nn.Linear(3 * channels, channels),
            nn.ReLU(),
            nn.Linear(channels, channels),
            nn.ReLU(),
            nn.Linear(channels, 1),
        )
        nn.init.constant_(self.get_parameter("score.bias"), -3.5)
        nn.init.constant_(self.get_parameter("box.bias"), 0.7)
        nn.init.normal_(self.box.weight, std=0.01)

    def encode_template(self, features: tuple[Tensor, ...], template_metadata: Tensor) -> tuple[Tensor, ...]:
        return (self.update(*features),)

    def forward_head(self, *template_and_features: Tensor) -> Tensor:
        """Run the fusion (III-C) and the heads (III-D). `LightOceanMatcher` describes the (N, 5 * cells + 1) output."""
        template, search = template_and_features[0], flatten_cells(template_and_features[1])
        fused = self.reduce(concatenate_cells(self.attention(correlate_cells(search, template)), search))
        score_features, box_features = self.score_tower(fused), self.box_tower(fused)
        maps = flatten_cells(torch.cat((self.score(score_features), self.box(box_features)), 1)).transpose(1, 2)
        peak_weights = torch.softmax(2 * maps[:, :1], -1)
        peak_features = peak_weights @ flatten_cells(torch.cat((fused, score_features, box_features), 1))
        peak_features = peak_features.reshape(-1, 3 * FEATURE_CHANNELS)
        return torch.cat((maps.reshape(-1, 5 * int(maps.shape[2])), self.confidence(peak_features)), 1)

    def compute_losses(self, outputs: Tensor, target_boxes: Tensor, search_size: int) -> dict[str, Tensor]:
        """Equations 7 and 8."""
        maps, target_boxes = outputs[:, :-1].reshape(len(outputs), 5, -1), target_boxes[..., None]
        cell_grid = make_cell_grid(MATCHER_CONFIG.compute_cell_centers(search_size))
        cell_centers = torch.as_tensor(cell_grid, device=maps.device)
        left_top, right_bottom = (MATCHER_CONFIG.stride * maps[:, 1:].clamp(-4, 4).exp()).chunk(2, 1)
        boxes = torch.cat((cell_centers + (right_bottom - left_top) / 2, left_top + right_bottom), 1)
        iou, _ = compute_iou(boxes, target_boxes)
        target_scores = make_gaussian_target(cell_centers, target_boxes, 0.75 * MATCHER_CONFIG.stride)
        score_loss = binary_cross_entropy_with_logits(maps[:, 0], target_scores, reduction="none")
        is_inside = ((cell_centers - target_boxes[:, :2]).abs() < target_boxes[:, 2:] / 2).all(1)
        box_loss = -normalize_weights(is_inside * target_scores**2) * (iou + 0.01).log()
        return {
            "score": 0.4 * average_over_targets(score_loss, target_boxes),
            "box": 3 * average_over_targets(box_loss, target_boxes),
            "confidence": binary_cross_entropy_with_logits(outputs[:, -1:], (target_boxes[:, 2] > 0).float()),
            "iou": average_over_targets(iou.gather(1, maps[:, 0].argmax(1, keepdim=True)), target_boxes),
        }
