"""A GStreamer pipeline as a source."""

import shutil
from typing import Iterator

from ...errors import InputError, LoTrackError
from ...system import GST_LAUNCH
from ..gstreamer import GstLaunchProcess, split_pipeline
from ..process import create_frame_sockets
from .base import TimedImage
from .decoder import FfmpegDecoder
from .reconnect import FIRST_FRAME_TIMEOUT, FRAME_TIMEOUT

PIPELINE_SINK = "! videoconvert ! matroskamux streamable=true ! fdsink sync=false fd={descriptor}"
INPUT_OPTIONS = ["-probesize", "32", "-analyzeduration", "1", "-threads", "1", "-f", "matroska", "-i", "pipe:0"]


class GstreamerSource(FfmpegDecoder):
    """Passes a pipeline's raw frames to FFmpeg in a Matroska stream, so that all sources share one decoder."""

    def __init__(self, name: str, pipeline: str) -> None:
        if not shutil.which(GST_LAUNCH):
            raise InputError(f"{name}: needs {GST_LAUNCH}: install gstreamer1.0-tools and gstreamer1.0-plugins-good")
        arguments = split_pipeline(pipeline)
        self._has_frame_limit = any(argument.startswith("num-buffers") for argument in arguments)
        reader, writer = create_frame_sockets()
        with reader, writer:
            super().__init__(name, INPUT_OPTIONS, stdin=reader)
            self.first_frame_timeout = FIRST_FRAME_TIMEOUT
            arguments += PIPELINE_SINK.format(descriptor=writer.fileno()).split()
            self._pipeline_process = GstLaunchProcess(arguments, writer, on_live=self._mark_live)

    def read_frames(self) -> Iterator[TimedImage]:
        try:
            yield from super().read_frames()
        except InputError:
            self._raise_pipeline_error()  # if the pipeline failed, FFmpeg's error is only a symptom
            raise
        self._raise_pipeline_error()
        if self.is_live and not self._has_frame_limit:
            raise LoTrackError(f"{self.name}: the stream ended")

    def close(self) -> None:
        self._pipeline_process.close()  # first, so that SIGPIPE does not interrupt its shutdown
        super().close()

    def _mark_live(self) -> None:
        self.is_live = True
        self.frame_timeout = FRAME_TIMEOUT

    def _raise_pipeline_error(self) -> None:
        """Raise the pipeline's error, if it has one."""
        message = self._pipeline_process.wait_for_error()
        if message:
            raise InputError(f"{self.name}: {message}")
