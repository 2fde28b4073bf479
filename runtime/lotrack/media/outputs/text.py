"""Writes results as text, with one row per frame and target."""

import json
import select
from functools import partial
from typing import Callable, Dict, NamedTuple, Optional

from ...camera_model import Angles, PinholeCamera
from ...console import print_message
from ...errors import LoTrackError
from ...result import Result, State
from ..base import Frame, Results, SourceInfo
from .base import Output
from .files import OutputFile, write_or_roll_back

ExtraFields = Dict[str, Optional[float]]  # ignored by formats with fixed columns

CLOSE_TIMEOUT = 1.0  # seconds to wait for a stalled reader to accept the last rows
MAX_QUEUED_FRAMES = 1000  # for a regular file on a stalled disk


def format_csv_row(frame: Frame, target_id: int, result: Result, extra_fields: ExtraFields) -> str:
    box = ",,," if result.state == State.LOST else "{:.2f},{:.2f},{:.2f},{:.2f}".format(*result.box)
    return f"{frame.index},{frame.time:.4f},{target_id},{box},{result.confidence:.3f},{result.state.value}\n"


def format_json_row(frame: Frame, target_id: int, result: Result, extra_fields: ExtraFields) -> str:
    row: Dict[str, object] = {"frame": frame.index, "time": round(frame.time, 4), "target": target_id}
    for key, value in zip(("x", "y", "w", "h", "vx", "vy"), (*result.box, *result.velocity)):
        row[key] = None if result.state == State.LOST else round(float(value), 2)
    row.update(confidence=round(float(result.confidence), 3), state=result.state.value, reacquired=result.reacquired)
    row.update(extra_fields)
    if frame.arrival_utc is not None:
        row.update(utc=round(frame.arrival_utc, 3), latency=round(frame.latency, 4))
    return json.dumps(row) + "\n"


def format_mot_row(frame: Frame, target_id: int, result: Result, extra_fields: ExtraFields) -> str:
    """MOTChallenge numbers frames and targets from 1. Rows are read as labels, so a predicted box gets none."""
    if result.state != State.TRACKING:
        return ""
    x, y, w, h = result.box
    return f"{frame.index + 1},{target_id + 1},{x:.2f},{y:.2f},{w:.2f},{h:.2f},{result.confidence:.3f},-1,-1,-1\n"


def make_angle_fields(angles: Optional[Angles]) -> ExtraFields:
    """Return the fields of `angles`, or None for each if the target is lost."""
    return {key: round(getattr(angles, key), 3) if angles else None for key in Angles._fields}


class TextFormat(NamedTuple):
    header: str
    format_row: Callable[[Frame, int, Result, ExtraFields], str]


TEXT_FORMATS = {  # by file extension
    "csv": TextFormat("frame,time,target,x,y,w,h,confidence,state\n", format_csv_row),
    "jsonl": TextFormat("", format_json_row),
    "txt": TextFormat("", format_mot_row),
}


def format_rows(text_format: TextFormat, frame: Frame, results: Results, camera_model: Optional[PinholeCamera]) -> str:
    """Return the rows of one frame."""
    angles = camera_model.compute_angles(frame.image, frame.time, results) if camera_model else None
    rows = []
    for target_id, result in results.items():
        extra_fields = {} if angles is None else make_angle_fields(angles.get(target_id))
        rows.append(text_format.format_row(frame, target_id, result, extra_fields))
    return "".join(rows)


class TextWriter(Output):
    """Writes each frame's rows unbuffered. If a write to a regular file fails, that frame's rows are rolled back.

    With a live source it never waits for a pipe or a terminal. While the reader is stalled, whole frames are dropped.
    """

    def __init__(
        self, file: OutputFile, text_format: TextFormat, source: SourceInfo, camera_model: Optional[PinholeCamera]
    ) -> None:
        self.max_queued_frames = MAX_QUEUED_FRAMES if file.is_regular else 0
        self._file = file
        self._format = text_format
        self._camera_model = camera_model
        self._source = source
        self._has_started = False
        self._unsent_data = b""  # the rest of one frame's rows, which a stalled reader has not accepted
        self._dropped_row_count = 0

    def write(self, frame: Frame, results: Results) -> None:
        self.prepare_write(frame, results)()

    def prepare_write(self, frame: Frame, results: Results) -> Callable[[], None]:
        return partial(self._write_text, format_rows(self._format, frame, results, self._camera_model))

    def close(self) -> None:
        try:
            self._flush_unsent_data(CLOSE_TIMEOUT)
        except (BrokenPipeError, LoTrackError):  # the reader has exited, or `write` has reported the error
            self._unsent_data = b""
        row_count = self._dropped_row_count + self._unsent_data.count(b"\n")
        if row_count:
            print_message(f"{self._file.name}: {row_count} rows dropped")

    def _write_text(self, text: str) -> None:
        if not self._has_started:
            self._file.begin_writing()
            text = self._format.header + text
        if self._file.is_regular or not self._source.is_live:
            self._write_all(text.encode())
        elif self._flush_unsent_data():
            self._unsent_data = text.encode()
            self._flush_unsent_data()
        elif text:
            if not self._dropped_row_count:
                print_message(f"{self._file.name}: the reader is not keeping up; dropping rows")
            self._dropped_row_count += text.count("\n")
        self._has_started = True

    def _flush_unsent_data(self, timeout: float = 0.0) -> bool:
        """Write while the file is ready within `timeout` seconds, and return True if no data remains.

        A writable pipe accepts PIPE_BUF bytes without blocking. O_NONBLOCK would also affect the other processes that
        share the descriptor.
        """
        while self._unsent_data and select.select([], [self._file.descriptor], [], timeout)[1]:
            # End on a row boundary, so that the reader of a run that ends now gets no partial row.
            byte_count = self._unsent_data.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
            self._write_all(self._unsent_data[:byte_count])
            self._unsent_data = self._unsent_data[byte_count:]
        return not self._unsent_data

    def _write_all(self, data: bytes) -> None:
        try:
            write_or_roll_back(self._file.descriptor, data)
        except BrokenPipeError:
            raise  # the reader has exited, which the command treats as SIGPIPE
        except OSError as error:
            raise LoTrackError(f"{self._file.name}: {error.strerror}") from error
