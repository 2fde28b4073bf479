"""Building blocks of the fused modules, which compute a network's outputs with fewer operators."""

import copy
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .partition import STEM_CONV_NAME

PATCH_SIZE = 4  # the kernel size and stride of a patch stem
PATCH_ROW_BYTES = 3 * PATCH_SIZE


class LayerWeights(NamedTuple):
    weight: Tensor
    bias: Tensor


class PackedStemBackbone(nn.Module):
    """A copy of a backbone with a patch stem, in which the 12 contiguous bytes of a patch's row are 12 channels.

    onnxruntime's fast INT8 kernels need channels in multiples of 4.
    """

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        stem_weight = backbone.get_parameter(f"{STEM_CONV_NAME}.weight")
        stem = nn.Conv2d(PATCH_ROW_BYTES, len(stem_weight), (PATCH_SIZE, 1), (PATCH_SIZE, 1), bias=False)
        stem.weight.data = stem_weight.permute(0, 3, 1, 2).reshape(stem.weight.shape)
        self.backbone.set_submodule(STEM_CONV_NAME, stem)
        self.eval()

    def forward(self, crop: Tensor) -> Tensor:
        """Run the backbone on an interleaved (1, 1, size, 3 * size) crop."""
        return self.backbone(crop.reshape(1, int(crop.shape[2]), -1, PATCH_ROW_BYTES).permute(0, 3, 1, 2))


def fold_batch_norm(network: nn.Module, module_name: str) -> LayerWeights:
    """Return the weights of the convolution in `module_name`, with the batch norm after it folded in."""
    conv, batch_norm = network.get_submodule(module_name).children()
    assert isinstance(conv, nn.Conv2d) and isinstance(batch_norm, nn.BatchNorm2d)
    weight, bias = fuse_conv_bn_eval(conv, batch_norm).parameters()
    return LayerWeights(weight.detach(), bias.detach())


def flatten_to_rows(feature_maps: Tensor) -> Tensor:
    """Reshape (1, channels, height, width) to (height * width, channels)."""
    return feature_maps.permute(0, 2, 3, 1).reshape(-1, int(feature_maps.shape[1]))
