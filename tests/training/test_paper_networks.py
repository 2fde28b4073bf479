"""The LightOcean and BOBBY networks match the descriptions in their papers."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lotrack.matchers.bobby import SCENE_SIZE, decode_box
from lotrack_train.models import Bobby, LightOcean
from lotrack_train.models.bobby import encode_boxes

FINEST_CELL_SIZE = SCENE_SIZE / 2**5
COORDINATES = st.floats(-SCENE_SIZE / 2, SCENE_SIZE / 2)


@given(COORDINATES, COORDINATES, st.floats(10, SCENE_SIZE), st.floats(1 / 8, 8))
def test_bobby_box_encoding_round_trips_within_one_cell(x, y, side, aspect_ratio):
    box = (x, y, side * aspect_ratio**0.5, side / aspect_ratio**0.5)
    (outputs,) = encode_boxes(np.array([box]))
    assert outputs.shape == (31,) and outputs[-1] == 1
    assert (outputs[:20].reshape(5, 4).sum(1) == 1).all()
    assert np.abs(np.subtract(decode_box(outputs), box)).max() <= FINEST_CELL_SIZE / 2 + 1e-3


def test_bobby_has_no_pooling_and_outputs_31_probabilities():
    network = Bobby().eval()
    assert not [module for module in network.modules() if "Pool" in type(module).__name__]
    outputs, _ = network(255 * torch.rand(4, 3, 82, 82), torch.randn(1, 4, 2), 255 * torch.rand(1, 3, 320, 320))
    assert outputs.shape == (1, 31)
    assert outputs.min() >= 0 and outputs.max() <= 1


def test_lightocean_backbone_is_shufflenet_v2_at_stride_16():
    backbone = LightOcean().backbone.eval()
    # torchvision's ShuffleNetV2 0.5x has 1,366,792 parameters, 1,223,656 in its last convolution and classifier.
    parameters = (*backbone.stem.parameters(), *backbone.body.parameters())
    assert sum(parameter.numel() for parameter in parameters) == 143_136
    assert backbone.body(backbone.stem(torch.zeros(1, 3, 255, 255))).shape == (1, 192, 16, 16)
    assert backbone(torch.zeros(1, 3, 127, 127)).shape[2:] == (8, 8)
    assert any(conv.dilation == (2, 2) for conv in backbone.body[-1].modules() if isinstance(conv, nn.Conv2d))
