"""NanoTrack v3 on onnxruntime. OpenCV's TrackerNano supports only v2.

The method and its hyperparameters are those published in HonglinChu/SiamTrackers. It never reports a lost target.
"""

import math
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from lotrack import Box, InputError
from lotrack.image.crop import compute_crop_transform

from .base import Prediction, TrackerAdapter
from .opencv import format_error, to_baseline_input

TEMPLATE_SIZE, SEARCH_SIZE, STRIDE = 127, 255, 16  # crop pixels
GRID_SIZE = 15  # cells per side of the output maps
MIN_BOX_SIDE = 10  # frame pixels
WINDOW_INFLUENCE, PENALTY_K, SIZE_UPDATE_RATE = 0.455, 0.138, 0.348


class NanoTrack3Adapter(TrackerAdapter):
    backend = "onnxruntime"

    def __init__(self, backbone_path: Path, head_path: Path, thread_count: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count, 4
        hann_window = np.hanning(GRID_SIZE)
        self._window = WINDOW_INFLUENCE * (hann_window[:, None] * hann_window).ravel()
        try:
            self._search_backbone, self._head = (
                onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
                for path in (backbone_path, head_path)
            )
            # The published backbone has the search crop's static shape; only OpenCV's DNN module accepts another.
            self._template_backbone = cv2.dnn.readNetFromONNX(str(backbone_path))
            blank_frame = np.zeros((SEARCH_SIZE, SEARCH_SIZE, 3), np.uint8)
            self.init(blank_frame, Box(96, 96, 64, 64))
            self.update(blank_frame)
        except Exception as error:  # onnxruntime's exceptions have no other common base class
            raise InputError(
                f"{backbone_path} and {head_path} do not run as NanoTrack v3: {format_error(error)}"
            ) from error

    def init(self, frame: np.ndarray, box: Box) -> None:
        self._center_x, self._center_y = box.x + box.w / 2, box.y + box.h / 2
        self._width, self._height = box.w, box.h
        self._border_color = cv2.mean(to_baseline_input(frame))
        self._template_backbone.setInput(self._crop_frame(frame, TEMPLATE_SIZE))
        self._template = np.array(self._template_backbone.forward())

    def update(self, frame: np.ndarray) -> Prediction:
        features = self._search_backbone.run(None, {"input": self._crop_frame(frame, SEARCH_SIZE)})[0]
        class_logits, distances = self._head.run(None, {"input1": self._template, "input2": features})
        background_logits, target_logits = class_logits.reshape(2, GRID_SIZE**2)
        left, top, right, bottom = distances.reshape(4, GRID_SIZE**2)
        scores = 0.5 + 0.5 * np.tanh((target_logits - background_logits) / 2)
        widths, heights = left + right, top + bottom
        margins = (widths + heights) / 2
        scale_change = np.sqrt((widths + margins) * (heights + margins)) / TEMPLATE_SIZE
        aspect_change = widths / heights * (self._height / self._width)
        shape_change = np.maximum(scale_change, 1 / scale_change) * np.maximum(aspect_change, 1 / aspect_change)
        penalized_scores = scores * np.exp(PENALTY_K * (1 - shape_change))
        cell = int((penalized_scores * (1 - WINDOW_INFLUENCE) + self._window).argmax())

        row, column = divmod(cell, GRID_SIZE)
        frame_height, frame_width = frame.shape[:2]
        scale, rate = self._compute_crop_scale(), SIZE_UPDATE_RATE * float(penalized_scores[cell])
        x = self._center_x + scale * (STRIDE * (column - GRID_SIZE // 2) + float(right[cell] - left[cell]) / 2)
        y = self._center_y + scale * (STRIDE * (row - GRID_SIZE // 2) + float(bottom[cell] - top[cell]) / 2)
        width = (1 - rate) * self._width + rate * scale * float(widths[cell])
        height = (1 - rate) * self._height + rate * scale * float(heights[cell])
        self._center_x, self._center_y = min(max(x, 0), frame_width), min(max(y, 0), frame_height)
        self._width = max(min(width, frame_width), MIN_BOX_SIDE)
        self._height = max(min(height, frame_height), MIN_BOX_SIDE)
        box = self._center_x - self._width / 2, self._center_y - self._height / 2, self._width, self._height
        return Prediction(box, float(scores[cell]), True)

    def _compute_crop_scale(self) -> float:
        """Return the frame pixels per crop pixel."""
        margin = (self._width + self._height) / 2
        return math.sqrt((self._width + margin) * (self._height + margin)) / TEMPLATE_SIZE

    def _crop_frame(self, frame: np.ndarray, size: int) -> np.ndarray:
        """Return a float32 tensor (1, 3, size, size) centered on the target."""
        scale = self._compute_crop_scale()
        transform = compute_crop_transform((self._center_x, self._center_y), (scale, scale), size)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(frame, transform, (size, size), flags=flags, borderValue=self._border_color)
        return np.moveaxis(to_baseline_input(crop), 2, 0)[np.newaxis].astype(np.float32, order="C")
