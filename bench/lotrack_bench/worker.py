"""Runs a tracker in a subprocess, so that the peak memory of the process is the tracker's alone."""

import multiprocessing
import signal
import sys
import time
from contextlib import ExitStack
from itertools import cycle, islice
from typing import Any, Iterator, NamedTuple, Optional, Sequence

from lotrack import LoTrackError
from lotrack.system import read_memory_mb

from .sequence import VideoSequence
from .speed import WARMUP_UPDATE_COUNT
from .trackers import TrackerAdapter, TrackerSpec


class WorkloadResult(NamedTuple):
    backend: Optional[str]
    start_time: float  # `time.monotonic()` after loading and warm-up
    end_time: float
    peak_memory_mb: Optional[float]

    @property
    def duration(self) -> float:
        return self.end_time - self.start_time


def run_in_subprocess(
    spec: Optional[TrackerSpec], sequences: Sequence[VideoSequence], frame_count: int
) -> WorkloadResult:
    """Decode and track `frame_count` frames, cycling through `sequences`. If `spec` is None, only decode them."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_workload, args=(sender, spec, sequences, frame_count))
    process.start()
    sender.close()
    try:
        reply = receiver.recv()
    except EOFError:
        process.join()
        raise LoTrackError(f"the measured process exited with status {process.exitcode}") from None
    finally:
        process.terminate()
        process.join()
        receiver.close()
    if isinstance(reply, Exception):
        raise reply
    return reply


def _run_workload(
    sender: Any, spec: Optional[TrackerSpec], sequences: Sequence[VideoSequence], frame_count: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and terminates this process
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, so that the tracker and the decoder are closed
    reply: object
    try:
        with ExitStack() as stack:
            tracker = stack.enter_context(spec.open_tracker()) if spec else None
            steps = _process_frames(tracker, sequences)
            sum(islice(steps, WARMUP_UPDATE_COUNT + 1))
            start_time = time.monotonic()
            sum(islice(steps, frame_count))
            end_time = time.monotonic()
            peak_memory_mb = read_memory_mb("proc/self/status", "VmHWM")  # getrusage would include the parent's peak
            reply = WorkloadResult(tracker.backend if tracker else None, start_time, end_time, peak_memory_mb)
    except (LoTrackError, OSError) as error:
        reply = error
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sender.send(reply)


def _process_frames(tracker: Optional[TrackerAdapter], sequences: Sequence[VideoSequence]) -> Iterator[int]:
    """Yield 1 after each frame, indefinitely."""
    for sequence in cycle(sequences):
        for index, frame in enumerate(sequence.read_frames()):
            if tracker and index:
                tracker.update(frame)
            elif tracker:
                tracker.start_sequence(frame, sequence.initial_box, sequence.name)
            yield 1
