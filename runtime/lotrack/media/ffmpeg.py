"""Runs the FFmpeg binary that imageio-ffmpeg ships: version 4.2 on Python 3.6, a current version elsewhere."""

import os
import re
import subprocess
from functools import lru_cache
from typing import Any, List, NamedTuple, Sequence

from ..errors import LoTrackError
from .process import Process, start_child_process

ENVIRONMENT = {
    "GCONV_PATH": "",  # the static 4.2 build crashes on MPEG-TS if it finds the system's gconv module cache
    "AV_LOG_FORCE_NOCOLOR": "1",
}


class FfmpegBinary(NamedTuple):
    path: str
    version: float  # major.minor; infinity for a development build, which has no version number

    @property
    def timestamp_options(self) -> List[str]:
        """Output options that pass every frame through with its own timestamp."""
        return ["-vsync" if self.version < 5.1 else "-fps_mode", "passthrough", "-enc_time_base", "1/90000"]

    @property
    def low_latency_options(self) -> List[str]:
        """Output options that prevent frames from queueing in memory."""
        return ["-flush_packets", "1", *(["-thread_queue_size", "1"] if self.version >= 6 else [])]


@lru_cache(1)
def find_binary() -> FfmpegBinary:
    import imageio_ffmpeg

    try:
        path = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise LoTrackError(str(error)) from error
    # A version in the file name saves running `ffmpeg -version`.
    match = re.search(r"-v(\d+\.\d+)", os.path.basename(path))
    match = match or re.match(r"n?(\d+\.\d+)", imageio_ffmpeg.get_ffmpeg_version())
    return FfmpegBinary(path, float(match.group(1) if match else "inf"))


def start_process(
    input_options: Sequence[str], output_options: Sequence[str], log_level: str, **popen_options: Any
) -> Process:
    """Start FFmpeg with its log on the `stderr` pipe. It neither duplicates nor drops frames."""
    binary = find_binary()
    command = [binary.path, "-hide_banner", "-nostats", "-nostdin", "-loglevel", f"repeat+level+{log_level}"]
    command += ["-filter_threads", "1", *input_options]
    command += [*binary.timestamp_options, *binary.low_latency_options, *output_options]
    return start_child_process(command, ENVIRONMENT, stderr=subprocess.PIPE, **popen_options)


def strip_log_prefix(line: str) -> str:
    """Return a log line's message, without the component and level tags or the final period."""
    return re.sub(r"^(\[[^]]*\] )+", "", line).strip().rstrip(".")
