"""The estimated position, size and velocity of a target. Lengths are in pixels, velocities in pixels per frame."""

import math
from typing import NamedTuple, Optional

from ..geometry import ZERO, Vector2, add_scaled, lerp, scale_vector
from ..image.crop import compute_context_size
from ..matchers.base import Candidate
from ..result import Box
from .config import TrackingConfig


def compute_deadband_gain(change: float, deadband: float) -> float:
    """Return the fraction of `change` to apply: near 0 well below `deadband`, near 1 well above it."""
    return change * change / (change * change + deadband * deadband)


def smooth_size(size: Vector2, measured_size: Vector2, rate: float, deadband: float, max_change: float) -> Vector2:
    """Move `size` toward `measured_size` in log space. `deadband` and `max_change` are log ratios."""
    width, height = size
    width_change = min(max(math.log(measured_size[0] / width), -max_change), max_change)
    height_change = min(max(math.log(measured_size[1] / height), -max_change), max_change)
    return (
        max(width * math.exp(rate * compute_deadband_gain(width_change, deadband) * width_change), 1.0),
        max(height * math.exp(rate * compute_deadband_gain(height_change, deadband) * height_change), 1.0),
    )


class MotionState(NamedTuple):
    """A missed target's position in the frame, and its velocity relative to the background."""

    center: Vector2
    compensated_velocity: Vector2

    def predict_next(self, frame_interval: float, camera_shift: Vector2, velocity_decay: float) -> "MotionState":
        center = add_scaled(add_scaled(self.center, camera_shift), self.compensated_velocity, frame_interval)
        return MotionState(center, scale_vector(self.compensated_velocity, velocity_decay))


class Hypotheses(NamedTuple):
    """The most likely centers of a missed target."""

    predicted: Vector2  # extrapolated, and corrected by weak candidates
    camera_locked: Vector2  # assuming that the camera still follows the target
    dead_reckoned: Vector2  # extrapolated only


