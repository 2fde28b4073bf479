"""Latency per frame and per stage, excluding model loading, decoding and warm-up."""

import time
from contextlib import ExitStack
from itertools import islice, product
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from lotrack import Box, InputError
from lotrack.backends.profiler import Profiler
from lotrack.image.cropper import Cropper

from .runner import make_progress_bar
from .sequence import Dataset, VideoSequence
from .trackers import LOTRACK, TrackerAdapter, TrackerSpec

WARMUP_UPDATE_COUNT = 10  # untimed updates at the start of each sequence
MAX_BLOCK_BYTES = 192 << 20  # of frames that are decoded ahead

FrameBlock = List[Tuple[int, np.ndarray]]  # (frame index, frame)


class InputVariant(NamedTuple):
    """How the sequences are presented to the trackers. The field names are keys of the report."""

    size: Optional[Tuple[int, int]]  # the width and height to resize the frames to
    filled: bool = False  # whether the initial box is the whole frame


class TimingRun:
    """Accumulates the update durations of one tracker and, with a `profiler`, those of its stages."""

    def __init__(self, tracker: TrackerAdapter, profiler: Optional[Profiler] = None) -> None:
        self.tracker, self.profiler = tracker, profiler
        self.durations: List[float] = []  # seconds
        self.found_count = 0

    def process_block(self, sequence_name: str, initial_box: Box, block: FrameBlock) -> None:
        with self.profiler.instrument() if self.profiler else ExitStack():
            for index, frame in block:
                if index == 0:
                    self.tracker.start_sequence(frame, initial_box, sequence_name)
                    continue
                if self.profiler:
                    self.profiler.begin_frame()
                start_time = time.perf_counter()
                prediction = self.tracker.update(frame)
                duration = time.perf_counter() - start_time
                if index > WARMUP_UPDATE_COUNT:
                    self.durations.append(duration)
                    self.found_count += bool(prediction.found)
                    if self.profiler:
                        self.profiler.end_frame(duration)


def measure_speed(
    dataset: Dataset,
    specs: Sequence[TrackerSpec],
    target_counts: Sequence[int],
    variants: Sequence[InputVariant],
    max_frame_count: int,
) -> Dict[str, Any]:
    """Return one row per variant, tracker and target count, over the first `max_frame_count` frames of each sequence.

    The trackers run round-robin on blocks of decoded frames, so the decoder is idle while they are timed and a change
    in system load affects all of them.
    """
    frame_counts = [min(sequence.frame_count, max_frame_count) for sequence in dataset.sequences]
    if max(frame_counts) <= WARMUP_UPDATE_COUNT + 1:
        raise InputError(
            f"nothing to time in {max(frame_counts)} frames: "
            f"the first {WARMUP_UPDATE_COUNT + 1} of a sequence are initialization and warm-up"
        )
    cases = [(spec, count) for spec in specs for count in (target_counts if spec.kind == LOTRACK else [1])]
    timed_runs: Dict[InputVariant, Dict[Tuple[TrackerSpec, int], TimingRun]] = {variant: {} for variant in variants}
    profiled_runs: Dict[InputVariant, Dict[Tuple[TrackerSpec, int], TimingRun]] = {variant: {} for variant in variants}
    with ExitStack() as stack:
        for spec, target_count in cases:
            tracker = stack.enter_context(spec.open_tracker(target_count))
            for variant in variants:
                timed_runs[variant][spec, target_count] = TimingRun(tracker)
            if spec.kind == LOTRACK:  # the profiler has overhead, so it times a second instance
                tracker = stack.enter_context(spec.open_tracker(target_count))
                for variant in variants:
                    profiler = Profiler({"crop": (Cropper, "crop_region")})
                    profiled_runs[variant][spec, target_count] = TimingRun(tracker, profiler)
        progress_bar = stack.enter_context(make_progress_bar(len(variants) * sum(frame_counts)))
        for sequence, variant in product(dataset.sequences, variants):
            runs = [*timed_runs[variant].values(), *profiled_runs[variant].values()]
            for initial_box, block in read_frame_blocks(sequence, variant, max_frame_count):
                for run in runs:
                    run.process_block(sequence.name, initial_box, block)
                runs = runs[1:] + runs[:1]
                progress_bar.update(len(block))
    rows: List[Dict[str, Any]] = [
        {
            "tracker": spec.name,
            "backend": run.tracker.backend,
            "targets": target_count,
            **variant._asdict(),
            "frames": len(run.durations),
            "found": run.found_count / len(run.durations),
            **summarize_durations(np.array(run.durations)),
            "stages": _summarize_stages(profiled_runs[variant].get((spec, target_count))),
        }
        for variant in variants
        for (spec, target_count), run in timed_runs[variant].items()
    ]
    return {"rows": [{**row, "ratio": row["mean_ms"] / rows[0]["mean_ms"]} for row in rows]}


def read_frame_blocks(
    sequence: VideoSequence, variant: InputVariant, max_frame_count: int
) -> Iterator[Tuple[Box, FrameBlock]]:
    """Yield the initial box and the next block of frames, both transformed by `variant`. The list is reused."""
    initial_box = sequence.initial_box
    block: FrameBlock = []
    for index, source_frame in enumerate(islice(sequence.read_frames(), max_frame_count)):
        frame = cv2.resize(source_frame, variant.size) if variant.size else source_frame
        if index == 0 and variant.filled:
            initial_box = Box(0, 0, *frame.shape[1::-1])
        elif index == 0 and variant.size:
            scale = np.divide(variant.size, source_frame.shape[1::-1])
            x, y, width, height = (sequence.ground_truth[0] * np.tile(scale, 2)).tolist()
            initial_box = Box(x, y, max(width, 1), max(height, 1))
        block.append((index, frame))
        if len(block) * frame.nbytes >= MAX_BLOCK_BYTES:
            yield initial_box, block
            block.clear()
    yield initial_box, block


def summarize_durations(durations: np.ndarray) -> Dict[str, float]:
    """Return the mean, median and 99th percentile in milliseconds of `durations` in seconds."""
    median_ms, p99_ms = (1000 * np.percentile(durations, (50, 99))).tolist()
    return {"mean_ms": 1000 * float(durations.mean()), "median_ms": median_ms, "p99_ms": p99_ms}


def _summarize_stages(run: Optional[TimingRun]) -> Dict[str, Dict[str, float]]:
    if not run or not run.profiler:
        return {}
    return {
        stage: {"share": len(durations) / len(run.durations), **summarize_durations(durations)}
        for stage, durations in run.profiler.get_frame_durations().items()
    }
