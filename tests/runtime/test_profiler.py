"""Per-stage timing, on a fake clock."""

import pytest

from lotrack.backends.base import EMPTY_OUTPUT, ExecutionContext
from lotrack.backends.profiler import Profiler


class FakeClock:
    now = 0.0

    def advance(self, seconds):
        self.now += seconds


class FakeContext(ExecutionContext):
    """Each run takes 2 seconds, plus the run of `inner_context`."""

    def __init__(self, clock, inner_context=None):
        self._clock, self._inner_context = clock, inner_context

    def run(self, program, **inputs):
        self._clock.now += 2
        return self._inner_context.run("inner") if self._inner_context else EMPTY_OUTPUT

    def close(self):
        pass


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("time.perf_counter", lambda: clock.now)
    return clock


def to_lists(durations):
    return [(stage, seconds.tolist()) for stage, seconds in durations.items()]


def test_durations_are_reported_per_call_and_per_frame(clock):
    context, profiler = FakeContext(clock), Profiler({"crop": (FakeClock, "advance")})
    with profiler.instrument():
        context.run("init")
        for search_count, frame_seconds in ((2, 8), (1, 1)):
            profiler.begin_frame()
            clock.advance(1)
            for _ in range(search_count):
                context.run("search")
            profiler.end_frame(frame_seconds)
    assert to_lists(profiler.get_call_durations()) == [("crop", [1, 1]), ("init", [2]), ("search", [2, 2, 2])]
    assert to_lists(profiler.get_frame_durations()) == [("crop", [1, 1]), ("search", [4, 2]), ("other", [3, 0])]


def test_nested_call_is_part_of_outer_stage(clock):
    profiler = Profiler()
    with profiler.instrument():
        FakeContext(clock, FakeContext(clock)).run("outer")
    assert to_lists(profiler.get_call_durations()) == [("outer", [4])]


def test_methods_are_restored_after_exception():
    original_run = FakeContext.run
    with pytest.raises(KeyboardInterrupt), Profiler().instrument():
        assert FakeContext.run is not original_run
        raise KeyboardInterrupt
    assert FakeContext.run is original_run
