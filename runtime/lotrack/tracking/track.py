"""The state machine of one target: tracking, coasting or lost. docs/architecture.md has the diagram."""

import math
from typing import Iterable, Optional

import numpy as np

from ..frame_clock import FrameClock
from ..geometry import ZERO, Vector2, scale_vector
from ..image.cropper import Cropper
from ..matchers.base import Candidate, Matcher, Refiner, Response
from ..result import Box, Result, State
from .camera_motion import CameraMotionEstimator, Thumbnail
from .color_model import ColorModel
from .config import TrackingConfig
from .drift import DriftCorrector
from .motion_model import MotionModel
from .patch_tracker import PatchTracker
from .recovery import RecoverySearch
from .repeated_frames import RepeatFilter
from .scoring import CandidateScorer
from .verification import Verification, Verifier


class Track:
    """Tracks one target from its initial box.

    Each state has one method, which predicts, searches, scores, updates the motion model, and returns the accepted
    candidate or None. `update` alone changes the state.

    A frame runs at most max(`redetection_crops_per_frame`, 2) searches and two refinements. The first frame of a
    scan also plans it.
    """

    def __init__(
        self,
        config: TrackingConfig,
        matcher: Matcher,
        refiner: Optional[Refiner],
        cropper: Cropper,
        frame: np.ndarray,
        box: Box,
        time: Optional[float],
    ) -> None:
        """`matcher` and `refiner` must use this `cropper`, so that all see the same 16-bit intensity range."""
        center, size = (box.x + box.w / 2, box.y + box.h / 2), (box.w, box.h)
        cropper.update_range(frame, center, size, config.intensity_range_rate)
        matcher.init_template(frame, center, size)
        self._config, self._matcher, self._cropper = config, matcher, cropper
        self._clock = FrameClock(time, config.max_frame_interval, config.frame_interval_window)
        self._camera_motion = CameraMotionEstimator(config, frame, box)
        self._repeat_filter = RepeatFilter()
        self._motion = MotionModel(config, center, size)
        self._color_model = ColorModel(config, cropper, frame, center, size)
        self._scorer = CandidateScorer(config, self._color_model)
        self._patch_tracker = PatchTracker(config, cropper)
        self._drift_corrector = DriftCorrector(config, matcher, self._color_model, size)
        self._verifier = Verifier(config, refiner, frame, center, size)
        self._recovery = RecoverySearch(config, matcher, self._color_model, self._scorer, self._verifier)
        self._state = State.TRACKING
        self._result = Result(box, 1.0, State.TRACKING, ZERO)
        self._lost_seconds = 0.0
        self._was_confident = False  # on the last frame that ran the network; selects the small search crop
        self._confident_frame_count = 0

    def get_time(self) -> Optional[float]:
        """Return the timestamp of the latest processed frame, in seconds."""
        return self._clock.get_time()

    def inherit_velocity(self, previous_track: "Track") -> None:
        """Keep the velocity of the track that this one replaces, if the new box continues that track."""
        previous = previous_track._motion
        is_close = previous.compute_distance(previous.center, self._motion.center) < self._config.min_reinit_distance
        if is_close and previous_track._state is not State.LOST:
            self._motion.copy_velocity(previous)

    def update(self, frame: np.ndarray, thumbnail: Thumbnail, time: Optional[float]) -> Result:
        """Process the next frame. `time` is its timestamp in seconds, if known."""
        if self._repeat_filter.should_skip(frame, thumbnail):
            return self._result
        previous_time = self._clock.get_time()
        frame_interval = self._clock.measure_interval(time)
        self._camera_motion.add_frame(thumbnail)
        self._cropper.update_range(frame, self._motion.center, self._motion.size, self._config.intensity_range_rate)
        self._verifier.advance_frame()

        if self._state is State.TRACKING:
            candidate = self._update_tracking(frame, frame_interval)
        elif self._state is State.COASTING:
            candidate = self._update_coasting(frame, frame_interval)
        elif self._advance_lost_time(previous_time, time):
            candidate = self._update_lost(frame, frame_interval)
        else:
            candidate = None

        motion, is_reacquired = self._motion, self._result.reacquired
        if candidate:
            is_reacquired = is_reacquired or self._state is State.LOST
            self._state, self._lost_seconds = State.TRACKING, 0.0
            self._scorer.record_hit(candidate)
            if self._verifier.allows_template_update:
                self._matcher.update_template(frame, candidate)
            confidence = self._scorer.compute_confidence(candidate, self._drift_corrector.verification_logit)
        else:
            has_timed_out = motion.frames_since_update > self._config.max_coasting_frames
            self._state = State.LOST if has_timed_out else State.COASTING
            confidence = 0.0
        shape = frame.shape
        box = motion.get_box(shape[1], shape[0])
        self._camera_motion.add_target_box(box)
        self._repeat_filter.record_frame(frame, box)
        velocity = scale_vector(motion.reported_velocity, 1 / self._repeat_filter.cadence)
        self._result = Result(box, confidence, self._state, velocity, is_reacquired)
        return self._result

    def _update_tracking(self, frame: np.ndarray, frame_interval: float) -> Optional[Candidate]:
        """Try the cheapest search first: the patch tracker, the small crop, the full crop, then a retry."""
        motion, matcher = self._motion, self._matcher
        predicted_center = motion.predict_center(frame_interval)

        candidate = self._patch_tracker.match_template(frame, predicted_center)
        if candidate:
            return self._update_motion(candidate, frame_interval)

        response = matcher.search_small_crop(frame, predicted_center, motion.size) if self._was_confident else None
        is_small_crop = response is not None
        if response is None:
            response = matcher.search_target(frame, predicted_center, motion.size)

        candidate = response.best_candidate
        distance = motion.compute_distance(candidate.center, predicted_center)
        self._was_confident = self._scorer.is_confident(candidate, distance) and self._verify_confident_match(
            frame, candidate
        )
        if self._was_confident:
            return self._accept_confident_match(frame, frame_interval, response, is_small_crop)
        return self._resolve_uncertain_match(frame, frame_interval, response, is_small_crop)

    def _update_coasting(self, frame: np.ndarray, frame_interval: float) -> Optional[Candidate]:
        """Accept a confirmed re-detection, or any candidate with a low cost."""
        camera_shift = self._camera_motion.estimate_shift() or ZERO
        self._predict_state(frame, frame_interval, camera_shift)
        result = self._recovery.search_target(frame, self._motion, camera_shift, force_local_search=True)
        if result.redetection:
            return self._reset_motion(result.redetection, result.verification)
        candidate = self._accept_best_candidate(frame, result.candidates, self._config.max_cost_coasting)
        if candidate is None and result.central_candidate:
            self._apply_weak_candidate(result.central_candidate)
        return candidate

    def _update_lost(self, frame: np.ndarray, frame_interval: float) -> Optional[Candidate]:
        """Accept only a confirmed re-detection."""
        camera_shift = self._camera_motion.estimate_shift() or ZERO
        self._predict_state(frame, frame_interval, camera_shift)
        result = self._recovery.search_target(frame, self._motion, camera_shift, force_local_search=False)
        if result.redetection:
            return self._reset_motion(result.redetection, result.verification)
        if result.central_candidate:
            self._apply_weak_candidate(result.central_candidate)
        return None

    def _accept_confident_match(
        self, frame: np.ndarray, frame_interval: float, response: Response, is_small_crop: bool
    ) -> Candidate:
        """Update the motion, color and patch models, unless drift correction replaces the match."""
        motion, candidate = self._motion, response.best_candidate
        corrected = self._update_motion(candidate, frame_interval)
        self._confident_frame_count += 1
        if self._confident_frame_count % self._config.color_update_interval == 0:
            self._color_model.update_histogram(frame, motion.center, motion.size)
        replacement = self._drift_corrector.check_drift(frame, response, motion, self._confident_frame_count)
        if replacement:
            similarity = self._config.redetection_similarity
            verification = self._verifier.verify_candidate(frame, replacement.best_candidate, similarity)
            if not math.isinf(verification.cost):
                return self._reset_motion(replacement, verification)
        if is_small_crop:  # a model without a small crop runs its network on every frame, as in its paper
            self._patch_tracker.set_template(frame, candidate, motion.size)
        return corrected

    def _resolve_uncertain_match(
        self, frame: np.ndarray, frame_interval: float, response: Response, is_small_crop: bool
    ) -> Optional[Candidate]:
        """Compensate for camera motion, search once more if that may help, and accept the lowest cost."""
        config, motion, matcher = self._config, self._motion, self._matcher
        camera_shift = self._camera_motion.estimate_shift()
        previous_camera_shift = self._camera_motion.estimate_shift(frames_ago=1) if camera_shift else None
        motion.start_coasting(frame_interval, previous_camera_shift)
        self._recovery.reset_scan()
        self._predict_state(frame, frame_interval, camera_shift or ZERO)

        best, central = response.best_candidate, matcher.get_central_candidate(response)
        candidates = [central, best]
        if motion.compute_distance(motion.center, response.center) > config.min_retry_distance:  # the camera moved
            candidates.append(matcher.search_target(frame, motion.center, motion.size).best_candidate)
        elif is_small_crop:
            candidates.append(matcher.search_target(frame, response.center, motion.size).best_candidate)
        elif best != central or best.logit < self._scorer.baseline_logit - config.max_cost_coasting:
            enlarged_size = scale_vector(motion.size, config.retry_scale)
            retry = matcher.search_target(frame, motion.center, enlarged_size, apply_window=False)
            candidates.append(retry.best_candidate)

        candidate = self._accept_best_candidate(frame, candidates, config.max_cost_tracking)
        if candidate is None:
            self._apply_weak_candidate(central)
        return candidate

    def _predict_state(self, frame: np.ndarray, frame_interval: float, camera_shift: Vector2) -> None:
        """Advance the motion model without a measurement. A fast pan invalidates the scan plan."""
        frame_height, frame_width = frame.shape[:2]
        is_fast_pan = math.hypot(*camera_shift) > self._config.max_pan_ratio * frame_width
        self._motion.predict_state(frame_interval, camera_shift, is_fast_pan, (frame_width, frame_height))
        if is_fast_pan:
            self._recovery.reset_scan()

    def _accept_best_candidate(
        self, frame: np.ndarray, candidates: Iterable[Candidate], max_cost: float
    ) -> Optional[Candidate]:
        """Verify the candidate with the lowest cost, and accept it unless its total cost exceeds `max_cost`."""
        verifier, reference_similarity = self._verifier, self._config.tracking_similarity
        max_unverified_cost = max_cost - verifier.get_min_cost(reference_similarity)
        cost, best = min(
            (self._scorer.compute_cost(frame, candidate, self._motion, max_unverified_cost), candidate)
            for candidate in set(candidates)
        )
        if cost > max_unverified_cost:
            return None
        verification = verifier.verify_candidate(frame, best, reference_similarity)
        if cost + verification.cost > max_cost:
            return None
        verifier.accept_verification(verification)
        return self._update_motion(best, self._motion.frames_since_update)

    def _verify_confident_match(self, frame: np.ndarray, candidate: Candidate) -> bool:
        """Return false if a periodic verification is due and rejects the candidate."""
        if not self._verifier.is_due():
            return True
        verification = self._verifier.verify_candidate(frame, candidate, self._config.tracking_similarity)
        if math.isinf(verification.cost):
            return False
        self._verifier.accept_verification(verification)
        return True

    def _update_motion(self, candidate: Candidate, frame_interval: float) -> Candidate:
        """Apply an accepted candidate to the motion model. Returns it with its box corrected."""
        corrected = self._verifier.correct_box(candidate)
        self._motion.update_state(corrected, frame_interval, candidate.size)
        return corrected

    def _apply_weak_candidate(self, candidate: Candidate) -> None:
        """Correct the prediction with a rejected candidate, if its logit is above `weak_candidate_logit`."""
        self._recovery.has_weak_candidate = candidate.logit > self._config.weak_candidate_logit
        if self._recovery.has_weak_candidate:
            self._motion.apply_weak_candidate(candidate)

    def _reset_motion(self, response: Response, verification: Verification) -> Candidate:
        """Restart the motion model and the verification from a match that is unrelated to the prediction."""
        self._verifier.accept_verification(verification, is_redetection=True)
        candidate = self._verifier.correct_box(response.best_candidate)
        self._motion = MotionModel(self._config, candidate.center, candidate.size)
        self._drift_corrector.reset_verification(response)
        return candidate

    def _advance_lost_time(self, previous_time: Optional[float], time: Optional[float]) -> bool:
        """Count a frame in the lost state. Returns false once `lost_timeout` has expired."""
        config = self._config
        if time is None or previous_time is None:
            self._lost_seconds += self._repeat_filter.cadence / config.default_frame_rate
        else:
            self._lost_seconds += time - previous_time
        return not 0 < config.lost_timeout < self._lost_seconds
