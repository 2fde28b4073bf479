"""Robustness to the artifacts of real cameras and video links.

A perturbation maps (frame index, frame, box) to a new frame and box, and modifies neither argument. Frames are BGR or
grayscale, with 8 or 16 bits.
"""

from itertools import islice
from typing import Callable, Iterator

import cv2
import numpy as np

from lotrack import InputError

from ..metrics import FrameOutcomes, Metrics
from ..sequence import AnnotatedFrame, Dataset, VideoSequence, is_present
from .base import Protocol, Trial, describe_frames

TRIAL_LENGTH = 80  # frames
ONSET_INDEX = 20  # the first perturbed frame, except for the crosshair
SCORED_FRAMES = range(40, TRIAL_LENGTH)
BORDER_LEVEL = 114  # of 255; fills the pixels that a warp moves into the frame

CROSSHAIR_RELEASE_INDEX = 30  # the last frame on which the target is under the crosshair
CROSSHAIR_DRIFT_SPEED = 6  # pixels per frame
CROSSHAIR_ARM_LENGTH = 20  # pixels
ROLL_RATE, MAX_ROLL_ANGLE = 3, 90  # degrees per frame, degrees
ZOOM_FACTOR = 3
STATIC_FRAMES = range(ONSET_INDEX, ONSET_INDEX + 8)
STATIC_SHAPE = (240, 320)  # rows and columns of the noise, before it is scaled to the frame

Perturbation = Callable[[int, np.ndarray, np.ndarray], AnnotatedFrame]


class RobustnessProtocol(Protocol):
    metric_names = ("recall", "wrong_lock")
    metric_definitions = (
        f"Of {describe_frames(SCORED_FRAMES)}, recall is the fraction found on the target, and wrong_lock the fraction "
        "found elsewhere."
    )

    def __init__(self, name: str, condition: str, perturbation: Perturbation) -> None:
        self.name, self.purpose, self.title = name, f"tracking with {condition}", f"Tracking with {condition}"
        self._perturbation = perturbation

    def generate_trials(self, dataset: Dataset) -> Iterator[Trial]:
        """Yield the start of each sequence whose target is present on all of the first `TRIAL_LENGTH` frames."""
        sequences = [
            sequence
            for sequence in dataset.sequences
            if is_present(sequence.ground_truth[:TRIAL_LENGTH]).sum() == TRIAL_LENGTH
        ]
        if not sequences:
            raise InputError(f"no sequence starts with the {TRIAL_LENGTH} frames with a target that a trial requires")
        return (Trial(sequence.name, self._perturb_frames(sequence)) for sequence in sequences)

    def score_trial(self, outcomes: FrameOutcomes) -> Metrics:
        return {
            "recall": outcomes.compute_rate(outcomes.on_target, SCORED_FRAMES),
            "wrong_lock": outcomes.compute_rate(outcomes.wrong_lock, SCORED_FRAMES),
        }

    def _perturb_frames(self, sequence: VideoSequence) -> Iterator[AnnotatedFrame]:
        for index, (frame, box) in enumerate(islice(sequence.read_annotated_frames(), TRIAL_LENGTH)):
            yield self._perturbation(index, frame, box)


def overlay_crosshair(index: int, frame: np.ndarray, box: np.ndarray) -> AnnotatedFrame:
    """Center the target under a burned-in crosshair, as a gimbal does, and later let it drift to the right."""
    x, y = frame.shape[1] // 2, frame.shape[0] // 2
    drift = CROSSHAIR_DRIFT_SPEED * max(index - CROSSHAIR_RELEASE_INDEX, 0)
    frame, box = _warp_about_target(frame, box, np.eye(2), destination=np.array((x + drift, y)))
    for level, thickness in ((0, 4), (255, 2)):  # white lines with a black outline
        color = (level * _get_level_scale(frame),) * 3
        cv2.line(frame, (x - CROSSHAIR_ARM_LENGTH, y), (x + CROSSHAIR_ARM_LENGTH, y), color, thickness)
        cv2.line(frame, (x, y - CROSSHAIR_ARM_LENGTH), (x, y + CROSSHAIR_ARM_LENGTH), color, thickness)
    return frame, box


def remove_color(index: int, frame: np.ndarray, box: np.ndarray) -> AnnotatedFrame:
    if index < ONSET_INDEX or frame.ndim == 2:
        return frame, box
    return _match_channels(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), frame), box


def rotate_frame(index: int, frame: np.ndarray, box: np.ndarray) -> AnnotatedFrame:
    """Rotate the image counterclockwise about the target."""
    angle = np.radians(np.clip(ROLL_RATE * (index - ONSET_INDEX), 0, MAX_ROLL_ANGLE))
    rotation = np.array(((np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))))
    return _warp_about_target(frame, box, rotation, destination=_compute_center(box))


def zoom_frame(index: int, frame: np.ndarray, box: np.ndarray) -> AnnotatedFrame:
    if index < ONSET_INDEX:
        return frame, box
    return _warp_about_target(frame, box, ZOOM_FACTOR * np.eye(2), destination=_compute_center(box))


def replace_with_noise(index: int, frame: np.ndarray, box: np.ndarray) -> AnnotatedFrame:
    if index not in STATIC_FRAMES:
        return frame, box
    noise = np.random.default_rng(seed=index).integers(256, size=STATIC_SHAPE, dtype=np.uint8)
    image = cv2.resize(noise, frame.shape[1::-1]).astype(frame.dtype) * _get_level_scale(frame)
    return _match_channels(image, frame), box


def _compute_center(box: np.ndarray) -> np.ndarray:
    return box[:2] + box[2:] / 2


def _get_level_scale(frame: np.ndarray) -> int:
    """Return the factor from 8-bit levels to the levels of `frame`."""
    return int(np.iinfo(frame.dtype).max) // 255


def _match_channels(gray_image: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return gray_image if frame.ndim == 2 else np.dstack([gray_image] * frame.shape[2])


def _warp_about_target(
    frame: np.ndarray, box: np.ndarray, linear_map: np.ndarray, destination: np.ndarray
) -> AnnotatedFrame:
    """Apply `linear_map` (2, 2) about the center of `box`, and move that center to `destination` (x, y).

    The new box bounds the warped ellipse that is inscribed in `box`. The warped corners would overestimate the extent
    of a rotated target.
    """
    transform = np.column_stack((linear_map, destination - linear_map @ _compute_center(box)))
    border_color = (BORDER_LEVEL * _get_level_scale(frame),) * 3
    warped_frame = cv2.warpAffine(frame, transform, frame.shape[1::-1], borderValue=border_color)
    size = np.linalg.norm(linear_map * box[2:], axis=1)
    return warped_frame, np.concatenate((destination - size / 2, size))


UNPERTURBED_PROTOCOL = RobustnessProtocol("none", "no perturbation", lambda index, frame, box: (frame, box))
PERTURBATION_PROTOCOLS = (
    RobustnessProtocol("crosshair", "a crosshair burned in over the target", overlay_crosshair),
    RobustnessProtocol("gray", "a switch from color to grayscale", remove_color),
    RobustnessProtocol("roll", f"a camera roll of {MAX_ROLL_ANGLE} degrees", rotate_frame),
    RobustnessProtocol("zoom", f"a sudden {ZOOM_FACTOR}x zoom", zoom_frame),
    RobustnessProtocol("static", f"{len(STATIC_FRAMES)} frames of analog static", replace_with_noise),
)
