"""Runs GStreamer pipelines, the only interface to a Jetson's CSI cameras and hardware codecs.

A pipeline runs in a gst-launch-1.0 process, which can be killed if it hangs and needs no special build of OpenCV.
"""

import re
import shlex
import shutil
import socket
import subprocess
from typing import Callable, Dict, List, Optional, Sequence

from ..console import start_thread
from ..errors import InputError
from ..system import GST_LAUNCH, is_jetson
from .process import Watchdog, start_child_process

NVMM_TO_I420 = "nvvidconv ! video/x-raw,format=I420"  # copies frames from the Jetson's hardware buffers
ERROR_PATTERN = re.compile(
    r"(?:ERROR: from element \S+|WARNING: erroneous pipeline:|ERROR:"
    r"|Error generated\.(?: \S+, \w+:\d+)?"  # nvarguscamerasrc prints its errors itself, and then exits with status 0
    r") (.*)"
)
NVIDIA_ELEMENT_PATTERN = re.compile(r"(^|!)\s*nv\w+")
X11_ELEMENT_PATTERN = re.compile(r"(^|!)\s*(ximagesrc|(xv?|gl)imagesink|autovideosink|nveglglessink|nv3dsink)\b")
LOG_TIMEOUT = 1.0  # seconds to wait for the log of an exiting process
STOP_GRACE_PERIOD = 2  # seconds; users report that nvargus-daemon keeps the camera of a pipeline that was killed


def has_hardware_codecs() -> bool:
    """Return True on a Jetson with GStreamer. Every Jetson has a decoder, and most have an encoder."""
    return is_jetson() and bool(shutil.which(GST_LAUNCH))


def make_csi_pipeline(sensor_id: int) -> str:
    caps = "video/x-raw(memory:NVMM),width=1280,height=720,format=NV12,framerate=30/1"
    return f"nvarguscamerasrc sensor-id={sensor_id} ! {caps} ! {NVMM_TO_I420}"


def split_pipeline(pipeline: str) -> List[str]:
    """Split a pipeline description into arguments, without the final appsink of one written for OpenCV."""
    try:
        return shlex.split(re.sub(r"!\s*appsink\b[^!]*$", "", pipeline))
    except ValueError as error:
        raise InputError(f"the pipeline: {error}") from None


def _make_environment(pipeline: str) -> Dict[str, Optional[str]]:
    environment: Dict[str, Optional[str]] = {"LC_ALL": "C.UTF-8", "LANGUAGE": "C"}  # the log is parsed in English
    # Users report that NVIDIA's elements fail when DISPLAY names an X server without EGL, as under `ssh -X`.
    if NVIDIA_ELEMENT_PATTERN.search(pipeline) and not X11_ELEMENT_PATTERN.search(pipeline):
        environment["DISPLAY"] = None
    return environment


class GstLaunchProcess:
    """A running pipeline.

    Args:
        arguments: The pipeline description, split into arguments.
        frame_socket: Inherited by the child under the same descriptor number. The caller closes its own copy.
        on_live: Called on the log thread if GStreamer reports that the pipeline is live.
        pass_fds: Further descriptors that the child inherits.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        frame_socket: socket.socket,
        on_live: Callable[[], None] = lambda: None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._first_error = ""
        self._on_live = on_live
        self._process = start_child_process(
            [GST_LAUNCH, *arguments],
            _make_environment(" ".join(arguments)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[frame_socket.fileno(), *pass_fds],
        )
        self._watchdog = Watchdog(self._process, STOP_GRACE_PERIOD)
        self._log_thread = start_thread(self._read_log, "pipeline log")

    def wait_for_error(self) -> str:
        """Return the cause of failure, or "" if there is none. Call it when the process is expected to exit."""
        self._log_thread.join(LOG_TIMEOUT)
        status = self._process.poll()
        return self._first_error or (f"{GST_LAUNCH} exited with status {status}" if status else "")

    def close(self) -> None:
        self._watchdog.stop_process()

    def _read_log(self) -> None:
        with self._process.stdout as log:
            for line in (raw_line.decode(errors="replace") for raw_line in log):
                if line.startswith("Pipeline is live"):
                    self._on_live()
                match = ERROR_PATTERN.match(line)
                if match and not self._first_error:
                    self._first_error = match.group(1).rstrip(".")
        self._process.wait()
