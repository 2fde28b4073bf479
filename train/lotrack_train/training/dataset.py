"""Training batches as a PyTorch data set. A batch depends only on the seed and the step, so a run resumes exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from torch import Tensor

from ..augmentation.batch import ArrayBatch, flip_batch, synthesize_batch
from ..config import DEFAULT_AUGMENTATION, AugmentationConfig
from ..crop_spec import CropSpec
from ..data.annotations import WeightedDataset
from ..data.sampler import ShuffleBuffer
from .distillation import Teacher

DISTILLED_FRACTION = 0.4  # of the search crops; a larger fraction would slow each step down
# Synthesis takes as long as a training step, so each run of this many batches is replayed with a horizontal flip.
REPLAY_BATCH_COUNT = 32


class Batch(NamedTuple):
    """The fields of `ArrayBatch` as tensors, and each teacher's features of the first search crops."""

    templates: Tensor
    template_metadata: Tensor
    searches: Tensor
    target_boxes: Tensor
    teacher_features: list[Tensor]  # (crops, channels, rows, columns) per teacher; empty in the confidence stage

    def move_to_device(self, device: torch.device) -> Batch:
        tensors = (self.templates, self.template_metadata, self.searches, self.target_boxes, *self.teacher_features)
        templates, metadata, searches, boxes, *features = (tensor.to(device, non_blocking=True) for tensor in tensors)
        return Batch(templates, metadata, searches, boxes, features)


@dataclass
class BatchDataset(torch.utils.data.Dataset[Batch]):
    """Batches, indexed by training step.

    Attributes:
        stream_count: Steps are assigned in round-robin order to this many shuffle buffers, so that each data loader
            process decodes images for only one.
        confidence_stage_step: The first step of the confidence stage, if the network has one. No target is absent
            before that step, and the teachers do not run from that step on.
    """

    datasets: list[WeightedDataset]
    crop_spec: CropSpec
    batch_size: int
    seed: str
    stream_count: int = 1
    teacher_paths: Sequence[Path] = ()
    confidence_stage_step: int | None = None
    augmentation: AugmentationConfig = DEFAULT_AUGMENTATION
    _buffers: dict[int, ShuffleBuffer] = field(default_factory=dict, init=False)

    def __getitem__(self, step: int) -> Batch:
        cv2.setNumThreads(0)
        is_confidence_stage = self.confidence_stage_step is not None and step >= self.confidence_stage_step
        has_absent_targets = is_confidence_stage or self.confidence_stage_step is None
        absent_probability = self.augmentation.absent_probability if has_absent_targets else 0.0

        stream_step, stream_index = divmod(step, self.stream_count)
        cycle_index, cycle_step = divmod(stream_step, 2 * REPLAY_BATCH_COUNT)
        is_replay, batch_index = divmod(cycle_step, REPLAY_BATCH_COUNT)
        synthesis_step = (cycle_index * REPLAY_BATCH_COUNT + batch_index) * self.stream_count + stream_index
        batch = self._synthesize_cached_batch(synthesis_step, absent_probability)
        if is_replay:
            batch = flip_batch(batch)

        distilled_crops = batch.searches[: max(round(len(batch.searches) * DISTILLED_FRACTION), 1)]
        teachers = [] if is_confidence_stage else self._teachers
        teacher_features = [torch.from_numpy(teacher.extract_features(distilled_crops)) for teacher in teachers]
        templates, template_metadata, searches, target_boxes = map(torch.from_numpy, batch)
        return Batch(templates, template_metadata, searches, target_boxes, teacher_features)

    def _synthesize_batch(self, step: int, absent_probability: float) -> ArrayBatch:
        stream_index = step % self.stream_count
        if stream_index not in self._buffers:
            buffer_seed = f"{self.seed}/pool {stream_index}"
            self._buffers[stream_index] = ShuffleBuffer(
                self.datasets, self.crop_spec.max_frame_gaps, buffer_seed, self.augmentation
            )
        return synthesize_batch(
            self._buffers[stream_index],
            self.crop_spec,
            step,
            absent_probability,
            batch_size=self.batch_size,
            seed=self.seed,
            stream_count=self.stream_count,
            config=self.augmentation,
        )

    # These two are created on first use, because they cannot be pickled for a data loader process.

    @cached_property
    def _synthesize_cached_batch(self) -> Callable[[int, float], ArrayBatch]:
        return lru_cache(REPLAY_BATCH_COUNT)(self._synthesize_batch)

    @cached_property
    def _teachers(self) -> list[Teacher]:
        return [Teacher(path) for path in self.teacher_paths]
