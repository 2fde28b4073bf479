"""Layers that the networks share. Equation numbers refer to the LightOcean paper.

Features have two shapes: maps, (N, channels, rows, columns), for convolutions, and cells, (N, cells, channels), for
all other operations. Both are channels-last in memory, in training and in onnxruntime's INT8 kernels, so converting
between them copies nothing.
"""

import copy
import math

import torch
from torch import Tensor, nn


def flatten_cells(maps: Tensor) -> Tensor:
    """Convert maps to cells."""
    _, channels, rows, columns = map(int, maps.shape)  # plain integers keep shape operators out of an exported graph
    return maps.permute(0, 2, 3, 1).reshape(-1, rows * columns, channels)


def unflatten_cells(cells: Tensor) -> Tensor:
    """Convert cells to square maps."""
    _, cell_count, channels = map(int, cells.shape)
    side = math.isqrt(cell_count)
    return cells.reshape(-1, side, side, channels).permute(0, 3, 1, 2)


def concatenate_cells(*cells: Tensor) -> Tensor:
    """Concatenate cells along the channel dimension, and return maps."""
    return unflatten_cells(torch.cat(cells, 2))


def correlate_cells(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the scaled pixel-wise correlation (equations 4 and 5), as (N, query cells, key cells)."""
    return queries @ (keys * int(keys.shape[2]) ** -0.5).transpose(1, 2)


class ConvNorm(nn.Sequential):
    """A convolution and its batch norm, which export fuses. It is unpadded if `kernel_size` equals `stride`."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, groups: int = 1, dilation: int = 1
    ) -> None:
        padding = 0 if kernel_size == stride else (kernel_size - 1) // 2 * dilation
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False)
        super().__init__(conv, nn.BatchNorm2d(out_channels))


def make_conv_bn_relu(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(ConvNorm(in_channels, out_channels, kernel_size, stride), nn.ReLU(inplace=True))


def share_weights(backbone: nn.Module) -> nn.Module:
    """Return a copy of `backbone` that shares its parameters but has separate batch norm statistics.

    The statistics differ because the target fills most of a template but little of a search crop.
    """
    return copy.deepcopy(backbone, {id(parameter): parameter for parameter in backbone.parameters()})


class ResidualBlock(nn.Module):
    """One 3x3 convolution with a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = ConvNorm(channels, channels, 3)
        nn.init.constant_(self.conv.get_parameter("1.weight"), 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.conv(x) + x)


class PointwiseLinear(nn.Conv2d):
    """A 1x1 convolution of (cells, channels). It exports as a matrix product, which INT8 quantization leaves exact."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)

    def forward(self, cells: Tensor) -> Tensor:
        return nn.functional.linear(cells, self.weight.reshape(self.out_channels, -1), self.bias)


class ChannelAttention(nn.Sequential):
    """Equation 6, applied to the result of `correlate_cells`."""

    def __init__(self, channels: int) -> None:
        super().__init__(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels))

    def forward(self, similarity: Tensor) -> Tensor:
        hidden_layer, activation, output_layer = self
        mean_logits, max_logits = (
            output_layer(activation(hidden_layer(pooled))) for pooled in (similarity.mean(1), similarity.amax(1))
        )
        return similarity * torch.sigmoid(mean_logits + max_logits).unsqueeze(1)
