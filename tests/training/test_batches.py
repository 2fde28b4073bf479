"""Batch synthesis and its configuration."""

import pickle

import numpy as np
import pytest
import torch

from lotrack import InputError
from lotrack_train.augmentation.batch import synthesize_batch
from lotrack_train.config import AugmentationConfig
from lotrack_train.data.annotations import WeightedDataset
from lotrack_train.data.layouts import read_dataset
from lotrack_train.data.sampler import ShuffleBuffer
from lotrack_train.models import ARCHITECTURES, LightOceanEdge
from lotrack_train.training.dataset import REPLAY_BATCH_COUNT

CROP_SPEC = LightOceanEdge.CROP_SPEC


@pytest.fixture(scope="module")
def buffer(image_dataset):
    return ShuffleBuffer([WeightedDataset(read_dataset(image_dataset), 1)], CROP_SPEC.max_frame_gaps, "0")


def test_synthesized_batch_does_not_depend_on_earlier_calls(buffer):
    first, other, repeated = (
        synthesize_batch(buffer, CROP_SPEC, step, 0.3, batch_size=16, seed="0") for step in (2, 4, 2)
    )
    assert all(map(np.array_equal, first, repeated, strict=True))
    assert not np.array_equal(first.searches, other.searches)


def test_batches_alternate_between_the_two_search_sizes(buffer):
    for step, search_size in enumerate((144, 112)):
        batch = synthesize_batch(buffer, CROP_SPEC, step, 0, batch_size=6, seed="0")
        expected_shapes = [(6, 80, 80, 3), (3, 2, 5, 5), (6, search_size, search_size, 3), (6, 4)]
        assert [array.shape for array in batch] == expected_shapes


@pytest.mark.parametrize("absent_probability", [0, 1])
def test_absent_probability_determines_the_fraction_of_empty_boxes(buffer, absent_probability):
    config = AugmentationConfig(search_border_probability=0)  # the frame border can hide a target too
    batch = synthesize_batch(buffer, CROP_SPEC, 0, absent_probability, batch_size=48, seed="0", config=config)
    assert np.mean(batch.target_boxes[:, 2] == 0) == absent_probability


def test_batch_dataset_applies_its_augmentation_config(make_batch_dataset):
    config = AugmentationConfig(absent_probability=1)
    assert not make_batch_dataset(CROP_SPEC, 8, augmentation=config)[0].target_boxes.any()


def test_augmentation_config_rejects_an_invalid_probability():
    with pytest.raises(InputError, match="mirror_probability must be from 0 to 1, not 2"):
        AugmentationConfig(mirror_probability=2)


@pytest.mark.parametrize("network_class", ARCHITECTURES.values())
def test_batch_dataset_can_be_pickled_for_a_loader_process(make_batch_dataset, network_class):
    dataset = make_batch_dataset(network_class.CROP_SPEC, 4)
    torch.testing.assert_close(pickle.loads(pickle.dumps(dataset))[0], dataset[0], rtol=0, atol=0)


def test_batches_are_replayed_with_a_horizontal_flip(make_batch_dataset):
    dataset = make_batch_dataset(CROP_SPEC, 8)
    original, flipped, new = (dataset[1 + index * REPLAY_BATCH_COUNT] for index in range(3))
    assert torch.equal(original.templates.flip(2), flipped.templates)
    assert torch.equal(original.searches.flip(2), flipped.searches)
    assert torch.equal(original.target_boxes * torch.tensor((-1, 1, 1, 1)), flipped.target_boxes)
    assert not torch.equal(original.searches, new.searches)
