"""Packing a corpus, so that it is small enough to copy to a GPU machine and quick to decode there."""

from pathlib import Path

import cv2
from tqdm import tqdm

from lotrack.console import print_message
from lotrack.errors import InputError

from ..commands.configs import PackConfig
from .clips import IMAGE_DATASETS, TRAINING_CLIPS, VALIDATION_CLIPS, list_image_datasets
from .groups import get_group_value
from .pack_clips import pack_clip
from .pack_images import ImageOptions, pack_images


def pack_corpus(config: PackConfig, output_directory: Path) -> None:
    """Pack every data set and sequence that `output_directory` does not yet hold."""
    cv2.setNumThreads(0)
    corpus_directory = Path(config.corpus_directory)
    dataset_directories = list_image_datasets(corpus_directory)
    sequences: list[tuple[Path, str, int | None]] = [
        (path, TRAINING_CLIPS, get_group_value(path.name, config.max_frame_counts, PackConfig.DEFAULT_MAX_FRAME_COUNT))
        for path in _list_subdirectories(corpus_directory / TRAINING_CLIPS)
    ]
    if not (dataset_directories or sequences):
        raise InputError(f"{corpus_directory}: has no {TRAINING_CLIPS}/NAME and no {IMAGE_DATASETS}/NAME/labels.jsonl")
    if config.validation_directory:
        if not (paths := _list_subdirectories(Path(config.validation_directory))):
            raise InputError(f"{config.validation_directory}: has no sequences")
        sequences += [(path, VALIDATION_CLIPS, None) for path in paths]

    for source_directory in dataset_directories:
        packed_directory = output_directory / IMAGE_DATASETS / source_directory.name
        if not (packed_directory / "labels.jsonl").exists():
            try:
                image_count = pack_images(source_directory, packed_directory, _get_options(config, source_directory))
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(f"{source_directory}: cannot read the annotations: {error!r}") from error
            print_message(f"{source_directory.name}: {image_count} images")
    for source_directory, split, max_frame_count in tqdm(sequences, unit="clip", disable=None):
        (output_directory / split).mkdir(parents=True, exist_ok=True)
        is_packed = (output_directory / split / f"{source_directory.name}.json").exists()
        if not is_packed and not pack_clip(source_directory, output_directory / split, max_frame_count):
            print_message(f"{source_directory}: skipped, because it has too few usable boxes")


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*/"))


def _get_options(config: PackConfig, dataset_directory: Path) -> ImageOptions:
    name = dataset_directory.name
    classes = get_group_value(name, config.classes, "")
    return ImageOptions(
        get_group_value(name, config.max_sides, PackConfig.DEFAULT_MAX_SIDE),
        get_group_value(name, config.jpeg_qualities, PackConfig.DEFAULT_JPEG_QUALITY),
        get_group_value(name, config.image_intervals, 1),
        frozenset(classes.split(",")) if classes else None,
        get_group_value(name, config.min_large_object_counts, 0),
    )
