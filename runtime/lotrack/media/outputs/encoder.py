"""Encodes video with FFmpeg. Frames are passed in IVF, the simplest container with a timestamp for each frame."""

import struct
import subprocess
from typing import Sequence

import cv2
import numpy as np

from ...console import start_thread
from ...errors import LoTrackError
from .. import ffmpeg
from ..process import create_frame_sockets

TICKS_PER_SECOND = 90000
# The range and matrix of OpenCV's conversion to I420.
COLOR_OPTIONS = ["-pix_fmt", "yuv420p", "-vf", "setparams=range=tv:colorspace=smpte170m"]


class FfmpegEncoder:
    """One FFmpeg process.

    Args:
        name: The output's name, for messages.
        output_options: FFmpeg's output options, including the destination.
        low_latency: Encode each frame at once. Otherwise FFmpeg buffers the first 20 to measure the frame rate, which a
            file's header needs.
        pass_fds: Descriptors that FFmpeg inherits.
    """

    def __init__(
        self, name: str, output_options: Sequence[str], low_latency: bool = False, pass_fds: Sequence[int] = ()
    ) -> None:
        self._name = name
        self._start_time = 0.0
        self._last_pts = -1  # in ticks since `_start_time`; negative before the first frame
        self._first_error = ""
        input_options = [*(["-fpsprobesize", "0"] if low_latency else []), "-threads", "1", "-f", "ivf", "-i", "pipe:0"]
        child_socket, self._frame_socket = create_frame_sockets()
        with child_socket:
            self._process = ffmpeg.start_process(
                input_options,
                [*COLOR_OPTIONS, *output_options],
                "error",
                stdin=child_socket,
                stdout=subprocess.DEVNULL,
                pass_fds=pass_fds,
            )
        self._log_thread = start_thread(self._read_log, "encoder log")

    def write(self, image: np.ndarray, time: float) -> None:
        """Encode a uint8 BGR image at `time` seconds. All images must have the same, even width and height."""
        file_header = b""
        if self._last_pts < 0:
            self._start_time = time
            height, width = image.shape[:2]
            file_header = struct.pack("<4sHH4sHHIIQ", b"DKIF", 0, 32, b"I420", width, height, TICKS_PER_SECOND, 1, 0)
        self._last_pts = max(round((time - self._start_time) * TICKS_PER_SECOND), self._last_pts + 1)
        planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        try:
            self._frame_socket.sendall(file_header + struct.pack("<IQ", planes.size, self._last_pts))
            self._frame_socket.sendall(planes.data)
        except OSError:
            self.close()  # raises FFmpeg's own error, which is the cause
            raise
        if self._first_error:
            self.close()

    def kill(self) -> None:
        """Stop FFmpeg at once, which makes a blocked `write` or `close` raise. Any thread may call it."""
        self._process.kill()

    def close(self) -> None:
        """Wait until the last frame is written, and raise `LoTrackError` if FFmpeg failed."""
        self._frame_socket.close()
        self._log_thread.join()
        status = self._process.wait()
        if status or self._first_error:
            raise LoTrackError(f"{self._name}: {self._first_error or f'FFmpeg exited with status {status}'}")

    def _read_log(self) -> None:
        with self._process.stderr as log:
            for line in log:
                self._first_error = self._first_error or ffmpeg.strip_log_prefix(line.decode(errors="replace"))
