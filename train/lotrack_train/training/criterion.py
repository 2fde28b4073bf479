"""The total training loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..models import TrackerNetwork
from .dataset import Batch
from .distillation import DistillationHead


class Criterion(nn.Module):
    """A network and one distillation head per teacher: all that the optimizers update."""

    def __init__(
        self, network: TrackerNetwork, teacher_channels: Sequence[int] = (), teacher_weights: Sequence[float] = ()
    ) -> None:
        super().__init__()
        self.network = network
        self.distillation_heads = nn.ModuleList(
            DistillationHead(network.FEATURE_CHANNELS, channel_count) for channel_count in teacher_channels
        )
        self._teacher_weights = teacher_weights

    def forward(self, batch: Batch, is_confidence_stage: bool = False) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to minimize, and detached loss terms and metrics for the log."""
        network = self.network
        if network.HAS_CONFIDENCE_STAGE:
            # The confidence stage trains only the confidence head, and the first stage trains everything else.
            self.requires_grad_(not is_confidence_stage)
            network.get_submodule("confidence").requires_grad_(is_confidence_stage)
        templates, searches = (crops.permute(0, 3, 1, 2).float() for crops in (batch.templates, batch.searches))
        outputs, features = network(templates, batch.template_metadata, searches)
        with torch.autocast(outputs.device.type, enabled=False):
            metrics = network.compute_losses(outputs.float(), batch.target_boxes, searches.shape[2])
        loss = metrics["score"] + metrics["box"]
        for index, teacher_features in enumerate(batch.teacher_features):
            name = f"teacher{index + 1}" if len(batch.teacher_features) > 1 else "teacher"
            metrics[name] = self.distillation_heads[index](features, teacher_features)
            loss = loss + self._teacher_weights[index] * metrics[name]
        if is_confidence_stage:
            loss = metrics["confidence"]
        elif not network.HAS_CONFIDENCE_STAGE:
            loss = loss + metrics["confidence"]
        return loss, {name: value.detach() for name, value in metrics.items()}
