"""Building blocks of the losses. Boxes are center x, center y, width and height along dimension 1, in crop pixels.

A target box of zero size means that the target is absent from the crop.
"""

import torch
from torch import Tensor


def compute_iou(boxes: Tensor, target_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU."""
    top_lefts = boxes[:, :2] - boxes[:, 2:] / 2, target_boxes[:, :2] - target_boxes[:, 2:] / 2
    bottom_rights = boxes[:, :2] + boxes[:, 2:] / 2, target_boxes[:, :2] + target_boxes[:, 2:] / 2
    intersection = _compute_area((torch.minimum(*bottom_rights) - torch.maximum(*top_lefts)).clamp(min=0))
    union = _compute_area(boxes[:, 2:]) + _compute_area(target_boxes[:, 2:]) - intersection
    enclosure = _compute_area(torch.maximum(*bottom_rights) - torch.minimum(*top_lefts))
    return intersection / union, intersection / union - (enclosure - union) / enclosure


def _compute_area(sizes: Tensor) -> Tensor:
    return sizes[:, 0] * sizes[:, 1]


def make_gaussian_target(cell_centers: Tensor, target_boxes: Tensor, sigma: float) -> Tensor:
    """Return an (N, cells) Gaussian that is 1 at the cell nearest each target's center, or zeros if it is absent.

    `cell_centers` is (2, cells), `target_boxes` is (N, 4, 1), and `sigma` is in crop pixels.
    """
    gaussian = torch.exp(-((cell_centers - target_boxes[:, :2]) ** 2).sum(1) / (2 * sigma**2))
    return (target_boxes[:, 2] > 0) * gaussian / gaussian.amax(1, keepdim=True).clamp(min=1e-6)


def normalize_weights(weights: Tensor) -> Tensor:
    """Scale each row to sum to 1. A row of zeros stays zero."""
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-6)


def average_over_targets(values: Tensor, target_boxes: Tensor) -> Tensor:
    """Return the sum of `values` divided by the number of crops that contain a target."""
    return values.sum() / (target_boxes[:, 2] > 0).sum().clamp(min=1)
