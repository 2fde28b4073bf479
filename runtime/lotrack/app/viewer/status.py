"""The status messages that the server sends to the viewer, and the result history behind them."""

import json
import struct
from collections import deque
from time import monotonic
from typing import Any, Deque, Dict, List, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from ...image import to_display_bgr
from ...media import Frame, Results
from ..pipeline import Pipeline

HISTORY_LENGTH = 600  # frames whose results a slow client can still receive
FRAME_RATE_WINDOW = 1.0  # seconds
MAX_IMAGE_SIDE = 1920  # pixels
JPEG_QUALITY = 80


class HistoryEntry(NamedTuple):
    frame_index: int
    arrival_time: float  # monotonic, in seconds
    results: Results


class ResultHistory:
    """The results of recent frames. The tracking thread appends without locking; the server thread reads.

    Attributes:
        latest: The latest frame and its results, or None. A new tuple on every update, so `is` detects a change.
    """

    def __init__(self) -> None:
        self.latest: Optional[Tuple[Frame, Results]] = None
        self._entries: Deque[HistoryEntry] = deque(maxlen=HISTORY_LENGTH)

    def add_results(self, frame: Frame, results: Results) -> None:
        """Append the results of `frame`, or replace them if it is already the latest frame."""
        if self._entries and self._entries[-1].frame_index == frame.index:
            self._entries.pop()
        self._entries.append(HistoryEntry(frame.index, monotonic(), results))
        self.latest = frame, results

    def copy_entries(self) -> List[HistoryEntry]:
        return list(self._entries.copy())  # `deque.copy` is atomic; iterating during an append would raise


def encode_status(
    pipeline: Pipeline,
    frame: Frame,
    results: Results,
    history: Sequence[HistoryEntry],
    last_sent_index: int,
    is_final: bool,
) -> bytes:
    """Return a status message: a big-endian uint32 length, that many bytes of JSON, and a JPEG image.

    Args:
        pipeline: Supplies the playback state.
        frame: The frame to display.
        results: The results on `frame`.
        history: Recent results, oldest first.
        last_sent_index: The index of the last frame that the client received, or -1. The message has the confidences
            of all later frames, and omits the image if `frame` has this index.
        is_final: Include the summary of the run.
    """
    status: Dict[str, Any] = {
        "frame_index": frame.index,
        "time": frame.time,
        "frame_size": frame.image.shape[1::-1],
        "frame_count": pipeline.source.frame_count,
        "dropped_count": pipeline.reader.dropped_count,
        "frame_rate": _compute_frame_rate(history),
        "latency": pipeline.latency,
        "is_live": pipeline.source.is_live,
        "is_paused": pipeline.is_paused,
        "is_paced": pipeline.is_paced,
        "is_waiting_for_target": pipeline.is_waiting_for_target,
        "summary": pipeline.format_summary() if is_final else None,
        "targets": [
            {"id": target_id, "box": result.box, "state": result.state.value, "confidence": result.confidence}
            for target_id, result in results.items()
        ],
        "confidence_history": [
            (entry.frame_index, {target_id: round(result.confidence, 2) for target_id, result in entry.results.items()})
            for entry in history
            if last_sent_index < entry.frame_index <= frame.index
        ],
    }
    status_json = json.dumps(status, default=float).encode()
    jpeg = b"" if frame.index == last_sent_index else _encode_jpeg(frame.image)
    return struct.pack(">I", len(status_json)) + status_json + jpeg


def _compute_frame_rate(history: Sequence[HistoryEntry]) -> float:
    if not history:
        return 0.0
    window_start = history[-1].arrival_time - FRAME_RATE_WINDOW
    times = [entry.arrival_time for entry in history if entry.arrival_time > window_start]
    return (len(times) - 1) / max(times[-1] - times[0], 1e-3)


def _encode_jpeg(image: np.ndarray) -> bytes:
    height, width = image.shape[:2]
    scale = MAX_IMAGE_SIDE / max(width, height)
    if scale < 1:
        image = cv2.resize(image, (max(round(width * scale), 1), max(round(height * scale), 1)))
    return cv2.imencode(".jpg", to_display_bgr(image), (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
