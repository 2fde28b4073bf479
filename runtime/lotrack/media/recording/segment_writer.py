"""Writes video chunks and rows to segments on a background thread, which retries after any failure of the disk."""

import errno
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Deque, Optional, Union

from ...console import print_message, start_thread
from .storage import Segment, StorageUsage, measure_storage
from .transport_stream import VideoChunk

Item = Union[VideoChunk, bytes, None]  # video, one frame's rows, or the end of a segment

# Durations in seconds.
SEGMENT_DURATION = 60.0  # a segment ends at the first keyframe after this
SYNC_INTERVAL = 0.5  # bounds the loss in a power cut
RETRY_INTERVAL = 2.0
STALL_TIMEOUT = 5.0
CLOSE_TIMEOUT = 3.0
MAX_QUEUE_SIZE = 16 << 20  # bytes
MAX_EARLY_FRAME_COUNT = 30  # frames whose rows may precede a segment's first keyframe, which an encoder delays
DISK_FULL_ERROR = "disk full"
DISK_STALLED_ERROR = "disk too slow"


class SegmentWriter:
    """Any thread may use it, and only `close` blocks.

    Attributes:
        storage: The last measured usage of the file system, or None if it is inaccessible.
        dropped_size: Bytes of video and rows that were discarded because of the disk.
    """

    def __init__(self, directory: Path, min_free_size: int) -> None:
        self.storage: Optional[StorageUsage] = None
        self.dropped_size = 0
        self._directory = directory
        self._min_free_size = min_free_size
        self._queue: Deque[Item] = deque()
        self._queue_size = 0
        self._condition = threading.Condition()
        self._is_closed = False
        self._segment: Optional[Segment] = None
        self._early_rows: Deque[bytes] = deque(maxlen=MAX_EARLY_FRAME_COUNT)
        self._error: Optional[str] = None
        self._is_overflowing = False
        self._retry_time = 0.0
        self._activity_time = monotonic()
        self._thread = start_thread(self._process_queue, "recorder")

    @property
    def error(self) -> Optional[str]:
        """The reason why nothing can be written, or None."""
        is_stalled = self._is_overflowing or monotonic() - self._activity_time > STALL_TIMEOUT
        return DISK_STALLED_ERROR if is_stalled else self._error

    @property
    def has_segment(self) -> bool:
        return self._segment is not None

    def submit_item(self, item: Item) -> None:
        """Queue `item`. After an overflow, items are dropped until the queue is empty, and a new segment starts."""
        item_size = _get_item_size(item)
        with self._condition:
            if not self._is_overflowing and self._queue_size + item_size > MAX_QUEUE_SIZE:
                print_message(f"{self._directory}: {DISK_STALLED_ERROR}; dropping video and rows")
                self._is_overflowing = True
                self._queue.append(None)
            if self._is_overflowing:
                self.dropped_size += item_size
            else:
                self._queue.append(item)
                self._queue_size += item_size
            self._condition.notify()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join(CLOSE_TIMEOUT)

    def _process_queue(self) -> None:
        sync_time = 0.0
        while self._queue or not self._is_closed:
            self._activity_time = monotonic()
            try:
                if monotonic() >= max(sync_time, self._retry_time):
                    sync_time = monotonic() + SYNC_INTERVAL
                    self._sync_and_check_storage()
                with self._condition:
                    self._is_overflowing &= bool(self._queue)
                    self._condition.wait_for(lambda: self._queue or self._is_closed, SYNC_INTERVAL / 5)
                    if not self._queue:
                        continue
                    item = self._queue.popleft()
                    self._queue_size -= _get_item_size(item)
                self._write_item(item)
            except OSError as error:
                self._handle_error(error)
        try:
            self._close_segment()
        except OSError as error:
            self._handle_error(error)

    def _sync_and_check_storage(self) -> None:
        if self._segment:
            self._segment.sync_files()
        try:
            self.storage = measure_storage(self._directory)
        except OSError:
            self.storage = None
            raise
        # Resuming needs a margin, so that the recording does not start and stop repeatedly at the limit.
        margin = self._min_free_size // 10 if self._error == DISK_FULL_ERROR else 0
        if self.storage.free < self._min_free_size + margin:
            raise OSError(errno.ENOSPC, DISK_FULL_ERROR)

    def _write_item(self, item: Item) -> None:
        if item is None:
            self._early_rows.clear()
            self._close_segment()
        elif monotonic() < self._retry_time or not (self._segment or self.storage):
            self.dropped_size += _get_item_size(item)
        elif isinstance(item, VideoChunk):
            self._write_video(item)
        elif self._segment:
            self._segment.write_rows(item)
        else:
            self._early_rows.append(item)

    def _write_video(self, chunk: VideoChunk) -> None:
        segment = self._segment if self._segment and self._segment.stream is chunk.stream else None
        if chunk.file_header is None or (segment and monotonic() - segment.start_time < SEGMENT_DURATION):
            if segment:
                segment.write_video(chunk.data)
            return
        self._close_segment()
        self._sync_and_check_storage()
        self._segment = Segment(self._directory, chunk.stream)
        self._segment.write_video(chunk.file_header + chunk.data)
        self._segment.write_rows(b"".join(self._early_rows))
        self._early_rows.clear()
        if self._error:
            print_message(f"{self._directory}: recording again")
            self._error = None

    def _close_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            segment.close()

    def _handle_error(self, error: OSError) -> None:
        with suppress(OSError):
            self._close_segment()
        self._early_rows.clear()
        reason = DISK_FULL_ERROR if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or str(error)
        if not self._error:
            print_message(f"{self._directory}: recording stopped: {reason}; tracking continues")
        self._error, self._retry_time = reason, monotonic() + RETRY_INTERVAL


def _get_item_size(item: Item) -> int:
    return len(item.data if isinstance(item, VideoChunk) else item or b"")
