"""Proposes the box of the object at a point, to initialize a track from a click.

An object is a region whose colors its surroundings lack. Its size is unknown, so square windows of many sizes around
the point each propose the blob that differs from their border. The proposal that agrees best with the others wins.
"""

from typing import NamedTuple, Optional

import cv2
import numpy as np

from ..errors import InputError
from ..geometry import Vector2, compute_iou
from ..image.frame import to_display_bgr
from ..result import Box

GRID_SIZE = 48  # cells per side of a window
SUPERSAMPLING = 4  # samples per side of a cell
MIN_WINDOW_SIZE = 20.0  # pixels
WINDOW_SIZE_RATIO = 1.35  # between consecutive windows
LAB_WEIGHTS = np.array((1, 2, 2), np.float32)  # lightness varies more over the background than hue does
THRESHOLD_FRACTION = 0.3  # the blob threshold, between the window's median saliency (0) and that at the point (1)
SALIENCY_NOISE = 3.0  # weighted Lab units
MAX_BLOB_AREA_FRACTION = 0.8  # of the window

BORDER_MASK = np.pad(np.zeros((GRID_SIZE - 4, GRID_SIZE - 4), bool), 2, "constant", constant_values=True)
CENTER_DISTANCES = np.hypot(*(np.mgrid[:GRID_SIZE, :GRID_SIZE] - (GRID_SIZE - 1) / 2))  # in cells


class Blob(NamedTuple):
    corners: np.ndarray  # left, top, right and bottom, in cells from the window's center
    score: float  # contrast against the rest of the window, multiplied by size


def compute_saliency(image: np.ndarray, point: Vector2, window_size: float) -> np.ndarray:
    """Return, for each cell of the window around `point`, the Lab distance to the nearest color on its border."""
    sample_count = SUPERSAMPLING * GRID_SIZE
    offsets = (np.arange(sample_count) + 0.5) * window_size / sample_count - window_size / 2
    columns, rows = ((point[axis] + offsets).clip(0, image.shape[1 - axis] - 1).astype(int) for axis in (0, 1))
    window = cv2.resize(image[rows][:, columns], (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    colors = cv2.cvtColor(window, cv2.COLOR_BGR2Lab) * LAB_WEIGHTS
    distances, _ = cv2.batchDistance(colors.reshape(-1, 3), colors[BORDER_MASK][::3].copy(), cv2.CV_32F, K=1)
    return cv2.GaussianBlur(distances.reshape(GRID_SIZE, GRID_SIZE), (3, 3), 0)


def find_central_blob(saliency: np.ndarray) -> Optional[Blob]:
    """Return the salient blob at the window's center, or None if there is none or it fills the window."""
    median, peak = np.median(saliency), np.percentile(saliency[CENTER_DISTANCES < GRID_SIZE / 10], 75)
    if peak < median + SALIENCY_NOISE:
        return None
    mask = (saliency > median + THRESHOLD_FRACTION * (peak - median)).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
    central_label = labels.flat[int(np.where(mask, CENTER_DISTANCES, np.inf).argmin())]
    x, y, width, height, _ = statistics[int(central_label)]
    corners, area = np.array((x, y, x + width, y + height)) - GRID_SIZE / 2, width * height
    if corners[:2].max() > 1 or corners[2:].min() < -1 or area > MAX_BLOB_AREA_FRACTION * GRID_SIZE**2:
        return None
    outside_mean = (saliency.sum() - saliency[y : y + height, x : x + width].sum()) / (GRID_SIZE**2 - area)
    return Blob(corners, saliency[labels == central_label].mean() / (outside_mean + SALIENCY_NOISE) * np.sqrt(area))


def propose_box(frame: np.ndarray, point: Vector2) -> Box:
    """Return the box of the object at `point` (x, y). Raises InputError if it is outside the frame or on no object."""
    (x, y), (frame_height, frame_width) = point, frame.shape[:2]
    if not (0 <= x < frame_width and 0 <= y < frame_height):
        raise InputError(f"point {x:g},{y:g} lies outside the frame (the frame is {frame_width}x{frame_height})")
    image = to_display_bgr(frame)
    proposals, scores = [], []
    window_size = MIN_WINDOW_SIZE
    while window_size <= max(min(frame_height, frame_width), MIN_WINDOW_SIZE):
        blob = find_central_blob(compute_saliency(image, point, window_size))
        if blob:
            proposals.append(blob.corners * window_size / GRID_SIZE + (x, y, x, y))
            scores.append(blob.score)
        window_size *= WINDOW_SIZE_RATIO
    if not proposals:
        raise InputError(f"no distinct object at point {x:g},{y:g}: give a box instead")
    corners = np.array(proposals)
    boxes = np.hstack((corners[:, :2], corners[:, 2:] - corners[:, :2]))
    agreement = compute_iou(boxes, boxes[:, None]) @ np.square(scores)
    left, top, right, bottom = corners[agreement.argmax()].clip(0, (frame_width, frame_height) * 2).tolist()
    return Box(left, top, right - left, bottom - top)
