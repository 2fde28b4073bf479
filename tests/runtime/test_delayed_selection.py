"""The frame history, and selections that were made on delayed video."""

import numpy as np
import pytest
from video_helpers import make_small_sequence

from lotrack import Box, InputError, MultiTracker
from lotrack.app.arguments import make_parser
from lotrack.app.frame_history import FrameHistory
from lotrack.app.pipeline import Pipeline
from lotrack.app.selection import Point
from lotrack.app.signals import SignalHandler
from lotrack.geometry import compute_iou
from lotrack.media import Frame, SourceInfo

FRAME_RATE = 30
SEQUENCE = make_small_sequence(31)  # the car moves by its own length in a third of a second
REQUEST_TIME = 1.0  # the arrival time of the last frame


class ReplayReader(list):
    source = SourceInfo()
    source.is_live = True


@pytest.fixture
def pipeline():
    """A pipeline with default settings that has processed `SEQUENCE`, with target 0 on the background."""
    frames = [Frame(i, i / FRAME_RATE, image, i / FRAME_RATE) for i, (image, _) in enumerate(SEQUENCE)]
    with MultiTracker() as tracker:
        pipeline = Pipeline(tracker, ReplayReader(frames), [])
        pipeline.video_delay = make_parser().get_default("video_delay")
        pipeline.run([Box(250, 20, 30, 30)], SignalHandler())
        yield pipeline


def get_seen_box(true_delay):
    return Box(*SEQUENCE[round((REQUEST_TIME - true_delay) * FRAME_RATE)][1])


@pytest.mark.parametrize("true_delay", [0, 0.2, 0.5])
def test_delayed_box_replaces_the_targets_and_catches_up(pipeline, true_delay):
    target_id = pipeline.select_delayed_target(get_seen_box(true_delay), REQUEST_TIME)
    assert list(pipeline.results) == [target_id] == [1]
    assert compute_iou(pipeline.results[target_id].box, SEQUENCE[-1][1]) > 0.6


@pytest.mark.parametrize("video_delay, true_delay", [(0.25, 0.5), (0.8, 0.8)])
def test_delayed_point_selects_the_object(pipeline, video_delay, true_delay):
    pipeline.video_delay = video_delay
    box = get_seen_box(true_delay)
    target_id = pipeline.select_delayed_target(Point(box.x + box.w / 2, box.y + box.h / 2), REQUEST_TIME)
    assert compute_iou(pipeline.results[target_id].box, SEQUENCE[-1][1]) > 0.4


def test_invalid_selection_keeps_the_targets(pipeline):
    with pytest.raises(InputError):
        pipeline.select_delayed_target(Box(1000, 1000, 10, 10), REQUEST_TIME)
    assert list(pipeline.results) == [0]


@pytest.mark.parametrize("capacity", [10, 36, 1000])
def test_history_spans_two_seconds_in_bounded_memory(capacity):
    image = np.zeros((10, 10), np.uint8)
    history = FrameHistory(max_size=capacity * image.nbytes)
    for index in range(600):
        history.add_frame(Frame(index, index / 60, image, index / 60))
    frames = history.find_selected_frames(Point(0, 0), request_time=0, video_delay=0)
    assert len(frames) <= capacity and frames[-1].index == 599
    assert 1.7 <= frames[-1].time - frames[0].time <= 2.001
