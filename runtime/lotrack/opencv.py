"""`TrackerCV`, an adapter for programs written for OpenCV's trackers."""

from pathlib import Path
from typing import Iterable, Optional, Tuple, Union

import numpy as np

from .config_schema import ConfigOverrides
from .manifest import DEFAULT_MODEL
from .result import State
from .tracker import Tracker


class TrackerCV:
    """Has the methods of `cv2.TrackerNano` and `cv2.TrackerVit`, and the constructor of `Tracker`."""

    def __init__(
        self,
        model: Union[str, Path] = DEFAULT_MODEL,
        backend: str = "auto",
        threads: Optional[int] = None,
        config: Optional[ConfigOverrides] = None,
    ) -> None:
        self._tracker = Tracker(model, backend, threads, config)
        self._score = 0.0

    def init(self, image: np.ndarray, boundingBox: Iterable[float]) -> None:
        self._tracker.init(image, boundingBox)
        self._score = 1.0

    def update(self, image: np.ndarray) -> Tuple[bool, Tuple[int, int, int, int]]:
        """Return whether the state is `tracking`, and the box in integer pixels, at least 1 wide and high."""
        result = self._tracker.update(image)
        self._score = result.confidence
        x, y, width, height = result.box
        left, top = min(round(x), image.shape[1] - 1), min(round(y), image.shape[0] - 1)
        box = left, top, max(round(x + width) - left, 1), max(round(y + height) - top, 1)
        return result.state is State.TRACKING, box

    def getTrackingScore(self) -> float:
        return self._score

    def close(self) -> None:
        self._tracker.close()
