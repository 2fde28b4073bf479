"""Readers for data sets of still images."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lotrack.errors import InputError

from .annotations import Annotation, Scene, make_image_track

HEAVY_OCCLUSION = 2  # VisDrone's occlusion level for an object that is more than half hidden


def read_records(directory: Path) -> Iterator[dict[str, Any]]:
    """Parse `labels.jsonl`, which has one JSON object per image."""
    return map(json.loads, filter(bytes.strip, (directory / "labels.jsonl").read_bytes().splitlines()))


def make_annotation(directory: Path, record: dict[str, Any], item: dict[str, Any]) -> Annotation:
    """Convert `item`, one of the `objects` of a record from `read_records`."""
    has_mask = "mask" in record and ("mask_id" in item or item["class"] == "salient")
    mask_path = directory / record["mask"] if has_mask else None
    return Annotation(
        directory / record["file"], tuple(item["box"]), item.get("polygon"), mask_path, item.get("mask_id")
    )


def read_json_lines(directory: Path) -> Iterator[Scene]:
    """Read `labels.jsonl`."""
    for record in read_records(directory):
        yield [
            make_image_track(item["class"].lower(), make_annotation(directory, record, item))
            for item in record["objects"]
            if item.get("occlusion", 0) < HEAVY_OCCLUSION
        ]


def read_coco(directory: Path) -> Iterator[Scene]:
    """Read COCO's training splits, or all splits if there is no training split."""
    all_paths = sorted(directory.glob("annotations/instances_*.json"))
    for path in [path for path in all_paths if "train" in path.name] or all_paths:
        split = path.stem.removeprefix("instances_")
        image_directory = next(filter(Path.is_dir, (directory / split, directory / "images" / split)), None)
        if image_directory is None:
            raise InputError(f"{path}: its image directory {directory / split} does not exist")
        coco = json.loads(path.read_bytes())
        image_paths = {image["id"]: image_directory / image["file_name"] for image in coco["images"]}
        category_names = {category["id"]: category["name"] for category in coco["categories"]}
        scenes = defaultdict(list)
        for item in coco["annotations"]:
            if not item.get("iscrowd"):
                polygons = item.get("segmentation")
                polygon = polygons[0] if isinstance(polygons, list) and len(polygons) == 1 else None
                annotation = Annotation(image_paths[item["image_id"]], tuple(item["bbox"]), polygon)
                scenes[item["image_id"]].append(make_image_track(category_names[item["category_id"]], annotation))
        yield from scenes.values()
