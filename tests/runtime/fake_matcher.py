"""A scripted matcher and refiner, so that tests of the state machine do not depend on any weights."""

import math
from typing import NamedTuple

import numpy as np

from lotrack.geometry import Vector2
from lotrack.matchers.base import BoxCorrection, Candidate, Refinement, Response

OBJECT_SIZE = (16.0, 16.0)
BACKGROUND_LOGIT = -10.0
WINDOW_RADIUS = 30  # pixels; a search without a window covers the whole frame
CENTRAL_RADIUS = 9


class ScriptedObject(NamedTuple):
    center: Vector2
    logit: float  # with the dynamic template
    initial_logit: float  # with the initial template only


class FakeMatcher:
    """Set `objects` before each frame. `calls` records the name of each method that would run the network."""

    def __init__(self):
        self.objects, self.calls = [], []
        self._last_response = None

    def init_template(self, frame, center, size):
        self.calls.append("init_template")

    def update_template(self, frame, candidate):
        self.calls.append("update_template")

    def search_target(self, frame, center, size, apply_window=True, use_initial_template=False):
        self.calls.append("search_target")
        return self._make_response(center, WINDOW_RADIUS if apply_window else math.inf, use_initial_template)

    def search_small_crop(self, frame, center, size):
        self.calls.append("search_small_crop")
        return self._make_response(center, CENTRAL_RADIUS)

    def get_central_candidate(self, response):
        return self._find_best_candidate(response.center, CENTRAL_RADIUS)

    def verify_candidate(self, response):
        assert response is self._last_response, "a real matcher can verify only its latest search"
        self.calls.append("verify_candidate")
        return self._find_best_candidate(response.best_candidate.center, 0, use_initial_template=True).logit

    def compute_search_radius(self, size):
        return WINDOW_RADIUS, WINDOW_RADIUS

    def _make_response(self, center, radius, use_initial_template=False):
        self._last_response = response = Response(center, (1.0, 1.0), "verify")
        response.best_candidate = self._find_best_candidate(center, radius, use_initial_template)
        return response

    def _find_best_candidate(self, center, radius, use_initial_template=False):
        candidates = [
            Candidate(item.center, OBJECT_SIZE, item.initial_logit if use_initial_template else item.logit)
            for item in self.objects
            if math.hypot(item.center[0] - center[0], item.center[1] - center[1]) <= radius
        ]
        background = Candidate(center, OBJECT_SIZE, BACKGROUND_LOGIT)
        return max(candidates, key=lambda candidate: candidate.logit, default=background)


class FakeRefiner:
    """Embeddings are 2D unit vectors. `angles` has one in degrees for each frame; the initial view's is 0."""

    def __init__(self, angles=None, correction=None):
        self._angles, self._correction = angles, correction or BoxCorrection()
        self.frame_index, self.calls = 0, []

    def init_template(self, frame, center, size):
        return np.array((1.0, 0.0))

    def refine_box(self, frame, center, size):
        self.calls.append("refine_box")
        angle = math.radians(self._angles[self.frame_index]) if self._angles else 0
        return Refinement(self._correction, np.array((math.cos(angle), math.sin(angle))))
