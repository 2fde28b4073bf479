"""The CPU backend's INT8 graphs and worker threads."""

import os
import subprocess
import sys
from concurrent.futures import wait
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from sequences import make_sequence, track_sequence

from lotrack import MultiTracker
from lotrack.backends import create_backend
from lotrack.backends.validation import TOLERANCE, compute_reference_error
from lotrack.manifest import load_manifest


def set_int8_faster(monkeypatch, is_faster):
    monkeypatch.setattr("lotrack.backends.cpu.is_int8_faster", lambda: is_faster)


@pytest.mark.parametrize("is_faster, expected_precision", [(True, "INT8"), (False, "FP32")])
def test_int8_is_used_only_where_faster_and_matches_reference(monkeypatch, is_faster, expected_precision):
    set_int8_faster(monkeypatch, is_faster)
    manifest = load_manifest()
    with closing(create_backend("cpu", manifest, None)) as backend:
        assert {backend.get_precision(name) for name in manifest.int8_graphs} == {expected_precision}
        for name, graph in backend.manifest.graphs.items():
            assert compute_reference_error(graph, partial(backend.run_graph, name)) < TOLERANCE


def test_int8_boxes_are_close_to_fp32(monkeypatch):
    def track_boxes(use_int8):
        set_int8_faster(monkeypatch, use_int8)
        return np.array([result.box for result, _ in track_sequence(make_sequence(60))])

    assert 0 < np.median(np.abs(track_boxes(True) - track_boxes(False))) < 0.5


def test_results_do_not_depend_on_thread_count():
    (first_frame, car_box), *remaining = make_sequence(25)

    def track_targets(thread_count):
        with MultiTracker(backend="cpu", threads=thread_count) as tracker:
            for box in (car_box, (40, 40, 30, 30), (400, 250, 60, 40), car_box, (500, 60, 20, 50)):
                tracker.add(first_frame, box)
            return [list(tracker.update(frame).items()) for frame, _ in remaining]

    assert track_targets(3) == track_targets(1)


def test_exception_in_any_job_propagates_to_caller():
    with closing(create_backend("cpu", load_manifest(), 4)) as backend:
        for failing_index in range(6):
            with pytest.raises(ZeroDivisionError):
                backend.run_jobs([partial(divmod, 1, index - failing_index) for index in range(6)])


def test_tracker_recovers_from_keyboard_interrupt_while_waiting_for_workers(monkeypatch):
    (first_frame, box), (second_frame, _), (third_frame, _) = make_sequence(3)

    def wait_and_interrupt(futures):
        wait(futures)
        raise KeyboardInterrupt

    with MultiTracker(backend="cpu", threads=2) as tracker:
        for _ in range(3):
            tracker.add(first_frame, box)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("lotrack.backends.cpu.wait", wait_and_interrupt)
            tracker.update(second_frame)
        tracker.add(second_frame, box)
        assert [result.state for result in tracker.update(third_frame).values()] == ["tracking"] * 4


def test_onnxruntime_writes_no_telemetry_files(tmp_path):
    script = "import lotrack; lotrack.Tracker(backend='cpu')"
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.iterdir())
