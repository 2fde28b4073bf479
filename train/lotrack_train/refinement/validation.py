"""Validation of the refiner on the boxes that the tracker reported for the validation clips."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..models.losses import compute_iou
from ..models.refiner import Encoding, Refiner
from .patch_store import PatchStore

BATCH_SIZE = 256
MIN_TRACK_LENGTH, MIN_RECORDED_ERROR_COUNT = 40, 10
FALSE_ACCEPT_RATE = 0.01
GALLERY_INTERVAL = 15  # frames between the simulated losses of a target
REAPPEARANCE_DELAY = 30  # frames from a simulated loss to the first query
OTHER_OBJECT_INTERVAL = 7  # only every nth patch of other objects is a negative


@torch.no_grad()
def evaluate_refiner(refiner: Refiner, store: PatchStore) -> dict[str, float]:
    """Return scores by name, leaving out those that the clips are too few or too short for.

    `iou_before` and `iou_after` are the mean IoU of the tracker's boxes and of the refined ones. `recall_vs_KIND` is
    the fraction of a target's later views that match a gallery of its earlier ones, at the similarity
    `threshold_vs_KIND`, which `FALSE_ACCEPT_RATE` of the `objects` of other clips or of the `background` exceed.
    """
    features, embeddings = _encode_patches(refiner, store)
    ious, positives = [], []
    negatives: dict[str, list[Tensor]] = {"objects": [], "background": []}
    for start, length in zip(store.track_starts.tolist(), store.track_lengths.tolist(), strict=True):
        indices = start + store.errors[start : start + length, 0].isfinite().nonzero()[:, 0]
        if length < MIN_TRACK_LENGTH or len(indices) < MIN_RECORDED_ERROR_COUNT:
            continue
        edges = refiner.predict_edges(features[indices], features[start].expand(len(indices), -1, -1, -1))
        ious.append(_compute_mean_ious(edges, store.errors[indices]))
        similarities = embeddings[start : start + length] @ embeddings.T
        is_other_object = store.scenes != store.scenes[start]
        is_other_object[store.background_indices] = False
        for last in range(0, length - REAPPEARANCE_DELAY - 5, GALLERY_INTERVAL):
            best = similarities[[0, last // 2, max(last - 10, 0), last]].amax(0)
            positives.append(best[start : start + length][last + REAPPEARANCE_DELAY :][:GALLERY_INTERVAL])
            negatives["objects"].append(best[is_other_object][::OTHER_OBJECT_INTERVAL])
            negatives["background"].append(best[store.background_indices])
    if not ious:
        return {}
    scores = dict(zip(("iou_before", "iou_after"), torch.stack(ious).mean(0).tolist(), strict=True))
    for kind, parts in negatives.items():
        if len(values := torch.cat(parts)):
            threshold = values.quantile(1 - FALSE_ACCEPT_RATE)
            scores[f"recall_vs_{kind}"] = (torch.cat(positives) > threshold).float().mean().item()
            scores[f"threshold_vs_{kind}"] = threshold.item()
    return scores


def _encode_patches(refiner: Refiner, store: PatchStore) -> Encoding:
    """Encode the crop around the tracker's box in each patch, or around the true box. Embeddings are normalized."""
    encodings = []
    for indices in torch.split(torch.arange(len(store.errors), device=store.device), BATCH_SIZE):
        errors = store.errors[indices].nan_to_num()
        points = store.compute_crop_points(errors[:, :2], errors[:, 2:].exp())
        encodings.append(refiner.encode_crops(store.sample_patches(indices, points)[:, :3]))
    features, embeddings = map(torch.cat, zip(*encodings, strict=True))
    return Encoding(features, normalize(embeddings))


def _compute_mean_ious(edges: Tensor, errors: Tensor) -> Tensor:
    """Return the mean IoU with the true box of the input boxes, and of the boxes with `edges`."""
    sizes = errors[:, 2:].exp()
    true_boxes = torch.cat((-errors[:, :2] / sizes, 1 / sizes), 1)
    refined_boxes = torch.cat(((edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]), 1)
    input_box = edges.new_tensor([[0, 0, 1, 1]])
    return torch.stack([compute_iou(boxes, true_boxes)[0].mean() for boxes in (input_box, refined_boxes)])
