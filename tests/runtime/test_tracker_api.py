"""The Python API: accepted inputs, errors, and resource use."""

import gc
import math
import multiprocessing
import re
import subprocess
import sys
import tracemalloc
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sequences import compute_success_rate, make_sequence, track_sequence

import lotrack
from lotrack import InputError, LoTrackError, MultiTracker, Tracker, TrackerCV
from lotrack.backends.cpu import CpuContext
from lotrack.geometry import compute_iou
from lotrack.media.synthetic import BLUE, draw_sprite, render_car

FRAMES = list(make_sequence(25))
FIRST_FRAME, BOX = FRAMES[0]


@pytest.fixture(scope="module")
def tracker():
    with Tracker(backend="cpu") as shared_tracker:
        yield shared_tracker


def test_import_loads_no_inference_library():
    code = "import sys, lotrack; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code]).decode().split())
    assert "lotrack" in loaded
    assert not loaded & {"torch", "onnx", "onnxruntime", "tensorrt", "pycuda"}


def test_version_is_a_release_number():
    assert re.match(r"\d+\.\d+\.\d+", lotrack.__version__)


def make_read_only(frame):
    frame = frame.copy()
    frame.flags.writeable = False
    return frame


@pytest.mark.parametrize(
    "layout",
    [
        make_read_only,
        np.asfortranarray,
        lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA),
        lambda frame: frame[..., ::-1].copy()[..., ::-1],
        lambda frame: frame[::-1].copy()[::-1],
        lambda frame: frame.repeat(2, 1)[:, ::2],
        lambda frame: np.hstack((frame, frame))[:, :640],
    ],
)
def test_memory_layout_does_not_change_the_boxes(layout):
    expected, actual = track_sequence(FRAMES), track_sequence((layout(frame), box) for frame, box in FRAMES)
    assert np.allclose([result.box for result, _ in expected], [result.box for result, _ in actual], atol=0.2)


def to_gray(frame):
    return cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)


@pytest.mark.parametrize(
    "convert",
    [
        to_gray,
        lambda frame: to_gray(frame)[..., None],
        lambda frame: frame.astype(np.uint16) * 257,
        lambda frame: to_gray(frame).astype(np.uint16) + 29000,
        lambda frame: to_gray(frame).astype(np.uint16) // 3 + 7000,
    ],
)
def test_grayscale_and_16_bit_frames_are_tracked(convert):
    assert compute_success_rate(track_sequence((convert(frame), box) for frame, box in FRAMES)) == 1


@pytest.mark.parametrize("offset", [lambda index: index, lambda index: 900 * (index > 12)])
def test_thermal_offset_may_drift_or_jump(offset):
    frames = [
        (to_gray(frame).astype(np.uint16) + 7000 + offset(i), box) for i, (frame, box) in enumerate(make_sequence(60))
    ]
    rows = track_sequence(frames)
    assert compute_success_rate(rows) > 0.9
    assert compute_success_rate(rows[-10:]) == 1


@pytest.mark.parametrize(
    "box, expected_message",
    [
        ((10, 10, 0, 0), "10,10,0,0 must be at least 1 pixel"),
        ((10, 10, -5, 20), "must be at least 1 pixel"),
        ((700, 10, 20, 20), "700,10,20,20 lies outside"),
        ((-30, 10, 30, 20), "lies outside"),
        ((math.nan, 1, 2, 3), "not finite"),
        ((1, 1, math.inf, 3), "not finite"),
    ],
)
def test_invalid_box_error_names_the_box_and_frame_size(tracker, box, expected_message):
    with pytest.raises(InputError, match=expected_message + ".*640x360"):
        tracker.init(FIRST_FRAME, box)


@pytest.mark.parametrize("box", [None, 5, "1234", (1, 2, 3), (1, 2, 3, "x"), np.ones((2, 4))])
def test_box_must_be_four_numbers(tracker, box):
    with pytest.raises(InputError, match=r"\A[^\n]*four numbers[^\n]*\Z"):
        tracker.init(FIRST_FRAME, box)


