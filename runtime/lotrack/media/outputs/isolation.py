"""Keeps a live run going when one of its output files fails or stalls."""

import queue
import threading
from contextlib import suppress
from time import monotonic
from typing import Callable, Optional

from ...console import print_message, start_thread
from ...errors import LoTrackError
from ..base import Frame, Results, SourceInfo
from .base import Output

RETRY_INTERVAL = 5.0  # seconds
CLOSE_TIMEOUT = 5.0  # seconds
POLL_INTERVAL = 0.05  # seconds


class IsolatedOutput(Output):
    """While `source` is live, `output` can neither block nor end the run. The frames that it misses are counted.

    In flight, tracking and MAVLink matter more than a file. `close` raises the first failure, so that the exit status
    still reports it.

    Args:
        name: The output's name, for messages.
        output: Written on a background thread, unless its `max_queued_frames` is 0.
        source: The source of the frames.
        ignore_broken_pipe: Treat a reader that exits as a failure of this output, and not as the end of the run.
    """

    def __init__(self, name: str, output: Output, source: SourceInfo, ignore_broken_pipe: bool = False) -> None:
        self._name = name
        self._output = output
        self._source = source
        self._ignore_broken_pipe = ignore_broken_pipe
        self._queue: "queue.Queue[Callable[[], None]]" = queue.Queue(output.max_queued_frames)
        self._thread: Optional[threading.Thread] = None
        self._is_closed = False
        self._first_error: Optional[LoTrackError] = None
        self._retry_time: Optional[float] = None  # on the monotonic clock; None unless the output has failed
        # Frames, counted separately because different threads count them.
        self._overflow_count = 0
        self._failed_count = 0

    def write(self, frame: Frame, results: Results) -> None:
        if not self._source.is_live:
            self._output.write(frame, results)
            return
        write_frame = self._output.prepare_write(frame, results)
        if not self._output.max_queued_frames:
            self._attempt_write(write_frame)
            return
        self._thread = self._thread or start_thread(self._process_queue, "output")
        try:
            self._queue.put_nowait(write_frame)
        except queue.Full:
            if not self._overflow_count:
                print_message(f"{self._name}: writing is not keeping up; dropping frames")
            self._overflow_count += 1

    def close(self) -> None:
        self._is_closed = True
        if self._thread:
            self._thread.join(CLOSE_TIMEOUT)
            if self._thread.is_alive():
                self._output.abort()
                self._overflow_count += self._queue.qsize()
                self._first_error = self._first_error or LoTrackError(f"{self._name}: writing timed out")
        else:
            self._output.close()
        if self._overflow_count or self._failed_count:
            print_message(f"{self._name}: {self._overflow_count + self._failed_count} frames dropped")
        if self._first_error:
            raise self._first_error

    def _process_queue(self) -> None:
        while not (self._is_closed and self._queue.empty()):
            with suppress(queue.Empty):
                self._attempt_write(self._queue.get(timeout=POLL_INTERVAL))
        try:
            self._output.close()
        except (LoTrackError, OSError) as error:
            self._first_error = self._first_error or self._convert_error(error)

    def _attempt_write(self, write_frame: Callable[[], None]) -> None:
        if self._retry_time is not None and monotonic() < self._retry_time:
            self._failed_count += 1
            return
        try:
            write_frame()
        except (LoTrackError, OSError) as error:
            if isinstance(error, BrokenPipeError) and not (self._ignore_broken_pipe or self._thread):
                raise
            self._handle_failure(self._convert_error(error))
            return
        # An encoder reports a failure some frames late, so one successful write proves nothing.
        if self._retry_time is not None and monotonic() > self._retry_time + RETRY_INTERVAL:
            print_message(f"{self._name}: writing again")
            self._retry_time = None

    def _handle_failure(self, error: LoTrackError) -> None:
        if self._retry_time is None:
            print_message(f"{error}; this output has stopped, and tracking continues")
        self._first_error = self._first_error or error
        self._failed_count += 1
        with suppress(LoTrackError, OSError):
            self._output.reset()
        self._retry_time = monotonic() + RETRY_INTERVAL

    def _convert_error(self, error: Exception) -> LoTrackError:
        if isinstance(error, LoTrackError):
            return error
        return LoTrackError(f"{self._name}: {getattr(error, 'strerror', None) or error}")
