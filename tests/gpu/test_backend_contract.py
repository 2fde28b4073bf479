"""The contract of every GPU backend, tested on each fake and, where available, on real hardware."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest
from harness import TENSORRT_VERSIONS, load_demo_sequence, run_tracker, stack_boxes

from lotrack import MultiTracker, Tracker, system
from lotrack.backends import create_backend
from lotrack.backends.validation import TOLERANCE, compute_reference_error
from lotrack.manifest import DEFAULT_MODEL, list_shipped_models, load_manifest

IS_HARDWARE_AVAILABLE = {
    "tensorrt": system.has_gpu() and bool(find_spec("tensorrt") and find_spec("pycuda")),
    "cuda": system.has_gpu() and "CUDAExecutionProvider" in onnxruntime.get_available_providers(),
}


@pytest.fixture(params=[*TENSORRT_VERSIONS, "onnxruntime-gpu", "real-tensorrt", "real-cuda"])
def implementation(request):
    return request.param


@pytest.fixture
def backend_name(implementation, request, without_int8):
    if not implementation.startswith("real-"):
        tensorrt_version = implementation if implementation in TENSORRT_VERSIONS else None
        return request.getfixturevalue("install_fake_gpu")(tensorrt_version).backend_name
    name = implementation[len("real-") :]
    if not IS_HARDWARE_AVAILABLE[name]:
        pytest.skip("requires a GPU and its libraries")
    return name


@lru_cache(None)
def get_cpu_results(frame_count=None, model=DEFAULT_MODEL):
    return run_tracker(load_demo_sequence(frame_count), "cpu", model=model)


def assert_results_match(actual, expected, implementation):
    if implementation.startswith(("real-", "11.")):  # FP16 rounding can move a state transition to another frame
        both_tracking = [first.state == second.state == "tracking" for first, second in zip(actual, expected)]
        assert sum(both_tracking) >= 0.95 * sum(result.state == "tracking" for result in expected)
        assert np.percentile(np.abs(stack_boxes(actual) - stack_boxes(expected))[both_tracking], 95) < 1.5
    else:
        assert actual == expected


def test_demo_results_match_cpu_backend(backend_name, implementation):
    assert_results_match(run_tracker(load_demo_sequence(), backend_name), get_cpu_results(), implementation)


@pytest.mark.parametrize("model", [model for model in list_shipped_models() if model != DEFAULT_MODEL])
def test_other_models_match_cpu_backend(backend_name, implementation, model):
    results = run_tracker(load_demo_sequence(14), backend_name, model=model)
    assert_results_match(results, get_cpu_results(14, model), implementation)


@pytest.mark.parametrize("model", list_shipped_models())
def test_graphs_match_reference_outputs(backend_name, model):
    manifest = load_manifest(model)
    with closing(create_backend(backend_name, manifest, None)) as backend:
        assert backend.name == backend_name
        for graph_name, graph in manifest.graphs.items():
            assert compute_reference_error(graph, partial(backend.run_graph, graph_name)) < TOLERANCE


def test_targets_have_independent_templates(backend_name):
    (first_frame, car_box), *remaining = load_demo_sequence(12)
    initial_boxes = [car_box, (400, 60, 50, 40)]
    with MultiTracker(backend=backend_name) as tracker:
        removed_id = tracker.add(first_frame, (100, 100, 30, 30))
        target_ids = [tracker.add(first_frame, box) for box in initial_boxes]
        tracker.remove(removed_id)
        frame_results = [tracker.update(frame) for frame, _ in remaining]
    for target_id, box in zip(target_ids, initial_boxes):
        expected = run_tracker([(first_frame, box), *remaining], backend_name)
        assert [results[target_id] for results in frame_results] == expected


def test_tracker_can_be_created_used_and_closed_in_different_threads(backend_name, implementation):
    sequence = load_demo_sequence(12)
    with ThreadPoolExecutor(1) as executor:
        tracker = executor.submit(Tracker, backend=backend_name).result()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(tracker.init, *sequence[0]).result()
        results = list(executor.map(tracker.update, [frame for frame, _ in sequence[1:]]))
    tracker.close()
    tracker.close()
    assert_results_match(results, get_cpu_results(12), implementation)


def test_two_trackers_can_interleave(backend_name, implementation):
    sequence = load_demo_sequence(12)
    lock = threading.Lock()  # the fakes' bookkeeping is not thread-safe

    def generate_results(tracker):
        with lock:
            tracker.init(*sequence[0])
        for frame, _ in sequence[1:]:
            with lock:
                result = tracker.update(frame)
            yield result

    with Tracker(backend=backend_name) as first, Tracker(backend=backend_name) as second, ThreadPoolExecutor(2) as pool:
        for results in pool.map(list, (generate_results(first), generate_results(second))):
            assert_results_match(results, get_cpu_results(12), implementation)
