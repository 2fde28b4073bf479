"""Identity verification and box correction in the state machine, with a scripted matcher and a scripted refiner."""

import pytest
from fake_matcher import OBJECT_SIZE, FakeRefiner
from track_script import DISTANT_CENTER, INITIAL_CENTER, TO_LOST, TO_LOST_STATES, format_states, get_center, run_script

from lotrack.matchers.refiner import BoxCorrection


def get_refined_frames(steps):
    return [index for index, step in enumerate(steps) if "refine_box" in step.calls]


@pytest.mark.parametrize("interval, expected_frames", [(1, list(range(9))), (4, [3, 7]), (0, [])])
def test_confident_matches_are_refined_at_the_interval(interval, expected_frames):
    assert get_refined_frames(run_script("t" * 9, refiner=FakeRefiner(), refine_interval=interval)) == expected_frames


def test_correction_is_carried_between_refinements():
    refiner = FakeRefiner(correction=BoxCorrection((0.125, 0), (1.5, 1)))
    steps = run_script("t" * 7, refiner=refiner, refine_interval=4, refine_rate=1, reported_size_rate=1)
    assert (get_center(steps[2]), steps[2].result.box[2:]) == (INITIAL_CENTER, OBJECT_SIZE)
    assert get_refined_frames(steps) == [3]
    assert get_center(steps[6]) == pytest.approx((INITIAL_CENTER[0] + 2, INITIAL_CENTER[1]), abs=0.2)
    assert steps[6].result.box[2:] == pytest.approx((24, 16), abs=0.2)


def test_another_object_ends_tracking_at_the_next_verification_and_is_not_redetected():
    steps = run_script("t" * 30, refiner=FakeRefiner([90] * 30), refine_interval=3)
    assert format_states(steps) == "TT" + "C" * 6 + "L" * 22


def test_uncertain_match_is_verified_at_once():
    assert format_states(run_script("tp", refiner=FakeRefiner([0, 0]))) == "TT"
    assert format_states(run_script("tp", refiner=FakeRefiner([0, 90]))) == "TC"


@pytest.mark.parametrize("angle, expected_states", [(0, "LLTTTT"), (90, "LLLLLL")])
def test_redetection_requires_the_identity(angle, expected_states):
    steps = run_script(TO_LOST + "r" * 6, refiner=FakeRefiner([angle] * 14), refine_interval=20)
    assert format_states(steps) == TO_LOST_STATES + expected_states
    assert (get_center(steps[-1]) == DISTANT_CENTER) == (angle == 0)


def test_gallery_follows_a_gradual_change_and_keeps_the_initial_view():
    angles = [40, 80, 120, 160, 0]  # a similarity of 0.77 between neighbors; -0.94 from the fourth to the last
    assert format_states(run_script("t" * 5, refiner=FakeRefiner(angles), refine_interval=1, gallery_size=2)) == "T" * 5


def test_doubtful_identity_suspends_template_updates():
    steps = run_script("tttt", refiner=FakeRefiner([0, 65, 65, 0]), refine_interval=1)  # a similarity of 0.42
    assert format_states(steps) == "TTTT"
    assert ["update_template" in step.calls for step in steps] == [True, False, False, True]
