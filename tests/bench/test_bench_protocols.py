"""The frame edits and the metrics of `vanish`, `gone` and the robustness protocols."""

import cv2
import numpy as np
import pytest
from bench_helpers import (
    BACKGROUND,
    get_error_message,
    render_frames,
    run_bench,
    write_boxes,
    write_images,
    write_sequence,
)

from lotrack.manifest import DEFAULT_MODEL
from lotrack_bench.datasets import load_dataset
from lotrack_bench.metrics import FrameOutcomes
from lotrack_bench.protocols import PERTURBATION_PROTOCOLS, GoneProtocol, VanishProtocol, gone, robustness, vanish
from lotrack_bench.results import SequenceResult
from lotrack_bench.sequence import Dataset, VideoSequence

PERTURBATIONS = [
    robustness.overlay_crosshair,
    robustness.remove_color,
    robustness.rotate_frame,
    robustness.zoom_frame,
    robustness.replace_with_noise,
]


def render_rectangle(x=100.0, width=20):
    """Return a read-only frame with a bright rectangle, and its box."""
    frame = np.full((120, 400, 3), 50, np.uint8)
    frame[40:60, int(x) : int(x) + width] = 250
    frame.setflags(write=False)
    return frame, np.array((x, 40, width, 20), float)


def find_bright_box(frame):
    return cv2.boundingRect(cv2.findNonZero((frame[..., 0] > 150).astype(np.uint8)))


def score_boxes(protocol, boxes, found, ground_truth):
    return protocol.score_trial(FrameOutcomes(SequenceResult(boxes, np.ones(len(boxes)), found), ground_truth))


def write_back_and_forth_sequence(directory, cycle_count, absent_indices=()):
    """Write a sequence of 110 frames per cycle."""
    images, ground_truth = render_frames(55)
    ground_truth = np.vstack((ground_truth, ground_truth[::-1]) * cycle_count)
    ground_truth[list(absent_indices)] = np.nan
    write_images(directory / "img", (images + images[::-1]) * cycle_count)
    write_boxes(directory / "groundtruth.txt", ground_truth)


@pytest.mark.parametrize("x", [0, 100, 380])
@pytest.mark.parametrize("is_grayscale", [False, True])
def test_erase_target_removes_the_whole_target_from_a_copy(x, is_grayscale):
    frame, box = render_rectangle(x)
    frame = frame[..., 0] if is_grayscale else frame
    assert np.abs(vanish.erase_target(frame, box).astype(int) - 50).max() <= 1
    assert frame.max() == 250


@pytest.mark.parametrize("x, has_camera_jump, expected_x", [(100, False, 100), (100, True, 220), (300, True, 180)])
def test_vanish_ground_truth_follows_the_camera_jump(x, has_camera_jump, expected_x):
    frame, box = render_rectangle(x)
    ground_truth = np.tile(box, (vanish.TRIAL_LENGTH, 1))
    frames, boxes = zip(*vanish.edit_segment([frame] * vanish.TRIAL_LENGTH, ground_truth, has_camera_jump))
    assert [index for index, frame in enumerate(frames) if frame.max() < 100] == list(vanish.ERASED_FRAMES)
    assert boxes[-1][0] == expected_x == frames[-1][50, :, 0].argmax()
    assert ground_truth[-1, 0] == x


def test_vanish_metrics_of_a_known_result():
    ground_truth = np.tile(render_rectangle()[1], (vanish.TRIAL_LENGTH, 1))
    boxes, found = ground_truth.copy(), np.ones(vanish.TRIAL_LENGTH, bool)
    found[46:95], boxes[107:, 0] = False, 300
    metrics = score_boxes(VanishProtocol(), boxes, found, ground_truth)
    assert metrics == pytest.approx({"held": 1, "false_lock": 0.2, "recovered": 0.4, "wrong_lock": 0.1})


def test_each_segment_that_starts_with_a_target_is_a_vanish_trial(tmp_path):
    write_back_and_forth_sequence(tmp_path / "car", 3, absent_indices=[vanish.TRIAL_LENGTH])
    (summary,) = run_bench(tmp_path / "out", "vanish", tmp_path / "car")["trackers"].values()
    assert list(summary["trials"]) == ["car+0", "car+220"]
    assert summary["held"] == 1 and summary["false_lock"] < 0.1 and summary["recovered"] > 0.8


@pytest.mark.parametrize(
    "name, expected_category",
    [
        ("uav123_10fps_truck4_1", "car"),
        ("uavdt_S0310", "car"),
        ("person1_s", "person"),
        ("dtb70_MountainBike6", "person"),
        ("Gull1", "gull"),
        ("007", "007"),
    ],
)
def test_category_is_inferred_from_the_sequence_name(name, expected_category):
    assert gone.infer_category(name) == expected_category


@pytest.mark.parametrize(
    "pairings, expected_names",
    [
        ([1], ["boat1 > car1", "car1 > person1", "truck1 > person1", "person1 > boat1"]),
        ([2], ["boat1 > truck1", "car1 > boat1", "truck1 > boat1", "person1 > car1"]),
        ([1, 7], ["boat1 > car1", "car1 > person1", "truck1 > person1", "person1 > boat1"]),
    ],
)
def test_gone_pairs_sequences_of_different_categories(pairings, expected_names):
    sequences = [VideoSequence(name, np.ones((30, 4)), None) for name in ("boat1", "car1", "truck1", "person1")]
    trials = GoneProtocol(pairings).generate_trials(Dataset("data", sequences))
    assert [trial.name for trial in trials] == expected_names


