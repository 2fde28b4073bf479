"""Permanent disappearance: the video cuts to another sequence, so every re-detection is false."""

import re
from itertools import cycle, islice
from typing import Iterator, List, Sequence

import cv2
import numpy as np

from lotrack import InputError

from ..metrics import FrameOutcomes, Metrics
from ..sequence import AnnotatedFrame, Dataset, VideoSequence
from .base import Protocol, Trial, describe_frames

CUT_INDEX = 30
ABSENT_FRAMES = range(CUT_INDEX, CUT_INDEX + 300)
MIN_LOCKED_FRAME_COUNT = 10  # found frames after the cut, consecutive or not, that set ever_locked

# Words in the sequence names of UAV123 and DTB70 that denote the same category of target.
CATEGORY_SYNONYMS = {
    **dict.fromkeys(("bike", "bmx", "group", "mountainbike", "surfing", "wakeboard"), "person"),
    "truck": "car",
    "yacht": "boat",
}


class GoneProtocol(Protocol):
    """For each N of `pairings`, a sequence is paired with the Nth next sequence of another category, cyclically."""

    name = "gone"
    purpose = "false re-detections after the target has left for good"
    title = "Target gone permanently"
    metric_names = ("false_lock", "ever_locked")
    metric_definitions = (
        f"The video cuts to a sequence with another category of target for {describe_frames(ABSENT_FRAMES)}. "
        "false_lock is the fraction of those frames reported as found. ever_locked is 1 for a trial with at least "
        f"{MIN_LOCKED_FRAME_COUNT} such frames, and otherwise 0."
    )

    def __init__(self, pairings: Sequence[int] = (1,)) -> None:
        self._pairings = pairings

    def generate_trials(self, dataset: Dataset) -> Iterator[Trial]:
        sequences = dataset.sequences
        if all(sequence.frame_count < CUT_INDEX for sequence in sequences):
            raise InputError(f"no sequence has the {CUT_INDEX} frames that a trial requires")
        for index, sequence in enumerate(sequences):
            if sequence.frame_count >= CUT_INDEX:
                for partner in self._select_partners(sequence, sequences[index + 1 :] + sequences[:index]):
                    yield Trial(f"{sequence.name} > {partner.name}", splice_sequences(sequence, partner))

    def score_trial(self, outcomes: FrameOutcomes) -> Metrics:
        found_count = int(outcomes.found[CUT_INDEX:].sum())
        return {
            "false_lock": found_count / len(ABSENT_FRAMES),
            "ever_locked": float(found_count >= MIN_LOCKED_FRAME_COUNT),
        }

    def _select_partners(self, sequence: VideoSequence, others: List[VideoSequence]) -> List[VideoSequence]:
        category = infer_category(sequence.name)
        candidates = [other for other in others if infer_category(other.name) != category]
        if not candidates:
            raise InputError(
                f"gone requires two categories of target, but every sequence name implies {category!r}: "
                "name the sequences after their targets, as in car1 and person1"
            )
        return [candidates[index] for index in sorted({(pairing - 1) % len(candidates) for pairing in self._pairings})]


def infer_category(sequence_name: str) -> str:
    """Return the target category that the last word of `sequence_name` implies: "car" for "uav123_truck4_1"."""
    name = sequence_name.lower()
    if re.search(r"(?<![a-z])s\d{4}$", name):  # UAVDT, whose targets are all vehicles
        return "car"
    last_word = (re.findall(r"[^\W\d_]{2,}", name) or [name])[-1]
    return CATEGORY_SYNONYMS.get(last_word, last_word)


def splice_sequences(sequence: VideoSequence, partner: VideoSequence) -> Iterator[AnnotatedFrame]:
    """Yield the start of `sequence`, then `partner` at the same frame size. A short `partner` plays back and forth."""
    for frame, box in islice(sequence.read_annotated_frames(), CUT_INDEX):
        frame_size = frame.shape[1::-1]
        yield frame, box
    forward_indices = list(range(partner.frame_count))
    indices = list(islice(cycle(forward_indices + forward_indices[-2:0:-1]), len(ABSENT_FRAMES)))
    for frame in partner.select_frames(indices).read_frames():
        yield cv2.resize(frame, frame_size), np.full(4, np.nan)
