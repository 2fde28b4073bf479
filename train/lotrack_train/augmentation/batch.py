"""Batches of synthesized samples, as NumPy arrays."""

import random
from typing import NamedTuple

import cv2
import numpy as np

from ..config import DEFAULT_AUGMENTATION, AugmentationConfig
from ..crop_spec import CropSpec
from ..data.sampler import ShuffleBuffer
from .search_crops import make_search_crop
from .synthesizer import SampleSynthesizer
from .template_crops import make_template_crops

SEARCHES_PER_SAMPLE = 2
SAMPLES_PER_NEW_SCENE = 6  # the shuffle buffer advances by one scene for this many samples


class ArrayBatch(NamedTuple):
    """N samples with T templates and K = `SEARCHES_PER_SAMPLE` search crops each. Crops are uint8 BGR."""

    templates: np.ndarray  # (T * N, size, size, 3): all static templates, then all first dynamic ones, and so on
    template_metadata: np.ndarray  # (N, T, ...), from `CropSpec.compute_template_metadata`
    searches: np.ndarray  # (K * N, size, size, 3): all first search crops, then all second ones
    target_boxes: np.ndarray  # (K * N, 4) float32: center, relative to the crop's center, and size; zeros if absent


def synthesize_batch(
    buffer: ShuffleBuffer,
    crop_spec: CropSpec,
    step: int,
    absent_probability: float,
    *,
    batch_size: int,
    seed: str,
    stream_count: int = 1,
    config: AugmentationConfig = DEFAULT_AUGMENTATION,
) -> ArrayBatch:
    """Synthesize one batch. The result depends only on the arguments, not on earlier calls. The caller owns it.

    Args:
        buffer: The scenes of stream `step % stream_count`. Increasing steps make the best use of its cache.
        crop_spec: The crop geometry. If it has a small search size, a stream's batches alternate between the two
            sizes, starting with the full one.
        step: The index of the batch.
        absent_probability: The probability that a search crop is synthesized without the target.
        batch_size: The number of search crops, which is rounded down to a multiple of `SEARCHES_PER_SAMPLE`.
        seed: Seeds the augmentation, together with `step`.
        stream_count: The number of buffers that steps are assigned to in round-robin order, one per loader process.
        config: The augmentation settings.
    """
    sample_count, stream_step = batch_size // SEARCHES_PER_SAMPLE, step // stream_count
    sampler = buffer.make_sampler(stream_step * sample_count // SAMPLES_PER_NEW_SCENE)
    rng = random.Random(f"{seed}/step {step}")
    if stream_step % 2:
        crop_spec = crop_spec.shrink_search_size(crop_spec.small_search_trim)
    synthesizer = SampleSynthesizer(crop_spec, config, rng, np.random.default_rng(rng.getrandbits(64)))

    initial_samples = [synthesizer.draw_sample(sampler) for _ in range(sample_count)]
    template_lists, samples = zip(
        *(make_template_crops(synthesizer, sample) for sample in initial_samples), strict=True
    )
    template_images = [
        templates[index].image for index in range(crop_spec.template_count) for templates in template_lists
    ]
    template_metadata = [
        [crop_spec.compute_template_metadata(template.box_size, sample.frame_fraction) for template in templates]
        for sample, templates in zip(samples, template_lists, strict=True)
    ]
    searches, target_boxes = zip(
        *(
            make_search_crop(synthesizer, sample, is_absent=synthesizer.draw_bernoulli(absent_probability))
            for sample in samples * SEARCHES_PER_SAMPLE
        ),
        strict=True,
    )
    return ArrayBatch(
        np.stack(template_images), np.array(template_metadata), np.stack(searches), np.array(target_boxes, np.float32)
    )


def flip_batch(batch: ArrayBatch) -> ArrayBatch:
    """Return a horizontally flipped batch. It shares `template_metadata`, which depends only on box sizes."""
    return batch._replace(
        templates=np.stack([cv2.flip(crop, 1) for crop in batch.templates]),
        searches=np.stack([cv2.flip(crop, 1) for crop in batch.searches]),
        target_boxes=batch.target_boxes * np.array((-1, 1, 1, 1), np.float32),
    )
