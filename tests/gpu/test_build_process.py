"""Engines are built in a child process."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import JETPACK_4_6_TENSORRT, load_demo_sequence, run_tracker

from lotrack.backends.tensorrt import make_engine_spec
from lotrack.manifest import load_manifest
from lotrack_engines import EngineError, TensorRtApi
from lotrack_engines.build_process import build_plan_in_subprocess

MANIFEST = load_manifest()
SPEC = make_engine_spec(MANIFEST, MANIFEST.programs["search"][0].graph)

# The `tensorrt` module that a child process imports. The CUDA runtime makes the primary context current by itself.
CHILD_MODULE_SOURCE = """
import os, signal, sys, time
from fake_cuda import FakeGpu
from fake_tensorrt import InjectedFaults, make_fake_tensorrt
gpu, faults = FakeGpu(), InjectedFaults()
gpu.context_stack.append("primary context")
faults.should_build_fail = lambda plan: {build_hook}
sys.modules["tensorrt"] = make_fake_tensorrt({version!r}, gpu, faults)
"""


@pytest.fixture
def harness(install_fake_gpu):
    return install_fake_gpu(JETPACK_4_6_TENSORRT, build_in_subprocess=True)


@pytest.fixture
def write_child_module(monkeypatch, tmp_path):
    """Return a function that writes the child's `tensorrt`. A build fails if the expression `build_hook` is true."""
    monkeypatch.syspath_prepend(str(tmp_path))

    def write_module(build_hook="False", version=JETPACK_4_6_TENSORRT):
        (tmp_path / "tensorrt.py").write_text(CHILD_MODULE_SOURCE.format(build_hook=build_hook, version=version))

    return write_module


def build_plan():
    return pickle.loads(build_plan_in_subprocess(TensorRtApi(sys.modules["tensorrt"]), SPEC, "FP16"))


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_tracker_process_creates_no_builder(harness, write_child_module, capfd):
    write_child_module(build_hook="print('library output', flush=True)")
    harness.faults.failing_calls.add("Builder")
    assert run_tracker(load_demo_sequence(12), "tensorrt") == run_tracker(load_demo_sequence(12), "cpu")
    stdout, stderr = capfd.readouterr()
    assert stdout == "" and stderr.count("library output") == len(MANIFEST.graphs)


def test_child_log_messages_are_forwarded(harness, write_child_module, caplog):
    write_child_module(build_hook="'CUBLAS' not in plan.tactic_sources")
    assert build_plan().tactic_sources == {"CUBLAS", "CUBLAS_LT"}
    (message,) = caplog.messages
    assert message.startswith(f"Retrying the build of {SPEC.name}")


@pytest.mark.parametrize(
    "build_hook, expected_message",
    [
        ("True", "TensorRT cannot build the engine (Could not find any implementation for node)"),
        ("1 // 0", "ZeroDivisionError in the build process"),
        ("os._exit(3)", "the build process exited with status 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed by signal 9; the system may be out of memory"),
    ],
)
def test_child_failure_is_an_engine_error(harness, write_child_module, capfd, build_hook, expected_message):
    write_child_module(build_hook)
    with pytest.raises(EngineError) as error_info:
        build_plan()
    assert expected_message in str(error_info.value)
    assert not harness.pop_built_plans() and "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "executable, expected_reason",
    [
        (sys.executable, f"imports TensorRT 8.0.1.6, not {JETPACK_4_6_TENSORRT}"),
        ("", "not a Python interpreter"),
        ("/nonexistent/python", "cannot start /nonexistent/python"),
        ("false", "exited with status 1"),
    ],
    ids=["other-version", "embedded", "missing", "not-python"],
)
def test_build_falls_back_to_this_process(
    harness, write_child_module, monkeypatch, caplog, executable, expected_reason
):
    write_child_module(version="8.0.1.6")
    monkeypatch.setattr(sys, "executable", executable)
    harness.gpu.context_stack.append("primary context")
    assert [build_plan()] == harness.pop_built_plans()
    (message,) = caplog.messages
    assert "in this process" in message and expected_reason in message


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc and prctl")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_child_exits_with_parent(write_child_module, tmp_path, signal_number):
    write_child_module(build_hook="print(os.getpid(), flush=True) or time.sleep(120)")
    script = f"""
import signal, sys
sys.path[:] = {sys.path!r}
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
import tensorrt
from test_build_process import build_plan
build_plan()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        child_pid = int(parent.stderr.readline())
        os.kill(parent.pid, signal_number)
        parent.wait(timeout=30)
    deadline = time.monotonic() + 30
    while is_running(child_pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)
