"""Conversion of timestamps to frame intervals."""

from collections import deque
from typing import Deque, Optional

DEFAULT_MAX_INTERVAL = 10.0  # frames
DEFAULT_WINDOW_LENGTH = 9  # intervals


class FrameClock:
    """Measures the time between frames in units of the source's median interval, so that dropped frames count."""

    def __init__(
        self,
        time: Optional[float],
        max_interval: float = DEFAULT_MAX_INTERVAL,
        window_length: int = DEFAULT_WINDOW_LENGTH,
    ) -> None:
        self._max_interval = max_interval
        self._previous_time = time
        self._intervals: Deque[float] = deque(maxlen=window_length)  # seconds

    def get_time(self) -> Optional[float]:
        """Return the latest timestamp, in seconds."""
        return self._previous_time

    def measure_interval(self, time: Optional[float]) -> float:
        """Return the frames elapsed since the previous call; 1 if a time is missing or has not increased."""
        previous_time, self._previous_time = self._previous_time, time
        if time is None or previous_time is None or time <= previous_time:
            return 1.0
        interval = time - previous_time
        self._intervals.append(interval)
        median_interval = sorted(self._intervals)[(len(self._intervals) - 1) // 2]
        return min(interval / median_interval, self._max_interval)  # linear extrapolation is useless beyond the cap
