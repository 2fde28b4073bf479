"""Runs a `Track` on a script, with fakes in place of the networks.

A script has one character per frame, which selects the visible objects from `SCENES`. The expected states have one
character per frame too: T for tracking, C for coasting, L for lost.
"""

from typing import List, NamedTuple

import numpy as np
from fake_matcher import OBJECT_SIZE, FakeMatcher, ScriptedObject

from lotrack import Box, Result
from lotrack.image.cropper import Cropper
from lotrack.tracking.camera_motion import Thumbnail
from lotrack.tracking.config import TrackingConfig
from lotrack.tracking.track import Track

# A uniform frame gives no camera motion, no patch match and a constant color similarity.
FRAME = np.full((180, 320, 3), 114, np.uint8)
INITIAL_CENTER, OFFSET_CENTER, DISTANT_CENTER = (60.0, 90.0), (66.0, 90.0), (260.0, 90.0)
# With these, a candidate's cost is the baseline logit (constant at 3) minus its logit, plus its distance cost.
BASE_OVERRIDES = {"color_weight": 0, "clutter_weight": 0, "baseline_ema_rate": 0, "search_duration_weight": 0}

DRIFTED_OBJECT = ScriptedObject(INITIAL_CENTER, 3, -5)
SCENES = {
    ".": [],
    "t": [ScriptedObject(INITIAL_CENTER, 3, 3)],  # the target: cost 0
    "m": [ScriptedObject(INITIAL_CENTER, 1, 1)],  # moderate: cost 2, too high only while coasting
    "p": [ScriptedObject(INITIAL_CENTER, -2, -2)],  # poor: cost 5, acceptable only while tracking
    "w": [ScriptedObject(OFFSET_CENTER, -3, -3)],  # weak: below min_logit, above weak_candidate_logit
    "r": [ScriptedObject(DISTANT_CENTER, 4, 4)],  # the target, relocated
    "d": [DRIFTED_OBJECT],  # a distractor that only the dynamic template matches
    "b": [DRIFTED_OBJECT, ScriptedObject(DISTANT_CENTER, 3, 4)],  # both that distractor and the relocated target
}
TO_LOST, TO_LOST_STATES = "t.......", "TCCCCCCL"


class Step(NamedTuple):
    result: Result
    calls: List[str]


def run_script(script, times=None, refiner=None, **overrides):
    config, matcher = TrackingConfig(**{**BASE_OVERRIDES, **overrides}), FakeMatcher()
    box = Box(INITIAL_CENTER[0] - OBJECT_SIZE[0] / 2, INITIAL_CENTER[1] - OBJECT_SIZE[1] / 2, *OBJECT_SIZE)
    track = Track(config, matcher, refiner, Cropper(), FRAME, box, 0.0 if times else None)
    steps = []
    for scene, time in zip(script, times or [None] * len(script)):
        matcher.objects, matcher.calls = SCENES[scene], []
        if refiner:
            refiner.frame_index, refiner.calls = len(steps), matcher.calls
        steps.append(Step(track.update(FRAME, Thumbnail(config, FRAME), time), matcher.calls))
    return steps


def format_states(steps):
    return "".join(step.result.state.name[0] for step in steps)


def get_center(step):
    x, y, width, height = step.result.box
    return x + width / 2, y + height / 2
