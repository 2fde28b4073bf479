"""Crops and decoding of the refiner graph, which corrects a box and returns an identity embedding of its contents."""

from typing import NamedTuple

import numpy as np

from ..backends.base import ExecutionContext
from ..geometry import ZERO, Vector2
from ..image.cropper import Cropper
from ..manifest import ModelManifest

CROP_SIZE, BOX_SIZE = 96, 52  # crop pixels; each axis is scaled so that the box fills a centered square
EMBEDDING_SIZE = 128
PROGRAMS = frozenset(("init_refiner", "refine"))
BUFFER_ELEMENT_COUNTS = {"refiner_crop": 3 * CROP_SIZE**2, "refinement": 4 + EMBEDDING_SIZE}
MIN_SIZE_RATIO = 0.25  # a smaller refined side means that the edges have crossed or are not finite


def has_refiner(manifest: ModelManifest) -> bool:
    return not PROGRAMS.isdisjoint(manifest.programs)


class BoxCorrection(NamedTuple):
    """The change from an input box to the refined one, in units of the input box's width and height."""

    offset: Vector2 = ZERO
    size_ratio: Vector2 = (1.0, 1.0)


class Refinement(NamedTuple):
    correction: BoxCorrection
    embedding: np.ndarray  # shape (EMBEDDING_SIZE,), of unit length; the caller owns it


class Refiner:
    """Runs the refiner graph for one target. Centers and sizes are in frame pixels."""

    def __init__(self, context: ExecutionContext, cropper: Cropper) -> None:
        self._context, self._cropper = context, cropper

    def init_template(self, frame: np.ndarray, center: Vector2, size: Vector2) -> np.ndarray:
        """Store the first box as the template that defines the target's extent. Returns its embedding."""
        return self._run_program("init_refiner", frame, center, size).embedding

    def refine_box(self, frame: np.ndarray, center: Vector2, size: Vector2) -> Refinement:
        return self._run_program("refine", frame, center, size)

    def _run_program(self, program: str, frame: np.ndarray, center: Vector2, size: Vector2) -> Refinement:
        crop = self._cropper.crop_region(frame, center, (size[0] / BOX_SIZE, size[1] / BOX_SIZE), CROP_SIZE)
        output = self._context.run(program, refiner_crop=crop)[0]
        (left, top, right, bottom), embedding = output[:4].tolist(), output[4:]
        embedding = embedding / (float(embedding.dot(embedding)) ** 0.5 + 1e-9)
        width, height = right - left, bottom - top
        if not (width > MIN_SIZE_RATIO and height > MIN_SIZE_RATIO):
            return Refinement(BoxCorrection(), embedding)
        return Refinement(BoxCorrection(((left + right) / 2, (top + bottom) / 2), (width, height)), embedding)
