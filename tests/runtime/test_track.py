"""The state machine, driven by a scripted matcher. `track_script` describes the scripts."""

import pytest
from track_script import (
    DISTANT_CENTER,
    INITIAL_CENTER,
    OFFSET_CENTER,
    TO_LOST,
    TO_LOST_STATES,
    format_states,
    get_center,
    run_script,
)

from lotrack.tracking.color_model import ColorModel


def count_searches(step):
    return sum(call.startswith("search") for call in step.calls)


TRANSITIONS = {
    # name: (script, expected states, config overrides)
    "tracking continues on a confident match": ("tttt", "TTTT", {}),
    "tracking continues on a poor match": ("tpmt", "TTTT", {}),
    "tracking to coasting on a miss": ("tt.", "TTC", {}),
    "tracking to coasting above max_cost_tracking": ("tp", "TC", {"max_cost_tracking": 4}),
    "tracking to coasting below min_logit": ("tw", "TC", {"max_cost_tracking": 100}),
    "tracking to coasting on a distant match": ("tr", "TC", {}),
    "tracking to lost without coasting": ("t.", "TL", {"max_coasting_frames": 0}),
    "coasting to tracking on one good match": ("t..t", "TCCT", {}),
    "coasting to tracking on its last frame": ("t......t", "TCCCCCCT", {}),
    "coasting to tracking on a confirmed moderate match": ("t.mmm", "TCCCT", {}),
    "coasting to tracking below max_cost_coasting": ("t.m", "TCT", {"max_cost_coasting": 2}),
    "coasting continues on a poor match": ("t.pppp", "TCCCCC", {}),
    "coasting to lost after max_coasting_frames": (TO_LOST, TO_LOST_STATES, {}),
    "coasting to lost despite weak candidates": ("twwwwwww", TO_LOST_STATES, {}),
    "coasting timeout restarts after a match": ("t..t...", "TCCTCCL", {"max_coasting_frames": 2}),
    "lost to tracking after min_hits": (TO_LOST + "tttt", TO_LOST_STATES + "LLTT", {}),
    "lost to tracking after a larger min_hits": (TO_LOST + "ttttt", TO_LOST_STATES + "LLLLT", {"min_hits": 4}),
    "lost to tracking at a distant position": (TO_LOST + "rrrr", TO_LOST_STATES + "LLTT", {}),
    "lost continues when a miss resets the hits": (TO_LOST + "tt.ttt", TO_LOST_STATES + "LLLLLT", {}),
    "lost continues on a poor match": (TO_LOST + "p" * 9, TO_LOST_STATES + "L" * 9, {}),
    "lost continues when verification fails": (TO_LOST + "d" * 9, TO_LOST_STATES + "L" * 9, {}),
    "lost continues without redetection": (
        TO_LOST + "t" * 9,
        TO_LOST_STATES + "L" * 9,
        {"redetection_crops_per_frame": 0},
    ),
    "redetected track coasts again": (TO_LOST + "rrr.r", TO_LOST_STATES + "LLTCT", {}),
    "hits do not carry over to the next miss": ("t.mmt.mmm", "TCCCTCCCT", {}),
}


@pytest.mark.parametrize("name", TRANSITIONS)
def test_transition(name):
    script, expected_states, overrides = TRANSITIONS[name]
    assert format_states(run_script(script, **overrides)) == expected_states


def test_dropped_frames_count_toward_the_coasting_timeout():
    assert format_states(run_script("ttt..", times=[1, 2, 3, 4, 10])) == "TTTCL"


def test_confidence_and_template_updates_occur_only_while_tracking():
    steps = run_script(TO_LOST + "rrr..r")
    for step in steps:
        is_tracking = step.result.state == "tracking"
        assert (step.result.confidence > 0) == is_tracking
        assert step.calls.count("update_template") == is_tracking


def test_redetection_moves_the_box_and_resets_the_velocity():
    step = run_script(TO_LOST + "rrr")[-1]
    assert (get_center(step), step.result.velocity) == (DISTANT_CENTER, (0, 0))


