"""The transfers, allocations, cleanup order and error handling of the GPU backends."""

import gc
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from fake_tensorrt import NANO_VERSIONS
from harness import JETPACK_4_6_TENSORRT, TENSORRT_VERSIONS, load_demo_sequence

from lotrack import LoTrackError, Tracker
from lotrack.backends import create_backend
from lotrack.manifest import load_manifest

MANIFEST = load_manifest()
ALL_VERSIONS = [*TENSORRT_VERSIONS, None]  # None is onnxruntime-gpu


def get_program_buffers(program, role):
    """Return the specs of the buffers with `role` that `program` uses, by name, in order of first use."""
    names = (name for call in MANIFEST.programs[program] for name in call.buffers.values())
    return {name: MANIFEST.buffers[name] for name in names if MANIFEST.buffers[name].role == role}


def get_expected_events(program, tensorrt_version, with_uploads=True):
    """Return the GPU events of one run: an upload per input, a launch per call, a download and a synchronization."""
    bytes_per_pixel = 4 if tensorrt_version is None else 2 if tensorrt_version in NANO_VERSIONS else 1
    inputs = get_program_buffers(program, "input").values() if with_uploads else []
    return [
        *(("upload", spec.element_count * (bytes_per_pixel if spec.accepts_uint8 else 4)) for spec in inputs),
        *(("enqueue", None) for _ in MANIFEST.programs[program]),
        *(("download", 4 * spec.element_count) for spec in get_program_buffers(program, "output").values()),
        *([("synchronize", None)] if tensorrt_version else []),
    ]


def remove_prefix(events, prefix):
    return events[len(prefix) :] if events[: len(prefix)] == prefix else events


@pytest.mark.parametrize("version", ALL_VERSIONS)
def test_programs_transfer_only_their_inputs_and_output(install_fake_gpu, version):
    harness = install_fake_gpu(version)
    with closing(create_backend(harness.backend_name, MANIFEST, None)) as backend:  # noqa: SIM117
        with closing(backend.create_context()) as context:
            harness.gpu.pop_events()
            for program in MANIFEST.programs:
                input_specs = get_program_buffers(program, "input")
                context.run(program, **{name: np.ones(spec.shape, np.uint8) for name, spec in input_specs.items()})
                assert harness.gpu.pop_events() == get_expected_events(program, version), program


@pytest.mark.parametrize("version", ALL_VERSIONS)
def test_typical_frame_is_one_upload_launch_download_and_synchronization(install_fake_gpu, version):
    harness, sequence = install_fake_gpu(version), load_demo_sequence(24)
    search_events = get_expected_events("search_small", version)
    assert [event_type for event_type, _ in search_events if event_type != "synchronize"] == [
        "upload",
        "enqueue",
        "download",
    ]
    with Tracker(backend=harness.backend_name) as tracker:
        tracker.init(*sequence[0])
        tracker.update(sequence[1][0])  # a full-size search, because the target's velocity is still unknown
        harness.gpu.pop_events()
        events_by_frame = []
        for frame, _ in sequence[2:]:
            assert tracker.update(frame).state == "tracking"
            events_by_frame.append(harness.gpu.pop_events())
    frame_count = len(events_by_frame)
    assert sum(events[: len(search_events)] == search_events for events in events_by_frame) >= frame_count / 2
    events_after_search = [remove_prefix(events, search_events) for events in events_by_frame]
    refine_events = get_expected_events("refine", version)
    assert 0 < sum(events[: len(refine_events)] == refine_events for events in events_after_search) < frame_count / 5
    extra_events_by_frame = list(filter(None, (remove_prefix(events, refine_events) for events in events_after_search)))
    assert 0 < len(extra_events_by_frame) < frame_count / 3
    verification_events = get_expected_events("verify_small", version, with_uploads=False)  # reuses the search crop
    update_events = get_expected_events("update_template", version)
    assert "download" not in dict(update_events)
    for events in extra_events_by_frame:
        assert remove_prefix(events, verification_events) in ([], update_events)


def test_engines_are_built_and_warmed_up_before_first_frame(fake_nano):
    with Tracker(backend="tensorrt") as tracker:
        event_types = [event_type for event_type, _ in fake_nano.gpu.pop_events()]
        assert event_types.count("build") == event_types.count("enqueue") == len(MANIFEST.graphs)
        tracker.init(*load_demo_sequence(12)[0])
        assert not fake_nano.pop_built_plans()
        assert len(fake_nano.gpu.streams) == 1


def test_reinitialization_allocates_nothing(fake_nano):
    with Tracker(backend="tensorrt") as tracker:
        tracker.init(*load_demo_sequence(12)[0])
        fake_nano.gpu.pop_events()
        tracker.init(*load_demo_sequence(12)[5])
        assert "allocate" not in dict(fake_nano.gpu.pop_events())


