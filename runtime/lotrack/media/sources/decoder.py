"""Decodes video with FFmpeg as a player displays it: rotated upright, with square pixels, in presentation order.

Pixels arrive on a socket. The showinfo filter logs each frame's timestamp and pixel format just before its pixels.
"""

import os
import queue
import re
import socket
import subprocess
from contextlib import ExitStack
from time import monotonic
from typing import Any, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from ...console import start_thread
from ...errors import InputError, LoTrackError
from ...image.frame import MAX_FRAME_SIDE
from .. import ffmpeg
from ..process import Watchdog, create_frame_sockets
from .base import PipeFactory, Source, TimedImage, validate_frame_size
from .ffmpeg_log import FfmpegLogParser, FrameInfo, LogError, LogEvent
from .resize import FrameResizer

# FFmpeg's name -> the shape and dtype of one pixel
PIXEL_FORMATS = {"bgr24": ((3,), np.uint8), "gray": ((), np.uint8), "gray16le": ((), np.uint16)}
# The second scaler converts the pixel format. A single scaler that does both takes up to three times as long.
SQUARE_PIXEL_FILTER = "scale=w='round(iw*max(sar,1))':h='round(ih/min(sar,1))',scale"
MAX_PIXEL_COUNT = (MAX_FRAME_SIDE + 64) ** 2  # allows for a codec's padding
MIN_FRAME_INTERVAL = 0.0002  # seconds
MAX_FILE_JITTER = 1.0  # seconds; a larger backward step in a file's timestamps is a join between recordings
# With the null output beside it, a failure of the copy does not end decoding.
COPY_OPTIONS = (
    "-map 0:v:0 -c copy -f tee [f=mpegts:onfail=ignore:flush_packets=1:max_delay=0]pipe:{descriptor}|[f=null]-"
)
# The first packet of an RTSP stream with B-frames may have no presentation time, which the muxer rejects.
MISSING_PTS_OPTIONS = ["-bsf:v", r"setts=pts=if(eq(PTS\,NOPTS)\,DTS\,PTS):dts=DTS"]
MIN_SETTS_VERSION = 5.0  # of FFmpeg

OVERSIZED_FRAME_PATTERN = re.compile(r"Picture size (\d+)x(\d+) (?:exceeds|is invalid)")


class DecodeError(NamedTuple):
    time: float  # seconds; earlier frames are not affected
    message: str


