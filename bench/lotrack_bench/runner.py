"""Runs several trackers on the same decoded frames."""

import time
from typing import Any, Iterable, List, NamedTuple, Optional, Sequence

import numpy as np
from tqdm import tqdm

from lotrack import Box

from .results import SequenceResult
from .sequence import AnnotatedFrame
from .trackers import TrackerAdapter


class TrackerRun(NamedTuple):
    result: SequenceResult
    durations: np.ndarray  # (frame_count,) in seconds
    ground_truth: np.ndarray  # (frame_count, 4): the boxes that came with the frames


def make_progress_bar(total: Optional[int] = None, unit: str = "frame") -> Any:
    """Return a tqdm context manager that draws only on a terminal."""
    return tqdm(total=total, unit=unit, disable=None, leave=False)


def run_trackers(
    trackers: Sequence[TrackerAdapter], sequence_name: str, frames: Iterable[AnnotatedFrame], progress_bar: Any
) -> List[TrackerRun]:
    """Initialize each tracker with the first frame's box and update it on the other frames, which are read once."""
    progress_bar.set_description(sequence_name)
    ground_truth = []
    tracker_rows: List[List[Sequence[float]]] = [[] for _ in trackers]
    for index, (frame, true_box) in enumerate(frames):
        ground_truth.append(true_box)
        for tracker, rows in zip(trackers, tracker_rows):
            start_time = time.perf_counter()
            if index == 0:
                prediction = tracker.start_sequence(frame, Box(*true_box.tolist()), sequence_name)
            else:
                prediction = tracker.update(frame)
            duration = time.perf_counter() - start_time
            rows.append((*prediction.box, prediction.confidence, prediction.found, duration))
        progress_bar.update()
    return [
        TrackerRun(SequenceResult(table[:, :4], table[:, 4], table[:, 5] > 0), table[:, 6], np.array(ground_truth))
        for table in (np.array(rows, float) for rows in tracker_rows)
    ]
