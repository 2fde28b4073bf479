"""Packing a data set of still images: they are filtered, downscaled and recompressed, in the `labels.jsonl` layout."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..data.images import read_records

LARGE_OBJECT_AREA = 900  # source pixels


class ImageOptions(NamedTuple):
    max_side: int  # pixels
    jpeg_quality: int
    image_interval: int  # every nth image is kept
    classes: frozenset[str] | None  # an image without a mask is kept only if it has one of these; None keeps all
    min_large_object_count: int


def pack_images(source_directory: Path, output_directory: Path, options: ImageOptions) -> int:
    """Pack a data set, and return the number of images kept. The labels are written last.

    An image that is unreadable, or that does not have the size in its record, is skipped.
    """
    for name in ("images", "masks"):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    lines = []
    for index, record in enumerate(read_records(source_directory)):
        if index % options.image_interval or not _is_selected(record, options):
            continue
        image = cv2.imread(str(source_directory / record["file"]))
        if image is None:
            continue
        height, width = image.shape[:2]
        if (record.get("width", width), record.get("height", height)) != (width, height):
            continue
        scale = min(1, options.max_side / max(width, height))
        size = round(width * scale), round(height * scale)
        if scale < 1:
            image = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR if scale > 0.55 else cv2.INTER_AREA)
        record["file"] = f"images/{index}.jpg"
        jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, options.jpeg_quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        cv2.imencode(".jpg", image, jpeg_options)[1].tofile(output_directory / record["file"])
        if "mask" in record:
            source_path, record["mask"] = source_directory / record["mask"], f"masks/{index}.png"
            has_ids = any("mask_id" in item for item in record["objects"])
            _encode_mask(source_path, size, has_ids).tofile(output_directory / record["mask"])
        _scale_objects(record, (size[0] / width, size[1] / height), size)
        lines.append(json.dumps(record, separators=(",", ":")))
    (output_directory / "labels.jsonl").write_text("\n".join(lines))
    return len(lines)


def _is_selected(record: dict[str, Any], options: ImageOptions) -> bool:
    objects = record["objects"]
    has_class = options.classes is None or any(item["class"] in options.classes for item in objects)
    large_object_count = sum(item["box"][2] * item["box"][3] > LARGE_OBJECT_AREA for item in objects)
    return bool(objects) and (has_class or "mask" in record) and large_object_count >= options.min_large_object_count


def _encode_mask(path: Path, size: tuple[int, int], has_ids: bool) -> np.ndarray:
    """Return a resized mask as PNG bytes. It holds object ids if `has_ids`, and is otherwise binary."""
    with Image.open(path) as file:
        mask = np.asarray(file if has_ids else file.convert("L"))
    if has_ids:
        return cv2.imencode(".png", cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT))[1]
    return cv2.imencode(".png", (cv2.resize(mask, size) >= 128).astype(np.uint8), [cv2.IMWRITE_PNG_BILEVEL, 1])[1]


def _scale_objects(record: dict[str, Any], scales: tuple[float, float], size: tuple[int, int]) -> None:
    """Update `record` in place for an image that was resized by `scales` to `size`."""
    for item in record["objects"]:
        for key in ("box", "polygon"):
            if item.get(key):
                item[key] = [round(value * scales[index % 2], 1) for index, value in enumerate(item[key])]
    width, height = record["width"], record["height"] = size
    record["objects"] = [
        item for item in record["objects"] if item["box"][0] < width - 1 and item["box"][1] < height - 1
    ]