def test_weak_candidate_corrects_the_prediction():
    assert INITIAL_CENTER < get_center(run_script("tw")[-1]) < OFFSET_CENTER
    assert get_center(run_script("tw", weak_candidate_logit=-2.9)[-1]) == INITIAL_CENTER


def test_small_crop_follows_a_confident_match_and_falls_back_to_the_full_crop():
    searches = [[call for call in step.calls if call.startswith("search")] for step in run_script("ttptt")]
    full, small = "search_target", "search_small_crop"
    assert searches == [[full], [small], [small, full], [full], [small]]


@pytest.mark.parametrize("crop_budget", [0, 1, 2, 5])
def test_searches_per_frame_are_bounded(crop_budget):
    steps = run_script(
        "ttpw" + "." * 12 + "dddd.rrrr" + "." * 9 + "tttt" + "b" * 60, redetection_crops_per_frame=crop_budget
    )
    assert max(map(count_searches, steps)) == max(crop_budget, 2)


def test_search_budget_drops_after_the_backoff():
    steps = run_script("." * 40, redetection_backoff_frames=20)
    assert (max(map(count_searches, steps[10:20])), max(map(count_searches, steps[20:]))) == (2, 1)


@pytest.mark.parametrize("scene, expected_count", [(".", 10), ("w", 20)])
def test_weak_candidate_doubles_the_local_search_rate(scene, expected_count):
    steps = run_script(TO_LOST + scene * 40, redetection_crops_per_frame=0, weak_velocity_rate=0)
    assert sum(map(count_searches, steps[-30:])) == expected_count


def test_drift_lowers_the_confidence_and_is_corrected_without_leaving_tracking():
    steps = run_script("d" * 20 + "b" * 20)
    assert format_states(steps) == "T" * 40
    assert steps[19].result.confidence < 0.5 < steps[0].result.confidence < steps[-1].result.confidence
    assert (get_center(steps[19]), get_center(steps[-1])) == (INITIAL_CENTER, DISTANT_CENTER)


@pytest.mark.parametrize(
    "overrides",
    [
        {"drift_logit_threshold": -6},
        {"min_reinit_logit": 4},
        {"reinit_logit_margin": 10},
        {"min_reinit_distance": 11},
        {"reinit_extra_hits": 30},
        {"redetection_crops_per_frame": 0},
    ],
    ids=str,
)
def test_drift_correction_requires_every_condition(overrides):
    assert get_center(run_script("d" * 20 + "b" * 20, **overrides)[-1]) == INITIAL_CENTER


def test_color_model_and_verification_have_independent_intervals(monkeypatch):
    updates = []
    monkeypatch.setattr(ColorModel, "update_histogram", lambda *arguments: updates.append(arguments))
    steps = run_script("t" * 12 + "p" * 12 + "." * 12, color_update_interval=4, verification_interval=6)
    assert len(updates) == 3
    assert [index for index, step in enumerate(steps) if "verify_candidate" in step.calls] == [5, 11]


def test_long_search_rejects_a_match_that_a_short_one_accepts():
    states = [format_states(run_script("t" + "." * count + "m" * 9, search_duration_weight=0.3)) for count in (8, 300)]
    assert (states[0][-1], states[1][-1]) == ("T", "L")


@pytest.mark.parametrize("has_times", [False, True])
def test_search_stops_after_lost_timeout(has_times):
    script = TO_LOST + "." * 6 + "t" * 6
    times = [(index + 1) / 10 for index in range(len(script))] if has_times else None
    steps = run_script(script, times, lost_timeout=0.45, default_frame_rate=1 if has_times else 10)
    assert format_states(steps) == TO_LOST_STATES + "L" * 12
    assert [bool(step.calls) for step in steps[len(TO_LOST) :]] == [True] * 4 + [False] * 8


def test_reacquired_is_set_from_the_redetection_of_a_lost_target():
    assert not any(step.result.reacquired for step in run_script("t..tt"))
    flags = [step.result.reacquired for step in run_script(TO_LOST + "tttt.t")]
    assert flags == [False] * (len(TO_LOST) + 2) + [True] * 4
