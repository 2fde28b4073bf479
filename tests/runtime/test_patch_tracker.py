"""Propagation of a candidate by template matching, on frames that skip the network."""

import numpy as np
import pytest
from sequences import compute_success_rate, make_sequence, track_sequence

from lotrack.backends.cpu import CpuContext
from lotrack.image.cropper import Cropper
from lotrack.matchers import Candidate
from lotrack.media.synthetic import BLUE
from lotrack.tracking.config import TrackingConfig
from lotrack.tracking.patch_tracker import PatchTracker

SIZE = (48, 26)
EXACT_OBSERVATIONS = [(200, 200), (205, 205)]


def render_frame(x, y=180, **options):
    return next(make_sequence(1, lambda index: (x, y), SIZE, **options))[0]


def make_patch_tracker(observations, **overrides):
    """Each observation is a car's true x and the x that the network reported for it."""
    patch_tracker = PatchTracker(TrackingConfig(**overrides), Cropper())
    for true_x, reported_x in observations:
        patch_tracker.set_template(render_frame(true_x), Candidate((reported_x, 180), SIZE, 4.0), SIZE)
    return patch_tracker


@pytest.mark.parametrize("x, y", [(210, 180), (213.3, 178.4), (203.8, 183.2)])
def test_unchanged_target_is_located_within_a_pixel_for_one_frame(x, y):
    patch_tracker = make_patch_tracker(EXACT_OBSERVATIONS)
    candidate = patch_tracker.match_template(render_frame(x, y), (210, 180))
    assert np.abs(np.subtract(candidate.center, (x, y))).max() < 1
    assert (candidate.size, candidate.logit) == (SIZE, 4)
    assert patch_tracker.match_template(render_frame(x, y), (x, y)) is None


@pytest.mark.parametrize(
    "frame",
    [render_frame(500), render_frame(235), render_frame(210, color=BLUE) // 3, np.zeros((360, 640, 3), np.uint8)],
    ids=["absent", "out-of-range", "changed", "black"],
)
def test_absent_displaced_or_changed_target_does_not_match(frame):
    assert make_patch_tracker(EXACT_OBSERVATIONS).match_template(frame, (210, 180)) is None


@pytest.mark.parametrize("observations", [[(205, 205)], [(200, 215), (205, 205)]])
def test_matching_requires_two_consistent_templates(observations):
    assert make_patch_tracker(observations).match_template(render_frame(210), (210, 180)) is None


def test_zero_max_skipped_frames_disables_matching():
    patch_tracker = make_patch_tracker(EXACT_OBSERVATIONS, max_skipped_frames=0)
    assert patch_tracker.match_template(render_frame(210), (210, 180)) is None


def test_network_runs_on_about_every_second_frame_of_a_constant_velocity_target(monkeypatch):
    programs, run = [], CpuContext.run
    monkeypatch.setattr(
        CpuContext, "run", lambda self, name, **inputs: programs.append(name) or run(self, name, **inputs)
    )
    assert compute_success_rate(track_sequence(make_sequence(81, lambda index: (100 + 3 * index, 180)))) == 1
    assert 40 <= programs.count("search_small") + programs.count("search") <= 50