@pytest.mark.parametrize(
    "frame, expected_message",
    [
        (None, "numpy array"),
        (np.zeros((9, 9, 3), np.float32), "float32"),
        (np.zeros((0, 9, 3), np.uint8), "shape"),
        (np.zeros((3, 90, 90), np.uint8), "shape"),
        (np.zeros((2, 9000), np.uint8), "too large"),
    ],
)
def test_invalid_frame_is_rejected_and_the_target_is_unchanged(tracker, frame, expected_message):
    tracker.init(FIRST_FRAME, BOX)
    for call in (lambda: tracker.update(frame), lambda: tracker.init(frame, BOX)):
        with pytest.raises(InputError, match=expected_message):
            call()
    assert compute_iou(tracker.update(FRAMES[1][0]).box, FRAMES[1][1]) > 0.6


def test_update_before_init_and_use_after_close_raise():
    tracker = Tracker(backend="cpu")
    with pytest.raises(LoTrackError, match="init"):
        tracker.update(FIRST_FRAME)
    tracker.close()
    tracker.close()
    with pytest.raises(LoTrackError, match="closed"):
        tracker.init(FIRST_FRAME, BOX)


@st.composite
def generate_frame(draw):
    shape = (draw(st.integers(1, 130)), draw(st.integers(1, 130)), *draw(st.sampled_from([(), (1,), (3,), (4,)])))
    dtype = draw(st.sampled_from([np.uint8, np.uint16]))
    max_value = draw(st.sampled_from([1, 200, np.iinfo(dtype).max]))
    frame = np.random.RandomState(draw(st.integers(0, 9))).randint(0, max_value, shape).astype(dtype)
    return frame[:: draw(st.sampled_from([1, -1, 2])), :: draw(st.sampled_from([1, -1, 2]))]


PLAUSIBLE_BOXES = st.tuples(st.floats(-5, 5), st.floats(-5, 5), st.floats(1, 200), st.floats(1, 200))


@given(st.lists(generate_frame(), min_size=2, max_size=3), PLAUSIBLE_BOXES | st.tuples(*[st.floats()] * 4))
def test_arbitrary_frames_and_box_give_a_finite_result_or_an_input_error(tracker, frames, box):
    try:
        tracker.init(frames[0], box)
    except InputError as error:
        assert "box" in str(error) and "\n" not in str(error)
        return
    for frame in frames[1:] * 9:
        (x, y, w, h), confidence, _, velocity, _ = tracker.update(frame)
        assert 0 <= x < x + w <= frame.shape[1] + 1e-6 and 0 <= y < y + h <= frame.shape[0] + 1e-6
        assert 0 <= confidence <= 1
        assert np.isfinite(velocity).all()


def test_reinitialization_equals_a_new_tracker(tracker):
    tracker.init(FIRST_FRAME, (20, 20, 90, 40))
    for frame, _ in FRAMES:
        tracker.update(frame[::-1])
    tracker.init(FIRST_FRAME, BOX)
    assert [tracker.update(frame) for frame, _ in FRAMES[1:]] == [result for result, _ in track_sequence(FRAMES)]


def test_frames_are_neither_modified_nor_retained(tracker):
    frame_buffer = FIRST_FRAME.copy()
    tracker.init(frame_buffer, BOX)
    for (frame, _), (expected, _) in zip(FRAMES[1:], track_sequence(FRAMES)):
        frame_buffer[:] = frame
        assert tracker.update(frame_buffer) == expected
        assert (frame_buffer == frame).all()


def test_multi_tracker_results_equal_single_tracker_results():
    frames = [frame.copy() for frame, _ in FRAMES]
    blue_boxes = [draw_sprite(frame, render_car(BLUE), (100 + 3 * i, 70), (44, 24)) for i, frame in enumerate(frames)]
    with MultiTracker(backend="cpu") as multi_tracker:
        assert [multi_tracker.add(frames[0], box) for box in (BOX, (5, 300, 40, 40), blue_boxes[0])] == [0, 1, 2]
        multi_tracker.remove(1)
        multi_results = [multi_tracker.update(frame) for frame in frames[1:]]
        assert multi_tracker.add(frames[-1], blue_boxes[-1]) == 3
        multi_tracker.correct(0, frames[-1], blue_boxes[-1])
        assert compute_iou(multi_tracker.update(frames[-1])[0].box, blue_boxes[-1]) > 0.7
        with pytest.raises(InputError, match="no target"):
            multi_tracker.remove(1)
    for target_id, box in ((0, BOX), (2, blue_boxes[0])):
        assert [row[target_id] for row in multi_results] == [
            result for result, _ in track_sequence((frame, box) for frame in frames)
        ]
    assert set(multi_results[0]) == {0, 2}


