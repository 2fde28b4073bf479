"""`bobby`: the network of the BOBBY paper, which calls a template an exemplar and a search crop a scene."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy

from lotrack.image.crop import compute_cell_centers, make_cell_grid
from lotrack.matchers.bobby import (
    EXEMPLAR_COUNT,
    LEVEL_COUNT,
    LOG_ASPECT_RATIOS,
    LOG_SCALES,
    OUTPUT_COUNT,
    SCENE_SIZE,
    BobbyConfig,
    decode_box,
    make_auxiliary_input,
)

from ..crop_spec import CropSpec
from .base import TrackerNetwork
from .layers import ConvNorm, concatenate_cells, correlate_cells, flatten_cells, make_conv_bn_relu, share_weights
from .losses import average_over_targets, compute_iou

MATCHER_CONFIG = BobbyConfig()
STRIDE = 20  # makes each feature cell a cell of the fourth quadtree level
FEATURE_CHANNELS = 48
EXEMPLAR_CELL_COUNT = 4 * 4
POSITION_OUTPUT_COUNT = 4 * LEVEL_COUNT


def encode_centers(centers: np.ndarray) -> np.ndarray:
    """Encode (N, 2) centers as (N, 20) position outputs: a one-hot quadrant for each quadtree level."""
    finest_cells = ((centers / SCENE_SIZE + 0.5) * 2**LEVEL_COUNT).astype(int).clip(0, 2**LEVEL_COUNT - 1)
    level_bits = finest_cells[:, None] >> np.arange(LEVEL_COUNT)[::-1, None] & 1
    return np.eye(4)[level_bits @ (1, 2)].reshape(len(centers), -1)


def encode_boxes(boxes: np.ndarray) -> np.ndarray:
    """Encode (N, 4) target boxes as (N, 31) target outputs: position, aspect ratio, scale and presence."""
    log_width, log_height = np.log(boxes[:, 2:].clip(1)).T
    bin_weights = [
        np.interp(values, bins, one_hot)
        for values, bins in ((log_width - log_height, LOG_ASPECT_RATIOS), ((log_width + log_height) / 2, LOG_SCALES))
        for one_hot in np.eye(len(bins))
    ]
    return np.column_stack((encode_centers(boxes[:, :2]), *bin_weights, boxes[:, 2] > 0)).astype(np.float32)


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = make_conv_bn_relu(3, 16, 5, 5)
        self.body = nn.Sequential(
            make_conv_bn_relu(16, 32, 4, 2),
            make_conv_bn_relu(32, FEATURE_CHANNELS, 4, 2),
            make_conv_bn_relu(FEATURE_CHANNELS, FEATURE_CHANNELS, 3),
            ConvNorm(FEATURE_CHANNELS, FEATURE_CHANNELS, 3),
        )

    def forward(self, crop: Tensor) -> Tensor:
        return self.body(self.stem(crop))


class Bobby(TrackerNetwork):
    CROP_SPEC = CropSpec(
        MATCHER_CONFIG.template_size,
        SCENE_SIZE,
        STRIDE,
        MATCHER_CONFIG.compute_crop_scale,
        make_auxiliary_input,
        template_count=EXEMPLAR_COUNT,
        static_only_probability=0.3,
        max_frame_gaps=(150, 30),
    )
    FEATURE_CHANNELS = FEATURE_CHANNELS

    def __init__(self) -> None:
        super().__init__()
        channels = FEATURE_CHANNELS
        self.backbone = Backbone()
        self.template_backbone = share_weights(self.backbone)
        self.auxiliary = nn.Linear(2, channels)
        nn.init.normal_(self.auxiliary.weight, std=0.1)
        self.fusion = nn.Sequential(
            make_conv_bn_relu(EXEMPLAR_COUNT * EXEMPLAR_CELL_COUNT + 3 * channels, channels, 1),
            *(make_conv_bn_relu(channels, channels, 3) for _ in range(3)),
        )
        self.output_head = nn.Conv2d(channels, OUTPUT_COUNT, 1)
        self.weight_head = nn.Conv2d(channels, 1, 1)

    def encode_exemplar(self, features: Tensor, auxiliary_inputs: Tensor) -> Tensor:
        """Combine one exemplar's features and (N, 2) auxiliary inputs into (N, cells, FEATURE_CHANNELS)."""
        return flatten_cells(features) + self.auxiliary(auxiliary_inputs).unsqueeze(1)

    def encode_template(self, features: tuple[Tensor, ...], template_metadata: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(self.encode_exemplar, features, template_metadata.unbind(1), strict=True))

    def forward_head(self, *template_and_features: Tensor) -> Tensor:
        """Return (N, 31) probabilities: the mean of every scene cell's prediction, weighted toward the target's cells.

        Convolutions are translation equivariant, so each cell's position is added to its first four levels' logits.
        """
        *exemplars, features = template_and_features
        exemplar_cells, scene = torch.cat(exemplars, 1), flatten_cells(features)
        similarity = correlate_cells(scene, exemplar_cells)
        matched = torch.softmax(similarity, -1) @ exemplar_cells
        fused = self.fusion(concatenate_cells(similarity, scene, matched, (scene - matched).abs()))

        cell_centers = make_cell_grid(compute_cell_centers(STRIDE * int(features.shape[2]), STRIDE, STRIDE / 2))
        position_bias = np.zeros((cell_centers.shape[1], OUTPUT_COUNT))
        position_bias[:, : POSITION_OUTPUT_COUNT - 4] = 14 * encode_centers(cell_centers.T)[:, :-4] - 7
        cell_outputs = torch.sigmoid(flatten_cells(self.output_head(fused)) + scene.new_tensor(position_bias))

        distances = np.hypot(*cell_centers) / MATCHER_CONFIG.target_size_in_crop
        weight_logits = 3 * flatten_cells(self.weight_head(fused)).transpose(1, 2) - scene.new_tensor(distances**2)
        return (torch.softmax(weight_logits, -1) @ cell_outputs).reshape(-1, OUTPUT_COUNT)

    def compute_losses(self, outputs: Tensor, target_boxes: Tensor, search_size: int) -> dict[str, Tensor]:
        """Equations 2 to 5 of the BOBBY paper."""
        target_outputs = outputs.new_tensor(encode_boxes(target_boxes.cpu().numpy()))
        losses = binary_cross_entropy(outputs.clamp(1e-6, 1 - 1e-6), target_outputs, reduction="none")
        positive_losses = losses * target_outputs[:, -1:]
        boxes = outputs.new_tensor([decode_box(row) for row in outputs.detach().cpu().numpy()])
        return {
            "score": 0.25 * average_over_targets(positive_losses[:, :POSITION_OUTPUT_COUNT], target_boxes),
            "box": average_over_targets(positive_losses[:, POSITION_OUTPUT_COUNT:-1], target_boxes),
            "confidence": losses[:, -1].mean(),
            "iou": average_over_targets(compute_iou(boxes, target_boxes)[0], target_boxes),
        }
