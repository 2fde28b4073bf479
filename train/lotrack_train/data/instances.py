"""Selection and decoding of a scene's objects, with the statistics that they are sampled by."""

import math
import random
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from lotrack.errors import InputError
from lotrack.geometry import Vector2

from ..config import AugmentationConfig
from .annotations import MIN_BOX_SIDE, AnnotatedTrack, Annotation, Box, Scene
from .instance_crop import InstanceCrop, extract_instance_crop, read_image

MAX_INSTANCES_PER_SCENE = 8
PRIORITY_CLASSES = {  # typical targets of a drone
    *("person", "pedestrian", "car", "van", "truck", "bus", "boat", "aeroplane", "airplane"),
    *("bird", "dog", "horse", "sheep", "cow", "elephant", "zebra", "giraffe"),
}
MIN_DETAILED_SIDE = 32  # pixels; the shape of an object of this size is recognizable


class Instance(NamedTuple):
    """A decoded object. The arrays are shared between samples: do not modify them."""

    scene: Scene
    track: AnnotatedTrack
    crops: list[InstanceCrop]  # one for a still image; for a sequence: static template, dynamic template, search
    full_image: np.ndarray  # the image of the last crop, at its original resolution
    neighbor_offsets: list[Vector2]  # to the other objects of its category in a still image, in the last crop's pixels
    descriptor: np.ndarray  # color and shape, for finding similar instances
    sampling_weight: float  # from 0 to 1; higher for an object that resembles a drone's target


def load_instances(
    scene: Scene, max_frame_gaps: tuple[int, int], config: AugmentationConfig, rng: random.Random
) -> list[Instance]:
    """Decode a weighted random selection of the objects of a still image, or one object of a sequence."""
    tracks = sorted(scene, key=lambda track: rng.expovariate(_compute_selection_weight(track)))
    instance_count = 1 if tracks[0].is_sequence else min(MAX_INSTANCES_PER_SCENE, 1 + len(scene) // 3)
    read_cached_image = cache(read_image)
    instances = []
    for track in tracks[:instance_count]:
        annotations = _sample_annotations(track, max_frame_gaps, rng)
        max_side = rng.uniform(*config.max_instance_side_range)
        images = [read_cached_image(annotation.image_path) for annotation in annotations]
        for annotation, image in zip(annotations, images, strict=True):
            _check_box_overlaps_image(annotation, image)
        if not track.is_sequence and rng.random() < config.box_perturbation_probability:
            annotations = [_perturb_box(annotations[0], rng)]
        crops = [
            extract_instance_crop(image, annotation, max_side, rng)
            for annotation, image in zip(annotations, images, strict=True)
        ]
        search_box = annotations[-1].box
        neighbor_offsets = _compute_neighbor_offsets(track, scene, crops[-1].center, crops[-1].size[0] / search_box[2])
        weight = _compute_sampling_weight(track, search_box, images[-1])
        descriptor = _compute_descriptor(crops[0])
        instances.append(Instance(scene, track, crops, images[-1], neighbor_offsets, descriptor, weight))
    return instances


def _compute_selection_weight(track: AnnotatedTrack) -> float:
    """Within a scene, prefer the priority classes and objects that are large enough to show detail."""
    area = min(math.prod(track.annotations[0].box[2:]), 2 * MIN_DETAILED_SIDE**2)
    return area**1.5 * (8 if track.category in PRIORITY_CLASSES else 1)


def _compute_sampling_weight(track: AnnotatedTrack, box: Box, image: np.ndarray) -> float:
    """Downweight other classes, tiny objects and truncated objects, because the network's capacity is limited."""
    x, y, width, height = box
    is_truncated = min(x, y, image.shape[1] - x - width, image.shape[0] - y - height) <= 2
    if track.category in PRIORITY_CLASSES:
        class_weight = 1.0
    elif track.is_sequence or track.category == "salient":
        class_weight = 0.6
    else:
        class_weight = 0.15
    return class_weight * (0.25 if is_truncated else 1) * min(width * height / MIN_DETAILED_SIDE**2, 1) ** 0.6


def _sample_annotations(track: AnnotatedTrack, max_frame_gaps: tuple[int, int], rng: random.Random) -> list[Annotation]:
    """Return the annotations for `Instance.crops`."""
    if not track.is_sequence:
        return [track.annotations[0]]
    last_index = len(track.annotations) - 1
    search_index = rng.randint(0, last_index)
    indices = (search_index + rng.randint(-max_gap, max_gap) for max_gap in (*max_frame_gaps, 0))
    return [track.annotations[min(max(index, 0), last_index)] for index in indices]


def _check_box_overlaps_image(annotation: Annotation, image: np.ndarray) -> None:
    x, y, width, height = annotation.box
    rows, columns = image.shape[:2]
    if x >= columns or y >= rows or x + width <= 0 or y + height <= 0:
        box_text = f"{x:g},{y:g},{width:g},{height:g}"
        raise InputError(f"{annotation.image_path}: box {box_text} is outside the {columns}x{rows} image")


def _perturb_box(annotation: Annotation, rng: random.Random) -> Annotation:
    """Return a box on part of the object, or with a margin around it, so that only the template defines the target."""
    x, y, width, height = annotation.box
    new_width, new_height = (max(side * math.exp(rng.gauss(-0.2, 0.3)), MIN_BOX_SIDE) for side in (width, height))
    box = (x + rng.random() * (width - new_width), y + rng.random() * (height - new_height), new_width, new_height)
    return Annotation(annotation.image_path, box)


def _compute_neighbor_offsets(track: AnnotatedTrack, scene: Scene, center: Vector2, scale: float) -> list[Vector2]:
    """`center` and the result are in pixels of the image resized by `scale`."""
    if track.is_sequence:
        return []
    boxes = (other.annotations[0].box for other in scene if other.category == track.category and other is not track)
    return [(scale * (x + w / 2) - center[0], scale * (y + h / 2) - center[1]) for x, y, w, h in boxes]


def _compute_descriptor(crop: InstanceCrop) -> np.ndarray:
    """Return the mean colors of three horizontal bands, the log aspect ratio and the contrast, on similar scales."""
    rows, columns = crop.sprite.shape[:2]
    interior = crop.sprite[rows // 4 : rows - rows // 4, columns // 3 : columns - columns // 3, :3]
    band_colors = cv2.resize(interior, (1, 3), interpolation=cv2.INTER_AREA)
    return np.append(band_colors, (80 * math.log(crop.size[0] / crop.size[1]), 2 * interior.std()))
