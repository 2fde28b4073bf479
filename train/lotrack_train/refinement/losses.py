"""The refiner's losses."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, normalize, pad, softplus

from ..models.refiner import Encoding, Refiner
from ..packed.timed_training import use_mixed_precision
from .sampler import RefinerBatch

# A pair's logit is LOGIT_SCALE * (cosine similarity - SIMILARITY_MARGIN).
LOGIT_SCALE, SIMILARITY_MARGIN = 14.0, 0.5
NEGATIVE_LOGIT_ALLOWANCE = 1.5  # for the log-sum-exp over a template's many negatives


def compute_refiner_losses(
    refiner: Refiner, batch: RefinerBatch, teacher: Encoding | None = None
) -> tuple[dict[str, Tensor], Encoding]:
    """Return the losses, and the detached encoding, with unit embeddings, that can be another refiner's `teacher`.

    The losses are `box`; `ranking`, which puts a template's own query first; `threshold`, which makes one similarity
    threshold valid for all targets; and, with a teacher, `distillation`.
    """
    sample_count = len(batch.edges)
    with use_mixed_precision(batch.crops.device):
        features, embeddings = refiner.encode_crops(batch.crops)
        edges = refiner.predict_edges(features[sample_count : 2 * sample_count], features[batch.template_indices])
    sizes = (batch.edges[:, 2:] - batch.edges[:, :2]).repeat(1, 2)
    embeddings = normalize(embeddings.float())
    logits = LOGIT_SCALE * (embeddings[:sample_count] @ embeddings[sample_count:].T - SIMILARITY_MARGIN)
    is_same_track = pad(batch.tracks[:, None] == batch.tracks, (0, logits.shape[1] - sample_count))
    positives, negatives = logits.diagonal(), logits.masked_fill(is_same_track, -torch.inf).logsumexp(1)
    losses = {
        "box": (((edges - batch.edges).abs() / sizes).mean(1) * batch.box_weights).mean(),
        "ranking": softplus(negatives - positives).mean(),
        "threshold": (softplus(-positives) + softplus(negatives - NEGATIVE_LOGIT_ALLOWANCE)).mean(),
    }
    if teacher:
        teacher_features = teacher.features.float()
        feature_loss = mse_loss(features.float(), teacher_features) / teacher_features.var()
        losses["distillation"] = feature_loss + 1 - (embeddings * teacher.embeddings).sum(1).mean()
    return losses, Encoding(features.detach(), embeddings.detach())
