"""Samples synthesized from still images. Synthesis is slower than a GPU, so each sample is drawn several times."""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from lotrack.geometry import Vector2

from ..augmentation.batch import SEARCHES_PER_SAMPLE, synthesize_batch
from ..data.annotations import WeightedDataset
from ..data.sampler import ShuffleBuffer
from ..models.lightocean_large import LightOceanLarge
from .samples import Samples

CHUNK_SIZE = 32  # samples that a worker synthesizes at a time
ABSENT_PROBABILITY = 0.26


def get_box_size(size: Vector2, frame_fraction: float) -> np.ndarray:
    """Return the template metadata. Each network computes its own masks from the size."""
    return np.array(size, np.float32)


@dataclass
class SynthesizedChunks(torch.utils.data.IterableDataset[Samples]):
    """An infinite stream of `CHUNK_SIZE` samples at a time, seeded differently in each data loader process."""

    datasets: list[WeightedDataset]
    seed: int

    def __iter__(self) -> Iterator[Samples]:
        cv2.setNumThreads(0)
        if worker := torch.utils.data.get_worker_info():
            os.nice(5)  # the training process must never wait for a core
        seed = f"{self.seed}/{worker.id if worker else 0}"
        crop_spec = LightOceanLarge.CROP_SPEC._replace(compute_template_metadata=get_box_size)
        buffer = ShuffleBuffer(self.datasets, crop_spec.max_frame_gaps, f"{seed}/pool 0")
        for step in itertools.count():
            batch = synthesize_batch(
                buffer, crop_spec, step, ABSENT_PROBABILITY, batch_size=SEARCHES_PER_SAMPLE * CHUNK_SIZE, seed=seed
            )
            templates, searches, boxes = (
                torch.from_numpy(values.reshape(-1, CHUNK_SIZE, *values.shape[1:])).transpose(0, 1).contiguous()
                for values in (batch.templates, batch.searches, batch.target_boxes)
            )
            yield Samples(templates, torch.from_numpy(batch.template_metadata), searches, boxes)


class ReplayBuffer:
    """The latest `capacity` samples, rounded up to whole chunks, on the device. The caller closes it."""

    def __init__(self, chunks: SynthesizedChunks, capacity: int, worker_count: int, device: torch.device) -> None:
        self._capacity = -(-capacity // CHUNK_SIZE) * CHUNK_SIZE
        self._received_count, self._device = 0, device
        self._upload_stream = torch.Stream(device) if device.type == "cuda" else None
        loader = torch.utils.data.DataLoader(chunks, batch_size=None, num_workers=worker_count, in_order=False)
        self._chunks = iter(loader)
        # A data loader cannot be polled, so a thread waits for it.
        self._executor = ThreadPoolExecutor(1)
        self._requests: deque[Future[Samples]] = deque(
            self._executor.submit(next, self._chunks) for _ in range(max(2 * worker_count, 1))
        )
        self._storage: list[torch.Tensor] = []

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def wait_for_samples(self, sample_count: int) -> None:
        """Block until the buffer holds `sample_count` samples, or is full."""
        while self._received_count < min(sample_count, self._capacity):
            self._receive_chunk()

    def draw_samples(self, sample_count: int) -> Samples:
        """Store the chunks that are ready, then draw with replacement. Half of the samples are mirrored."""
        for _ in range(sum(request.done() for request in self._requests)):
            self._receive_chunk()
        indices = torch.randint(min(self._received_count, self._capacity), (sample_count,), device=self._device)
        samples = Samples(*(values[indices] for values in self._storage))
        half = sample_count // 2
        for crops in (samples.templates, samples.searches):
            crops[:half] = crops[:half].flip(3)
        samples.target_boxes[:half, :, 0] *= -1
        return samples

    def _receive_chunk(self) -> None:
        chunk = self._requests.popleft().result()
        self._requests.append(self._executor.submit(next, self._chunks))
        # On its own stream, an upload does not wait for the training step. A sample that is drawn while it is being
        # overwritten may mix two samples, which is too rare to matter.
        with self._upload_stream or nullcontext():
            if not self._storage:
                self._storage = [
                    values.new_empty((self._capacity, *values.shape[1:]), device=self._device) for values in chunk
                ]
            for storage, values in zip(self._storage, chunk, strict=True):
                storage[self._received_count % self._capacity :][:CHUNK_SIZE].copy_(values)
        self._received_count += CHUNK_SIZE
