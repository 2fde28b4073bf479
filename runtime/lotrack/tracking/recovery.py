"""Divides each frame's crop budget while the target is missed: confirmation, local search, then the global scan."""

from typing import NamedTuple, Optional, Sequence

import numpy as np

from ..geometry import Vector2
from ..matchers.base import Candidate, Matcher, Response
from .color_model import ColorModel
from .config import TrackingConfig
from .motion_model import MotionModel
from .redetection import Redetector
from .scoring import CandidateScorer
from .verification import Verification, Verifier


class RecoveryResult(NamedTuple):
    redetection: Optional[Response] = None  # a confirmed re-detection; it has no other candidates
    verification: Verification = Verification()  # of the re-detection
    central_candidate: Optional[Candidate] = None  # at the predicted center, if that was searched
    candidates: Sequence[Candidate] = ()  # from the local search and the scan, including the central one


class RecoverySearch:
    """Searches for a missed target.

    Attributes:
        has_weak_candidate: Whether the last local search found a weak candidate, which doubles the local search rate.
    """

    def __init__(
        self,
        config: TrackingConfig,
        matcher: Matcher,
        color_model: ColorModel,
        scorer: CandidateScorer,
        verifier: Verifier,
    ) -> None:
        self._config, self._matcher, self._color_model, self._scorer = config, matcher, color_model, scorer
        self._redetector: Optional[Redetector] = None  # created on demand, since it allocates its maps
        self._verifier = verifier
        self._last_verification = Verification()  # of the tentative candidate
        self._search_count = 0
        self.has_weak_candidate = False

    def reset_scan(self) -> None:
        """Discard the scan plan and the tentative candidate."""
        self._redetector = None

    def search_target(
        self, frame: np.ndarray, motion: MotionModel, camera_shift: Vector2, force_local_search: bool
    ) -> RecoveryResult:
        """Run one frame's searches. Without `force_local_search`, the prediction is searched only on some frames."""
        config, matcher, scorer = self._config, self._matcher, self._scorer
        crop_budget = self._get_crop_budget(motion.frames_since_update)
        if self._redetector is None:
            self._redetector = Redetector(config, matcher, self._color_model, use_initial_template=False)
        redetector = self._redetector

        if redetector.tentative_candidate:
            crop_budget -= 1
            redetection = redetector.confirm_candidate(
                frame, camera_shift, lambda response: self._is_target(frame, response, motion), config.min_hits
            )
            if redetection:
                return RecoveryResult(redetection, self._last_verification)

        central_candidate, peaks = None, []
        if self._advance_local_schedule() or force_local_search:
            crop_budget -= 1
            local_response = matcher.search_target(frame, motion.center, motion.size)
            central_candidate = matcher.get_central_candidate(local_response)
            peaks.append(local_response.best_candidate)

        peaks += redetector.scan_regions(frame, motion.get_hypotheses(), motion.observed_size, crop_budget)
        scorer.update_clutter(peaks)
        candidates = [central_candidate, *peaks] if central_candidate else peaks
        if config.redetection_crops_per_frame:
            max_cost = scorer.get_max_redetection_cost(motion.frames_since_update)
            max_cost -= self._verifier.get_min_cost(config.redetection_similarity) / 2  # a typical true match's bonus
            redetector.propose_candidate(candidates, scorer.get_candidate_threshold(max_cost))
        return RecoveryResult(central_candidate=central_candidate, candidates=candidates)

    def _get_crop_budget(self, frames_since_update: float) -> int:
        crop_budget = self._config.redetection_crops_per_frame
        if frames_since_update > self._config.redetection_backoff_frames:
            crop_budget -= 1  # otherwise a long absence would dominate the tracker's run time
        if crop_budget > 0 and self._redetector is None:
            crop_budget += 1  # scan on the same frame as the first plan, before a fast target moves away
        return crop_budget

    def _advance_local_schedule(self) -> bool:
        """Return true on the first frame of each `local_search_interval`, and on the second after a weak candidate."""
        phase = self._search_count % self._config.local_search_interval
        self._search_count += 1
        return phase == 0 or (phase == 1 and self.has_weak_candidate)

    def _is_target(self, frame: np.ndarray, response: Response, motion: MotionModel) -> bool:
        """Apply the checks in order of their time: association cost, the initial template, then the embedding."""
        config, verifier, candidate = self._config, self._verifier, response.best_candidate
        max_cost = self._scorer.get_max_redetection_cost(motion.frames_since_update)
        max_unverified_cost = max_cost - verifier.get_min_cost(config.redetection_similarity)
        cost = self._scorer.compute_cost(frame, candidate, motion, max_unverified_cost)
        if cost > max_unverified_cost or self._matcher.verify_candidate(response) <= config.min_logit:
            return False
        self._last_verification = verifier.verify_candidate(frame, candidate, config.redetection_similarity)
        return cost + self._last_verification.cost <= max_cost
