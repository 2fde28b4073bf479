"""The effect of clutter and search duration on the re-detection threshold."""

from lotrack.matchers import Candidate
from lotrack.tracking.config import TrackingConfig
from lotrack.tracking.scoring import CandidateScorer


def make_candidate(logit):
    return Candidate((0, 0), (10, 10), logit)


def make_scorer(clutter_logit=None, **overrides):
    scorer = CandidateScorer(TrackingConfig(**overrides), color_model=None)
    if clutter_logit is not None:
        scorer.update_clutter([make_candidate(clutter_logit)] * 60)
    return scorer


def test_redetection_is_stricter_among_distractors_than_on_an_empty_background():
    cluttered, unknown, empty = make_scorer(0), make_scorer(), make_scorer(-6)
    max_cost = unknown.get_max_redetection_cost(0)
    assert cluttered.get_max_redetection_cost(0) + 1 < max_cost < empty.get_max_redetection_cost(0) - 1
    thresholds = [scorer.get_candidate_threshold(scorer.get_max_redetection_cost(0)) for scorer in (cluttered, empty)]
    assert thresholds[0] > thresholds[1]


def test_clutter_has_a_lower_bound():
    assert make_scorer(-6).get_max_redetection_cost(0) == make_scorer(-60).get_max_redetection_cost(0)


def test_hit_resets_the_clutter_estimate():
    scorer = make_scorer(0)
    scorer.record_hit(make_candidate(3))
    assert scorer.get_max_redetection_cost(0) == make_scorer().get_max_redetection_cost(0)


def test_zero_clutter_weight_ignores_clutter():
    assert make_scorer(0, clutter_weight=0).get_max_redetection_cost(0) == TrackingConfig().max_cost_redetection


def test_required_evidence_grows_with_the_search_duration():
    max_costs = [make_scorer().get_max_redetection_cost(frame_count) for frame_count in (0, 10, 100, 10000)]
    assert all(earlier > later for earlier, later in zip(max_costs, max_costs[1:]))
