"""One tracker's result on one sequence, and its files.

NAME.txt                        x,y,w,h per frame: the format of the got10k, pysot and pytracking toolkits
times/NAME_time.txt             seconds per frame: got10k's format
confidence/NAME_confidence.txt  confidence,found per frame
stamps/NAME.txt                 the fingerprint of the tracker and the sequence, to detect a stale result
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lotrack import InputError
from lotrack.media.groundtruth import read_boxes

from .sequence import VideoSequence, is_present


class SequenceResult(NamedTuple):
    boxes: np.ndarray  # (frame_count, 4); NaN where the tracker returned no box
    confidence: np.ndarray  # (frame_count,); NaN if the tracker has none
    found: np.ndarray  # (frame_count,) of bool
    has_found_flags: bool = True  # False if only boxes were stored; `found` then marks the frames that have a box


class ResultStore:
    """The result files of `sequence` in one tracker's `directory`."""

    def __init__(self, directory: Path, sequence: VideoSequence) -> None:
        self._sequence = sequence
        self._boxes_path = directory / f"{sequence.name}.txt"
        self._times_path = directory / "times" / f"{sequence.name}_time.txt"
        self._confidence_path = directory / "confidence" / f"{sequence.name}_confidence.txt"
        self._fingerprint_path = directory / "stamps" / f"{sequence.name}.txt"

    def is_current(self, fingerprint: str) -> bool:
        """Return whether a complete result with this `fingerprint` is stored.

        Raises:
            InputError: The boxes were written by another program.
        """
        if not self._boxes_path.exists():
            return False
        if not self._fingerprint_path.exists():
            raise InputError(
                f"{self._boxes_path} was not written by lo-bench and would be overwritten: "
                "choose another directory with -o"
            )
        return self._fingerprint_path.read_bytes() == fingerprint.encode()

    def write_result(self, result: SequenceResult, durations: np.ndarray, fingerprint: str) -> None:
        """Store `result`. The boxes are deleted first and written last, so an interrupted write leaves no result."""
        for path in (self._times_path, self._confidence_path, self._fingerprint_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        if self._boxes_path.exists():
            self._boxes_path.unlink()
        self._fingerprint_path.write_bytes(fingerprint.encode())
        np.savetxt(str(self._times_path), durations, "%.8f")
        np.savetxt(str(self._confidence_path), np.column_stack((result.confidence, result.found)), "%.6f,%d")
        partial_path = self._boxes_path.with_suffix(".partial")
        np.savetxt(str(partial_path), result.boxes, "%.3f", ",")
        partial_path.replace(self._boxes_path)

    def read_result(self) -> SequenceResult:
        """Read the result. Only the boxes are required. Frame 0 is replaced by the initial box."""
        pytracking_path = self._boxes_path.with_name(f"uav_{self._boxes_path.name}")  # its name for UAV123 sequences
        path = pytracking_path if pytracking_path.exists() and not self._boxes_path.exists() else self._boxes_path
        boxes, frame_count = read_boxes(path), self._sequence.frame_count
        if len(boxes) != frame_count:
            raise InputError(f"{path} has {len(boxes)} boxes, but the sequence has {frame_count} frames")
        confidence, found = np.full(frame_count, np.nan), np.ones(frame_count)
        has_found_flags = self._confidence_path.exists()
        if has_found_flags:
            try:
                lines = self._confidence_path.read_text(encoding="utf-8-sig").strip().splitlines()
                confidence, found = np.array([line.split(",") for line in lines], float).reshape(frame_count, 2).T
            except ValueError:
                raise InputError(f"{self._confidence_path}: expected {frame_count} lines of confidence,found") from None
        boxes[0], found[0] = self._sequence.ground_truth[0], 1
        return SequenceResult(boxes, confidence, (found > 0) & is_present(boxes), has_found_flags)
