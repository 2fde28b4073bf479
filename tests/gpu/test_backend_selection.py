"""Backend selection by `auto` and by name, and the side effects of importing lotrack."""

import subprocess
import sys

import pytest

from lotrack import InputError, LoTrackError, Tracker
from lotrack.backends import cuda

GPU_DEVICE_FILES = {"dev/nvidiactl": ""}


@pytest.fixture(autouse=True)
def hide_gpu_libraries(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(cuda.onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])


def get_auto_backend_name():
    with Tracker() as tracker:
        return tracker.backend


def run_python(script):
    return subprocess.check_output([sys.executable, "-c", script], universal_newlines=True).strip()


def test_auto_selects_cpu_silently_without_gpu(write_system_files, caplog):
    assert get_auto_backend_name() == "cpu"
    assert not caplog.messages


def test_auto_prefers_tensorrt(write_system_files, fake_nano, install_fake_gpu):
    write_system_files(GPU_DEVICE_FILES)
    install_fake_gpu(None)
    assert get_auto_backend_name() == "tensorrt"


@pytest.mark.parametrize("backend_name", ["cuda", "cpu"])
def test_auto_logs_fallback_reason_in_one_line(write_system_files, install_fake_gpu, caplog, backend_name):
    write_system_files(GPU_DEVICE_FILES)
    if backend_name == "cuda":
        install_fake_gpu(None)
    assert get_auto_backend_name() == backend_name
    (message,) = caplog.messages
    assert message.startswith(
        f"Using the {backend_name} backend: backend tensorrt requires tensorrt, which is not installed"
    )
    assert ("onnxruntime-gpu" in message) == (backend_name == "cpu")


def test_auto_warns_in_jetson_container_without_gpu(write_system_files, fake_nano, monkeypatch, caplog):
    monkeypatch.setattr("platform.release", lambda: "4.9.253-tegra")
    fake_nano.gpu.failing_calls.add("init")
    assert get_auto_backend_name() == "cpu"
    assert "no CUDA-capable device" in caplog.text


def test_named_backend_never_falls_back(write_system_files):
    write_system_files(GPU_DEVICE_FILES)
    with pytest.raises(InputError, match="requires tensorrt, which is not installed"):
        Tracker(backend="tensorrt")
    with pytest.raises(LoTrackError, match="install onnxruntime-gpu"):
        Tracker(backend="cuda")


def test_cuda_raises_if_onnxruntime_falls_back_to_cpu(install_fake_gpu, capsys):
    install_fake_gpu(None).faults.failing_calls.add("provider")
    with pytest.raises(LoTrackError, match="would run on the CPU"):
        Tracker(backend="cuda")
    assert not capsys.readouterr().out


def test_cuda_rejects_gpu_with_incorrect_outputs(install_fake_gpu):
    install_fake_gpu(None).faults.get_output_scale = lambda plan: 2
    with pytest.raises(LoTrackError, match="failed validation on this GPU"):
        Tracker(backend="cuda")


def test_tensorrt_backend_and_diagnostics_do_not_import_onnxruntime():
    script = """
import sys, lotrack.app.diagnostics, lotrack.backends.tensorrt
print({"onnx", "onnxruntime"} & set(sys.modules))
"""
    assert run_python(script) == "set()"


@pytest.mark.parametrize(
    "machine, initial_value, expected",
    [("aarch64", "", "ARMV8"), ("aarch64", "CORTEXA57", "CORTEXA57"), ("x86_64", "", "None")],
)
def test_openblas_coretype_is_set_before_numpy_loads(monkeypatch, machine, initial_value, expected):
    monkeypatch.setenv("OPENBLAS_CORETYPE", initial_value)
    if not initial_value:
        monkeypatch.delenv("OPENBLAS_CORETYPE")
    script = f"""
import os, platform, sys
class ImportHook:
    def find_spec(self, name, *args):
        if name in ("numpy", "cv2"):
            sys.exit(print(os.environ.get("OPENBLAS_CORETYPE")))
platform.machine = lambda: {machine!r}
sys.meta_path.insert(0, ImportHook())
import lotrack
"""
    assert run_python(script) == expected
