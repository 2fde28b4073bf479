"""An annotated video sequence and its frames."""

import hashlib
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from lotrack import Box, InputError
from lotrack.media.sources import TimeRange
from lotrack.media.sources.image_directory import read_image
from lotrack.media.sources.video_file import VideoFileSource
from lotrack.media.synthetic import generate_demo_frames

AnnotatedFrame = Tuple[np.ndarray, np.ndarray]  # an image and its ground-truth box, (4,)


def is_present(boxes: np.ndarray) -> np.ndarray:
    """Return a boolean mask (...) of the `boxes` (..., 4) that are not NaN."""
    return ~np.isnan(boxes[..., 0])


class VideoSequence(NamedTuple):
    name: str
    ground_truth: np.ndarray  # (frame_count, 4) as x, y, w, h in pixels; NaN where the target is absent
    source_path: Optional[Path]  # a video file or an image directory; None for the synthetic demo
    image_paths: Tuple[Path, ...] = ()  # one per frame, if `source_path` is a directory
    attributes: Tuple[str, ...] = ()
    source_indices: Optional[Sequence[int]] = None  # the source frame of each frame; None for the whole source in order

    @property
    def frame_count(self) -> int:
        return len(self.ground_truth)

    @property
    def initial_box(self) -> Box:
        return Box(*self.ground_truth[0].tolist())

    def select_frames(self, indices: Sequence[int]) -> "VideoSequence":
        """Return a sequence of the frames at `indices`, which may be in any order and may repeat."""
        source_indices = self.source_indices or range(self.frame_count)
        return self._replace(
            ground_truth=self.ground_truth[list(indices)],
            image_paths=tuple(self.image_paths[index] for index in indices) if self.image_paths else (),
            source_indices=tuple(source_indices[index] for index in indices),
        )

    def compute_fingerprint(self) -> str:
        """Return a hash of a tracker's inputs: the initial box, the frame order and the source files' metadata."""
        paths = self.image_paths or ([self.source_path] if self.source_path else [])
        file_metadata = [(path.name, stat.st_size, int(stat.st_mtime)) for path in paths for stat in [path.stat()]]
        inputs = (self.initial_box, self.frame_count, self.source_indices, file_metadata)
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()

    def read_annotated_frames(self) -> Iterator[AnnotatedFrame]:
        """Yield each frame with its ground-truth box. Neither may be modified."""
        return zip(self.read_frames(), self.ground_truth)

    def read_frames(self) -> Iterator[np.ndarray]:
        """Yield one frame per ground-truth box.

        Raises:
            InputError: A video's frame count does not match the ground truth.
        """
        if self.image_paths:
            return map(read_image, self.image_paths)
        if self.source_indices is None:
            return self._read_whole_video()
        return self._read_video_frames(self.source_indices)

    def _read_whole_video(self) -> Iterator[np.ndarray]:
        decoded_count = 0
        for decoded_count, frame in enumerate(self._decode_video(), 1):
            if decoded_count > self.frame_count:
                raise InputError(f"{self.source_path} has more frames than its {self.frame_count} ground-truth boxes")
            yield frame
        if decoded_count < self.frame_count:
            raise InputError(
                f"{self.source_path} has {decoded_count} frames, but {self.frame_count} ground-truth boxes"
            )

    def _read_video_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Video decodes only forward, and 351 frames of 720p take 1 GB, so the frames are spooled to disk."""
        required_indices, offsets = set(indices), {}
        with TemporaryFile() as spool:
            for index, frame in enumerate(islice(self._decode_video(), max(indices) + 1)):
                if index in required_indices:
                    offsets[index] = spool.tell()
                    np.save(spool, frame)
            if len(offsets) < len(required_indices):
                raise InputError(f"{self.source_path} has no frame {max(indices)}, but its ground truth has")
            for index in indices:
                spool.seek(offsets[index])
                yield np.load(spool)

    def _decode_video(self) -> Iterator[np.ndarray]:
        if self.source_path is None:
            yield from (frame for frame, _, _ in generate_demo_frames())
        else:
            with closing(VideoFileSource(str(self.source_path), TimeRange())) as source:
                yield from (frame for frame, _ in source.read_frames())


class Dataset(NamedTuple):
    name: str
    sequences: List[VideoSequence]


def make_demo_dataset() -> Dataset:
    ground_truth = np.array([box for _, box, _ in generate_demo_frames()])
    return Dataset("demo", [VideoSequence("demo", ground_truth, None)])
