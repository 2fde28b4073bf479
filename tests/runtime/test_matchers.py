"""The matchers' responses, decoding and template updates, and the shipped `lightocean` and `bobby` models."""

import numpy as np
import pytest
from sequences import compute_success_rate, make_sequence, track_sequence

from lotrack.image.cropper import Cropper
from lotrack.manifest import list_shipped_models, load_manifest
from lotrack.matchers import Candidate, get_matcher_class

FRAME, CENTER, SIZE = np.zeros((360, 640, 3), np.uint8), (320, 180), (64, 64)
for_paper_models = pytest.mark.parametrize("model", ["lightocean", "bobby"])
for_all_models = pytest.mark.parametrize("model", list_shipped_models())


class SpyContext:
    """An execution context that records the programs that it is asked to run, and returns a fixed output."""

    def __init__(self, output=None):
        self.programs, self.output = [], output

    def run(self, program, **inputs):
        self.programs.append(program)
        return self.output


class OverwritingContext(SpyContext):
    """Refills one output buffer with new random values on every run, as a backend may."""

    def __init__(self, model):
        buffers = load_manifest(model).buffers
        super().__init__(np.empty(buffers["maps" if "maps" in buffers else "outputs"].shape, np.float32))
        self._rng = np.random.RandomState(0)

    def run(self, program, **inputs):
        self.output[:] = self._rng.rand(*self.output.shape)
        return super().run(program, **inputs)


def make_matcher(model, context):
    manifest = load_manifest(model)
    matcher_class = get_matcher_class(manifest)
    return matcher_class(matcher_class.load_config(manifest), context, Cropper())


def record_template_updates(model, logits):
    """Return the update programs that run, by frame number from 1."""
    context, programs_by_frame = SpyContext(), {}
    matcher = make_matcher(model, context)
    for frame_number, logit in enumerate(logits, 1):
        matcher.update_template(FRAME, Candidate(CENTER, SIZE, logit))
        if context.programs:
            programs_by_frame[frame_number] = context.programs.pop()
    return programs_by_frame


@for_all_models
def test_response_is_unchanged_by_verification_and_later_searches(model):
    matcher = make_matcher(model, OverwritingContext(model))
    response = matcher.search_target(FRAME, CENTER, SIZE)
    expected = response.best_candidate, matcher.get_central_candidate(response)
    matcher.verify_candidate(response)
    matcher.search_target(FRAME, (100, 100), (20, 30))
    assert (response.best_candidate, matcher.get_central_candidate(response)) == expected


@for_all_models
def test_verification_runs_once_per_response_and_rejects_a_stale_one(model):
    context = OverwritingContext(model)
    matcher = make_matcher(model, context)
    stale_response, response = (matcher.search_target(FRAME, CENTER, SIZE) for _ in range(2))
    assert matcher.verify_candidate(response) == matcher.verify_candidate(response)
    with pytest.raises(RuntimeError, match="stale"):
        matcher.verify_candidate(stale_response)
    assert context.programs == ["search", "search", "verify"]


@for_paper_models
def test_moving_target_is_tracked(model):
    assert compute_success_rate(track_sequence(make_sequence(60), model=model)) > 0.9


@for_paper_models
def test_target_that_exits_is_lost_and_redetected_when_it_returns(model):
    frames = make_sequence(90, lambda index: (100 - 6 * index, 180) if index < 50 else (580 - index, 170))
    rows = track_sequence(frames, model=model)
    assert {str(result.state) for result, _ in rows[32:49]} == {"lost"}
    assert compute_success_rate(rows[75:], 0.4) == 1


def test_lightocean_updates_every_150_frames_and_retries_with_linear_backoff():
    assert list(record_template_updates("lightocean", [1] * 460)) == [150, 300, 450]
    # The update is refused on frames 150, 155 and 165.
    assert list(record_template_updates("lightocean", [-1] * 165 + [1] * 170)) == [180, 330]


def test_bobby_keeps_its_initial_exemplar_and_replaces_the_others_cyclically():
    actual = record_template_updates("bobby", [1] * 25 + [-1] * 10 + [1] * 15)
    assert actual == {
        10: "update_exemplar_1",
        20: "update_exemplar_2",
        36: "update_exemplar_3",
        46: "update_exemplar_1",
    }


@pytest.mark.parametrize(
    "distractor_cell, distances", [((8, 14), (2, 2, 2, 2)), ((8, 7), (8, 1, 8, 1))], ids=["distant", "elongated"]
)
def test_lightocean_window_penalizes_distance_and_aspect_ratio_change(distractor_cell, distances):
    maps = np.full((5, 16, 16), np.log(2), np.float32)
    maps[0], maps[0, 8, 8] = -5, 2
    maps[(slice(None), *distractor_cell)] = (3, *np.log(distances))
    matcher = make_matcher("lightocean", SpyContext(np.append(maps, np.float32(4))[None]))
    windowed = matcher.search_target(FRAME, CENTER, SIZE).best_candidate
    unwindowed = matcher.search_target(FRAME, CENTER, SIZE, apply_window=False).best_candidate
    assert np.allclose((*windowed.center, *windowed.size), (*CENTER, *SIZE), atol=1.5)
    assert (windowed.logit, unwindowed.logit) == (3, 4)
