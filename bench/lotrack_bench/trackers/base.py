"""The interface that the benchmark requires of a tracker."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple, Sequence

import numpy as np

from lotrack import Box, InputError


class Prediction(NamedTuple):
    box: Sequence[float]  # x, y, width, height in pixels; the tracker's best estimate if `found` is False
    confidence: float  # NaN if the tracker has none
    found: bool


class TrackerAdapter(ABC):
    backend: str

    @abstractmethod
    def init(self, frame: np.ndarray, box: Box) -> None:
        """Discard all state and start tracking `box`."""

    @abstractmethod
    def update(self, frame: np.ndarray) -> Prediction:
        """Locate the target on the next frame."""

    def start_sequence(self, frame: np.ndarray, box: Box, sequence_name: str) -> Prediction:
        """Call `init`, prefix any InputError with `sequence_name`, and return `box` as the first prediction."""
        try:
            self.init(frame, box)
        except InputError as error:
            raise InputError(f"{sequence_name}: {error}") from error
        return Prediction(box, math.nan, True)

    def close(self) -> None:  # noqa: B027 (most adapters own no resources)
        """Release the model."""
