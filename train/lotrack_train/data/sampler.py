"""Sampling from a buffer of decoded scenes. Decoding costs more than cropping, so each image serves many samples."""

import random
from functools import lru_cache
from itertools import accumulate

import numpy as np

from ..config import DEFAULT_AUGMENTATION, AugmentationConfig
from .annotations import WeightedDataset
from .instances import Instance, load_instances

BUFFER_SCENE_COUNT = 192
SIMILAR_INSTANCE_COUNT = 40
SAME_CATEGORY_BONUS = 50  # subtracted from the descriptor distance


class InstanceSampler:
    """Draws from the instances of a fixed list of scenes."""

    def __init__(self, instances_by_scene: list[list[Instance]]) -> None:
        self.instances_by_scene = instances_by_scene
        self._instances = [instance for instances in instances_by_scene for instance in instances]
        self._descriptors = np.stack([instance.descriptor for instance in self._instances])
        self._categories = np.array([instance.track.category for instance in self._instances])
        self._cumulative_weights = list(
            accumulate(
                instance.sampling_weight / len(instances) ** 0.8
                for instances in instances_by_scene
                for instance in instances
            )
        )

    def sample_instance(self, rng: random.Random) -> Instance:
        return rng.choices(self._instances, cum_weights=self._cumulative_weights)[0]

    def find_similar_instances(self, instance: Instance) -> tuple[Instance, ...]:
        """Return up to `SIMILAR_INSTANCE_COUNT` instances of other objects, the most similar first."""
        distances = np.linalg.norm(self._descriptors - instance.descriptor, axis=1)
        distances = distances - SAME_CATEGORY_BONUS * (self._categories == instance.track.category)
        nearest = (self._instances[index] for index in distances.argsort(kind="stable")[:SIMILAR_INSTANCE_COUNT])
        return tuple(other for other in nearest if other.track is not instance.track)


class ShuffleBuffer:
    """A sliding window over an infinite, seeded sequence of scenes.

    The window's contents depend only on its position. Decoded scenes are cached, so nearby positions are cheap.
    """

    def __init__(
        self,
        datasets: list[WeightedDataset],
        max_frame_gaps: tuple[int, int],
        seed: str,
        config: AugmentationConfig = DEFAULT_AUGMENTATION,
    ) -> None:
        self._datasets, self._max_frame_gaps, self._seed, self._config = datasets, max_frame_gaps, seed, config
        self._load_cached_scene = lru_cache(2 * BUFFER_SCENE_COUNT)(self._load_scene)

    def make_sampler(self, position: int) -> InstanceSampler:
        """Return a sampler for the `BUFFER_SCENE_COUNT` scenes from index `position`."""
        indices = range(position, position + BUFFER_SCENE_COUNT)
        return InstanceSampler([self._load_cached_scene(index) for index in indices])

    def _load_scene(self, index: int) -> list[Instance]:
        rng = random.Random(f"{self._seed}/{index}")
        (dataset,) = rng.choices(self._datasets, [dataset.weight for dataset in self._datasets])
        return load_instances(rng.choice(dataset.scenes), self._max_frame_gaps, self._config, rng)
