"""Draws results on frames."""

import cv2
import numpy as np

from ...image.frame import MAX_FRAME_SIDE, to_display_bgr
from ...result import State
from ..base import Results

STATE_COLORS = {State.TRACKING: (90, 230, 70), State.COASTING: (40, 190, 255), State.LOST: (90, 90, 255)}  # BGR
TEXT_COLOR = (20, 20, 20)
FONT = cv2.FONT_HERSHEY_SIMPLEX
MAX_COORDINATE = 2 * MAX_FRAME_SIDE  # outside any frame, and within the integer range of OpenCV's drawing


def annotate_frame(image: np.ndarray, results: Results) -> np.ndarray:
    """Return a uint8 BGR copy of `image` with a box and a label for each target.

    The copy is padded to an even width and height, as video codecs require. A lost target has no box, and its label is
    in the top-left corner.
    """
    height, width = image.shape[:2]
    canvas = cv2.copyMakeBorder(to_display_bgr(image), 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    scale = max(min(height, width) / 720, 0.7)
    thickness, padding = round(1.6 * scale), round(4 * scale)
    font_scale, font_thickness = 0.55 * scale, max(thickness // 2, 1)
    next_lost_label_top = 0
    for target_id, result in results.items():
        color = STATE_COLORS[result.state]
        label = f"{target_id} {result.state.value}"
        if result.state != State.LOST:
            label += f" {result.confidence:.2f}"
        (text_width, text_height), _ = cv2.getTextSize(label, FONT, font_scale, font_thickness)
        label_width, label_height = text_width + 2 * padding, text_height + 2 * padding
        if result.state == State.LOST:
            left, top = 0, next_lost_label_top
            next_lost_label_top += label_height
        else:
            x, y, w, h = (round(value) for value in result.box)
            x0, y0, x1, y1 = (min(max(value, -MAX_COORDINATE), MAX_COORDINATE) for value in (x, y, x + w, y + h))
            cv2.rectangle(canvas, (x0, y0), (x1, y1), color, thickness + 1)
            left = max(min(x0, width - label_width), 0)
            top = y0 - label_height if y0 >= label_height else y1
        cv2.rectangle(canvas, (left, top), (left + label_width, top + label_height), color, cv2.FILLED)
        text_origin = (left + padding, top + label_height - padding)
        cv2.putText(canvas, label, text_origin, FONT, font_scale, TEXT_COLOR, font_thickness, cv2.LINE_AA)
    return canvas
