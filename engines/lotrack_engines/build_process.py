"""Builds each plan in a child process.

In TensorRT 8.0 to 8.5, the Python bindings' parser and network keep each other alive, so a builder's memory is released
only when its process exits. A child process also isolates a builder crash.

The parent writes one pickled `BuildRequest` to the child's stdin. The child writes pickled `(message type, value)`
pairs to a dedicated pipe, because TensorRT and its libraries may print to stdout.
"""

import ctypes
import logging
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from typing import IO, Any, Iterator, NamedTuple, Tuple

from .spec import EngineError, EngineSpec, logger
from .tensorrt_api import TensorRtApi

# Arguments: the parent's PID, the message pipe's descriptor, and the parent's `sys.path`. Unlike `multiprocessing`,
# this neither forks an initialized CUDA driver nor imports the application's main module again.
CHILD_SCRIPT = f"""
import sys
sys.path[:] = sys.argv[3:]
from {__name__} import run_child
run_child(int(sys.argv[1]), int(sys.argv[2]))
"""
STDERR_DESCRIPTOR = 2
PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>


class BuildRequest(NamedTuple):
    module_name: str  # of TensorRT
    tensorrt_version: str  # that the parent will load the plan with
    spec: EngineSpec
    precision: str


class ChildUnavailableError(Exception):
    """A child process cannot be started with the parent's TensorRT."""


def build_plan_in_subprocess(api: TensorRtApi, spec: EngineSpec, precision: str) -> bytes:
    """Return `api.build_plan(spec, precision)`, computed in a child process.

    If no child can import the same TensorRT, as with an embedded interpreter, log a warning and build in this process.

    Raises:
        EngineError: The build failed, or the child process died during it.
    """
    try:
        return _request_build(BuildRequest(api.module_name, api.version, spec, precision))
    except ChildUnavailableError as error:
        logger.warning("Building %s in this process, which may retain the builder's memory: %s.", spec.name, error)
    return api.build_plan(spec, precision)


def _request_build(request: BuildRequest) -> bytes:
    has_started = False
    process, pipe = _start_child()
    with process, pipe:
        try:
            assert process.stdin
            with suppress(BrokenPipeError):  # the child has already exited, which is reported below
                process.stdin.write(pickle.dumps(request))
            for message_type, value in _read_messages(pipe):
                if message_type == "started":
                    has_started = True
                elif message_type == "log":
                    logger.log(*value)
                elif message_type == "plan":
                    return bytes(value)
                else:
                    raise EngineError(value) if has_started else ChildUnavailableError(value)
            description = _describe_exit(process.wait())
            raise EngineError(description) if has_started else ChildUnavailableError(description)
        finally:
            process.kill()


def _start_child() -> Tuple["subprocess.Popen[bytes]", IO[bytes]]:
    """Return the child process and the read end of its message pipe. The caller closes both."""
    if not sys.executable or getattr(sys, "frozen", False):
        raise ChildUnavailableError("sys.executable is not a Python interpreter")
    read_descriptor, write_descriptor = os.pipe()
    try:
        process = subprocess.Popen(
            [sys.executable, "-c", CHILD_SCRIPT, str(os.getpid()), str(write_descriptor), *map(str, sys.path)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=STDERR_DESCRIPTOR,  # the parent's stdout carries results
            pass_fds=[write_descriptor],
            start_new_session=True,  # Ctrl-C reaches only the parent, which then kills the child
        )
    except OSError as error:
        os.close(read_descriptor)
        raise ChildUnavailableError(f"cannot start {sys.executable}: {error.strerror}") from error
    finally:
        os.close(write_descriptor)
    return process, os.fdopen(read_descriptor, "rb")


def _read_messages(pipe: IO[bytes]) -> Iterator[Tuple[str, Any]]:
    with suppress(EOFError, pickle.UnpicklingError):  # the child exited, possibly in the middle of a message
        while True:
            yield pickle.load(pipe)


def _describe_exit(return_code: int) -> str:
    if return_code >= 0:
        return f"the build process exited with status {return_code}"
    hint = "; the system may be out of memory" if -return_code == signal.SIGKILL else ""
    return f"the build process was killed by signal {-return_code}{hint}"


def run_child(parent_pid: int, pipe_descriptor: int) -> None:
    """Serve one `BuildRequest`. This is the entry point of the child process, and does not return."""
    _exit_with_parent(parent_pid)
    pipe = os.fdopen(pipe_descriptor, "wb")

    def send_message(message_type: str, value: Any = None) -> None:
        pipe.write(pickle.dumps((message_type, value)))
        pipe.flush()

    class ForwardingHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send_message("log", (record.levelno, record.getMessage()))

    logger.addHandler(ForwardingHandler())
    request: BuildRequest = pickle.load(sys.stdin.buffer)
    try:
        api = TensorRtApi(import_module(request.module_name))
        if api.version != request.tensorrt_version:
            raise EngineError(f"a child process imports TensorRT {api.version}, not {request.tensorrt_version}")
        send_message("started")
        send_message("plan", api.build_plan(request.spec, request.precision))
    except EngineError as error:
        send_message("error", str(error))
    except Exception as error:
        send_message("error", f"{type(error).__name__} in the build process: {' '.join(str(error).split())}")
    os._exit(0)  # skip the interpreter's shutdown, which would destroy the leaked TensorRT objects in any order


def _exit_with_parent(parent_pid: int) -> None:
    """Have Linux kill this process when its parent dies, so that no build continues outside the build lock."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:  # the parent died before the call above
        os._exit(1)
