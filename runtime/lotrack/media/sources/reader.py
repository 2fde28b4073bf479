"""Reads a source on a background thread, so that decoding and tracking overlap."""

import threading
import time
from collections import deque
from typing import Deque, Iterator, Optional

from ...errors import InputError, LoTrackError
from ..base import Frame
from .base import Source

MAX_QUEUED_FRAMES = 2  # for a source that is not live
IDLE_POLL_INTERVAL = 0.05  # seconds


class FrameReader:
    """Iterates, once, over every frame of a file or the newest frames of a live source.

    The iterator yields None after `IDLE_POLL_INTERVAL` without a frame, so that the caller can do other work. It raises
    a source's error after the frames that preceded it. `close` also closes the source.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.dropped_count = 0
        self._queue: Deque[Frame] = deque()
        self._condition = threading.Condition()
        self._is_finished = False
        self._error: Optional[Exception] = None

    def __iter__(self) -> Iterator[Optional[Frame]]:
        threading.Thread(target=self._read_source, name="source", daemon=True).start()
        first_index = None  # above 0 if a live source dropped frames before the first one was taken
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_finished, IDLE_POLL_INTERVAL)
                if self._is_finished and not self._queue:
                    break
                frame = self._queue.popleft() if self._queue else None
                self._condition.notify_all()
            if frame and first_index is None:
                first_index = frame.index
            yield frame._replace(index=frame.index - first_index) if frame and first_index else frame
        if first_index is None:
            raise self._error or InputError(f"{self.source.name}: no frames")
        if isinstance(self._error, InputError):
            # The results so far are valid, so this is a failed run and not an invalid input.
            raise LoTrackError(str(self._error)) from self._error
        if self._error:
            raise self._error

    def close(self) -> None:
        self._mark_finished()
        self.source.close()

    def _mark_finished(self) -> None:
        with self._condition:
            self._is_finished = True
            self._condition.notify_all()

    def _read_source(self) -> None:
        try:
            for index, (image, timestamp) in enumerate(self.source.read_frames()):
                frame = Frame(index, timestamp, image, time.monotonic(), time.time() if self.source.is_live else None)
                with self._condition:
                    if self.source.is_live:
                        self.dropped_count += len(self._queue)
                        self._queue.clear()
                    self._condition.wait_for(lambda: len(self._queue) < MAX_QUEUED_FRAMES or self._is_finished)
                    if self._is_finished:
                        return
                    self._queue.append(frame)
                    self._condition.notify_all()
        except Exception as error:  # re-raised on the consumer's thread
            self._error = error
        finally:
            self._mark_finished()
