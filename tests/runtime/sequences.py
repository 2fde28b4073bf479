"""Synthetic sequences with known ground truth, and metrics on them."""

import math
from functools import lru_cache

import numpy as np

from lotrack import Tracker
from lotrack.geometry import compute_iou
from lotrack.media.synthetic import RED, draw_sprite, render_car, render_terrain

get_terrain = lru_cache(8)(render_terrain)  # callers share the result: copy it before drawing


def get_wandering_center(index):
    return 320 + 180 * math.sin(index / 22), 180 + 90 * math.sin(index / 15)


def make_sequence(
    frame_count=60, path=get_wandering_center, size=(48, 26), color=RED, frame_size=(640, 360), seed=1, draw=None
):
    """Yield (frame, box) with a car centered at `path(index)`, or (frame, None) where that is None.

    `size` may also be a function of the index. `draw(frame, index)` draws over the finished frame.
    """
    sprite = render_car(color)
    for index in range(frame_count):
        frame, center = get_terrain(*frame_size, seed).copy(), path(index)
        box = center and draw_sprite(frame, sprite, center, size(index) if callable(size) else size)
        if draw:
            draw(frame, index)
        yield frame, box


def track_sequence(frames, **tracker_options):
    """Track a sequence from its first box. Returns (result, ground truth box) for every later frame."""
    frames = iter(frames)
    with Tracker(**{"backend": "cpu", **tracker_options}) as tracker:
        tracker.init(*next(frames))
        return [(tracker.update(frame), box) for frame, box in frames]


def compute_success_rate(rows, min_iou=0.5):
    """Return the fraction of rows whose state is `tracking` and whose IoU exceeds `min_iou`."""
    return np.mean([result.state == "tracking" and compute_iou(result.box, box) > min_iou for result, box in rows])
