"""The shipped model and the tracking loop, on synthetic sequences with known ground truth."""

import math

import numpy as np
import pytest
from sequences import compute_success_rate, get_terrain, get_wandering_center, make_sequence, track_sequence

from lotrack import Tracker
from lotrack.geometry import compute_iou
from lotrack.media.synthetic import BLUE, RED, WHITE, YELLOW, draw_sprite, draw_tree, generate_demo_frames, render_car


def get_states(rows):
    return [str(result.state) for result, _ in rows]


@pytest.mark.parametrize("color, seed", [(RED, 1), (BLUE, 2), (WHITE, 3)])
def test_moving_target_is_tracked_accurately(color, seed):
    rows = track_sequence(make_sequence(120, color=color, seed=seed))
    assert compute_success_rate(rows) == 1
    assert np.mean([compute_iou(result.box, box) for result, box in rows]) > 0.78


def test_demo_car_is_tracked_lost_under_occlusion_and_redetected():
    frames = list(generate_demo_frames())
    rows = track_sequence((frame, box) for frame, box, _ in frames)
    assert compute_success_rate([row for row, (_, _, is_visible) in zip(rows, frames[1:]) if is_visible]) > 0.95
    assert "lost" in get_states(rows)
    assert all(compute_iou(result.box, box) > 0 for result, box in rows if result.state == "tracking")


@pytest.mark.parametrize("growth", [1.02, 0.98])
def test_scale_change_is_tracked(growth):
    assert (
        compute_success_rate(
            track_sequence(make_sequence(60, size=lambda index: (60 * growth**index, 32 * growth**index)))
        )
        == 1
    )


def test_six_pixel_target_keeps_its_size():
    rows = track_sequence(
        make_sequence(60, path=lambda index: (200 + 2 * index, 150 + index), size=(6, 6), color=YELLOW)
    )
    assert compute_success_rate(rows, 0.4) > 0.95
    assert max(rows[-1][0].box[2:]) < 9


@pytest.mark.parametrize("speed", [30, 45, 60])
def test_target_may_move_several_times_its_size_per_frame(speed):
    rows = track_sequence(make_sequence(20, lambda index: (40 + speed * index, 200), (16, 10), frame_size=(1280, 360)))
    assert compute_success_rate(rows[3:], 0.3) > 0.9


@pytest.mark.parametrize(
    "size, path",
    [
        ((600, 330), lambda index: (320 + index / 3, 180)),
        ((500, 10), lambda index: (255 + index, 10 + 2 * index)),
        ((12, 200), lambda index: (200 + 3 * index, 180)),
    ],
)
def test_very_large_and_elongated_targets_are_tracked(size, path):
    assert compute_success_rate(track_sequence(make_sequence(40, path, size))) > 0.9


def test_target_half_outside_the_frame_is_tracked():
    rows = track_sequence(make_sequence(40, lambda index: (2, 100 + 3 * index), (70, 36)))
    assert compute_success_rate([(result, (0, y, x + w, h)) for result, (x, y, w, h) in rows]) > 0.9


def test_stationary_target_has_no_jitter_or_drift():
    rng = np.random.RandomState(0)
    frame, box = next(make_sequence(1))
    noisy_frames = [np.clip(frame + rng.normal(0, 5, frame.shape), 0, 255).astype(np.uint8) for _ in range(13)]
    rows = track_sequence((noisy_frames[rng.randint(13)], box) for _ in range(500))
    boxes = np.array([result.box for result, _ in rows])
    assert np.abs(np.diff(boxes[30:], axis=0)).mean() < 0.03
    assert np.abs(boxes[-1] - boxes[30]).max() < 1
    assert compute_iou(boxes[-1], box) > 0.8
    assert max(math.hypot(*result.velocity) for result, _ in rows[30:]) < 0.1


def test_velocity_is_smooth_and_in_pixels_per_frame():
    rows = track_sequence(make_sequence(80, lambda index: (100 + 5 * index, 280 - 2 * index)))
    assert np.abs(np.array([result.velocity for result, _ in rows[20:]]) - (5, -2)).max() < 0.6


def test_timestamps_extend_the_prediction_over_dropped_frames():
    frames = list(make_sequence(90, lambda index: (40 + 13 * index, 180), (24, 13), frame_size=(1280, 360)))
    with Tracker(backend="cpu") as tracker:
        tracker.init(*frames[0], time=0)
        frame_indices = [index for index in range(1, 90) if index % 25 < 16]
        rows = [(tracker.update(frames[index][0], index / 30), frames[index][1]) for index in frame_indices]
    assert compute_success_rate(rows) == 1
    assert all(abs(result.velocity[0] - 13) < 1.5 for result, _ in rows[14:])


def test_target_that_exits_is_lost_within_ten_frames_and_stays_lost():
    rows = track_sequence(make_sequence(125, lambda index: (500 + 8 * index, 180)))
    assert compute_success_rate(rows[:12]) == 1
    assert set(get_states(rows[21 + 9 :])) == {"lost"}


def test_black_frames_are_lost_and_the_box_does_not_grow():
    frame, box = next(make_sequence(1))
    rows = track_sequence([(frame, box)] + [(np.zeros_like(frame), None)] * 60)
    assert "tracking" not in get_states(rows) and set(get_states(rows[9:])) == {"lost"}
    assert np.allclose(rows[-1][0].box[2:], box[2:])


