"""The box refiner and the identity embedding, which share the first stages of MobileNetV4-small.

A crop is scaled along each axis so that its box fills the same centered square. The position of a template cell
therefore says where that cell lies in the box. Positions are in box sizes, relative to the crop's center.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from .layers import ConvNorm, correlate_cells, flatten_cells, make_conv_bn_relu, unflatten_cells
from .pretrained import make_classifier

CLASSIFIER_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
CROP_SIZE = 96
BOX_SIZE = 52  # the side of the box in a crop, in pixels
STRIDE = 8
GRID_SIZE = CROP_SIZE // STRIDE
PIXEL_MEAN, PIXEL_STD = 114, 58  # the normalization that the pretrained stem expects

FINE_CHANNELS, COARSE_CHANNELS = 64, 96  # of the trunk, at strides 8 and 16
FEATURE_CHANNELS = 64
IDENTITY_CHANNELS = 192
EMBEDDING_SIZE = 128

POSITION_GAIN = 3  # scales positions to about unit variance
MAX_SIMILARITY_DIVISOR = 5
OFFSET_GAIN = 0.2  # box sizes per unit of the predicted offset from a cell to an edge
EDGE_PRIOR_SHARPNESS = 12  # favors the cells near each edge of the input box


class Encoding(NamedTuple):
    features: Tensor  # (N, FEATURE_CHANNELS, GRID_SIZE, GRID_SIZE)
    embeddings: Tensor  # (N, EMBEDDING_SIZE), not normalized


def make_position_grid(stride: int) -> Tensor:
    """Return the (rows, columns, 2) x and y of the centers of a crop's cells of side `stride`, in box sizes."""
    positions = ((torch.arange(CROP_SIZE // stride) + 0.5) * stride - CROP_SIZE / 2) / BOX_SIZE
    return torch.stack(torch.meshgrid(positions, positions, indexing="xy"), 2)


class Refiner(nn.Module):
    """Crops are (N, 3, CROP_SIZE, CROP_SIZE) BGR, with values from 0 to 255.

    Args:
        is_small: Whether to use a patch stem like that of `lightocean-edge`, and fewer blocks.
        classifier: An instance of timm's `CLASSIFIER_NAME` for RGB input, whose layers the refiner takes over. By
            default the trunk has random weights.
    """

    cell_positions: Tensor  # (cells, 2)
    cell_descriptors: Tensor  # (cells, 3): a template cell's position, and whether it is inside the box
    edge_prior: Tensor  # (4, cells): logits

    def __init__(self, is_small: bool = False, classifier: Any = None) -> None:
        super().__init__()
        self.is_small = is_small
        classifier = classifier or make_classifier(CLASSIFIER_NAME)
        if is_small:
            self.stem = make_conv_bn_relu(3, 32, 4, 4)
        else:
            classifier.conv_stem.weight.data = classifier.conv_stem.weight.data.flip(1)  # RGB to BGR
            self.stem = nn.Sequential(classifier.conv_stem, classifier.bn1, classifier.blocks[0])
        self.trunk = nn.ModuleList((classifier.blocks[1], classifier.blocks[2][: 3 if is_small else 6]))
        self.fine_projection = ConvNorm(FINE_CHANNELS, FEATURE_CHANNELS, 1)
        self.coarse_projection = ConvNorm(COARSE_CHANNELS, FEATURE_CHANNELS, 1)

        self.fusion = ConvNorm(FEATURE_CHANNELS, FEATURE_CHANNELS, 1)
        self.match_projection = nn.Linear(4, FEATURE_CHANNELS, bias=False)
        self.position_embedding = nn.Linear(2, FEATURE_CHANNELS)
        self.blocks = nn.ModuleList(
            ConvNorm(FEATURE_CHANNELS, FEATURE_CHANNELS, 3) for _ in range(2 if is_small else 3)
        )
        self.output = nn.Linear(FEATURE_CHANNELS, 8)  # a logit for each edge, then an offset for each
        nn.init.normal_(self.output.weight, std=0.01)

        positions = make_position_grid(STRIDE).flatten(0, 1)
        is_inside = positions.abs().amax(1, keepdim=True) < 0.5
        edge_distances = torch.cat((positions.T + 0.5, positions.T - 0.5))
        self.register_buffer("cell_positions", positions, persistent=False)
        descriptors = torch.cat((POSITION_GAIN * positions, 2.0 * is_inside - 1), 1)
        self.register_buffer("cell_descriptors", descriptors, persistent=False)
        self.register_buffer("edge_prior", -EDGE_PRIOR_SHARPNESS * edge_distances**2, persistent=False)

        self.identity_fine = ConvNorm(FINE_CHANNELS, IDENTITY_CHANNELS, 2, 2)
        self.identity_coarse = ConvNorm(COARSE_CHANNELS, IDENTITY_CHANNELS, 1)
        # Each channel learns its own spatial pooling weights, starting from a Gaussian at the center.
        squared_radii = avg_pool2d(positions.T.reshape(2, GRID_SIZE, -1), 2).flatten(1).square().sum(0)
        self.identity_pooling = nn.Parameter(4 * (-5 * squared_radii).softmax(0)[:, None].repeat(1, IDENTITY_CHANNELS))
        self.identity_output = nn.Linear(IDENTITY_CHANNELS, EMBEDDING_SIZE)

    @classmethod
    def from_checkpoint_entry(cls, entry: Mapping[str, Any]) -> Self:
        """Build a refiner, in evaluation mode, from the result of `make_checkpoint_entry`."""
        refiner = cls(**entry["network_config"])
        refiner.load_state_dict(entry["ema_model"])
        return refiner.eval()

    def make_checkpoint_entry(self) -> dict[str, Any]:
        """Return the value of a checkpoint's `refiner` key."""
        return {"network_config": {"is_small": self.is_small}, "ema_model": self.state_dict()}

    def encode_crops(self, crops: Tensor) -> Encoding:
        fine = self.trunk[0](self.stem(crops if self.is_small else (crops - PIXEL_MEAN) / PIXEL_STD))
        coarse = self.trunk[1](fine)
        features = self.fine_projection(fine) + interpolate(self.coarse_projection(coarse), scale_factor=2.0)
        identity = flatten_cells((self.identity_fine(fine) + self.identity_coarse(coarse)).relu())
        return Encoding(features, self.identity_output((identity * self.identity_pooling).sum(1)))

    def predict_edges(self, features: Tensor, template_features: Tensor) -> Tensor:
        """Return the (N, 4) left, top, right and bottom edges, in input box sizes from the crop's center."""
        similarity = correlate_cells(flatten_cells(features), flatten_cells(template_features))
        best_similarity = similarity.amax(2, keepdim=True) / MAX_SIMILARITY_DIVISOR
        matches = torch.cat((similarity.softmax(2) @ self.cell_descriptors, best_similarity), 2)
        guidance = self.match_projection(matches) + self.position_embedding(POSITION_GAIN * self.cell_positions)
        x = (self.fusion(features) + unflatten_cells(guidance)).relu()
        for block in self.blocks:
            x = (x + block(x)).relu()
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 is too coarse for coordinates
            logits, offsets = self.output(flatten_cells(x).float()).transpose(1, 2).chunk(2, 1)
            cell_edges = self.cell_positions.T.repeat(2, 1) + OFFSET_GAIN * offsets
            return ((logits + self.edge_prior).softmax(2) * cell_edges).sum(2)
