"""The losses of the networks that output the maps of the `lightocean-edge` matcher (see `lightocean_edge.Heads`)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lotrack.image.crop import make_cell_grid
from lotrack.matchers.lightocean_edge import LightOceanEdgeConfig

from .losses import average_over_targets, compute_iou, make_gaussian_target, normalize_weights

STRIDE = 16
SCORE_SIGMA = 0.7 * STRIDE  # of the Gaussian score target, in crop pixels
POSITIVE_IOU_THRESHOLD = 0.3  # a box above this IoU is a positive example for the confidence head
GENERALIZED_IOU_WEIGHT = 7


def make_cell_centers(config: LightOceanEdgeConfig, crop_size: int, device: torch.device) -> Tensor:
    """Return the (2, cells) x and y of a crop's cells, in pixels from its center."""
    return torch.as_tensor(make_cell_grid(config.compute_cell_centers(crop_size)), device=device)


def compute_map_losses(
    maps: Tensor, target_boxes: Tensor, cell_centers: Tensor, target_size: int, l1_weight: float = 0.0
) -> dict[str, Tensor]:
    """Implement `TrackerNetwork.compute_losses`.

    Args:
        maps: (N, 6, cells).
        target_boxes: (N, 4), in crop pixels.
        cell_centers: From `make_cell_centers`.
        target_size: The matcher's `target_size_in_crop`.
        l1_weight: The weight, in the box loss, of the absolute errors relative to the target's size.
    """
    target_boxes = target_boxes[..., None]
    score_logits, confidence_logits = maps[:, 0], maps[:, 1]
    boxes = torch.cat((cell_centers + STRIDE * maps[:, 2:4], target_size * maps[:, 4:].clamp(-4, 3).exp()), 1)
    iou, generalized_iou = compute_iou(boxes, target_boxes)
    iou = iou.detach()

    gaussian = make_gaussian_target(cell_centers, target_boxes, SCORE_SIGMA)
    target_scores = gaussian * (0.3 + 0.7 * iou)
    cross_entropy = binary_cross_entropy_with_logits(score_logits, target_scores, reduction="none")
    focal_loss = cross_entropy * (score_logits.sigmoid() - target_scores) ** 2
    # The target's cells must also outrank all other cells, whatever the absolute level of the crop's scores.
    target_probability = (score_logits.softmax(1) * (gaussian > 0.3)).sum(1, keepdim=True)
    ranking_loss = -(target_probability + 1e-6).log() * (target_boxes[:, 2] > 0)

    # The matcher reads the confidence at the best-scored cells, so it is trained there, without class balancing.
    confidence_weights = (2 * score_logits.detach()).softmax(1)
    is_positive = (iou > POSITIVE_IOU_THRESHOLD).float()
    confidence_loss = binary_cross_entropy_with_logits(confidence_logits, is_positive, reduction="none")

    box_weights = normalize_weights(gaussian**2 * (gaussian > 0.15))
    box_loss = GENERALIZED_IOU_WEIGHT * average_over_targets(box_weights * (1 - generalized_iou), target_boxes)
    if l1_weight:
        relative_errors = (boxes - target_boxes).abs() / target_boxes[:, 2:].clamp(min=8).repeat(1, 2, 1)
        l1_loss = relative_errors.clamp(max=1).mean(1)
        box_loss = box_loss + l1_weight * average_over_targets(box_weights * l1_loss, target_boxes)
    return {
        "score": average_over_targets(focal_loss.sum() + 0.3 * ranking_loss.sum(), target_boxes),
        "box": box_loss,
        "confidence": (confidence_weights * confidence_loss).sum(1).mean(),
        "iou": average_over_targets(iou.gather(1, score_logits.argmax(1, keepdim=True)), target_boxes),
    }
