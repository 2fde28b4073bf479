"""The interface between a network and the trainer or exporter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from ..crop_spec import CropSpec


class TrackerNetwork(nn.Module, ABC):
    """A Siamese tracker. Crops are (N, 3, size, size) BGR, with values from 0 to 255."""

    CROP_SPEC: ClassVar[CropSpec]
    FEATURE_CHANNELS: ClassVar[int]  # of the search features
    HAS_CONFIDENCE_STAGE: ClassVar[bool] = False  # whether the `confidence` submodule is trained alone, in a last stage

    backbone: nn.Module
    template_backbone: nn.Module

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Build an untrained network from the result of `get_config`."""
        return cls(**config)

    def get_config(self) -> dict[str, Any]:
        """Return the hyperparameters that determine the weights' shapes, as plain values for a checkpoint."""
        return {}

    def forward(self, templates: Tensor, template_metadata: Tensor, searches: Tensor) -> tuple[Tensor, Tensor]:
        """Run N samples with T templates and K search crops each.

        Args:
            templates: (T * N, 3, size, size): the first template of every sample, then the second, and so on.
            template_metadata: (N, T, ...), from `CropSpec.compute_template_metadata`.
            searches: (K * N, 3, size, size), ordered like `templates`.

        Returns:
            The head's outputs and the backbone's features, for each search crop.
        """
        template = self._encode_template_crops(templates, template_metadata)
        features = self.backbone(searches)
        return self._match_features(template, features), features

    def _encode_template_crops(self, templates: Tensor, template_metadata: Tensor) -> tuple[Tensor, ...]:
        return self.encode_template(self.template_backbone(templates).split(len(template_metadata)), template_metadata)

    def _match_features(self, template: tuple[Tensor, ...], features: Tensor) -> Tensor:
        search_count = len(features) // len(template[0])
        repeated_template = (tensor.repeat(search_count, *[1] * (tensor.ndim - 1)) for tensor in template)
        return self.forward_head(*repeated_template, features)

    @abstractmethod
    def encode_template(self, features: tuple[Tensor, ...], template_metadata: Tensor) -> tuple[Tensor, ...]:
        """Combine the features of the T templates into the state that the matcher keeps for a target."""

    @abstractmethod
    def forward_head(self, *template_and_features: Tensor) -> Tensor:
        """Map the result of `encode_template`, followed by the search features, to the output that is decoded."""

    @abstractmethod
    def compute_losses(self, outputs: Tensor, target_boxes: Tensor, search_size: int) -> dict[str, Tensor]:
        """Return the scalar losses `score`, `box` and `confidence`, and the metric `iou`.

        `iou` is the mean IoU of the best-scored box, over the crops that contain a target.

        Args:
            outputs: The result of `forward_head`.
            target_boxes: (N, 4) center, relative to the crop's center, and size, in crop pixels; zeros if absent.
            search_size: Side of the search crops, in pixels.
        """
