"""The rate that centers a target: a predictive proportional controller with velocity feedforward.

The target's direction in the earth frame is its direction in a frame plus the gimbal's attitude when that frame was
captured. The capture time is unknown, so one constant-velocity Kalman filter runs for each hypothesis of the video
latency, and their estimates are weighted by likelihood (multiple-model adaptive estimation).

Vectors are (yaw, pitch), in degrees or degrees per second.
"""

import math
from typing import Optional

import numpy as np

from .attitude import AttitudeModel

# Seconds by which a frame's arrival lags `AttitudeModel`. Negative if attitude reports are slower than the video.
VIDEO_LATENCIES = np.arange(-0.1, 0.81, 0.025)
INITIAL_VIDEO_LATENCY, LATENCY_DEVIATION = 0.25, 0.15  # seconds; the prior
MAX_LOG_WEIGHT_RANGE = 30.0  # so that a rejected hypothesis can recover
# Standard deviations, in fields of view, so that the filter behaves alike at every zoom.
MEASUREMENT_NOISE = 0.004
INITIAL_VELOCITY_NOISE = 0.1  # per second
ACCELERATION_NOISE = 0.1  # per second ** 1.5
# The time constant of the error's decay is MIN_TIME_CONSTANT + LATENCY_WEIGHT * latency.
MIN_TIME_CONSTANT, LATENCY_WEIGHT = 0.22, 0.4
MIN_FORWARD_COMPONENT = 0.2  # limits the yaw gain, which is infinite at the nadir


def convert_to_gimbal_axes(yaw: float, pitch: float, gimbal_pitch: float) -> np.ndarray:
    """Convert a rotation about the camera's axes to one about the vertical and then the pitch axis."""
    yaw, pitch, tilt = map(math.radians, (yaw, pitch, gimbal_pitch))
    x, right, z = math.cos(pitch) * math.cos(yaw), math.cos(pitch) * math.sin(yaw), math.sin(pitch)
    forward, up = x * math.cos(tilt) - z * math.sin(tilt), x * math.sin(tilt) + z * math.cos(tilt)
    azimuth = math.atan2(right, max(forward, MIN_FORWARD_COMPONENT))
    elevation = math.atan2(up, forward * math.cos(azimuth) + right * math.sin(azimuth))
    return np.degrees((azimuth, elevation - tilt))


class ControlLaw:
    """Estimates one target's motion. The latency estimate persists across targets."""

    def __init__(self, attitude_model: AttitudeModel) -> None:
        self._attitude_model = attitude_model
        self._uses_reports = False
        self._log_weights = self._compute_prior()
        self._time: Optional[float] = None  # the arrival time of the last measurement
        self._positions = np.zeros((len(VIDEO_LATENCIES), 2))
        self._velocities = np.zeros_like(self._positions)
        self._covariance = np.zeros((2, 2))  # of position and velocity; the same for all hypotheses and both axes

    @property
    def latency(self) -> float:
        """The estimated seconds from sending a command to the arrival of a frame that shows its effect."""
        return max(float(self._compute_weights() @ VIDEO_LATENCIES) + self._attitude_model.command_latency, 0.0)

    def reset_target(self) -> None:
        self._time = None

    def add_measurement(self, arrival_time: float, error: np.ndarray, fov: float) -> None:
        """`error` is the rotation that would have centered the target in a frame with a field of view of `fov`."""
        if self._uses_reports != self._attitude_model.has_reports:  # the attitude's origin and latency have changed
            self._uses_reports = self._attitude_model.has_reports
            self._log_weights, self._time = self._compute_prior(), None
        positions = error + self._attitude_model.compute_attitudes(arrival_time - VIDEO_LATENCIES)
        if self._time is None:
            self._positions, self._velocities = positions, np.zeros_like(positions)
            self._covariance = np.diag((MEASUREMENT_NOISE**2, INITIAL_VELOCITY_NOISE**2))
        else:
            self._update_filters(arrival_time - self._time, positions, fov)
        self._time = arrival_time

    def compute_rate(self, now: float) -> np.ndarray:
        """Return the unlimited rate to command at `now`, or zero if there is no usable measurement."""
        if self._time is None or self._uses_reports != self._attitude_model.has_reports:
            return np.zeros(2)
        age, command_latency, weights = now - self._time, self._attitude_model.command_latency, self._compute_weights()
        # Predict both the target and the gimbal for the time at which this command takes effect.
        horizons = age + VIDEO_LATENCIES + command_latency
        position = weights @ (self._positions + self._velocities * horizons[:, None])
        attitude = self._attitude_model.compute_attitudes(np.array([now + command_latency]))[0]
        time_constant = MIN_TIME_CONSTANT + LATENCY_WEIGHT * (age + self.latency)
        rate = weights @ self._velocities + (position - attitude) / time_constant
        return rate / self._attitude_model.rate_gain

    def _update_filters(self, interval: float, positions: np.ndarray, fov: float) -> None:
        transition = np.array(((1, interval), (0, 1)))
        process_noise = np.array(((interval**3 / 3, interval**2 / 2), (interval**2 / 2, interval)))
        covariance = transition @ self._covariance @ transition.T + ACCELERATION_NOISE**2 * process_noise
        innovation_variance = covariance[0, 0] + MEASUREMENT_NOISE**2
        gain = covariance[0] / innovation_variance
        innovations = positions - self._positions - self._velocities * interval
        self._positions = positions - (1 - gain[0]) * innovations
        self._velocities = self._velocities + gain[1] * innovations
        self._covariance = covariance - np.outer(gain, covariance[0])
        # A Student's t likelihood, so that an outlier or a maneuver does not decide the latency.
        squared_distances = (innovations**2).sum(axis=1) / (innovation_variance * fov**2)
        log_weights = self._log_weights - 3 * np.log1p(squared_distances / 4)
        self._log_weights = np.maximum(log_weights - log_weights.max(), -MAX_LOG_WEIGHT_RANGE)

    def _compute_prior(self) -> np.ndarray:
        mean = INITIAL_VIDEO_LATENCY - self._attitude_model.command_latency
        return -0.5 * ((VIDEO_LATENCIES - mean) / LATENCY_DEVIATION) ** 2

    def _compute_weights(self) -> np.ndarray:
        weights = np.exp(self._log_weights)
        return weights / weights.sum()
