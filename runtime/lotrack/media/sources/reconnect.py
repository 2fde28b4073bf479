"""Reconnects a camera or stream when it fails, and keeps its times continuous."""

import math
import threading
from time import monotonic
from typing import Callable, Iterator, Optional

from ...console import print_message
from ...errors import InputError, LoTrackError
from .base import PipeFactory, Source, TimedImage
from .resize import FrameResizer

FRAME_TIMEOUT = 3.0  # seconds without a frame after which a connection has failed
FIRST_FRAME_TIMEOUT = 10.0  # seconds; longer, because a new connection waits for a keyframe
RETRY_INTERVAL = 0.5  # seconds


class ReconnectingSource(Source):
    """A source whose times start at 0 and continue across connections, and whose frame size is constant.

    Args:
        name: The source's name, for messages.
        connect: Opens a new connection. One that proves not to be live is read once, like a file.
        reconnect_timeout: Seconds since the last frame after which a failure is raised instead of retried.
            A failure before the first frame is retried only if it is infinite.
    """

    is_live = True

    def __init__(self, name: str, connect: Callable[[], Source], reconnect_timeout: float) -> None:
        self.name = name
        self._connect = connect
        self._reconnect_timeout = reconnect_timeout
        self._connection: Optional[Source] = None
        self._open_copy_pipe: Optional[PipeFactory] = None
        self._connection_lock = threading.Lock()
        self._resizer = FrameResizer(name)
        self._closed = threading.Event()
        self._last_frame_time = 0.0  # on this source's clock
        self._last_arrival_time: Optional[float] = None  # on the monotonic clock

    def read_frames(self) -> Iterator[TimedImage]:
        is_first_attempt = True
        while not self._closed.is_set():
            previous_arrival_time = self._last_arrival_time
            try:
                yield from self._read_connection()
                return
            except (LoTrackError, OSError) as error:
                if not self.is_live or (self._last_arrival_time is None and math.isfinite(self._reconnect_timeout)):
                    raise InputError(str(error)) from error
                if self._last_arrival_time is None:
                    if is_first_attempt and not self._closed.is_set():
                        print_message(f"{error}; waiting for the camera")
                elif monotonic() - self._last_arrival_time >= self._reconnect_timeout:
                    raise LoTrackError(
                        f"{error}; gave up after {self._reconnect_timeout:g} s (see --reconnect)"
                    ) from error
                is_new_outage = self._last_arrival_time != previous_arrival_time
                if is_new_outage and not self._closed.is_set():
                    print_message(f"{error}; reconnecting")
            is_first_attempt = False
            self._closed.wait(RETRY_INTERVAL)

    def enable_stream_copy(self, open_pipe: PipeFactory) -> None:
        self._open_copy_pipe = open_pipe

    def close(self) -> None:
        self._closed.set()
        self._close_connection()

    def _close_connection(self) -> None:
        with self._connection_lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _read_connection(self) -> Iterator[TimedImage]:
        with self._connection_lock:
            if self._closed.is_set():
                return
            connection = self._connection = self._connect()
        if self._open_copy_pipe:
            connection.enable_stream_copy(self._open_copy_pipe)
        time_offset = None
        try:
            for image, timestamp in connection.read_frames():
                now = monotonic()
                elapsed = 0.0 if self._last_arrival_time is None else now - self._last_arrival_time
                if time_offset is None and self._last_arrival_time is not None:
                    print_message(f"{self.name}: reconnected")
                # Timestamps restart with each connection, and jump when the sender restarts.
                expected_time = self._last_frame_time + elapsed
                if time_offset is None or (
                    connection.is_live and timestamp + time_offset > expected_time + FRAME_TIMEOUT
                ):
                    time_offset = expected_time - timestamp
                self.is_live, self.frame_rate = connection.is_live, connection.frame_rate
                self._last_frame_time, self._last_arrival_time = timestamp + time_offset, now
                yield self._resizer.fit_image(image), self._last_frame_time
        finally:
            self._close_connection()
