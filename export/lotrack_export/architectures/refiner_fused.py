"""The refiner, fused to compute the same outputs with fewer operators. Constants and scales are folded into weights."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lotrack_train.models.layers import unflatten_cells
from lotrack_train.models.refiner import (
    FEATURE_CHANNELS,
    GRID_SIZE,
    IDENTITY_CHANNELS,
    MAX_SIMILARITY_DIVISOR,
    OFFSET_GAIN,
    PIXEL_MEAN,
    PIXEL_STD,
    POSITION_GAIN,
    Refiner,
)

from ..fusion import PackedStemBackbone, flatten_to_rows, fold_batch_norm
from ..partition import make_interleaved_backbone

CELL_COUNT = GRID_SIZE**2
COARSE_GRID_SIZE = GRID_SIZE // 2


class FusedEncoder(nn.Module):
    """Maps a planar crop to (cells, channels) features and a (1, EMBEDDING_SIZE) embedding.

    The caller subtracts `PIXEL_MEAN` for the full size. That cannot be folded, because its stem pads with zeros.
    """

    def __init__(self, refiner: Refiner) -> None:
        super().__init__()
        self.refiner = refiner = copy.deepcopy(refiner)
        self.stem = refiner.stem
        if not refiner.is_small:
            refiner.get_parameter("stem.0.weight").data /= PIXEL_STD
            self.stem = nn.Sequential(refiner.stem)  # gives the convolution the name that every backbone's has
        # As a matrix product, nearest-neighbor upsampling and the addition after it are one operator.
        coarse_cells = torch.eye(COARSE_GRID_SIZE**2).reshape(1, -1, COARSE_GRID_SIZE, COARSE_GRID_SIZE)
        self.upsampling = flatten_to_rows(interpolate(coarse_cells, scale_factor=2.0))
        self.pooling = nn.Conv2d(
            IDENTITY_CHANNELS, IDENTITY_CHANNELS, COARSE_GRID_SIZE, groups=IDENTITY_CHANNELS, bias=False
        )
        self.pooling.weight.data = refiner.identity_pooling.detach().T.reshape(self.pooling.weight.shape)
        self.eval()

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        refiner = self.refiner
        fine = refiner.trunk[0](self.stem(crop))
        coarse = refiner.trunk[1](fine)
        features = torch.addmm(
            flatten_to_rows(refiner.fine_projection(fine)),
            self.upsampling,
            flatten_to_rows(refiner.coarse_projection(coarse)),
        )
        identity = (refiner.identity_fine(fine) + refiner.identity_coarse(coarse)).relu()
        return features, refiner.identity_output(flatten_to_rows(self.pooling(identity)))


class FusedEdgeHead(nn.Module):
    """`Refiner.predict_edges` for (cells, channels) features. Each addition is part of a Gemm operator."""

    @torch.no_grad()
    def __init__(self, refiner: Refiner) -> None:
        super().__init__()
        self.blocks = refiner.blocks
        self.cell_descriptors = refiner.cell_descriptors
        fusion_weight, fusion_bias = fold_batch_norm(refiner, "fusion")
        self.fusion_weight = fusion_weight.flatten(1).T
        self.fusion_bias = fusion_bias + refiner.position_embedding(POSITION_GAIN * refiner.cell_positions)
        match_weight = refiner.match_projection.weight.detach().T
        self.descriptor_weight = match_weight[:-1]
        self.best_similarity_weight = match_weight[-1:] / MAX_SIMILARITY_DIVISOR

        self.logit_weight, offset_weight = refiner.output.weight.detach().chunk(2)
        logit_bias, offset_bias = refiner.output.bias[:, None].chunk(2)
        self.logit_bias = logit_bias + refiner.edge_prior
        self.edge_weight = OFFSET_GAIN * offset_weight
        self.edge_bias = OFFSET_GAIN * offset_bias + refiner.cell_positions.T.repeat(2, 1)
        self.eval()

    def forward(self, features: Tensor, template: Tensor) -> Tensor:
        """Return the (1, 4) edges. `template` is (channels, cells)."""
        similarity = torch.addmm(torch.zeros(CELL_COUNT), features, template, alpha=FEATURE_CHANNELS**-0.5)
        x = self.fusion_bias
        for inputs, weights in (
            (features, self.fusion_weight),
            (similarity.softmax(1) @ self.cell_descriptors, self.descriptor_weight),
            (similarity.amax(1, keepdim=True), self.best_similarity_weight),
        ):
            x = torch.addmm(x, inputs, weights)
        x = unflatten_cells(x.relu().reshape(1, CELL_COUNT, FEATURE_CHANNELS))
        for block in self.blocks:
            x = (block(x) + x).relu()
        cells = flatten_to_rows(x)
        probabilities = torch.addmm(self.logit_bias, self.logit_weight, cells.T).softmax(1)
        cell_edges = torch.addmm(self.edge_bias, self.edge_weight, cells.T)
        return torch.addmm(torch.zeros(4), torch.ones(1, CELL_COUNT), (probabilities * cell_edges).T)


class FusedRefiner(nn.Module):
    """The whole refiner as one graph. With `for_int8`, its stem has the form that the fast INT8 kernels need."""

    def __init__(self, refiner: Refiner, for_int8: bool = False) -> None:
        super().__init__()
        self.subtracts_mean = not refiner.is_small
        self.is_planar = for_int8 and not refiner.is_small
        self.encoder: nn.Module = FusedEncoder(refiner)
        if not self.is_planar:
            self.encoder = (PackedStemBackbone if for_int8 else make_interleaved_backbone)(self.encoder)
        self.head = FusedEdgeHead(refiner)
        self.eval()

    def forward(self, crop: Tensor, template: Tensor) -> tuple[Tensor, Tensor]:
        """Return the edges followed by the embedding, and the transposed features, of an interleaved crop."""
        if self.is_planar:
            crop = crop.reshape(1, int(crop.shape[2]), -1, 3).permute(0, 3, 1, 2)
        features, embedding = self.encoder(crop - PIXEL_MEAN if self.subtracts_mean else crop)
        # The transposition also separates the output from the head's input, which FP16 conversion would leave in FP32.
        return torch.cat((self.head(features, template), embedding), 1), features.T
