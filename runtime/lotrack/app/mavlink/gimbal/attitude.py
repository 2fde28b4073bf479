"""The gimbal's attitude over time, from its reports and the commanded rates.

Vectors are (yaw, pitch) in the earth frame, in degrees or degrees per second. Yaw is unwrapped.
"""

from typing import Sequence

import numpy as np

HISTORY_LENGTH = 128  # samples; more than the longest latency at 100 Hz
COMMAND_LATENCIES = np.arange(0, 0.61, 0.02)  # seconds; the hypotheses for `command_latency`
INITIAL_COMMAND_LATENCY = 0.1  # seconds
COST_DECAY = 0.995  # per report, while the commanded rate changes
MIN_ROTATION = 0.3  # degrees; a smaller rotation or difference between hypotheses is noise
MIN_RATE_GAIN, MAX_RATE_GAIN, RATE_GAIN_SMOOTHING = 0.5, 1.5, 0.1
MIN_REPORT_COUNT, REPORT_WINDOW = 3, 0.8  # reports are used only while this many arrive in this many seconds


class TimeSeries:
    """The latest samples of a vector, linearly interpolated, and constant beyond the first and last."""

    def __init__(self) -> None:
        self.times = np.empty(0)
        self.values = np.empty((0, 2))

    def append_sample(self, time: float, value: np.ndarray) -> None:
        self.times = np.append(self.times[-HISTORY_LENGTH:], time)
        self.values = np.vstack((self.values[-HISTORY_LENGTH:], value))

    def interpolate_values(self, times: np.ndarray) -> np.ndarray:
        """Return shape (len(times), 2). Requires at least one sample."""
        return np.array([np.interp(times, self.times, column) for column in self.values.T]).T


class AttitudeModel:
    """Interpolates the reported attitude, and extrapolates it by the commands that have not taken effect yet.

    Without reports, the attitude is the integral of the commanded rates, with an arbitrary origin.

    Attributes:
        has_reports: Whether reports are frequent enough to be used.
    """

    def __init__(self) -> None:
        self.has_reports = False
        self._reports = TimeSeries()
        self._command_integral = TimeSeries()
        self._command_integral.append_sample(0.0, np.zeros(2))
        self._rate = np.zeros(2)
        self._rate_gain = np.ones(2)
        self._latency_costs = 0.1 * (COMMAND_LATENCIES - INITIAL_COMMAND_LATENCY) ** 2

    @property
    def command_latency(self) -> float:
        """Seconds from sending a command until `compute_attitudes` shows its effect."""
        return float(COMMAND_LATENCIES[self._latency_costs.argmin()]) if self.has_reports else 0.0

    @property
    def rate_gain(self) -> np.ndarray:
        """The gimbal's actual rate divided by the commanded rate, for each axis."""
        return self._rate_gain if self.has_reports else np.ones(2)

    def add_command(self, time: float, rate: Sequence[float]) -> None:
        self._command_integral.append_sample(time, self._integrate_commands(np.array([time]))[0])
        self._rate = np.array(rate, float)

    def add_report(self, time: float, yaw: float, pitch: float, is_commanded: bool) -> None:
        """`is_commanded` is True if only the rates given to `add_command` move the gimbal."""
        attitude, reports = np.array((yaw, pitch)), self._reports
        if len(reports.times):
            previous_yaw = reports.values[-1, 0]
            attitude[0] = previous_yaw + (yaw - previous_yaw + 180) % 360 - 180
        if is_commanded and self.has_reports:
            start_time, start_attitude = reports.times[-MIN_REPORT_COUNT], reports.values[-MIN_REPORT_COUNT]
            self._fit_response(start_time, time, attitude - start_attitude)
        reports.append_sample(time, attitude)

    def check_report_rate(self, now: float) -> None:
        """Update `has_reports`."""
        times = self._reports.times
        self.has_reports = len(times) >= MIN_REPORT_COUNT and bool(now - times[-MIN_REPORT_COUNT] < REPORT_WINDOW)

    def compute_attitudes(self, times: np.ndarray) -> np.ndarray:
        """Return the attitudes, of shape (len(times), 2), that reports received at `times` would hold."""
        if not self.has_reports:
            return self._integrate_commands(times)
        last_time, latency = self._reports.times[-1], self.command_latency
        integrals = self._integrate_commands(np.append(np.maximum(times, last_time), last_time) - latency)
        return self._reports.interpolate_values(times) + self._rate_gain * (integrals[:-1] - integrals[-1])

    def _integrate_commands(self, times: np.ndarray) -> np.ndarray:
        elapsed_times = np.maximum(times - self._command_integral.times[-1], 0)
        return self._command_integral.interpolate_values(times) + np.outer(elapsed_times, self._rate)

    def _fit_response(self, start_time: float, end_time: float, rotation: np.ndarray) -> None:
        """Compare the reported `rotation` with the commands: changing rates give the latency, steady ones the gain."""
        start, end = (self._integrate_commands(time - COMMAND_LATENCIES) for time in (start_time, end_time))
        expected_rotations = self._rate_gain * (end - start)
        spread, min_rotation = np.ptp(expected_rotations, axis=0), np.abs(expected_rotations).min(axis=0)
        is_moving = np.abs(rotation) > 0.25 * min_rotation  # an axis at its limit holds no information
        is_steady = spread < 0.5 * min_rotation
        is_changing = is_moving & ~is_steady & (spread > MIN_ROTATION)
        if is_changing.any():
            costs = ((expected_rotations - rotation)[:, is_changing] ** 2).sum(axis=1)
            self._latency_costs = COST_DECAY * self._latency_costs + costs
        for axis in np.flatnonzero(is_moving & is_steady & (min_rotation > MIN_ROTATION)):
            ratio = rotation[axis] / expected_rotations[self._latency_costs.argmin(), axis]
            gain = self._rate_gain[axis] * (1 + RATE_GAIN_SMOOTHING * (ratio - 1))
            self._rate_gain[axis] = min(max(gain, MIN_RATE_GAIN), MAX_RATE_GAIN)
