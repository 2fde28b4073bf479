"""Detects and corrects drift onto a distractor or the background.

The dynamic template matches whatever is being tracked, so only the initial template can detect drift. While it scores
the track low, the frame is scanned at a low rate for a better match.
"""

from typing import Optional

import numpy as np

from ..geometry import ZERO, Vector2
from ..matchers.base import Candidate, Matcher, Response
from .color_model import ColorModel
from .config import TrackingConfig
from .motion_model import MotionModel
from .redetection import Redetector


class DriftCorrector:
    """Maintains `verification_logit`, a moving average of the initial template's logit for the tracked box."""

    def __init__(self, config: TrackingConfig, matcher: Matcher, color_model: ColorModel, size: Vector2) -> None:
        self._config, self._matcher, self._color_model = config, matcher, color_model
        self._redetector: Optional[Redetector] = None  # created on demand, since it allocates its maps
        self._verified_size = size  # when the verification logit was last high
        self.verification_logit = config.verification_init

    def reset_verification(self, response: Response) -> None:
        """Restart from `response.best_candidate`, to which the track has moved."""
        self._redetector = None
        self._verified_size = response.best_candidate.size
        self.verification_logit = self._matcher.verify_candidate(response)

    def check_drift(
        self, frame: np.ndarray, response: Response, motion: MotionModel, confident_frame_count: int
    ) -> Optional[Response]:
        """Do one confident frame's work: at most one verification or one search.

        Args:
            response: The search that tracked this frame.
            confident_frame_count: The frames on which the network has matched confidently, including this one.

        Returns:
            A confirmed match that should replace the track, or None.
        """
        config = self._config
        if confident_frame_count % config.verification_interval == 0:
            self._update_verification(response, motion.size)
            return None
        if self.verification_logit > config.drift_logit_threshold or not config.redetection_crops_per_frame:
            return None
        if self._redetector is None:
            self._redetector = Redetector(config, self._matcher, self._color_model, use_initial_template=True)
        if self._redetector.tentative_candidate:
            return self._redetector.confirm_candidate(
                frame,
                ZERO,
                lambda match: self._is_better_match(frame, match.best_candidate, motion),
                config.min_hits + config.reinit_extra_hits,
            )
        if confident_frame_count % config.drift_scan_interval == 0:
            candidates = self._redetector.scan_regions(frame, [motion.center], self._verified_size, crop_budget=1)
            self._redetector.propose_candidate(candidates, config.drift_logit_threshold)
        return None

    def _update_verification(self, response: Response, size: Vector2) -> None:
        config = self._config
        logit = min(self._matcher.verify_candidate(response), config.verification_max)
        self.verification_logit += config.verification_ema_rate * (logit - self.verification_logit)
        if self.verification_logit > config.verified_size_min_logit:
            self._verified_size = size

    def _is_better_match(self, frame: np.ndarray, candidate: Candidate, motion: MotionModel) -> bool:
        config, (center, size, logit) = self._config, candidate
        # A track that has grown over the surrounding background is replaced even by a match at the same position.
        is_oversized = motion.size[0] * motion.size[1] > config.max_area_ratio * size[0] * size[1]
        return (
            logit > max(config.min_reinit_logit, self.verification_logit + config.reinit_logit_margin)
            and (is_oversized or motion.compute_distance(center, motion.center) > config.min_reinit_distance)
            and self._color_model.compute_similarity(frame, center, size, use_initial=True)
            > config.min_reinit_similarity
        )
