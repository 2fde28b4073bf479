"""OpenCV's trackers, with their default parameters."""

import math
from pathlib import Path
from typing import Sequence

import cv2
import numpy as np

from lotrack import Box, InputError
from lotrack.image.frame import to_bgr

from .base import Prediction, TrackerAdapter

# By kind: the class name, the parameters that take its model paths, and the OpenCV build that has it.
OPENCV_TRACKERS = {
    "nano": ("TrackerNano", ("backbone", "neckhead"), "OpenCV 4.7 or later"),
    "vit": ("TrackerVit", ("net",), "OpenCV 4.9 or later"),
    "csrt": ("TrackerCSRT", (), "OpenCV's contrib build (opencv-contrib-python-headless)"),
    "kcf": ("TrackerKCF", (), "OpenCV's contrib build (opencv-contrib-python-headless)"),
}


def format_error(error: Exception) -> str:
    """Return the message of `error` on one line, without the source location of a `cv2.error`."""
    return " ".join(str(getattr(error, "err", None) or error).split())


def to_baseline_input(frame: np.ndarray) -> np.ndarray:
    """Return `frame` as 8-bit BGR, which every baseline requires."""
    if frame.dtype != np.uint8:
        raise InputError("only lo-track supports 16-bit frames; run it without baseline trackers")
    return to_bgr(frame)


class OpenCvAdapter(TrackerAdapter):
    backend = "opencv"

    def __init__(self, kind: str, model_paths: Sequence[Path]) -> None:
        self._class_name, parameter_names, requirement = OPENCV_TRACKERS[kind]
        self._model_paths = dict(zip(parameter_names, model_paths))
        if not hasattr(cv2, f"{self._class_name}_create"):
            raise InputError(f"{kind} needs {requirement}; OpenCV {cv2.__version__} has no {self._class_name}")
        self._last_box: Sequence[float] = ()
        self._has_updated = False
        self._create_tracker()

    def init(self, frame: np.ndarray, box: Box) -> None:
        if self._last_box:  # OpenCV's `init` does not reset all of a used tracker's state
            self._create_tracker()
        self._last_box = box
        integer_box = round(box.x), round(box.y), max(round(box.w), 1), max(round(box.h), 1)
        try:
            self._tracker.init(to_baseline_input(frame), integer_box)
        except cv2.error as error:
            raise InputError(f"OpenCV's {self._class_name} failed to initialize: {format_error(error)}") from error

    def update(self, frame: np.ndarray) -> Prediction:
        try:
            found, box = self._tracker.update(to_baseline_input(frame))
        except cv2.error as error:
            # OpenCV raises once the box has left the frame, which is a loss. On the first update, the model is wrong.
            if not self._has_updated:
                raise InputError(f"OpenCV's {self._class_name} failed to run: {format_error(error)}") from error
            return Prediction(self._last_box, 0.0 if self._model_paths else math.nan, False)
        self._has_updated = True
        if found:
            self._last_box = box
        return Prediction(self._last_box, self._tracker.getTrackingScore() if self._model_paths else math.nan, found)

    def _create_tracker(self) -> None:
        arguments = [getattr(cv2, f"{self._class_name}_Params")()] if self._model_paths else []
        for parameter_name, path in self._model_paths.items():
            setattr(arguments[0], parameter_name, str(path))
        try:
            self._tracker = getattr(cv2, f"{self._class_name}_create")(*arguments)
        except cv2.error as error:
            paths = ", ".join(map(str, self._model_paths.values()))
            raise InputError(f"OpenCV's {self._class_name} cannot load {paths}: {format_error(error)}") from error
