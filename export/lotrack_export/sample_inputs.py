"""The example inputs on which exported graphs are validated and calibrated."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import torch

from lotrack.image.crop import crop_image
from lotrack.media.synthetic import generate_demo_frames
from lotrack_train.augmentation.batch import SEARCHES_PER_SAMPLE
from lotrack_train.crop_spec import CropSpec
from lotrack_train.data.annotations import WeightedDataset
from lotrack_train.data.layouts import read_dataset
from lotrack_train.training.dataset import BatchDataset

from .partition import ExampleInput

DEMO_FRAME_INTERVAL = 20
DATASET_EXAMPLE_COUNT = 32
CALIBRATION_EXAMPLE_COUNT = 32
CALIBRATION_ELLIPSE_COUNT = 200  # per image

type Template = tuple[np.ndarray, np.ndarray]  # a crop and its metadata


def make_demo_crops(crop_spec: CropSpec) -> Iterator[ExampleInput]:
    """Yield examples from the demo sequence, cropped as the tracker crops them, with the target off center.

    The static template is from the first frame, and the search crop is from a later frame than the dynamic templates.
    """
    samples: list[tuple[Template, np.ndarray]] = []
    for frame, (x, y, width, height), _ in islice(generate_demo_frames(), 0, None, DEMO_FRAME_INTERVAL):
        crop_scale = crop_spec.compute_crop_scale((width, height))
        template_crop = crop_image(frame, (x + width / 2, y + height / 2), crop_scale, crop_spec.template_size)
        frame_fraction = math.sqrt(width * height / math.prod(frame.shape[:2]))
        metadata = crop_spec.compute_template_metadata((width / crop_scale[0], height / crop_scale[1]), frame_fraction)
        search_crop = crop_image(frame, (x + width / 3, y + height), crop_scale, crop_spec.search_size)
        samples.append(((template_crop, metadata), search_crop))
    static_template, _ = samples[0]
    for (dynamic_template, _), (_, search_crop) in pairwise(samples[1:]):
        yield _make_example([static_template] + [dynamic_template] * (crop_spec.template_count - 1), search_crop)


def make_dataset_crops(crop_spec: CropSpec, dataset_directory: Path) -> Iterator[ExampleInput]:
    """Return examples from a dataset, synthesized as for training."""
    datasets = [WeightedDataset(read_dataset(dataset_directory), 1)]
    batch = BatchDataset(datasets, crop_spec, DATASET_EXAMPLE_COUNT * SEARCHES_PER_SAMPLE, "export")[0]
    templates = torch.stack(batch.templates.chunk(crop_spec.template_count), 1)
    return map(ExampleInput, templates, batch.template_metadata, batch.searches[:DATASET_EXAMPLE_COUNT], strict=True)


def make_calibration_crops(crop_spec: CropSpec) -> Iterator[ExampleInput]:
    """Yield deterministic synthetic examples whose activation ranges are as wide as those of photographs."""
    rng = np.random.default_rng(0)
    search_size = crop_spec.search_size
    for _ in range(CALIBRATION_EXAMPLE_COUNT):
        image = _render_dead_leaves_image(search_size, rng)
        target_size = rng.uniform(25, 90), rng.uniform(25, 90)
        template_crop = crop_image(image, (search_size, search_size), (1, 1), crop_spec.template_size)
        search_crop = crop_image(image, (search_size * rng.uniform(0.5, 1.5), search_size), (1, 1), search_size)
        metadata = crop_spec.compute_template_metadata(target_size, 0.1)
        yield _make_example([(template_crop, metadata)] * crop_spec.template_count, search_crop)


def _render_dead_leaves_image(max_radius: int, rng: np.random.Generator) -> np.ndarray:
    """Return a uint8 (2 * max_radius, 2 * max_radius, 3) image of overlapping ellipses of all sizes and contrasts."""
    image = np.zeros((2 * max_radius, 2 * max_radius, 3), np.uint8)
    color_std = rng.uniform(0, 70)
    for radius in np.geomspace(max_radius, 3, CALIBRATION_ELLIPSE_COUNT):
        center = rng.integers(0, 2 * max_radius, 2).tolist()
        axes = (radius * rng.uniform(0.1, 1, 2)).astype(int).tolist()
        color = rng.uniform(-20, 275) + rng.normal(0, color_std, 3)  # saturates, so that pixels span 0 to 255
        cv2.ellipse(image, center, axes, rng.uniform(0, 180), 0, 360, color.tolist(), cv2.FILLED, cv2.LINE_AA)
    return image


def _make_example(templates: Sequence[Template], search_crop: np.ndarray) -> ExampleInput:
    template_crops, template_metadata = map(np.stack, zip(*templates, strict=True))
    return ExampleInput(*map(torch.from_numpy, (template_crops, template_metadata, search_crop)))
