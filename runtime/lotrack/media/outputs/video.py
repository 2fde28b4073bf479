"""Writes video files. Frames are annotated and encoded on a background thread."""

import os
import struct
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Deque, Optional

from ...console import print_message
from ...errors import LoTrackError
from ..base import Frame, Results, SourceInfo
from .annotate import annotate_frame
from .base import Output
from .encoder import FfmpegEncoder
from .files import OutputFile, create_numbered_file

MAX_PENDING_FRAMES = 3
MAX_QUEUED_FRAMES = 15  # of a live source; covers the startup of the encoder
MIN_RETRY_FREE_SIZE = 16 << 20  # bytes; a new file on a disk with less would soon fail too

H264_OPTIONS = (
    "-c:v libx264 -preset ultrafast -tune zerolatency -crf 23 -x264-params fps={frame_rate}:keyint={keyframe_interval}"
)
VP8_OPTIONS = "-c:v libvpx -deadline realtime -cpu-used 8 -crf 10 -b:v 12M -g {keyframe_interval}"
# Fragmented, so that the file is playable however the process ends.
MP4_OPTIONS = (
    H264_OPTIONS + " -movflags empty_moov+default_base_moof -frag_duration 500000 -video_track_timescale 90000 -f mp4"
)
VIDEO_FORMATS = {  # file extension -> FFmpeg's output options
    "mp4": MP4_OPTIONS,
    "m4v": MP4_OPTIONS,
    "mov": MP4_OPTIONS,
    "mkv": H264_OPTIONS + " -f matroska",
    "webm": VP8_OPTIONS + " -f webm",
}


def truncate_partial_fragment(path: str) -> None:
    """Truncate a fragmented MP4 file, after a failed write, to the end of its last complete fragment."""
    with open(path, "r+b") as file:
        file_size = os.fstat(file.fileno()).st_size
        offset = complete_size = 0
        while offset + 8 <= file_size:
            file.seek(offset)
            atom_size, atom_type = struct.unpack(">I4s", file.read(8))
            offset += max(atom_size, 8)
            if atom_type == b"mdat" and offset <= file_size:
                complete_size = offset
        file.truncate(complete_size or file_size)


class VideoWriter(Output):
    """Writes every frame at its own time. `write` blocks while more than `MAX_PENDING_FRAMES` are pending.

    `format_name` is a key of `VIDEO_FORMATS`. With `annotate=False` the results are not drawn.
    After `reset`, a regular file is continued under the next free numbered name.
    """

    max_queued_frames = MAX_QUEUED_FRAMES

    def __init__(self, file: OutputFile, format_name: str, source: SourceInfo, annotate: bool = True) -> None:
        self._file = self._first_file = file
        self._needs_new_file = False
        self._options = VIDEO_FORMATS[format_name]
        self._source = source
        self._annotate = annotate
        self._encoder: Optional[FfmpegEncoder] = None
        self._executor = ThreadPoolExecutor(1, "video")
        self._pending: "Deque[Future[None]]" = deque()

    def write(self, frame: Frame, results: Results) -> None:
        if self._needs_new_file:
            self._open_next_file()
        self._pending.append(self._executor.submit(self._encode_frame, frame, results if self._annotate else {}))
        if len(self._pending) > MAX_PENDING_FRAMES:
            self._pending.popleft().result()

    def reset(self) -> None:
        """Finish the file now, so that it is playable even after a power loss."""
        self._needs_new_file = True
        self._finish_file()

    def abort(self) -> None:
        encoder = self._encoder
        if encoder:
            encoder.kill()

    def close(self) -> None:
        self._executor.shutdown()
        self._finish_file()

    def _open_next_file(self) -> None:
        if self._first_file.is_regular:
            status = os.fstatvfs(self._first_file.descriptor)
            if status.f_bavail * status.f_frsize < MIN_RETRY_FREE_SIZE:
                raise LoTrackError(f"{self._first_file.name}: disk full")
            self._file = create_numbered_file(self._first_file.path, reserved_paths=())
            print_message(f"{self._first_file.name}: continuing in {self._file.name}")
        self._needs_new_file = False

    def _finish_file(self) -> None:
        futures, self._pending = self._pending, deque()
        wait(futures)
        try:
            if self._encoder:
                self._encoder.close()
        except LoTrackError:
            if self._options == MP4_OPTIONS and self._file.is_regular:
                with suppress(OSError):  # the encoder's error is the one to report
                    truncate_partial_fragment(self._file.descriptor_path)
            raise
        finally:
            if self._file is not self._first_file:  # the caller owns the first file
                self._file.close()
            self._file, self._encoder = self._first_file, None
        for future in futures:
            future.result()

    def _encode_frame(self, frame: Frame, results: Results) -> None:
        self._encoder = self._encoder or self._open_encoder()
        self._encoder.write(annotate_frame(frame.image, results), frame.time)

    def _open_encoder(self) -> FfmpegEncoder:
        self._file.begin_writing()
        frame_rate = self._source.frame_rate
        options = self._options.format(frame_rate=frame_rate, keyframe_interval=round(2 * frame_rate) + 1).split()
        # Not `pipe:`, because the Matroska muxer seeks to write the duration and the index.
        options += ["-y", "file:" + self._file.descriptor_path]
        return FfmpegEncoder(self._file.name, options, pass_fds=[self._file.descriptor])
