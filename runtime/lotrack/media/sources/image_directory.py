"""A directory of images as a source."""

import re
import warnings
from pathlib import Path
from typing import Iterator, List, Optional, Tuple, Union

import cv2
import numpy as np
from PIL import Image, ImageOps

from ...errors import InputError
from ...image.frame import MAX_FRAME_SIDE
from .base import TIME_TOLERANCE, Source, TimedImage, TimeRange, has_same_aspect_ratio, validate_frame_size

EXIF_ORIENTATION_TAG = 0x0112
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}


def get_natural_sort_key(path: Path) -> Tuple[List[Union[int, str]], str]:
    """Return a case-insensitive key that compares digits as numbers, so that 2.jpg precedes 10.jpg."""
    tokens = re.split(r"(\d+)", path.stem.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], path.name


def read_image(path: Path) -> np.ndarray:
    """Return an image with its EXIF orientation applied. The array may be read-only.

    Returns:
        (height, width, 3) uint8 BGR, or for grayscale, (height, width) uint8 or uint16.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about malformed metadata, and about sizes that are rejected below
            with Image.open(path) as stored_image:
                validate_frame_size(str(path), *stored_image.size)
                is_rotated = stored_image.getexif().get(EXIF_ORIENTATION_TAG, 1) != 1
                stored_image.load()
                image = ImageOps.exif_transpose(stored_image) if is_rotated else stored_image
    except Image.DecompressionBombError:
        raise InputError(f"{path}: too large: the limit is {MAX_FRAME_SIDE} pixels per side") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path}: not a readable image: {error}") from error
    if image.mode == "F":
        raise InputError(f"{path}: floating-point pixels are not supported: save the image with 8 or 16 bits")
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    if image.mode == "L":
        return np.asarray(image)
    rgb_image = image if image.mode == "RGB" else image.convert("RGBA").convert("RGB")
    return np.frombuffer(rgb_image.tobytes("raw", "BGR"), np.uint8).reshape(rgb_image.height, rgb_image.width, 3)


def _is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and path.is_file()


class ImageDirectorySource(Source):
    """The images of a directory in natural sort order, resized to the first one's size."""

    def __init__(self, directory: str, time_range: TimeRange, frame_rate: float) -> None:
        self.name, self.frame_rate = directory, frame_rate
        self.paths: List[Path] = sorted(filter(_is_image_file, Path(directory).iterdir()), key=get_natural_sort_key)
        if not self.paths:
            raise InputError(f"{directory}: no images in this directory ({', '.join(sorted(IMAGE_SUFFIXES))})")
        start, end = time_range
        self._indices = [i for i in range(len(self.paths)) if start <= i / frame_rate + TIME_TOLERANCE < end]
        if not self._indices:
            duration = len(self.paths) / frame_rate
            raise InputError(f"{directory}: no frames between --start and --end (its duration is {duration:g} s)")
        self.frame_count = len(self._indices)

    def read_frames(self) -> Iterator[TimedImage]:
        first_image: Optional[np.ndarray] = None
        for index in self._indices:
            path = self.paths[index]
            image = read_image(path)
            first_image = image if first_image is None else first_image
            (height, width), (first_height, first_width) = image.shape[:2], first_image.shape[:2]
            is_same_shape = has_same_aspect_ratio((width, height), (first_width, first_height))
            if image.dtype != first_image.dtype or not is_same_shape:
                raise InputError(
                    f"{path}: is {width}x{height} with {8 * image.itemsize} bits, "
                    f"but the first image is {first_width}x{first_height} with {8 * first_image.itemsize} bits"
                )
            if (height, width) != (first_height, first_width):
                image = cv2.resize(image, (first_width, first_height), interpolation=cv2.INTER_AREA)
            yield image, index / self.frame_rate
