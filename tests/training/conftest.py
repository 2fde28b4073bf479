import json

import cv2
import pytest
import torch

from lotrack.media.synthetic import BLUE, RED, draw_sprite, render_car, render_terrain
from lotrack_train.checkpoint import load_checkpoint
from lotrack_train.cli import main
from lotrack_train.data.annotations import WeightedDataset
from lotrack_train.data.layouts import read_dataset
from lotrack_train.training.dataset import BatchDataset


def write_frames(paths, color=RED):
    """Write a short sequence of a moving car, and return its boxes."""
    boxes = []
    for index, path in enumerate(paths):
        frame = render_terrain(240, 180)
        boxes.append(draw_sprite(frame, render_car(color), (80 + 8 * index, 90), (40, 22)))
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), frame)
    return boxes


@pytest.fixture(scope="session", name="write_frames")
def write_frames_fixture():
    return write_frames


@pytest.fixture(scope="session")
def image_dataset(tmp_path_factory):
    """The directory of a `labels.jsonl` data set with three cars, two of which have a polygon."""
    directory, lines = tmp_path_factory.mktemp("images"), []
    for index, color in enumerate((RED, BLUE, (20, 20, 20))):
        ((x, y, w, h),) = write_frames([directory / f"{index}.jpg"], color)
        polygon = {"polygon": [x, y, x + w, y, x + w, y + h, x, y + h]} if index else {}
        lines.append(
            json.dumps({"file": f"{index}.jpg", "objects": [{"box": [x, y, w, h], "class": "car", **polygon}]})
        )
    (directory / "labels.jsonl").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="session")
def make_batch_dataset(image_dataset):
    datasets = [WeightedDataset(read_dataset(image_dataset), 1)]
    return lambda crop_spec, batch_size, **options: BatchDataset(datasets, crop_spec, batch_size, "0", **options)


@pytest.fixture
def run_lo_train(image_dataset, tmp_path):
    """A function that runs lo-train with the output `tmp_path / filename`, and returns the checkpoint."""

    def run_command(filename, *options):
        defaults = [] if "--resume" in options else ["--data", str(image_dataset), "--batch", "8", "--decay", "0"]
        assert main(["-o", str(tmp_path / filename), *defaults, *map(str, options)]) == 0
        return load_checkpoint(tmp_path / filename)

    return run_command


@pytest.fixture
def write_teacher(tmp_path):
    """A function that writes a one-layer ONNX teacher, and returns its path."""

    def write_model(channel_count=96, stride=8):
        path, layer = tmp_path / f"teacher-{channel_count}.onnx", torch.nn.Conv2d(3, channel_count, stride, stride)
        with pytest.warns(DeprecationWarning):
            torch.onnx.export(layer, (torch.zeros(1, 3, 64, 64),), path, dynamo=False)
        return path

    return write_model
