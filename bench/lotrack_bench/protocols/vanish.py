"""Temporary disappearance: the target is erased from the frames and then returns."""

from collections import deque
from itertools import islice
from typing import Iterable, Iterator

import numpy as np

from lotrack import InputError

from ..metrics import FrameOutcomes, Metrics, compute_mean
from ..sequence import AnnotatedFrame, Dataset, is_present
from .base import Protocol, Trial, describe_frames

TRIAL_LENGTH = 110  # frames
INITIAL_FRAMES, ERASED_FRAMES, RECOVERY_FRAMES = range(1, 40), range(40, 70), range(80, TRIAL_LENGTH)
CAMERA_JUMP_RATIO = 0.3  # of the frame width


class VanishProtocol(Protocol):
    name = "vanish"
    purpose = "what a tracker reports while its target is erased, and whether it re-detects the target"
    title = "Target erased for 30 frames"
    metric_names = ("held", "false_lock", "recovered", "wrong_lock")
    metric_definitions = (
        f"The target is erased from {describe_frames(ERASED_FRAMES)}; false_lock is the fraction of them reported as "
        f"found. held is the fraction of {describe_frames(INITIAL_FRAMES)} found on the target. Of "
        f"{describe_frames(RECOVERY_FRAMES)}, recovered is the fraction found on the target, and wrong_lock the "
        "fraction found elsewhere."
    )

    def generate_trials(self, dataset: Dataset) -> Iterator[Trial]:
        """Yield each complete segment whose first frame has a target. Every second trial has a camera jump."""
        trial_count = 0
        for sequence in dataset.sequences:
            frames = sequence.read_frames()
            for start_index in range(0, sequence.frame_count - TRIAL_LENGTH + 1, TRIAL_LENGTH):
                segment = islice(frames, TRIAL_LENGTH)
                ground_truth = sequence.ground_truth[start_index : start_index + TRIAL_LENGTH]
                if not is_present(ground_truth[0]):
                    deque(segment, maxlen=0)  # advance `frames` past the segment
                    continue
                trial_count += 1
                edited_frames = edit_segment(segment, ground_truth, has_camera_jump=trial_count % 2 == 0)
                yield Trial(f"{sequence.name}+{start_index}", edited_frames)
        if not trial_count:
            raise InputError(f"no sequence has the {TRIAL_LENGTH} frames that a trial requires")

    def score_trial(self, outcomes: FrameOutcomes) -> Metrics:
        return {
            "held": outcomes.compute_rate(outcomes.on_target, INITIAL_FRAMES),
            "false_lock": compute_mean(outcomes.found[list(ERASED_FRAMES)]),
            "recovered": outcomes.compute_rate(outcomes.on_target, RECOVERY_FRAMES),
            "wrong_lock": outcomes.compute_rate(outcomes.wrong_lock, RECOVERY_FRAMES),
        }


def edit_segment(
    frames: Iterable[np.ndarray], ground_truth: np.ndarray, has_camera_jump: bool
) -> Iterator[AnnotatedFrame]:
    """Erase the target from `ERASED_FRAMES`. The arguments are not modified.

    With `has_camera_jump`, the later frames are shifted horizontally with wraparound, toward the side that is farther
    from the target. A box that wraps around becomes NaN, so that it is not scored.
    """
    shift = 0
    for index, (frame, box) in enumerate(zip(frames, ground_truth)):
        width = frame.shape[1]
        if index in ERASED_FRAMES and is_present(box):
            frame = erase_target(frame, box)
        if has_camera_jump and index == ERASED_FRAMES.stop:
            is_right_of_center = np.nansum(ground_truth[index:, 0] - width / 2) > 0
            shift = int(CAMERA_JUMP_RATIO * width) * (-1 if is_right_of_center else 1)
        if shift:
            frame, box = np.roll(frame, shift, 1), np.add(box, (shift, 0, 0, 0))
            if is_present(box) and (box[0] < 0 or box[0] + box[2] > width):
                box = np.full(4, np.nan)
        yield frame, box


def erase_target(frame: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return a copy of `frame` in which the adjacent background covers `box`, with a feathered edge."""
    height, width = frame.shape[:2]
    feather = (box[2:] / 8 + 2).astype(int)
    left, top = (box[:2] - 2 * feather).astype(int).tolist()
    right, bottom = (box[:2] + box[2:] + 2 * feather).astype(int).tolist()
    rows, columns = np.arange(max(top, 0), min(bottom, height)), np.arange(max(left, 0), min(right, width))
    background_columns = (columns + len(columns) * (-1 if left >= len(columns) else 1)) % width
    row_alpha, column_alpha = (
        np.clip(np.minimum(positions - start, stop - positions) / ramp_length - 0.5, 0, 1)
        for positions, start, stop, ramp_length in ((rows, top, bottom, feather[1]), (columns, left, right, feather[0]))
    )
    alpha = np.outer(row_alpha, column_alpha).reshape(len(rows), len(columns), *[1] * (frame.ndim - 2))
    region = np.ix_(rows, columns)
    erased = frame.copy()
    erased[region] = alpha * frame[np.ix_(rows, background_columns)] + (1 - alpha) * frame[region]
    return erased
