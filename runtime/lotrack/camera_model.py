"""The direction of targets relative to the camera's optical axis."""

import math
from typing import Dict, Mapping, NamedTuple, Optional

import numpy as np

from .frame_clock import FrameClock
from .result import Result, State


class Angles(NamedTuple):
    """The rotation that would center a target, in degrees: right, then up. Rates are in degrees per second."""

    yaw: float
    pitch: float
    yaw_rate: float
    pitch_rate: float


class PinholeCamera:
    """Assumes square pixels and a centered principal point. `fov` is the horizontal field of view in degrees."""

    def __init__(self, fov: float) -> None:
        self.fov = fov
        self._clock = FrameClock(None)
        self._time: Optional[float] = None
        # Converts velocities from per frame to per second. A live source's nominal frame rate may differ from it.
        self._frame_rate = 0.0

    def compute_angles(self, image: np.ndarray, time: float, results: Mapping[int, Result]) -> Dict[int, Angles]:
        """Return the angles of each target that is not lost. Call it for every frame: it measures the frame rate."""
        if time != self._time:
            frame_interval = self._clock.measure_interval(time)
            self._frame_rate = 0.0 if self._time is None else frame_interval / (time - self._time)
            self._time = time
        return {
            target_id: self._compute_target_angles(image, result)
            for target_id, result in results.items()
            if result.state != State.LOST
        }

    def _compute_target_angles(self, image: np.ndarray, result: Result) -> Angles:
        (frame_height, frame_width), box = image.shape[:2], result.box
        focal_length = frame_width / 2 / math.tan(math.radians(self.fov / 2))
        # Normalized image coordinates, with x to the right and y up, and their rates per second.
        x = (box.x + (box.w - frame_width) / 2) / focal_length
        y = ((frame_height - box.h) / 2 - box.y) / focal_length
        x_rate = result.velocity[0] * self._frame_rate / focal_length
        y_rate = -result.velocity[1] * self._frame_rate / focal_length
        horizontal_range = math.hypot(1, x)
        yaw_rate = x_rate / horizontal_range**2
        pitch_rate = (horizontal_range * y_rate - y * x * x_rate / horizontal_range) / (horizontal_range**2 + y**2)
        return Angles(*map(math.degrees, (math.atan(x), math.atan2(y, horizontal_range), yaw_rate, pitch_rate)))