def test_coasting_extrapolates_target_and_camera_motion():
    def generate_frames():
        for index in range(25):
            pan = 12 * max(index - 20, 0)
            frame = get_terrain(900, 360, 1)[:, pan : pan + 640].copy()
            center = (200 + 6 * index - pan, 180)
            yield frame, draw_sprite(frame if index < 20 else frame.copy(), render_car(RED), center, (48, 26))

    rows = track_sequence(generate_frames())
    assert get_states(rows[19:]) == ["coasting"] * 5
    assert all(compute_iou(result.box, box) > 0.5 for result, box in rows[19:])


def test_target_is_redetected_after_occlusion():
    def draw_occluder(frame, index):
        draw_tree(frame, (320, 180), 75, np.random.RandomState(0))

    rows = track_sequence(make_sequence(100, lambda index: (120 + 4 * index, 180), draw=draw_occluder))
    assert "tracking" not in get_states(rows[40:58])
    assert compute_success_rate(rows[76:]) == 1


@pytest.mark.parametrize("scale", [1, 0.3, 4])
def test_returning_target_is_redetected_and_distractors_are_rejected(scale):
    def draw_distractors(frame, index):
        draw_sprite(frame, render_car(BLUE), (150 + 2 * index, 60), (48, 26))
        draw_sprite(frame, render_car(WHITE), (330, 300), (48, 26))

    def get_center(index):
        return (100 - 6 * index, 180) if index < 60 else (530 - (index - 60), 170)

    rows = track_sequence(
        make_sequence(
            100, get_center, lambda index: (48, 26) if index < 60 else (48 * scale, 26 * scale), draw=draw_distractors
        )
    )
    assert "tracking" not in get_states(rows[22:59])
    assert compute_success_rate(rows[80:], 0.4) == 1


IDENTITY_SWITCH = pytest.mark.xfail(
    raises=AssertionError, strict=True, reason="the track switches to an identical object that occludes the target"
)


@pytest.mark.parametrize(
    "offset_y, min_peak_iou",
    [
        pytest.param(30, 0, id="adjacent"),
        pytest.param(13, 0.3, id="partial-overlap", marks=IDENTITY_SWITCH),
        pytest.param(4, 0.7, id="nearly-full-overlap", marks=IDENTITY_SWITCH),
    ],
)
def test_identity_is_preserved_when_crossing_an_identical_object(offset_y, min_peak_iou):
    twin_boxes = []

    def draw_twin(frame, index):
        twin_boxes.append(draw_sprite(frame, render_car(RED), (520 - 5 * index, 170 + offset_y), (48, 26)))

    frames = list(make_sequence(80, lambda index: (120 + 5 * index, 170), draw=draw_twin))
    if compute_iou(twin_boxes, [box for _, box in frames]).max() < min_peak_iou:
        pytest.fail("the two boxes do not overlap")  # not an AssertionError, which an expected failure would hide
    assert compute_success_rate(track_sequence(frames)[50:]) == 1


def test_drift_is_corrected():
    """The tracked object gradually changes color, and the dynamic template adapts. Then the real target reappears."""

    def generate_frames():
        for index in range(220):
            frame = get_terrain(640, 360, 1).copy()
            blend_fraction = min(index / 60, 1)
            color = tuple(int(a + blend_fraction * (b - a)) for a, b in zip(RED, BLUE))
            box = draw_sprite(frame, render_car(color), (100 + index / 2, 80), (48, 26))
            yield frame, draw_sprite(frame, render_car(RED), (450, 260), (48, 26)) if index >= 80 else box

    assert compute_success_rate(track_sequence(generate_frames())[-30:]) == 1


def test_confidence_falls_as_appearance_diverges_from_the_initial_template():
    def generate_frames():
        for index in range(120):
            frame, blend_fraction = get_terrain(640, 360, 1).copy(), 0.4 * np.clip(index / 30 - 1, 0, 1)
            color = tuple(int(a + blend_fraction * (b - a)) for a, b in zip(RED, BLUE))
            yield frame, draw_sprite(frame, render_car(color), (100 + 2 * index, 180), (48, 26))

    confidences = [result.confidence for result, _ in track_sequence(generate_frames())]
    assert min(confidences[:25]) > 0.93 > max(confidences[-20:])


def test_abrupt_camera_motion_does_not_break_the_track():
    frames = make_sequence(40, get_wandering_center, frame_size=(900, 360))
    shifted = (
        (frame[:, left : left + 640], (x - left, y, w, h))
        for index, (frame, (x, y, w, h)) in enumerate(frames)
        for left in [170 * (index >= 20)]
    )
    assert compute_success_rate(track_sequence(shifted)) == 1


def test_repeated_frames_give_the_same_track_at_a_third_of_the_velocity():
    frames = list(make_sequence(40, lambda index: (60 + 13 * index, 180), (24, 13)))
    rows = track_sequence(frames[:1] + [frame for frame in frames[1:] for _ in range(3)])
    assert compute_success_rate(rows) == 1
    assert all(rows[index][0] == rows[index + 2][0] for index in range(6, len(rows), 3))
    assert abs(rows[-1][0].velocity[0] - 13 / 3) < 0.3


def test_target_that_stops_in_a_static_scene_loses_its_velocity():
    rows = track_sequence(make_sequence(45, lambda index: (100 + 5 * min(index, 20), 180)))
    assert math.hypot(*rows[-1][0].velocity) < 0.1