def test_tracker_cv_follows_the_opencv_interface():
    tracker = TrackerCV(backend="cpu")
    assert tracker.init(FIRST_FRAME, BOX) is None
    for frame, expected_box in FRAMES[1:]:
        ok, box = tracker.update(frame)
        assert ok is True and compute_iou(box, expected_box) > 0.6 and tracker.getTrackingScore() > 0.5
        assert [type(value) for value in box] == [int] * 4
    ok, _ = tracker.update(np.zeros_like(FIRST_FRAME))
    assert ok is False and tracker.getTrackingScore() < 0.5


@pytest.fixture
def programs(monkeypatch):
    """A list that records the name of every program that is run."""
    names, run = [], CpuContext.run
    monkeypatch.setattr(CpuContext, "run", lambda self, name, **inputs: names.append(name) or run(self, name, **inputs))
    return names


def test_templates_are_updated_periodically_and_only_while_tracking(tracker, programs):
    tracker.init(FIRST_FRAME, BOX)
    programs.clear()
    for frame, _ in FRAMES[1:]:
        tracker.update(frame)
    counts = Counter(programs)
    assert (counts["init"], counts["search"]) == (0, 1) and 12 <= counts["search_small"] <= 23
    assert 1 <= counts["update_template"] <= 5
    programs.clear()
    assert all(tracker.update(frame).state != "tracking" for frame, _ in make_sequence(20, path=lambda index: None))
    assert "update_template" not in programs


def test_search_count_on_a_4k_frame_is_bounded_while_the_target_is_absent(tracker, programs):
    empty_frame = cv2.resize(next(make_sequence(1, path=lambda index: None))[0], (3840, 2160))
    first_frame = empty_frame.copy()
    tracker.init(first_frame, draw_sprite(first_frame, render_car(BLUE), (900, 900), (30, 16)))
    for _ in range(40):
        programs.clear()
        state = tracker.update(empty_frame).state
        assert programs.count("search") + programs.count("search_small") <= 2
    assert state == "lost"


def test_memory_does_not_grow_over_updates_and_inits(tracker):
    def measure_memory_after(round_count):
        for _ in range(round_count):
            tracker.init(FIRST_FRAME, BOX)
            for frame, _ in FRAMES[:6] + [(np.zeros_like(FIRST_FRAME), None)] * 12:
                tracker.update(frame)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        baseline = measure_memory_after(3)
        # The bound is less than one float crop. The interpreter's own caches vary by about 20 kB.
        assert measure_memory_after(20) - baseline < 100_000
    finally:
        tracemalloc.stop()


def test_time_that_goes_backward_is_rejected_and_changes_nothing():
    frame, box = next(make_sequence(1))
    with Tracker(backend="cpu") as tracker:
        tracker.init(frame, box, time=5.1)
        with pytest.raises(InputError, match=r"at least the previous frame's, 5\.1 s, not 4\.0"):
            tracker.update(frame, time=4.0)
        assert tracker.update(frame, time=5.1).state == "tracking"


@pytest.mark.parametrize("offset_y, is_velocity_kept", [(0, True), (100, False)])
def test_correction_keeps_the_velocity_if_it_continues_the_track(offset_y, is_velocity_kept):
    frames = list(make_sequence(22, lambda index: (500 - 9 * index, 100)))
    with MultiTracker(backend="cpu") as tracker:
        target_id = tracker.add(*frames[0])
        for frame, _ in frames[1:21]:
            tracker.update(frame)
        frame, (x, y, width, height) = frames[20]
        tracker.correct(target_id, frame, (x, y + offset_y, width, height))
        velocity_x = tracker.update(frames[21][0])[target_id].velocity[0]
    assert (abs(velocity_x + 9) < 0.5) == is_velocity_kept


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_in_a_forked_child():
    frame, box = next(make_sequence(1))
    with MultiTracker(backend="cpu", threads=2) as tracker:
        tracker.add(frame, box)
        tracker.add(frame, box)
        tracker.update(frame)
        child = multiprocessing.get_context("fork").Process(target=tracker.update, args=(frame,), daemon=True)
        child.start()
        child.join(30)
    assert child.exitcode == 0