class MotionModel:
    """A constant-velocity model that compensates for camera motion while the target is missed.

    Attributes:
        center: The current estimate; a prediction while the target is missed.
        size: The smoothed size that determines the crop scale.
        observed_size: `size` on the last tracked frame.
        reported_velocity: A strongly smoothed velocity, suitable for steering.
        frames_since_update: Frames since the last tracked one; 0 while tracking.
    """

    def __init__(self, config: TrackingConfig, center: Vector2, size: Vector2) -> None:
        self._config = config
        self.center = self._observed_center = self._camera_locked_center = center
        self.size = self.observed_size = self._reported_size = size
        self._context_size = compute_context_size(*size)
        self.reported_velocity = ZERO
        self.frames_since_update = 0.0
        self._last_velocity = ZERO  # between the last two tracked frames
        self._velocity = ZERO  # a short moving average, for prediction
        self._compensated_velocity = ZERO  # relative to the background, while the target is missed
        self._dead_reckoning = MotionState(center, ZERO)

    def predict_center(self, frame_interval: float) -> Vector2:
        """Return the expected center `frame_interval` frames after a tracked frame."""
        return add_scaled(self.center, self._velocity, frame_interval - 1 + self._config.velocity_gain)

    def update_state(self, candidate: Candidate, frame_interval: float, unrefined_size: Vector2) -> None:
        """Apply an accepted candidate, `frame_interval` frames after the previous one.

        `unrefined_size` is the tracker network's own estimate, which sets the scale of that network's next crop.
        """
        config, previous = self._config, self._observed_center
        gain = compute_deadband_gain(self.compute_distance(candidate.center, previous), config.position_deadband)
        self.center = self._observed_center = center = lerp(previous, candidate.center, gain)
        velocity = (center[0] - previous[0]) / frame_interval, (center[1] - previous[1]) / frame_interval
        is_gap = frame_interval >= config.velocity_gap_frames
        rate = config.velocity_gap_update_rate if is_gap else config.velocity_update_rate
        self._last_velocity = velocity
        self._velocity = lerp(self._velocity, velocity, rate)
        self.reported_velocity = lerp(self.reported_velocity, velocity, config.reported_velocity_rate)
        self.frames_since_update = 0.0
        self._update_size(unrefined_size, candidate.size)
        self.observed_size = self.size

    def copy_velocity(self, other: "MotionModel") -> None:
        self.reported_velocity = other.reported_velocity
        self._velocity, self._last_velocity = other._velocity, other._last_velocity

    def start_coasting(self, frame_interval: float, previous_camera_shift: Optional[Vector2]) -> None:
        """Initialize the hypotheses. `previous_camera_shift` is the background's motion on the last tracked frame."""
        # After abrupt camera motion, the moving average contains only part of that motion.
        is_abrupt = self.compute_distance(self._last_velocity, self._velocity) > self._config.max_acceleration
        velocity = self._last_velocity if is_abrupt else self._velocity
        self._compensated_velocity = add_scaled(velocity, previous_camera_shift or ZERO, -1)
        self._camera_locked_center = self.predict_center(frame_interval)
        self._dead_reckoning = MotionState(self.center, self._compensated_velocity)

    def predict_state(
        self, frame_interval: float, camera_shift: Vector2, is_fast_pan: bool, frame_size: Vector2
    ) -> None:
        """Advance the hypotheses by one frame without a measurement. The background has moved by `camera_shift`."""
        decay = self._config.velocity_decay
        state = MotionState(self.center, self._compensated_velocity)
        (x, y), self._compensated_velocity = state.predict_next(frame_interval, camera_shift, decay)
        self.center = min(max(x, 0), frame_size[0]), min(max(y, 0), frame_size[1])
        self._dead_reckoning = self._dead_reckoning.predict_next(frame_interval, camera_shift, decay)
        if is_fast_pan:
            self._camera_locked_center = add_scaled(self._camera_locked_center, camera_shift)
        self.frames_since_update += frame_interval

    def apply_weak_candidate(self, candidate: Candidate) -> None:
        """Correct the prediction with a candidate whose logit is too low to report."""
        config = self._config
        innovation = add_scaled(candidate.center, self.center, -1)
        velocity_rate = config.weak_velocity_rate * candidate.probability
        self._compensated_velocity = add_scaled(self._compensated_velocity, innovation, velocity_rate)
        self.center = lerp(self.center, candidate.center, config.weak_position_rate)
        size = lerp(self.observed_size, candidate.size, config.weak_size_rate)
        self._update_size(size, size)

    def get_hypotheses(self) -> Hypotheses:
        return Hypotheses(self.center, self._camera_locked_center, self._dead_reckoning.center)

    def get_box(self, frame_width: float, frame_height: float) -> Box:
        """Return the reported box, clipped to the frame and at least 1 pixel wide and high."""
        (x, y), (width, height) = self.center, self._reported_size
        left = min(max(x - width / 2, 0.0), frame_width - 1.0)
        top = min(max(y - height / 2, 0.0), frame_height - 1.0)
        right, bottom = min(x + width / 2, frame_width), min(y + height / 2, frame_height)
        return Box(left, top, max(right - left, 1.0), max(bottom - top, 1.0))

    def compute_distance(self, a: Vector2, b: Vector2) -> float:
        """Return the distance between two points in target sizes."""
        unit_x, unit_y = self._context_size
        return math.hypot((a[0] - b[0]) / unit_x, (a[1] - b[1]) / unit_y)

    def compute_normalized_distance(self, point: Vector2) -> float:
        """Return the distance from `point` to the nearest hypothesis, divided by the position uncertainty."""
        config = self._config
        uncertainty = config.uncertainty_init + config.uncertainty_growth * self.frames_since_update
        distance = min(self.compute_distance(point, center) for center in self.get_hypotheses())
        return distance / min(uncertainty, config.uncertainty_max)

    def _update_size(self, unrefined_size: Vector2, measured_size: Vector2) -> None:
        """`size` lags because it sets the next crop, so its errors would feed back. The reported size responds fast."""
        config = self._config
        self.size = width, height = smooth_size(
            self.size, unrefined_size, config.size_update_rate, config.size_deadband, config.max_size_change
        )
        self._context_size = compute_context_size(width, height)
        self._reported_size = smooth_size(
            self._reported_size,
            measured_size,
            config.reported_size_rate,
            config.reported_size_deadband,
            config.max_reported_size_change,
        )