class FfmpegDecoder(Source):
    """One FFmpeg process, which starts decoding on construction.

    Args:
        name: The source's name, for messages.
        input_options: FFmpeg's input options, including `-i`.
        filters: Video filters that run before the conversion to square pixels.
        stdin: FFmpeg's standard input, as for `subprocess.Popen`.
        stream_index: The input stream to decode; None lets FFmpeg select it.
        open_copy_pipe: Returns a pipe that gets the compressed video as MPEG-TS.

    Attributes:
        first_frame_timeout: Seconds to wait for the first frame; None waits indefinitely.
        frame_timeout: The same for each later frame.
        decode_errors: The errors that damaged the video, unless it is live. Decoding continues past them.
    """

    def __init__(
        self,
        name: str,
        input_options: Sequence[str],
        filters: Sequence[str] = (),
        stdin: Any = subprocess.DEVNULL,
        stream_index: Optional[int] = None,
        open_copy_pipe: Optional[PipeFactory] = None,
    ) -> None:
        self.name = name
        self.first_frame_timeout: Optional[float] = None
        self.frame_timeout: Optional[float] = None
        self.is_interlaced = False
        self.has_seen_keyframe = False
        self.log = FfmpegLogParser(is_seeking="-ss" in input_options)
        self.decode_errors: List[DecodeError] = []
        self._time_offset = 0.0  # added to the source's timestamps since they last stepped backward
        self._events: "queue.Queue[Optional[LogEvent]]" = queue.Queue()  # None marks the end of the log

        pixel_format_filter = "format=" + "|".join(PIXEL_FORMATS)
        filter_chain = [*filters, SQUARE_PIXEL_FILTER, pixel_format_filter, "settb=AVTB", "showinfo=checksum=0"]
        output_options = ["-an", "-sn", "-dn", "-map_metadata", "-1", "-map_chapters", "-1"]
        if stream_index is not None:
            output_options += ["-map", f"0:{stream_index}"]
        output_options += ["-vf", ",".join(filter_chain), "-threads", "1", "-avioflags", "direct"]
        output_options += ["-f", "rawvideo", "pipe:1"]
        input_options = ["-max_pixels", str(MAX_PIXEL_COUNT), *input_options]
        self._frame_socket, child_socket = create_frame_sockets()
        copy_descriptors = [open_copy_pipe()] if open_copy_pipe else []
        with child_socket, ExitStack() as stack:
            for descriptor in copy_descriptors:
                stack.callback(os.close, descriptor)
                if ffmpeg.find_binary().version >= MIN_SETTS_VERSION:
                    output_options += MISSING_PTS_OPTIONS
                output_options += COPY_OPTIONS.format(descriptor=descriptor).split()
            self._process = ffmpeg.start_process(
                input_options, output_options, "info", stdin=stdin, stdout=child_socket, pass_fds=copy_descriptors
            )
        self._watchdog = Watchdog(self._process)
        start_thread(self._read_log, "decoder log")

    def read_frames(self) -> Iterator[TimedImage]:
        first_frame: Optional[FrameInfo] = None  # FFmpeg stretches later frames to this size and pixel format
        resizer = FrameResizer(self.name)
        time = 0.0
        first_error = ""
        with self._frame_socket:
            for event in self._receive_events():
                if isinstance(event, LogError):
                    first_error = first_error or event.message
                    self._handle_error(event, time, is_before_first_frame=first_frame is None)
                    continue
                if first_frame is None:
                    first_frame, time = event, self._handle_first_frame(event)
                else:
                    time = self._compute_next_time(time, event.time)
                self.has_seen_keyframe |= event.is_keyframe
                image = self._receive_image(first_frame)
                if image is None:
                    break
                yield resizer.fit_image(image, (event.width, event.height)), time
        status = self._process.wait()
        self._watchdog.stop_process()
        exit_error = f"FFmpeg exited with status {status}" if status else ""
        if first_frame is None and (first_error or exit_error):
            raise InputError(f"{self.name}: no readable video: {first_error or exit_error}")
        if exit_error:
            self.decode_errors.append(DecodeError(time, exit_error))

    def close(self) -> None:
        self._watchdog.stop_process()

    def _handle_error(self, error: LogError, time: float, is_before_first_frame: bool) -> None:
        if is_before_first_frame:
            size_match = OVERSIZED_FRAME_PATTERN.search(error.message)
            if size_match:
                validate_frame_size(self.name, *map(int, size_match.groups()))
            if error.is_expected_at_start:
                return
        error_time = max(time, error.packet_time or 0.0)
        if not self.is_live and not (self.decode_errors and self.decode_errors[-1].time == error_time):
            self.decode_errors.append(DecodeError(error_time, error.message))

    def _handle_first_frame(self, frame_info: FrameInfo) -> float:
        """Record the stream's properties, and return the first frame's time."""
        validate_frame_size(self.name, frame_info.width, frame_info.height)
        self.frame_rate, self.is_interlaced = self.log.frame_rate, frame_info.is_interlaced
        timestamp = frame_info.time or 0.0
        # These formats have no timestamps, and those that FFmpeg generates do not start at 0.
        if self.log.container == "avi" or self.log.is_raw_stream:
            self._time_offset = -timestamp
        return timestamp + self._time_offset

    def _compute_next_time(self, previous_time: float, timestamp: Optional[float]) -> float:
        """Return a time after `previous_time`, even if `timestamp` is missing, repeats or has restarted."""
        if timestamp is None:
            return previous_time + 1 / self.frame_rate
        backward_step = previous_time - (timestamp + self._time_offset)
        if backward_step > (-MIN_FRAME_INTERVAL if self.is_live else MAX_FILE_JITTER):
            self._time_offset += backward_step + 1 / self.frame_rate
        return max(timestamp + self._time_offset, previous_time + MIN_FRAME_INTERVAL)

    def _receive_events(self) -> Iterator[LogEvent]:
        """Yield events until the log ends. Only a frame resets the timeout; an error does not."""
        timeout, start_time = self.first_frame_timeout, monotonic()
        while True:
            try:
                event = self._events.get(timeout=timeout and max(start_time + timeout - monotonic(), 0))
            except queue.Empty:
                raise LoTrackError(f"{self.name}: no frame for {timeout:g} s") from None
            if event is None:
                return
            yield event
            if isinstance(event, FrameInfo):
                timeout, start_time = self.frame_timeout, monotonic()

    def _receive_image(self, frame_info: FrameInfo) -> Optional[np.ndarray]:
        """Return a new image, or None if FFmpeg closed the socket before sending all of it."""
        pixel_shape, dtype = PIXEL_FORMATS[frame_info.pixel_format]
        image: np.ndarray = np.empty((frame_info.height, frame_info.width, *pixel_shape), dtype)
        remaining = image.data.cast("B")
        while remaining:
            byte_count = self._frame_socket.recv_into(remaining, 0, socket.MSG_WAITALL)
            if not byte_count:
                return None
            remaining = remaining[byte_count:]
        return image

    def _read_log(self) -> None:
        with self._process.stderr as lines:
            for event in self.log.parse_lines(line.decode(errors="replace") for line in lines):
                self._events.put(event)
        self._events.put(None)
