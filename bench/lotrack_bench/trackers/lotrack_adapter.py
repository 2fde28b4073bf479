"""lo-track, through its public API."""

from typing import List

import numpy as np

from lotrack import Box, MultiTracker, Result, State, Tracker
from lotrack.config_schema import ConfigOverrides

from .base import Prediction, TrackerAdapter


class LoTrackAdapter(TrackerAdapter):
    """With `target_count` above 1, every target starts from the same box and the prediction is the first target's."""

    def __init__(self, model: str, backend: str, thread_count: int, config: ConfigOverrides, target_count: int) -> None:
        arguments = model, backend, thread_count, config
        self._tracker = Tracker(*arguments) if target_count == 1 else MultiTracker(*arguments)
        self.backend = self._tracker.backend
        self._target_count = target_count
        self._target_ids: List[int] = []

    def init(self, frame: np.ndarray, box: Box) -> None:
        if isinstance(self._tracker, Tracker):
            self._tracker.init(frame, box)
        else:
            for target_id in self._target_ids:
                self._tracker.remove(target_id)
            self._target_ids = [self._tracker.add(frame, box) for _ in range(self._target_count)]

    def update(self, frame: np.ndarray) -> Prediction:
        output = self._tracker.update(frame)
        result = output if isinstance(output, Result) else output[self._target_ids[0]]
        return Prediction(result.box, result.confidence, result.state is State.TRACKING)

    def close(self) -> None:
        self._tracker.close()
