"""Accuracy metrics. Each is computed per sequence and then averaged over sequences, unless stated otherwise."""

from typing import Any, Dict, Iterable, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from lotrack.geometry import compute_iou

from .results import SequenceResult
from .sequence import is_present

IOU_THRESHOLDS = np.linspace(0, 1, 21)
CENTER_ERROR_THRESHOLDS = np.arange(51)  # pixels
PRECISION_THRESHOLD = 20  # pixels
WRONG_LOCK_MAX_IOU = 0.1  # a box that is reported as found is on another object below this IoU
ON_TARGET_MIN_IOU = 0.3
BOOTSTRAP_SAMPLE_COUNT = 2000
MAX_CONFIDENCE_THRESHOLD_COUNT = 100
CALIBRATION_BIN_COUNT = 10

Metrics = Mapping[str, Optional[float]]  # by metric name; None where the metric is not available


class FrameOutcomes:
    """Per-frame comparison of a result with the ground truth. Every attribute has the shape (frame_count,)."""

    def __init__(self, result: SequenceResult, ground_truth: np.ndarray) -> None:
        self.ious = compute_iou(result.boxes, ground_truth)
        self.present = is_present(ground_truth)
        self.found = result.found
        self.on_target = result.found & (self.ious > ON_TARGET_MIN_IOU)
        self.wrong_lock = result.found & (self.ious < WRONG_LOCK_MAX_IOU)

    def compute_rate(self, flags: np.ndarray, frame_indices: range) -> Optional[float]:
        """Return the mean of `flags` over the `frame_indices` that have a target, or None if none has."""
        return compute_mean(flags[index] for index in frame_indices if self.present[index])


class SequenceMetrics:
    """The one-pass metrics of one result."""

    def __init__(self, result: SequenceResult, ground_truth: np.ndarray) -> None:
        self.result = result
        self.outcomes = outcomes = FrameOutcomes(result, ground_truth)
        offsets = (result.boxes - ground_truth)[outcomes.present]
        center_errors = np.linalg.norm(offsets[:, :2] + offsets[:, 2:] / 2, axis=1)
        center_errors[np.isnan(center_errors)] = np.inf
        self.success_curve = np.greater.outer(outcomes.ious[outcomes.present], IOU_THRESHOLDS).mean(axis=0)
        self.precision_curve = np.less_equal.outer(center_errors, CENTER_ERROR_THRESHOLDS).mean(axis=0)
        self.scalars: Metrics = {
            "auc": float(self.success_curve.mean()),
            "precision": float(self.precision_curve[PRECISION_THRESHOLD]),
            # Without found flags, a loss that the tracker reported cannot be told from a wrong lock.
            "wrong_lock": float(outcomes.wrong_lock.mean()) if result.has_found_flags else None,
            "false_lost": float(1 - result.found[outcomes.present].mean()),
        }

    def compute_precision_recall(self, reported: np.ndarray) -> Tuple[float, float]:
        """Return the summed IoU of the `reported` frames, divided by their count and by the frames with a target."""
        reported = np.concatenate(([True], reported[1:]))  # the initial box is given
        iou_sum = self.outcomes.ious[reported].sum()
        return iou_sum / reported.sum(), iou_sum / self.outcomes.present.sum()


def compute_mean(values: Iterable[Optional[float]]) -> Optional[float]:
    """Return the mean of the `values` that are not None, or None if there are none."""
    available = [value for value in values if value is not None]
    return float(np.mean(available)) if available else None


def average_metrics(samples: Sequence[Metrics]) -> Dict[str, Optional[float]]:
    return {name: compute_mean(sample[name] for sample in samples) for name in samples[0]}


def compute_bootstrap_interval(values: Iterable[Optional[float]]) -> Optional[List[float]]:
    """Return the 95% bootstrap interval of `compute_mean(values)`, or None for fewer than two values."""
    available = [value for value in values if value is not None]
    if len(available) < 2:
        return None
    means = np.random.RandomState(0).choice(available, (BOOTSTRAP_SAMPLE_COUNT, len(available))).mean(axis=1)
    return np.percentile(means, (2.5, 97.5)).tolist()


def summarize_passes(passes: Sequence[SequenceMetrics]) -> Dict[str, Any]:
    """Return the mean scalar metrics and the mean success and precision curves."""
    return {
        **average_metrics([metrics.scalars for metrics in passes]),
        "success_curve": np.mean([metrics.success_curve for metrics in passes], axis=0).tolist(),
        "precision_curve": np.mean([metrics.precision_curve for metrics in passes], axis=0).tolist(),
    }


def compute_long_term_metrics(passes: Sequence[SequenceMetrics]) -> Dict[str, Any]:
    """Return precision, recall and F-score (Lukežič et al.) by the found flags and by confidence threshold."""

    def compute_f_score(masks: List[np.ndarray]) -> Dict[str, float]:
        pairs = [metrics.compute_precision_recall(mask) for metrics, mask in zip(passes, masks)]
        precision, recall = np.mean(pairs, axis=0).tolist()
        return {"precision": precision, "recall": recall, "f_score": 2 * precision * recall / (precision + recall)}

    results = [metrics.result for metrics in passes]
    confidence = np.sort(np.concatenate([result.confidence[1:] for result in results]))
    confidence = confidence[np.isfinite(confidence)]
    ranks = np.linspace(0, len(confidence) - 1, min(len(confidence), MAX_CONFIDENCE_THRESHOLD_COUNT)).astype(int)
    curve = []
    for threshold in np.unique(confidence[ranks]).tolist():
        with np.errstate(invalid="ignore"):
            masks = [(result.confidence >= threshold) & is_present(result.boxes) for result in results]
        curve.append({**compute_f_score(masks), "threshold": threshold})
    best_point = max(curve, key=lambda point: point["f_score"], default=None)
    return {**compute_f_score([result.found for result in results]), "best": best_point, "curve": curve}


def compute_calibration(passes: Sequence[SequenceMetrics]) -> Optional[List[Dict[str, Any]]]:
    """Return the on-target rate per confidence bin over the pooled frames, or None if there is no confidence."""
    confidence = np.concatenate([metrics.result.confidence[1:] for metrics in passes])
    on_target = np.concatenate([metrics.outcomes.ious[1:] > ON_TARGET_MIN_IOU for metrics in passes])
    has_confidence = np.isfinite(confidence)
    if not has_confidence.any():
        return None
    bin_indices = np.digitize(confidence, np.arange(1, CALIBRATION_BIN_COUNT) / CALIBRATION_BIN_COUNT)
    masks = [has_confidence & (bin_indices == bin_index) for bin_index in range(CALIBRATION_BIN_COUNT)]
    return [
        {
            "from": bin_index / CALIBRATION_BIN_COUNT,
            "frames": int(mask.sum()),
            "confidence": compute_mean(confidence[mask]),
            "on_target": compute_mean(on_target[mask]),
        }
        for bin_index, mask in enumerate(masks)
    ]
