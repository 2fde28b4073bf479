"""Records a source's video, copied or encoded, and the rows."""

import os
import queue
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import List, Optional

from ...camera_model import PinholeCamera
from ...console import print_message, start_thread
from ...errors import LoTrackError
from ..base import Frame, Results, SourceInfo
from ..outputs import Output
from ..outputs.text import TEXT_FORMATS, format_rows
from .encoder import RecordingEncoder
from .segment_writer import RETRY_INTERVAL, STALL_TIMEOUT, SegmentWriter
from .storage import StorageUsage
from .transport_stream import TransportStreamSplitter

MAX_QUEUED_FRAMES = 8  # for the encoder
READ_SIZE = 1 << 16  # bytes
# Durations in seconds.
KEYFRAME_TIMEOUT = 12.0  # a copied stream without a keyframe for this long is encoded instead
COPY_TIMEOUT = 1.0  # likewise if frames arrive for this long without any copied data
POLL_INTERVAL = 0.1
CLOSE_TIMEOUT = 2.0


class Recorder(Output):
    """Records from construction. No method raises because of the disk, and with a live source only `close` blocks.

    Args:
        directory: Created if it is missing. It may be unavailable at first.
        source: The source of the frames.
        camera_model: Adds angles to the rows.
        min_free_size: Recording stops while the file system has fewer free bytes.

    Attributes:
        is_enabled: Whether recording is requested.
    """

    def __init__(
        self, directory: str, source: SourceInfo, camera_model: Optional[PinholeCamera], min_free_size: int
    ) -> None:
        self.is_enabled = True
        self._name = directory
        self._source = source
        self._camera_model = camera_model
        self._start_time = monotonic()
        self._last_video_time = -KEYFRAME_TIMEOUT
        self._copy_expiry_time = 0.0  # frames are encoded after this monotonic time
        self._uncopied_frame_time: Optional[float] = None  # of the first frame since the last copied data
        self._dropped_frame_count = 0
        self._encoder_error: Optional[str] = None
        self._encoder_activity_time = monotonic()
        self._frames: "queue.Queue[Frame]" = queue.Queue(MAX_QUEUED_FRAMES)
        self._is_closed = False
        self._pipe_threads: List[threading.Thread] = []
        self._writer = SegmentWriter(Path(directory), min_free_size)
        self._encoder = RecordingEncoder(directory, source, partial(self._open_pipe, is_copy=False))
        self._encoder_thread = start_thread(self._encode_frames, "recording encoder")

    @property
    def error(self) -> Optional[str]:
        """The reason why a requested recording is not being written, or None."""
        if not self.is_enabled:
            return None
        is_encoder_stalled = monotonic() - self._encoder_activity_time > STALL_TIMEOUT
        return self._writer.error or ("encoder stalled" if is_encoder_stalled else self._encoder_error)

    @property
    def is_recording(self) -> bool:
        has_recent_video = monotonic() - self._last_video_time < RETRY_INTERVAL
        return self.is_enabled and self._writer.has_segment and has_recent_video and not self.error

    @property
    def recording_duration(self) -> float:
        """Seconds since recording was requested, or 0 if nothing is being recorded."""
        return monotonic() - self._start_time if self.is_recording else 0.0

    @property
    def storage(self) -> Optional[StorageUsage]:
        return self._writer.storage

    def start_recording(self) -> None:
        """Start a new segment at the next keyframe, unless recording is already enabled."""
        if not self.is_enabled:
            self._writer.submit_item(None)
            self._start_time, self.is_enabled = monotonic(), True

    def stop_recording(self) -> None:
        self.is_enabled = False
        self._writer.submit_item(None)

    def open_copy_pipe(self) -> int:
        """Return a descriptor to which one connection writes its compressed video as MPEG-TS. The caller closes it."""
        self._copy_expiry_time, self._uncopied_frame_time = monotonic() + KEYFRAME_TIMEOUT, None
        return self._open_pipe(is_copy=True)

    def write(self, frame: Frame, results: Results) -> None:
        uncopied_frame_time = self._uncopied_frame_time
        if uncopied_frame_time is None:
            self._uncopied_frame_time = monotonic()
        elif monotonic() - uncopied_frame_time > COPY_TIMEOUT:  # FFmpeg keeps the pipe of a failed copy open
            self._copy_expiry_time = 0.0
        if not self.is_enabled:
            return
        if results:
            self._writer.submit_item(format_rows(TEXT_FORMATS["jsonl"], frame, results, self._camera_model).encode())
        if self._needs_encoder():
            try:
                self._frames.put(frame, block=not self._source.is_live)
            except queue.Full:
                if not self._dropped_frame_count:
                    print_message(f"{self._name}: the encoder is not keeping up; dropping frames")
                self._dropped_frame_count += 1

    def close(self) -> None:
        self._is_closed = True
        self._encoder_thread.join(CLOSE_TIMEOUT)
        for thread in self._pipe_threads:
            thread.join(POLL_INTERVAL)
        self._writer.close()
        if self._dropped_frame_count:
            print_message(f"{self._name}: {self._dropped_frame_count} frames dropped")
        if self._writer.dropped_size:
            print_message(f"{self._name}: {self._writer.dropped_size} bytes dropped")

    def _needs_encoder(self) -> bool:
        return self.is_enabled and monotonic() >= self._copy_expiry_time

    def _open_pipe(self, is_copy: bool) -> int:
        read_descriptor, write_descriptor = os.pipe()
        thread = start_thread(partial(self._read_pipe, read_descriptor, is_copy), "recording input")
        self._pipe_threads = [*filter(threading.Thread.is_alive, self._pipe_threads), thread]
        return write_descriptor

    def _read_pipe(self, descriptor: int, is_copy: bool) -> None:
        """Drain the pipe without ever waiting for the disk, because a full pipe would block the decoder."""
        splitter = TransportStreamSplitter()
        with open(descriptor, "rb", 0) as pipe:
            for data in iter(partial(pipe.read, READ_SIZE), b""):
                if is_copy:
                    self._uncopied_frame_time = None
                for chunk in splitter.split_data(data):
                    if not splitter.is_supported:
                        self._copy_expiry_time = 0.0
                        continue
                    if chunk.file_header:
                        self._encoder_error = None
                        if is_copy:
                            self._copy_expiry_time = monotonic() + KEYFRAME_TIMEOUT
                    if self.is_enabled:
                        self._last_video_time = monotonic()
                        self._writer.submit_item(chunk)

    def _encode_frames(self) -> None:
        retry_time = 0.0
        while not (self._is_closed and self._frames.empty()):
            frame, self._encoder_activity_time = None, monotonic()
            with suppress(queue.Empty):
                frame = self._frames.get(timeout=POLL_INTERVAL)
            if not self._needs_encoder():
                self._encoder.stop_process()
            elif frame and monotonic() < retry_time:
                self._dropped_frame_count += 1
            elif frame:
                try:
                    self._encoder.encode_frame(frame)
                except (LoTrackError, OSError) as error:
                    if not self._encoder_error:
                        print_message(f"{error}; restarting the encoder")
                    self._encoder_error, retry_time = "encoder failed", monotonic() + RETRY_INTERVAL
        self._encoder.stop_process()
