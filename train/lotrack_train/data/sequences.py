"""Readers for data sets of video sequences.

A sequence whose annotations do not match its frame count is skipped with a warning, since its boxes may be misaligned.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lotrack.console import print_message
from lotrack.media.groundtruth import read_boxes

from .annotations import AnnotatedTrack, Scene, SequenceAnnotations
from .video_frames import list_image_names, prepare_image_directory

# GOT-10k's and LaSOT's files with one flag per frame, which is 1 if the target is not visible.
ABSENCE_FILENAMES = ("absence.label", "full_occlusion.txt", "out_of_view.txt")


def read_sequences(directory: Path) -> Iterator[Scene]:
    """Read each directory with a `groundtruth.txt`, up to two levels deep: LaSOT, or a user's own sequences."""
    test_names = {name for path in directory.glob("testing_set.txt") for name in path.read_text().split()}
    for path in sorted(path for depth in range(3) for path in directory.glob("*/" * depth + "groundtruth.txt")):
        if path.parent.name not in test_names:
            yield _read_single_object_sequence(path, prepare_image_directory(path.parent))


def read_got10k(directory: Path) -> Iterator[Scene]:
    """Read the training split of GOT-10k."""
    return read_sequences(directory / "train")


def read_visdrone(directory: Path) -> Iterator[Scene]:
    """Read VisDrone-SOT."""
    for path in sorted(directory.glob("annotations/*.txt")):
        yield _read_single_object_sequence(path, directory / "sequences" / path.stem)


def read_mot(directory: Path) -> Iterator[Scene]:
    """Read multi-object sequences."""
    for path in sorted(directory.glob("*/gt.txt")):
        image_directory = prepare_image_directory(path.parent)
        image_names = np.array(list_image_names(image_directory))
        rows = read_mot_rows(path)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        if len(rows) and not 1 <= rows[0, 0] <= rows[-1, 0] <= len(image_names):
            _warn_skipped(path, f"boxes for frames {rows[0, 0]:.0f} to {rows[-1, 0]:.0f}", len(image_names))
            continue
        scene = []
        for object_id in np.unique(rows[:, 1]):
            object_rows = rows[rows[:, 1] == object_id]
            object_image_names = image_names[object_rows[:, 0].astype(int) - 1].tolist()
            annotations = SequenceAnnotations(image_directory, object_image_names, object_rows[:, 2:])
            scene.append(AnnotatedTrack(str(path), annotations))
        yield scene


def read_mot_rows(path: Path) -> np.ndarray:
    """Return the first six columns of a `gt.txt`: frame (from 1), id, x, y, width and height."""
    return np.loadtxt(path, delimiter=",", usecols=range(6), ndmin=2, encoding="utf-8-sig")


def _read_single_object_sequence(groundtruth_path: Path, image_directory: Path) -> Scene:
    boxes, image_names = read_boxes(groundtruth_path), list_image_names(image_directory)
    if len(boxes) != len(image_names):
        _warn_skipped(groundtruth_path, f"{len(boxes)} boxes", len(image_names))
        return []
    for path in filter(Path.exists, map(groundtruth_path.with_name, ABSENCE_FILENAMES)):
        boxes[np.flatnonzero([flag == b"1" for flag in re.findall(rb"\d", path.read_bytes())])] = np.nan
    return [AnnotatedTrack(str(groundtruth_path), SequenceAnnotations(image_directory, image_names, boxes))]


def _warn_skipped(path: Path, contents: str, frame_count: int) -> None:
    print_message(f"warning: skipping {path}: it has {contents}, but its sequence has {frame_count} frames")
