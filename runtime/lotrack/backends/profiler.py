"""Per-stage timing. Timers are patched in only while profiling, so normal tracking has no overhead."""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Mapping, Optional, Tuple, Type

import numpy as np

from .base import ExecutionContext

OTHER_STAGE = "other"  # the part of a frame's duration that is in no timed stage


class Profiler:
    """Measures each program of a model, including its transfers and synchronization, as a stage.

    Args:
        extra_stages: Further methods to time, as `{stage name: (class, method name)}`.
    """

    def __init__(self, extra_stages: Optional[Mapping[str, Tuple[type, str]]] = None) -> None:
        self._extra_stages = dict(extra_stages or {})
        self._calls: List[Tuple[str, float]] = []  # (stage, seconds)
        self._frame_start_index = 0  # into `_calls`
        self._frame_totals: List[Tuple[str, float]] = []  # (stage, seconds), one entry per stage and frame
        self._thread_state = threading.local()

    @contextmanager
    def instrument(self) -> Iterator[None]:
        """Time the stages of every tracker in the process. Create the trackers first, which imports their backends."""
        methods: List[Tuple[Optional[str], type, str]] = [
            *((stage, owner, name) for stage, (owner, name) in self._extra_stages.items()),
            *((None, owner, "run") for owner in _find_subclasses(ExecutionContext) if "run" in vars(owner)),
        ]
        originals = [(owner, name, vars(owner)[name]) for _, owner, name in methods]
        for stage, owner, name in methods:
            setattr(owner, name, self._wrap_method(vars(owner)[name], stage))
        try:
            yield
        finally:
            for owner, name, original in originals:
                setattr(owner, name, original)

    def begin_frame(self) -> None:
        """Start a frame. Earlier calls do not count toward it."""
        self._frame_start_index = len(self._calls)

    def end_frame(self, frame_seconds: float) -> None:
        """Record the calls since `begin_frame` as one frame, whose total duration was `frame_seconds`."""
        totals: Dict[str, float] = defaultdict(float)
        for stage, seconds in self._calls[self._frame_start_index :]:
            totals[stage] += seconds
        # Stages that run on several threads can sum to more than the frame's duration.
        totals[OTHER_STAGE] = max(frame_seconds - sum(totals.values()), 0)
        self._frame_totals.extend(totals.items())

    def get_call_durations(self) -> Dict[str, np.ndarray]:
        """Return, by stage, the seconds of each call, inside or outside a frame."""
        return _group_by_stage(self._calls)

    def get_frame_durations(self) -> Dict[str, np.ndarray]:
        """Return, by stage, the total seconds in each recorded frame in which the stage ran."""
        return _group_by_stage(self._frame_totals)

    def _wrap_method(self, method: Callable[..., Any], stage: Optional[str]) -> Callable[..., Any]:
        """Return `method` with a timer. If `stage` is None, the first argument is the stage name."""

        def call_with_timer(instance: object, *args: Any, **kwargs: Any) -> Any:
            if getattr(self._thread_state, "is_timing", False):  # a nested call is part of the outer stage
                return method(instance, *args, **kwargs)
            self._thread_state.is_timing = True
            start_time = time.perf_counter()
            try:
                return method(instance, *args, **kwargs)
            finally:
                self._calls.append((stage or args[0], time.perf_counter() - start_time))
                self._thread_state.is_timing = False

        return call_with_timer


def _find_subclasses(base: Type[Any]) -> List[type]:
    return [subclass for child in base.__subclasses__() for subclass in (child, *_find_subclasses(child))]


def _group_by_stage(samples: List[Tuple[str, float]]) -> Dict[str, np.ndarray]:
    """Group `(stage, seconds)` samples. Stages are in alphabetical order, with `OTHER_STAGE` last."""
    stages = sorted({stage for stage, _ in samples}, key=lambda stage: (stage == OTHER_STAGE, stage))
    return {stage: np.array([seconds for name, seconds in samples if name == stage]) for stage in stages}
