"""The export plan of `lightocean-large`.

One graph has one input shape, and the two backbones have different batch norm statistics, so each stores the trunk.
"""

import copy

from torch import Tensor

from lotrack_train.models.lightocean_large import (
    FEATURE_CHANNELS,
    FUSION_LAYER_COUNT,
    HEAD_COUNT,
    MATCHER_CONFIG,
    Attention,
    LightOceanLarge,
)

from ..partition import ExportPlan, MethodModule, Subgraph, make_backbone_subgraphs
from .lightocean_edge import make_programs, make_template_runs

HEAD_CHANNELS = FEATURE_CHANNELS // HEAD_COUNT
TEMPLATE_TENSORS = (
    "template",
    "memory",
    *(f"{name}_{index}" for index in range(FUSION_LAYER_COUNT) for name in ("keys", "values")),
)
BUFFER_ROLES = {"masks": "input", "search_features": "scratch", "maps": "output"}


class StaticAttention(Attention):
    """Attention for one sample, as (heads, channels, cells), with static shapes and only the Nano's operators."""

    def project_memory(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = (layer(memory).reshape(HEAD_COUNT, HEAD_CHANNELS, -1) for layer in (self.key, self.value))
        return keys * HEAD_CHANNELS**-0.5, values

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        weights = (self.query(x).reshape(HEAD_COUNT, HEAD_CHANNELS, -1).transpose(1, 2) @ keys).softmax(2)
        return x + self.output((values @ weights.transpose(1, 2)).reshape(*map(int, x.shape)))


def make_export_plan(network: LightOceanLarge) -> ExportPlan:
    network = copy.deepcopy(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, Attention):
            static_attention = StaticAttention()
            static_attention.load_state_dict(module.state_dict())
            network.set_submodule(name, static_attention.eval())
    update = MethodModule(network, lambda static, dynamic, masks: network.encode_template((static, dynamic), masks))
    head = MethodModule(network, network.forward_head)
    subgraphs = {
        **make_backbone_subgraphs(network, stem_conv_name="conv1"),
        "template_update": Subgraph(update, ("static", "dynamic", "masks"), TEMPLATE_TENSORS),
        "fusion_heads": Subgraph(head, (*TEMPLATE_TENSORS, "search_features"), ("maps",)),
    }
    programs = make_programs({name: f"initial_{name}" for name in TEMPLATE_TENSORS})
    return ExportPlan(subgraphs, programs, BUFFER_ROLES, make_template_runs, MATCHER_CONFIG)
