"""Packing an annotated sequence as a small H.264 clip.

A sequence with one object keeps a window that follows it, and one with several keeps whole frames.
"""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from lotrack.errors import InputError, LoTrackError
from lotrack.media.ffmpeg import find_binary
from lotrack.media.groundtruth import read_boxes
from lotrack.media.sources import TimeRange
from lotrack.media.sources.video_file import VideoFileSource

from ..data.instance_crop import read_image
from ..data.sequences import read_mot_rows
from ..data.video_frames import find_video, list_image_names, prepare_image_directory
from .clips import PackedClip

MIN_ANNOTATION_COUNT = 4
MAX_WIDTH = 1440  # of a whole frame, in packed pixels
MAX_MEDIAN_SIDE = 88  # of the objects in whole frames
MAX_FOLLOWED_SIDE = 72  # of the object in a window
WINDOW_SIZE_RANGE = (128, 448)
WINDOW_SIZE_IN_SIDES = 7.2
VALIDATION_WINDOW_SIZE = 512
SMOOTHING_RADIUS = 8  # frames, of a window's scale
TRAINING_CRF, VALIDATION_CRF = 24, 21


def pack_clip(source_directory: Path, output_directory: Path, max_frame_count: int | None) -> bool:
    """Pack a sequence, and return whether it had enough annotations. The labels are written last.

    Args:
        source_directory: Holds `gt.txt` or `groundtruth.txt`, and images or a video.
        output_directory: Receives NAME.mp4 and NAME.json.
        max_frame_count: Frames are subsampled to at most this many. None makes a validation clip, which keeps all
            frames at a higher quality.
    """
    is_validation = max_frame_count is None
    table = _read_annotations(source_directory)
    frame_indices = np.unique(table[:, 0]).astype(int)
    table = table[(table[:, 4:] >= (1 if is_validation else 5)).all(1)]
    if len(table) < MIN_ANNOTATION_COUNT:
        return False
    if is_validation and len(np.unique(table[:, 1])) > 1:
        raise InputError(f"{source_directory}: a validation sequence must have only one object")
    table[:, 2:4] += table[:, 4:] / 2
    if max_frame_count is not None:
        min_interval = 1 if len(frame_indices) < 50 else 2 if len(frame_indices) < 200 else 3
        frame_indices = frame_indices[:: max(min_interval, -(-len(frame_indices) // max_frame_count))]

    frames = _read_frames(source_directory, frame_indices)
    first_frame = next(frames, None)
    if first_frame is None:
        raise InputError(f"{source_directory}: has no frame {frame_indices[0] + 1}")
    frame_size = first_frame.shape[1], first_frame.shape[0]
    size, windows = _plan_windows(table, frame_indices, frame_size, is_validation)
    video_path = output_directory / f"{source_directory.name}.mp4"
    # The annotations may continue after the last frame.
    frames_and_windows = zip(chain([first_frame], frames), windows, strict=False)
    packed_frames = (_extract_window(frame, window, size) for frame, window in frames_and_windows)
    frame_count = _encode_video(video_path, packed_frames, size, VALIDATION_CRF if is_validation else TRAINING_CRF)

    frame_indices, windows = frame_indices[:frame_count], windows[:frame_count]
    table = table[np.isin(table[:, 0], frame_indices)]
    table[:, 0] = np.searchsorted(frame_indices, table[:, 0])
    row_windows = windows[table[:, 0].astype(int)]
    table[:, 2:4] -= row_windows[:, :2]
    table[:, 2:] *= row_windows[:, 2:]
    table = table[((table[:, 2:4] > 0) & (table[:, 2:4] < size)).all(1)]
    if len(table) < MIN_ANNOTATION_COUNT:
        video_path.unlink()
        return False
    PackedClip(video_path, size, frame_size, windows, table).write_labels()
    return True


def _read_annotations(directory: Path) -> np.ndarray:
    """Return rows of frame index (from 0), track id, x, y, width and height."""
    if (directory / "groundtruth.txt").exists():
        boxes = read_boxes(directory / "groundtruth.txt")
        return np.column_stack((np.arange(len(boxes)), np.zeros(len(boxes)), boxes))
    try:
        return np.subtract(read_mot_rows(directory / "gt.txt"), (1, 0, 0, 0, 0, 0))
    except (OSError, ValueError) as error:
        raise InputError(f"{directory}: needs a readable gt.txt or groundtruth.txt: {error}") from error


def _read_frames(directory: Path, frame_indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the frames at the ascending `frame_indices`, until the sequence ends."""
    if video_path := find_video(directory):
        selected_indices = set(frame_indices.tolist())
        with closing(VideoFileSource(str(video_path), TimeRange())) as source:
            for index, (image, _) in enumerate(source.read_frames()):
                if index in selected_indices:
                    yield image
        return
    image_directory = prepare_image_directory(directory)
    names = list_image_names(image_directory)
    yield from (read_image(image_directory / names[index]) for index in frame_indices if index < len(names))


def _plan_windows(
    table: np.ndarray, frame_indices: np.ndarray, frame_size: tuple[int, int], is_validation: bool
) -> tuple[tuple[int, int], np.ndarray]:
    """Return `PackedClip.size` and `PackedClip.windows`."""
    width, height = frame_size
    sides = np.sqrt(table[:, 4:].prod(1))
    scale = min(1, MAX_MEDIAN_SIDE / np.median(sides), MAX_WIDTH / width)
    is_small_frame = width * height * scale**2 <= WINDOW_SIZE_RANGE[1] ** 2
    if len(np.unique(table[:, 1])) > 1 or (is_small_frame and not is_validation):
        size = int(width * scale) // 2 * 2, int(height * scale) // 2 * 2
        return size, np.tile((0, 0, scale), (len(frame_indices), 1))

    log_sides = np.pad(np.interp(frame_indices, table[:, 0], np.log(sides)), SMOOTHING_RADIUS, mode="edge")
    kernel_size = 2 * SMOOTHING_RADIUS + 1
    smoothed_sides = np.exp(np.convolve(log_sides, np.ones(kernel_size) / kernel_size, "valid"))
    scales = np.minimum(1, MAX_FOLLOWED_SIDE / smoothed_sides)
    needed_length = WINDOW_SIZE_IN_SIDES * np.percentile(smoothed_sides * scales + 4, 90)
    length = VALIDATION_WINDOW_SIZE if is_validation else int(np.clip(needed_length, *WINDOW_SIZE_RANGE) // 16 * 16)
    size = min(length, int(width * scales.min()) // 2 * 2), min(length, int(height * scales.min()) // 2 * 2)
    origins = []
    for axis in range(2):
        centers, extents = np.interp(frame_indices, table[:, 0], table[:, 2 + axis]), size[axis] / scales
        origins.append(np.clip(centers - extents / 2, 0, frame_size[axis] - extents).astype(int))
    return size, np.column_stack((*origins, scales))


def _extract_window(frame: np.ndarray, window: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    left, top, scale = window
    transform = np.array(((scale, 0, scale * (0.5 - left) - 0.5), (0, scale, scale * (0.5 - top) - 0.5)))
    return cv2.warpAffine(frame, transform, size, borderMode=cv2.BORDER_REPLICATE)


def _encode_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], crf: int) -> int:
    """Write BGR `frames` as H.264, and return their number."""
    command = [find_binary().path, "-v", "error", "-y", "-f", "rawvideo", "-pix_fmt", "bgr24"]
    command += ["-s", f"{size[0]}x{size[1]}", "-r", "10", "-i", "-", "-c:v", "libx264", "-threads", "1"]
    command += ["-preset", "veryfast", "-crf", str(crf), "-pix_fmt", "yuv420p", f"file:{path}"]
    frame_count = 0
    with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        for frame in frames:
            encoder.stdin.write(frame.tobytes())
            frame_count += 1
    if encoder.wait():
        raise LoTrackError(f"{path}: FFmpeg exited with status {encoder.returncode}")
    return frame_count