def test_close_synchronizes_then_frees_engines_memory_and_stream(fake_nano):
    backend = create_backend("tensorrt", MANIFEST, None)
    context = backend.create_context()
    fake_nano.gpu.pop_events()
    backend.close()
    events = fake_nano.gpu.pop_events()
    freed = [resource for event_type, resource in events if event_type == "free"]
    engine_objects = ["IExecutionContext", "ICudaEngine", "Runtime"] * len(MANIFEST.graphs)
    assert events[0] == ("synchronize", None)
    assert freed[: len(engine_objects)] == engine_objects
    assert set(freed[len(engine_objects) : -1]) == {"device", "pinned"}
    assert freed[-1] == "stream"
    with pytest.raises(LoTrackError, match="closed"):
        context.run("search")
    context.close()


def test_closed_context_does_not_access_freed_buffers(fake_nano):
    with closing(create_backend("tensorrt", MANIFEST, None)) as backend:
        context = backend.create_context()
        context.close()
        context.close()
        with pytest.raises(LoTrackError, match="closed"):
            context.run("search")


def test_garbage_collected_tracker_frees_gpu_resources(fake_nano):
    Tracker(backend="tensorrt").init(*load_demo_sequence(12)[0])
    gc.collect()
    fake_nano.assert_clean()


def test_tracker_running_at_exit_is_freed_in_order(tmp_path, monkeypatch):
    script = f"""
import atexit, threading, pytest
atexit.register(lambda: print(worker.join() or harness.assert_clean() or "clean"))  # registered first, so runs last
from harness import GpuHarness, load_demo_sequence
from lotrack import LoTrackError, Tracker
harness = GpuHarness(pytest.MonkeyPatch(), {JETPACK_4_6_TENSORRT!r})
((frame, box),) = load_demo_sequence(1)
tracker = Tracker(backend="tensorrt")
tracker.init(frame, box)
def update_until_closed():
    with pytest.raises(LoTrackError, match="closed"):
        while True:
            tracker.update(frame)
worker = threading.Thread(target=update_until_closed, daemon=True)
worker.start()
"""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", script], cwd=str(Path(__file__).parent)) == b"clean\n"


@pytest.mark.parametrize("version", ALL_VERSIONS)
def test_failed_launch_raises_and_tracker_recovers(install_fake_gpu, version):
    harness, sequence = install_fake_gpu(version), load_demo_sequence(12)
    first_graph = MANIFEST.programs["search"][0].graph
    with Tracker(backend=harness.backend_name) as tracker:
        tracker.init(*sequence[0])
        harness.faults.failing_calls.add("enqueue")
        with pytest.raises(LoTrackError, match=rf"^(TensorRT could not run {first_graph}|.*execution: CUDA failure)"):
            tracker.update(sequence[1][0])
        harness.faults.failing_calls.clear()
        assert tracker.update(sequence[1][0]).state == "tracking"


@pytest.mark.parametrize("call_name", ["upload", "download", "synchronize"])
def test_cuda_error_is_one_line_and_tracker_still_closes(fake_nano, call_name):
    with Tracker(backend="tensorrt") as tracker:
        tracker.init(*load_demo_sequence(12)[0])
        fake_nano.gpu.failing_calls.add(call_name)
        with pytest.raises(LoTrackError, match=f"CUDA error: {call_name} failed"):
            tracker.update(load_demo_sequence(12)[1][0])


@pytest.mark.parametrize("call_name", ["init", "mem_alloc", "pagelocked_empty"])
def test_failed_startup_leaks_nothing(fake_nano, call_name):
    fake_nano.gpu.failing_calls.add(call_name)
    with pytest.raises(LoTrackError, match=r"backend tensorrt cannot start: .* failed"):
        Tracker(backend="tensorrt")
    fake_nano.assert_clean()


@pytest.mark.parametrize(
    "call_name, expected_message",
    [
        ("Builder", "cannot use this GPU (CUDA initialization failure with error: 35)"),
        ("Runtime", "cannot use this GPU"),
        ("parse", "cannot parse the graph (Failed to parse the ONNX model)"),
        ("create_execution_context", "cannot load the engine (out of memory)"),
        *([("set_tensor_address", "rejected the tensor addresses")] if TENSORRT_VERSIONS != NANO_VERSIONS else []),
    ],
)
def test_tensorrt_failure_is_reported(install_fake_gpu, call_name, expected_message):
    install_fake_gpu(TENSORRT_VERSIONS[-1]).faults.failing_calls.add(call_name)
    with pytest.raises(LoTrackError) as error_info:
        Tracker(backend="tensorrt")
    assert expected_message in str(error_info.value)


@pytest.mark.skipif(TENSORRT_VERSIONS == NANO_VERSIONS, reason="TensorRT 8.5 requires Python 3.8")
@pytest.mark.parametrize("class_name", ["Builder", "Runtime"])
def test_cuda_failure_logged_as_warning_is_reported(install_fake_gpu, class_name):
    install_fake_gpu("8.5.2.2").faults.failing_calls.add(class_name)
    with pytest.raises(LoTrackError, match=r"cannot use this GPU \(CUDA initialization failure with error: 35\)$"):
        Tracker(backend="tensorrt")
