"""Decides whether a candidate is this target, rather than a distractor of the same class."""

import math
from typing import Iterable

import numpy as np

from ..matchers.base import Candidate, sigmoid
from .color_model import ColorModel
from .config import TrackingConfig
from .motion_model import MotionModel


class CandidateScorer:
    """Scores candidates against the target's baseline logit, since an easy target scores higher than a hard one.

    The baseline is a moving average of the logits of tracked frames. Clutter is the mean probability of the candidates
    since the last tracked frame, nearly all of which are distractors.
    """

    def __init__(self, config: TrackingConfig, color_model: ColorModel) -> None:
        self._config, self._color_model = config, color_model
        self.baseline_logit = config.baseline_init
        self._clutter, self._clutter_sample_count = config.clutter_init, config.clutter_init_samples

    def record_hit(self, candidate: Candidate) -> None:
        """Update the baseline with a tracked frame's candidate, and reset the clutter estimate."""
        config, baseline = self._config, self.baseline_logit
        self.baseline_logit += config.baseline_ema_rate * (min(candidate.logit, config.baseline_max) - baseline)
        self._clutter, self._clutter_sample_count = config.clutter_init, config.clutter_init_samples

    def update_clutter(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            self._clutter_sample_count = min(self._clutter_sample_count + 1, self._config.clutter_max_samples)
            self._clutter += (candidate.probability - self._clutter) / self._clutter_sample_count

    def get_max_redetection_cost(self, frames_since_update: float) -> float:
        """Return the cost limit for re-detection.

        It falls with clutter, and with the length of the search, since every crop is another chance of a false match.
        """
        config = self._config
        clutter = max(self._clutter, config.min_clutter)
        clutter_cost = config.clutter_weight * math.log(clutter / config.reference_clutter)
        duration_cost = config.search_duration_weight * math.log1p(frames_since_update / 10)
        return config.max_cost_redetection - clutter_cost - duration_cost

    def get_candidate_threshold(self, max_cost: float) -> float:
        """Return the minimum logit at which a candidate might meet `max_cost` once a search is centered on it."""
        config = self._config
        return max(self.baseline_logit - max_cost - config.proposal_cost_margin, config.min_logit)

    def is_confident(self, candidate: Candidate, distance: float) -> bool:
        """Return whether a candidate `distance` target sizes from the prediction needs no further checks."""
        config = self._config
        return (
            distance < config.confident_max_distance
            and candidate.logit > self.baseline_logit - config.confident_logit_margin
            and candidate.logit > config.min_logit
        )

    def compute_confidence(self, candidate: Candidate, verification_logit: float) -> float:
        """Return the probability that an accepted candidate is on the target.

        Its own logit has a small weight, since the dynamic template matches whatever is being tracked.
        """
        config = self._config
        return sigmoid(
            config.confidence_bias
            + config.confidence_verification_weight * verification_logit
            + config.confidence_candidate_weight * candidate.logit
        )

    def compute_cost(self, frame: np.ndarray, candidate: Candidate, motion: MotionModel, max_cost: float) -> float:
        """Return the association cost of `candidate` in logits, or infinity if it is gated out."""
        config = self._config
        if candidate.logit < config.min_logit:
            return math.inf
        cost = self.baseline_logit - candidate.logit
        cost += self._compute_distance_cost(candidate, motion)
        cost += self._compute_size_cost(candidate, motion)
        # Similarity is at most 1, so skip the histogram when even that leaves the cost above max_cost.
        if cost - config.color_weight * (1 - config.reference_similarity) > max_cost:
            return math.inf
        similarity = self._color_model.compute_similarity(frame, candidate.center, candidate.size)
        return cost - config.color_weight * (similarity - config.reference_similarity)

    def _compute_distance_cost(self, candidate: Candidate, motion: MotionModel) -> float:
        cost = self._config.distance_weight * math.log1p(motion.compute_normalized_distance(candidate.center))
        # A target rarely jumps between consecutive frames, but a search may peak on an adjacent distractor.
        return cost * self._config.first_miss_distance_factor if motion.frames_since_update <= 1 else cost

    def _compute_size_cost(self, candidate: Candidate, motion: MotionModel) -> float:
        config = self._config
        (width, height), (observed_width, observed_height) = candidate.size, motion.observed_size
        log_scale_change = math.log(width * height / (observed_width * observed_height)) / 2
        size_uncertainty = 1 + motion.frames_since_update / config.size_weight_decay_frames
        return config.size_weight * abs(log_scale_change) / size_uncertainty
