"""`lo-track --check`."""

import re
import sys
from importlib.util import find_spec
from itertools import islice

import pytest

from lotrack import InputError, LoTrackError
from lotrack.app import diagnostics
from lotrack.app.diagnostics import run_diagnostics
from lotrack.backends.cpu import CpuBackend
from lotrack.manifest import DEFAULT_MODEL, load_manifest
from lotrack.media.synthetic import generate_demo_frames

JETSON_FILES = {
    "etc/nv_tegra_release": "# R32 (release), REVISION: 7.1, GCID: 29818004, BOARD: t210ref, EABI: aarch64\n",
    "etc/nvpmodel.conf": "# < POWER_MODEL ID=0 NAME=example >\n< POWER_MODEL ID=0 NAME=MAXN >\n",
    "var/lib/nvpmodel/status": "pmode:0000 fmode:quiet",
    "proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
    "proc/meminfo": "MemTotal:        4059240 kB\nMemAvailable:    3072000 kB\n",
    "proc/self/status": "VmHWM:\t  512000 kB\nVmRSS:\t  409600 kB\n",
}


@pytest.fixture
def short_demo(monkeypatch):
    monkeypatch.setattr(diagnostics, "generate_demo_frames", lambda: islice(generate_demo_frames(), 12))


@pytest.fixture
def jetson_host(write_system_files, monkeypatch, short_demo):
    write_system_files(JETSON_FILES)
    monkeypatch.setattr("shutil.which", lambda program: f"/usr/bin/{program}")


def read_report(capsys):
    """Return stdout with runs of spaces collapsed."""
    return re.sub(" +", " ", capsys.readouterr().out)


def test_report_without_gpu(write_system_files, capsys):
    run_diagnostics(DEFAULT_MODEL, "auto", None)
    report = read_report(capsys)
    expected = ["numpy", "OpenCV", "name cpu", "no NVIDIA GPU", "after occlusion tracked on", "resident, peak unknown"]
    assert [text for text in expected if text not in report] == []
    assert all(re.search(rf"{name} \w{{8}} (FP32|INT8) \d", report) for name in load_manifest().graphs)
    for stage in ("init", "search", "update_template", "crops and logic", "whole frame"):
        assert re.search(rf"{stage} [\d.]+ [\d.]+ \d+", report), stage
    assert "power mode" not in report and report.endswith("All checks passed.\n")


def test_report_on_fake_nano(jetson_host, fake_nano, capsys):
    run_diagnostics(DEFAULT_MODEL, "auto", None)
    report = read_report(capsys)
    expected = ["Nano Developer Kit\n", "L4T 32.7.1", "power mode 0 (MAXN)", f"TensorRT {fake_nano.tensorrt_version}"]
    expected += ["CUDA 10.2", "name tensorrt", "Tegra X1 sm53", "FP16", "peak 500 MB", "with GPU 0 MB"]
    assert [text for text in expected if text not in report] == []


def test_cpu_fallback_on_jetson_fails_check(jetson_host, fake_nano, capsys):
    fake_nano.gpu.failing_calls.add("init")
    with pytest.raises(LoTrackError, match="GPU is not in use"):
        run_diagnostics(DEFAULT_MODEL, "auto", None)
    assert "no CUDA-capable device" in read_report(capsys)
    run_diagnostics(DEFAULT_MODEL, "cpu", None)


def test_versions_are_printed_if_backend_cannot_start(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(InputError, match="requires tensorrt"):
        run_diagnostics(DEFAULT_MODEL, "tensorrt", None)
    assert "OpenCV" in read_report(capsys)


def test_missing_gstreamer_tools_on_jetson_fails_check(jetson_host, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: None)
    with pytest.raises(LoTrackError, match="require gst-launch"):
        run_diagnostics(DEFAULT_MODEL, "cpu", None)


def test_conflicting_onnxruntime_distributions_fail_check(short_demo, monkeypatch, tmp_path, capsys):
    for name in ("onnxruntime", "onnxruntime-1.10.0.dist-info", "onnxruntime_gpu-1.11.0.dist-info"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(find_spec("onnxruntime"), "origin", str(tmp_path / "onnxruntime" / "__init__.py"))
    with pytest.raises(LoTrackError, match="overwritten each other"):
        run_diagnostics(DEFAULT_MODEL, "cpu", None)
    assert "onnxruntime 1.10.0, onnxruntime_gpu 1.11.0" in read_report(capsys)


def test_incorrect_graph_outputs_fail_check(short_demo, monkeypatch):
    run_graph = CpuBackend.run_graph
    monkeypatch.setattr(
        CpuBackend, "run_graph", lambda *args: {name: 2 * values for name, values in run_graph(*args).items()}
    )
    with pytest.raises(LoTrackError) as error_info:
        run_diagnostics(DEFAULT_MODEL, "cpu", None)
    assert all(f"graph {name} failed validation" in str(error_info.value) for name in load_manifest().graphs)


def test_losing_demo_target_fails_check(monkeypatch):
    frames = [(frame * (index < 3), *rest) for index, (frame, *rest) in enumerate(islice(generate_demo_frames(), 12))]
    monkeypatch.setattr(diagnostics, "generate_demo_frames", lambda: iter(frames))
    with pytest.raises(LoTrackError, match=r"target was tracked on \d of 11 frames; 90% is required"):
        run_diagnostics(DEFAULT_MODEL, "cpu", None)
