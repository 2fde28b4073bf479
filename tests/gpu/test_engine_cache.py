"""Engines are built once, and rebuilt when the cached file is invalid."""

import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_tensorrt import NANO_VERSIONS
from harness import JETPACK_4_6_TENSORRT, TENSORRT_VERSIONS, load_demo_sequence, run_tracker, stack_boxes

from lotrack import LoTrackError, Tracker
from lotrack.backends import create_backend
from lotrack.manifest import load_manifest
from lotrack_engines import get_default_cache_directory
from lotrack_engines.cache import DIGEST_SIZE

MANIFEST = load_manifest()
GRAPH_COUNT = len(MANIFEST.graphs)
BACKBONE_GRAPH = MANIFEST.programs["search"][0].graph
HEAD_GRAPH = MANIFEST.programs["search"][-1].graph


def load_engines(manifest=MANIFEST):
    """Create and close the backend. Return the precision of each graph's engine."""
    backend = create_backend("tensorrt", manifest, None)
    backend.close()
    return {name: backend.get_precision(name) for name in manifest.graphs}


def list_engine_files(graph_name="*"):
    return list(get_default_cache_directory().glob(f"{graph_name}+*.engine"))


def is_plan_of(plan, graph_name):
    graph = MANIFEST.graphs[graph_name]
    return {name: tuple(shape) for name, (shape, _) in plan.tensors.items()} == {**graph.inputs, **graph.outputs}


def modify_plan(contents, **changes):
    """Return the contents of a cache file with a modified plan and a valid digest."""
    plan = pickle.dumps(pickle.loads(contents[DIGEST_SIZE:])._replace(**changes))
    return hashlib.sha256(plan).digest() + plan


@pytest.mark.parametrize("version", TENSORRT_VERSIONS)
def test_engines_are_built_once_in_fp16_without_cudnn_or_cublas(install_fake_gpu, version, caplog, capsys):
    harness = install_fake_gpu(version)
    assert set(load_engines().values()) == {"FP16"}
    plans = harness.pop_built_plans()
    assert [plan.is_fp16 for plan in plans] == [True] * GRAPH_COUNT
    if version != NANO_VERSIONS[0]:  # TensorRT 7 cannot exclude tactic sources
        assert not any(plan.tactic_sources & {"CUDNN", "CUBLAS", "CUBLAS_LT"} for plan in plans)
    assert ["can take minutes" in message for message in caplog.messages] == [True] * GRAPH_COUNT
    caplog.clear()
    load_engines()
    assert not (harness.pop_built_plans() or caplog.messages or capsys.readouterr().out)


@pytest.mark.parametrize(
    "required_source, expected_sources",
    [("CUBLAS", {"CUBLAS", "CUBLAS_LT"}), ("CUDNN", {"CUBLAS", "CUBLAS_LT", "CUDNN"})],
)
def test_build_enables_only_required_tactic_sources(fake_nano, required_source, expected_sources):
    def should_build_fail(plan):
        return is_plan_of(plan, HEAD_GRAPH) and required_source not in plan.tactic_sources

    fake_nano.faults.should_build_fail = should_build_fail
    assert set(load_engines().values()) == {"FP16"}
    head_plans = [plan for plan in fake_nano.pop_built_plans() if is_plan_of(plan, HEAD_GRAPH)]
    assert head_plans[-1].tactic_sources == expected_sources