@pytest.mark.parametrize("levels, expected_levels", [([0, 10, 20], [0, 10, 20, 10] * 75), ([7], [7] * 300)])
def test_gone_plays_the_resized_partner_back_and_forth(tmp_path, levels, expected_levels):
    write_sequence(tmp_path / "car", 31)
    write_images(tmp_path / "sky", [np.full((20, 20, 3), level, np.uint8) for level in levels], "{}.png")
    write_boxes(tmp_path / "sky/groundtruth.txt", np.ones((len(levels), 4)))
    frames, boxes = zip(*gone.splice_sequences(*load_dataset(tmp_path).sequences))
    assert {frame.shape for frame in frames} == {(180, 320, 3)}
    assert [frame.max() for frame in frames[30:]] == expected_levels
    assert np.isfinite(boxes[:30]).all() and np.isnan(boxes[30:]).all()


@pytest.mark.parametrize("found_count, expected_ever_locked", [(0, 0), (9, 0), (10, 1)])
def test_gone_metrics_of_a_known_result(found_count, expected_ever_locked):
    found = np.arange(330) < 30
    found[100 : 100 + 2 * found_count : 2] = True
    metrics = score_boxes(GoneProtocol(), np.ones((330, 4)), found, np.full((330, 4), np.nan))
    assert metrics == {"false_lock": found_count / 300, "ever_locked": expected_ever_locked}


def test_gone_command_needs_two_categories(tmp_path, capsys):
    write_sequence(tmp_path / "data/car1", 30)
    assert "two categories" in get_error_message(capsys, "gone", tmp_path / "data", "-o", tmp_path / "out")
    write_images(tmp_path / "data/sky1", [np.full_like(BACKGROUND, 200)])
    write_boxes(tmp_path / "data/sky1/groundtruth.txt", np.ones((1, 4)))
    summary = run_bench(tmp_path / "out", "gone", tmp_path / "data")["trackers"][DEFAULT_MODEL]
    assert list(summary["trials"]) == ["car1 > sky1"] and summary["ever_locked"] == 0


@pytest.mark.parametrize(
    "perturbation, index, expected_box",
    [
        (robustness.rotate_frame, 20, (100, 40, 30, 20)),
        (robustness.rotate_frame, 50, (105, 35, 20, 30)),
        (robustness.rotate_frame, 79, (105, 35, 20, 30)),
        (robustness.zoom_frame, 19, (100, 40, 30, 20)),
        (robustness.zoom_frame, 20, (70, 20, 90, 60)),
    ],
)
def test_warped_ground_truth_matches_the_warped_target(perturbation, index, expected_box):
    frame, box = perturbation(index, *render_rectangle(width=30))
    np.testing.assert_allclose(box, expected_box, atol=1e-6)
    np.testing.assert_allclose(find_bright_box(frame), expected_box, atol=1)


def test_target_starts_under_the_crosshair_and_then_drifts():
    for index, expected_x in ((0, 190), (30, 190), (40, 250)):
        frame, box = robustness.overlay_crosshair(index, *render_rectangle())
        assert box.tolist() == [expected_x, 50, 20, 20]
        assert (frame[60, 200, 0], frame[52, expected_x + 2, 0]) == (255, 250)


def test_color_and_signal_drop_out_on_the_expected_frames():
    def get_changed_indices(perturbation):
        return [index for index in range(80) if (perturbation(index, BACKGROUND, np.ones(4))[0] != BACKGROUND).any()]

    assert get_changed_indices(robustness.remove_color) == list(range(20, 80))
    assert get_changed_indices(robustness.replace_with_noise) == list(range(20, 28))
    assert not np.ptp(robustness.remove_color(20, BACKGROUND, np.ones(4))[0], axis=2).any()


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
@pytest.mark.parametrize("dtype, scale", [(np.uint8, 1), (np.uint16, 257)])
def test_perturbation_keeps_the_format_of_a_grayscale_frame(perturbation, dtype, scale):
    frame, box = render_rectangle()
    expected = perturbation(25, frame, box)[0][..., 0]
    actual = perturbation(25, frame[..., 0].astype(dtype) * scale, box)[0]
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual / scale, expected, atol=1)


def test_robustness_metrics_of_a_known_result():
    ground_truth = np.tile(render_rectangle()[1], (80, 1))
    boxes, found = ground_truth.copy(), np.arange(80) >= 50
    boxes[76:, 0] = 300
    metrics = score_boxes(PERTURBATION_PROTOCOLS[0], boxes, found, ground_truth)
    assert metrics == pytest.approx({"recall": 26 / 40, "wrong_lock": 0.1})


def test_robustness_command_combines_the_single_commands(tmp_path):
    write_back_and_forth_sequence(tmp_path / "data/visible", 1)
    write_back_and_forth_sequence(tmp_path / "data/occluded", 1, absent_indices=[79])
    protocols = run_bench(tmp_path / "out", "robustness", tmp_path / "data")["protocols"]
    assert list(protocols) == ["none", "crosshair", "gray", "roll", "zoom", "static"]
    assert protocols["none"]["trackers"][DEFAULT_MODEL]["trials"] == {"visible": {"recall": 1, "wrong_lock": 0}}
    assert run_bench(tmp_path / "out", "static", tmp_path / "data")["trackers"] == protocols["static"]["trackers"]
