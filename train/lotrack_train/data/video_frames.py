"""A sequence's frames as image files, for random access. They are decoded and ordered as `lo-track` would do it."""

import atexit
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import cv2

from lotrack.errors import InputError
from lotrack.media import DEFAULT_FRAME_RATE
from lotrack.media.sources import TimeRange
from lotrack.media.sources.image_directory import ImageDirectorySource
from lotrack.media.sources.video_file import VideoFileSource

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts"}


def list_image_names(directory: Path) -> list[str]:
    """Return the names of the images in `directory`, in frame order."""
    return [path.name for path in ImageDirectorySource(str(directory), TimeRange(), DEFAULT_FRAME_RATE).paths]


def prepare_image_directory(sequence_directory: Path) -> Path:
    """Return the directory with a sequence's images, extracting them first if the sequence is a video."""
    if (sequence_directory / "img").is_dir():
        return sequence_directory / "img"
    video_path = find_video(sequence_directory)
    return _extract_frames(video_path) if video_path else sequence_directory


def find_video(sequence_directory: Path) -> Path | None:
    """Return a sequence's video, or None if its frames are images."""
    if (sequence_directory / "img").is_dir():
        return None
    video_paths = [
        path
        for path in sequence_directory.iterdir()
        if path.suffix.lower() in VIDEO_SUFFIXES and not path.name.startswith(".")
    ]
    if len(video_paths) > 1:
        raise InputError(f"{sequence_directory}: contains {len(video_paths)} videos; keep only the annotated one")
    return video_paths[0] if video_paths else None


def _extract_frames(video_path: Path) -> Path:
    """Write the frames as JPEG files to a temporary directory, which is deleted when the process exits."""
    directory = Path(tempfile.mkdtemp(prefix="lo-train-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with closing(VideoFileSource(str(video_path), TimeRange())) as source:
        for index, (image, _) in enumerate(source.read_frames()):
            if image.itemsize > 1:
                raise InputError(f"{video_path}: has {8 * image.itemsize}-bit frames, but training requires 8-bit ones")
            cv2.imencode(".jpg", image)[1].tofile(directory / f"{index}.jpg")
    return directory
