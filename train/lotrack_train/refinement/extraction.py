"""Extracting the patches of a packed corpus, as one file per clip and several per data set of still images."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from lotrack import MultiTracker, Result

from ..data.annotations import Annotation
from ..data.images import make_annotation, read_records
from ..data.instance_crop import read_image, read_mask_file
from ..packed.clips import IMAGE_DATASETS, TRAINING_CLIPS, VALIDATION_CLIPS, PackedClip, list_image_datasets, read_clips
from .patches import UNKNOWN_ERROR, Patch, draw_background_patch, make_patch

TRAINING_PATCHES, VALIDATION_PATCHES = "train", "val"  # the subdirectories of a patch directory
SHARD_COUNT = 8  # files per data set of still images
MIN_IMAGE_OBJECT_SIDE, MIN_IMAGE_OBJECT_AREA = 8, 250  # pixels
CROWDED_IMAGE_OBJECT_COUNT = 25  # an image with more objects contributes more patches
MIN_CLIP_OBJECT_AREA = 170
CROWDED_FRAME_OBJECT_COUNT = 8  # only every other frame with this many objects is used
MAX_TRACKED_OBJECT_COUNT = 20
MAX_TRACKER_ERROR = (0.4, 0.4, 0.7, 0.7)  # beyond this, the tracker is restarted; see `Patch.error`
BACKGROUND_FRAME_INTERVAL = 4

type PatchSource = Callable[[], Iterator[Patch]]


def extract_patches(
    packed_directory: Path, patch_directory: Path, tracker_options: Mapping[str, Any], worker_count: int
) -> None:
    """Write the patch files that `patch_directory` does not yet hold. `tracker_options` are for `MultiTracker`."""
    sources: dict[Path, PatchSource] = {}
    for clip_split, patch_split in ((TRAINING_CLIPS, TRAINING_PATCHES), (VALIDATION_CLIPS, VALIDATION_PATCHES)):
        # The longest jobs start first.
        for clip in sorted(read_clips(packed_directory / clip_split), key=lambda clip: -len(clip.annotations)):
            path = patch_directory / patch_split / f"{clip.name}.npz"
            sources[path] = partial(generate_clip_patches, clip, tracker_options)
    for directory in list_image_datasets(packed_directory):
        for shard_index in range(SHARD_COUNT):
            path = patch_directory / TRAINING_PATCHES / f"{IMAGE_DATASETS}_{directory.name}_{shard_index}.npz"
            sources[path] = partial(generate_image_patches, directory, shard_index)
    sources = {path: source for path, source in sources.items() if not path.exists()}
    with ProcessPoolExecutor(max(worker_count, 1)) as executor:
        results = (executor.map if worker_count else map)(_write_patches, sources, sources.values())
        list(tqdm(results, "extracting patches", len(sources), unit="file", disable=None))


def generate_image_patches(directory: Path, shard_index: int) -> Iterator[Patch]:
    """Yield patches of a few unoccluded objects, and of the background, of one shard of a packed data set."""
    rng = np.random.default_rng(shard_index)
    for scene, record in enumerate(islice(read_records(directory), shard_index, None, SHARD_COUNT)):
        objects = record["objects"]
        boxes = np.array([item["box"] for item in objects], float).reshape(-1, 4)
        boxes[:, :2] += boxes[:, 2:] / 2
        sizes = boxes[:, 2:]
        is_usable = (sizes.min(1) > MIN_IMAGE_OBJECT_SIDE) & (sizes.prod(1) > MIN_IMAGE_OBJECT_AREA)
        is_usable &= (sizes < 0.93 * np.array((record["width"], record["height"]))).all(1)
        is_usable &= np.array([not item.get("occlusion") for item in objects], bool)
        if not is_usable.any():
            continue
        image, is_crowded = read_image(directory / record["file"]), len(boxes) > CROWDED_IMAGE_OBJECT_COUNT
        for index in rng.permutation(np.flatnonzero(is_usable))[: 20 if is_crowded else 4]:
            mask = _read_subpixel_mask(make_annotation(directory, record, objects[index]), image.shape)
            yield make_patch(image, boxes[index], scene, int(index), mask)
        for _ in range(5 if is_crowded else rng.random() < 0.5):
            yield from draw_background_patch(image, boxes[sizes.min(1) > 2], scene, rng)


def generate_clip_patches(clip: PackedClip, tracker_options: Mapping[str, Any]) -> Iterator[Patch]:
    """Yield patches of a clip's objects, with the errors of a tracker that is restarted wherever it fails."""
    rng = np.random.default_rng(zlib.crc32(clip.name.encode()))
    target_ids: dict[int, int] = {}  # by track id
    with MultiTracker(backend="cpu", **tracker_options) as tracker:
        for frame_index, image in enumerate(clip.read_frames()):
            rows = clip.annotations[clip.annotations[:, 0] == frame_index]
            boxes = {int(row[1]): row[2:] for row in rows if row[4] * row[5] > MIN_CLIP_OBJECT_AREA}
            for track in target_ids.keys() - boxes.keys():
                tracker.remove(target_ids.pop(track))
            results = tracker.update(image)
            for track, box in boxes.items():
                error = _measure_error(results[target_ids[track]], box) if track in target_ids else UNKNOWN_ERROR
                if track in target_ids and error is UNKNOWN_ERROR:
                    tracker.remove(target_ids.pop(track))
                if track not in target_ids and len(target_ids) < MAX_TRACKED_OBJECT_COUNT:
                    target_ids[track] = tracker.add(image, (*(box[:2] - box[2:] / 2), *box[2:]))
                if len(boxes) < CROWDED_FRAME_OBJECT_COUNT or frame_index % 2:
                    yield make_patch(image, box, 0, track, error=error)
            if len(rows) and frame_index % BACKGROUND_FRAME_INTERVAL == 0:
                yield from draw_background_patch(image, rows[:, 2:], 0, rng)


def _measure_error(result: Result, box: np.ndarray) -> np.ndarray:
    """Return `Patch.error`, or `UNKNOWN_ERROR` if the tracker has failed."""
    top_left, size = np.split(np.array(result.box), 2)
    error = np.concatenate(((top_left + size / 2 - box[:2]) / box[2:], np.log(size / box[2:])))
    return error if result.state == "tracking" and (np.abs(error) <= MAX_TRACKER_ERROR).all() else UNKNOWN_ERROR


def _read_subpixel_mask(annotation: Annotation, image_shape: tuple[int, ...]) -> np.ndarray | None:
    """Like `read_mask`, but nothing is rounded to whole pixels, because the mask determines a rotated object's box."""
    if annotation.polygon:
        points = np.round(8 * (np.reshape(annotation.polygon, (-1, 2)) - 0.5)).astype(np.int32)
        return cv2.fillPoly(np.zeros(image_shape[:2], np.uint8), [points], (255,), shift=3)
    return read_mask_file(annotation.mask_path, annotation.mask_id) if annotation.mask_path else None


def _write_patches(path: Path, source: PatchSource) -> None:
    """Write a file atomically, unless it would be empty. A track's patches are consecutive and in frame order."""
    cv2.setNumThreads(0)
    if patches := sorted(source(), key=lambda patch: (patch.scene, patch.track)):
        columns: dict[str, Any] = dict(zip(Patch._fields, map(np.array, zip(*patches, strict=True)), strict=True))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_suffix(".partial")
        with partial_path.open("wb") as file:
            np.savez(file, **columns)
        partial_path.replace(path)
