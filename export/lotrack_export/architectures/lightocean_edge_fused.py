"""The modules of `lightocean-edge`, fused to compute the same outputs with fewer operators.

On graphs this small, the overhead of an operator exceeds its arithmetic, especially when the CPU caches are cold.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from lotrack_train.models.layers import unflatten_cells
from lotrack_train.models.lightocean_edge import FEATURE_CHANNELS, TEMPLATE_CELL_COUNT, LightOceanEdge

from ..fusion import PATCH_SIZE, LayerWeights, PackedStemBackbone, flatten_to_rows, fold_batch_norm
from ..partition import STEM_CONV_NAME

CORRELATION_SCALE = FEATURE_CHANNELS**-0.5
MAP_COUNT = 6  # score, confidence, and four for the box


class Projection(NamedTuple):
    """The fusion's 1x1 projection, split by input. Each matrix is (input channels, fused channels)."""

    similarity: Tensor  # multiplies the correlation with the template cells
    features: Tensor  # multiplies the search features
    product: Tensor  # multiplies the product of the search features and the template's mean feature
    difference: Tensor  # multiplies the absolute difference from the matched template cells
    bias: Tensor


class Int8Backbone(PackedStemBackbone):
    """The backbone in the form that onnxruntime's fast INT8 kernels need: a depthwise convolution does the pooling."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__(backbone)
        channel_count = len(backbone.get_parameter(f"{STEM_CONV_NAME}.weight"))
        pool = nn.Conv2d(channel_count, channel_count, PATCH_SIZE, PATCH_SIZE, groups=channel_count, bias=False)
        pool.weight.data = torch.full_like(pool.weight, 1 / PATCH_SIZE**2)
        self.backbone.set_submodule("pool", pool.eval())


class FusedTemplateUpdate(nn.Module):
    """The template update, which also precomputes the fusion terms that are linear in the search features."""

    def __init__(self, network: LightOceanEdge) -> None:
        super().__init__()
        self.update = network.update
        self.use_attention = network.config.use_attention
        self.projection = _split_projection(network)
        self.eval()

    def forward(self, static: Tensor, dynamic: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the template cells, the fusion weights and the position embedding.

        Their shapes are (template cells, channels), (channels, fused channels) and (template cells, fused channels).
        """
        cells, mean_feature, position_embedding = self.update(static, dynamic, masks)
        projection = self.projection
        fusion_weights = projection.features + mean_feature.reshape(FEATURE_CHANNELS, 1) * projection.product
        if not self.use_attention:  # channel attention makes the similarity term nonlinear
            # Do not derive this from the `template` output: FP16 conversion keeps a graph output in FP32, also for
            # the nodes that read it.
            transposed_cells = cells.transpose(1, 2).reshape(FEATURE_CHANNELS, -1)
            fusion_weights = torch.addmm(
                fusion_weights, transposed_cells, projection.similarity, alpha=CORRELATION_SCALE
            )
        return (
            cells.reshape(TEMPLATE_CELL_COUNT, -1),
            fusion_weights,
            position_embedding.reshape(TEMPLATE_CELL_COUNT, -1),
        )


class FusedHead(nn.Module):
    """The fusion and the heads. The two towers are one convolution, and each addition is part of a Gemm operator."""

    def __init__(self, network: LightOceanEdge) -> None:
        super().__init__()
        heads, tower_channels = network.heads, network.config.tower_channels
        self.attention = network.fusion.attention if network.config.use_attention else None
        self.projection = _split_projection(network)
        self.blocks = network.fusion.blocks

        score_tower, box_tower = (fold_batch_norm(network, f"heads.{name}_tower.0") for name in ("score", "box"))
        self.towers = nn.Conv2d(network.config.fused_channels, 2 * tower_channels, 3, padding=1)
        self.towers.weight = nn.Parameter(torch.cat((score_tower.weight, box_tower.weight)))
        self.towers.bias = nn.Parameter(torch.cat((score_tower.bias, box_tower.bias)))

        # Zero padding selects a layer's half of the towers' channels (columns), and its maps in the output (rows).
        first_hidden, self.second_hidden, confidence = map(_get_linear_weights, list(heads.confidence)[::2])
        score, box = _get_linear_weights(heads.score), _get_linear_weights(heads.box)
        self.first_hidden = LayerWeights(pad(first_hidden.weight, (0, tower_channels)), first_hidden.bias)
        self.score_and_box_weight = torch.cat(
            (pad(score.weight, (0, tower_channels, 0, 1)), pad(box.weight, (tower_channels, 0)))
        )
        self.confidence_weight = pad(confidence.weight, (0, 0, 1, 4))
        self.output_bias = torch.cat((score.bias, confidence.bias, box.bias))[:, None]
        self.eval()

    def forward(self, cells: Tensor, fusion_weights: Tensor, position_embedding: Tensor, features: Tensor) -> Tensor:
        """Return the (1, MAP_COUNT, search cells) maps, given `FusedTemplateUpdate`'s outputs and search features."""
        search_cells = flatten_to_rows(features)
        similarity = torch.addmm(torch.zeros(TEMPLATE_CELL_COUNT), search_cells, cells.T, alpha=CORRELATION_SCALE)
        match_weights = similarity.softmax(1)
        difference = torch.addmm(search_cells, match_weights, cells, alpha=-1).abs()
        terms = [
            (search_cells, fusion_weights),
            (match_weights, position_embedding),
            (difference, self.projection.difference),
        ]
        if self.attention:
            terms.append((self.attention(similarity[None]).flatten(0, 1), self.projection.similarity))
        projected = self.projection.bias
        for inputs, weights in terms:
            projected = torch.addmm(projected, inputs, weights)

        # blocks[0] is the ReLU, which is applied here, directly after the Gemm.
        fused = self.blocks[1:](unflatten_cells(projected.relu().reshape(1, -1, len(self.projection.bias))))
        tower_features = flatten_to_rows(self.towers(fused).relu())
        hidden = linear(linear(tower_features, *self.first_hidden).relu(), *self.second_hidden).relu()
        maps = torch.addmm(self.output_bias, self.score_and_box_weight, tower_features.T)
        return torch.addmm(maps, self.confidence_weight, hidden.T).reshape(1, MAP_COUNT, -1)


class SmallSearchGraph(nn.Module):
    """A backbone and the head as one graph, which saves the overhead of a call. Most frames run no other graph."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.eval()

    def forward(self, crop: Tensor, *template: Tensor) -> Tensor:
        return self.head(*template, self.backbone(crop))


def _split_projection(network: LightOceanEdge) -> Projection:
    weight, bias = fold_batch_norm(network, "fusion.projection")
    input_channels = [TEMPLATE_CELL_COUNT, FEATURE_CHANNELS, FEATURE_CHANNELS, FEATURE_CHANNELS]
    similarity, features, product, difference = torch.split(weight.flatten(1).T, input_channels)
    return Projection(similarity, features, product, difference, bias)


def _get_linear_weights(pointwise_conv: nn.Module) -> LayerWeights:
    """Return the weights of a 1x1 convolution as those of a linear layer."""
    weight, bias = pointwise_conv.parameters()
    return LayerWeights(weight.detach().squeeze((2, 3)), bias.detach())