@pytest.mark.parametrize(
    "corrupt_contents, expected_reason",
    [
        (lambda contents: contents[: len(contents) // 2], "truncated"),
        (lambda contents: b"", "truncated"),
        (lambda contents: contents[:999] + bytes(99) + contents[1098:], "corrupt"),
        (lambda contents: modify_plan(contents, platform=None), "Version tag mismatch"),
        (lambda contents: modify_plan(contents, tensors={}), "do not match the graph's"),
    ],
)
def test_invalid_engine_is_rebuilt_with_one_log_message(fake_nano, caplog, corrupt_contents, expected_reason):
    load_engines()
    (path,) = list_engine_files(BACKBONE_GRAPH)
    valid_contents = path.read_bytes()
    path.write_bytes(corrupt_contents(valid_contents))
    fake_nano.gpu.pop_events()
    caplog.clear()
    load_engines()
    (message,) = caplog.messages
    assert BACKBONE_GRAPH in message and expected_reason in message
    assert len(fake_nano.pop_built_plans()) == 1
    assert list_engine_files(BACKBONE_GRAPH) == [path] and path.read_bytes() == valid_contents


@pytest.mark.parametrize(
    "version, gpu_name", [(NANO_VERSIONS[1], "NVIDIA Tegra X1"), (JETPACK_4_6_TENSORRT, "Xavier / NX")]
)
def test_engines_of_another_version_or_gpu_are_neither_used_nor_deleted(install_fake_gpu, caplog, version, gpu_name):
    install_fake_gpu(JETPACK_4_6_TENSORRT)
    load_engines()
    caplog.clear()
    harness = install_fake_gpu(version, gpu_name)
    load_engines()
    assert len(harness.pop_built_plans()) == GRAPH_COUNT
    expected_reason = f"built by TensorRT {JETPACK_4_6_TENSORRT} on NVIDIA-Tegra-X1"
    assert [expected_reason in message for message in caplog.messages] == [True] * GRAPH_COUNT
    assert len(list_engine_files()) == 2 * GRAPH_COUNT


def test_changed_graph_is_rebuilt(fake_nano, caplog):
    load_engines()
    fake_nano.gpu.pop_events()
    caplog.clear()
    changed_graph = MANIFEST.graphs[HEAD_GRAPH]._replace(sha256="0" * 64)
    load_engines(MANIFEST._replace(graphs={**MANIFEST.graphs, HEAD_GRAPH: changed_graph}))
    (message,) = caplog.messages
    assert "a different model" in message and len(fake_nano.pop_built_plans()) == 1


@pytest.mark.parametrize("version", [NANO_VERSIONS[0], TENSORRT_VERSIONS[-1]])
@pytest.mark.parametrize("output_scale", [1.1, np.nan, None], ids=["inaccurate", "nan", "build-fails"])
def test_graph_that_fails_in_fp16_is_built_in_fp32(install_fake_gpu, caplog, version, output_scale):
    def is_fp16_backbone(plan):
        return plan.is_fp16 and is_plan_of(plan, BACKBONE_GRAPH)

    harness = install_fake_gpu(version)
    if output_scale is None:
        harness.faults.should_build_fail = is_fp16_backbone
    else:
        harness.faults.get_output_scale = lambda plan: output_scale if is_fp16_backbone(plan) else 1
    assert load_engines() == {**dict.fromkeys(MANIFEST.graphs, "FP16"), BACKBONE_GRAPH: "FP32"}
    assert sum(f"{BACKBONE_GRAPH} failed in FP16" in message and "FP32" in message for message in caplog.messages) == 1
    (path,) = list_engine_files(BACKBONE_GRAPH)
    assert path.name.endswith("FP32.engine")
    harness.gpu.pop_events()
    actual, expected = (stack_boxes(run_tracker(load_demo_sequence(12), name)) for name in ("tensorrt", "cpu"))
    assert np.allclose(actual, expected, atol=1)
    assert not harness.pop_built_plans()


def test_engine_that_fails_in_fp32_is_neither_used_nor_cached(fake_nano):
    load_engines()
    fake_nano.faults.get_output_scale = lambda plan: 0 if is_plan_of(plan, BACKBONE_GRAPH) else 1
    with pytest.raises(LoTrackError, match=f"{BACKBONE_GRAPH} failed in both FP16 and FP32: relative error 1 "):
        Tracker(backend="tensorrt")
    assert not list_engine_files(BACKBONE_GRAPH)


def test_unwritable_cache_is_detected_before_building(fake_nano, tmp_path):
    (tmp_path / "lo-track").touch()
    with pytest.raises(LoTrackError, match=r"cannot write engines to .*XDG_CACHE_HOME"):
        load_engines()
    assert not fake_nano.pop_built_plans()


def test_failed_write_leaves_no_engine_file(fake_nano, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(LoTrackError, match="No space left"):
        load_engines()
    assert not list_engine_files()


def test_concurrent_processes_build_each_engine_once(fake_nano):
    script = f"""
import time, pytest
from harness import GpuHarness
from lotrack import Tracker
harness = GpuHarness(pytest.MonkeyPatch(), {JETPACK_4_6_TENSORRT!r})
harness.faults.should_build_fail = lambda plan: time.sleep(0.1)  # slows the build, and returns None
print(flush=True), input()  # a barrier, so that both processes start together
Tracker(backend="tensorrt").close()
print(len(harness.pop_built_plans()))
"""
    options = {"cwd": str(Path(__file__).parent), "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert sum(int(process.communicate()[0]) for process in processes) == GRAPH_COUNT
    load_engines()
    assert not fake_nano.pop_built_plans()
