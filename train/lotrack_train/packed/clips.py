"""The clips of a packed corpus: NAME.mp4, with its labels in NAME.json."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from lotrack.errors import InputError

# The subdirectories of a packed corpus.
TRAINING_CLIPS, VALIDATION_CLIPS, IMAGE_DATASETS = "video", "val", "stills"


class PackedClip(NamedTuple):
    """Each packed frame is a scaled window of a source frame."""

    video_path: Path
    size: tuple[int, int]  # of a packed frame: width and height
    frame_size: tuple[int, int]  # of a source frame
    windows: np.ndarray  # (frames, 3): left and top in source pixels, and packed pixels per source pixel
    annotations: np.ndarray  # (boxes, 6): frame index, track id, then center and size in packed pixels

    @property
    def name(self) -> str:
        return self.video_path.stem

    @classmethod
    def read_labels(cls, path: Path) -> Self:
        try:
            labels = json.loads(path.read_bytes())
            windows, annotations = np.array(labels["windows"]), np.array(labels["annotations"])
            return cls(path.with_suffix(".mp4"), labels["size"], labels["frame_size"], windows, annotations)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path}: damaged, or not written by lo-train pack") from error

    def write_labels(self) -> None:
        labels = {
            "size": self.size,
            "frame_size": self.frame_size,
            "windows": self.windows.round(5).tolist(),
            "annotations": self.annotations.round(2).tolist(),
        }
        self.video_path.with_suffix(".json").write_text(json.dumps(labels, separators=(",", ":")))

    def read_frames(self) -> Iterator[np.ndarray]:
        """Yield one BGR frame for each window, decoded on the calling thread."""
        capture = cv2.VideoCapture(str(self.video_path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        for index in range(len(self.windows)):
            is_decoded, frame = capture.read()
            if not is_decoded:
                raise InputError(f"{self.video_path}: cannot decode frame {index}")
            yield frame


def read_clips(directory: Path) -> list[PackedClip]:
    """Return the clips in `directory`, sorted by name. An absent directory has none."""
    return [PackedClip.read_labels(path) for path in sorted(directory.glob("*.json"))]


def list_image_datasets(corpus_directory: Path) -> list[Path]:
    """Return the directories of a corpus's data sets of still images, sorted by name."""
    return sorted(path.parent for path in (corpus_directory / IMAGE_DATASETS).glob("*/labels.jsonl"))
