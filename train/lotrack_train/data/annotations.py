"""The records that every data set layout is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

type Box = tuple[float, float, float, float]  # x, y, width, height

MIN_BOX_SIDE = 4  # pixels; a smaller box has too little detail to train on


class Annotation(NamedTuple):
    """One object in one image."""

    image_path: Path
    box: Box
    polygon: list[float] | None = None  # x, y, x, y, ...
    mask_path: Path | None = None
    mask_id: int | None = None  # the object's index in a palette mask; None for a binary mask


class Annotations(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Annotation: ...


class SequenceAnnotations:
    """One object's annotations in a sequence, stored as arrays because a data set has millions.

    Frames whose box is NaN or smaller than `MIN_BOX_SIDE` are dropped.
    """

    def __init__(self, image_directory: Path, image_names: Sequence[str], boxes: np.ndarray) -> None:
        is_valid = (boxes[:, 2:] >= MIN_BOX_SIDE).all(1)
        self._image_directory = image_directory
        self._image_names = np.array(image_names)[is_valid]
        self._boxes = boxes[is_valid]

    def __len__(self) -> int:
        return len(self._boxes)

    def __getitem__(self, index: int) -> Annotation:
        return Annotation(self._image_directory / str(self._image_names[index]), tuple(self._boxes[index].tolist()))


class AnnotatedTrack(NamedTuple):
    """One object: a single annotation in a still image, or its annotations in a sequence, in frame order."""

    category: str  # a sequence has no class label, so its tracks use the path of the annotation file
    annotations: Annotations

    @property
    def is_sequence(self) -> bool:
        return len(self.annotations) > 1


type Scene = list[AnnotatedTrack]  # the objects of one still image or sequence


def make_image_track(category: str, annotation: Annotation) -> AnnotatedTrack:
    """Return the track of an object in a still image. It is empty if the box is smaller than `MIN_BOX_SIDE`."""
    return AnnotatedTrack(category, [annotation] if min(annotation.box[2:]) >= MIN_BOX_SIDE else [])


@dataclass(frozen=True)
class WeightedDataset:
    scenes: list[Scene]
    weight: float  # relative probability of drawing a scene from this data set
