"""The training loop of `lo-train joint`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lotrack.errors import InputError

from ..checkpoint import Checkpoint, build_ema_network, get_refiner_entries, load_checkpoint, save_checkpoint
from ..commands.configs import JointConfig
from ..data.annotations import WeightedDataset
from ..data.layouts import read_dataset
from ..models import LightOceanEdge, LightOceanLarge
from ..models.lightocean_large import CLASSIFIER_NAME
from ..models.pretrained import load_classifier
from ..packed.clips import IMAGE_DATASETS, TRAINING_CLIPS, VALIDATION_CLIPS, list_image_datasets, read_clips
from ..packed.groups import apply_shares
from ..packed.timed_training import Schedule, generate_steps, select_device
from .batches import Compiler, generate_batches
from .learners import EDGE, EdgeLearner, LargeLearner, TrackerLearner
from .replay_buffer import ReplayBuffer, SynthesizedChunks
from .samples import JointBatch
from .validation import Validator
from .video_tracks import VideoTracks

WARMUP_STEPS = 200
MAX_EMA_HORIZON = 1500  # steps
INITIAL_REPLAY_BATCH_COUNT = 8
# From here on, the edge network's batch norm statistics are fixed, so that its weights fit the single set of
# statistics that inference uses for both search sizes.
FROZEN_BATCH_NORM_PROGRESS = 0.85


def train_jointly(config: JointConfig, output_directory: Path) -> None:
    """Train, and write ARCHITECTURE.pt for each network at every evaluation."""
    device = select_device(config.seed)
    should_compile = device.type == "cuda" and not config.disable_compilation
    compile_function: Compiler = partial(torch.compile, dynamic=False) if should_compile else lambda function: function
    checkpoints = _load_initial_checkpoints(config)
    large = LargeLearner(
        _build_large_network(config, checkpoints), config.large_learning_rate, device, compile_function
    )
    edge_network = build_ema_network(checkpoints["lightocean-edge"])
    assert isinstance(edge_network, LightOceanEdge)
    edge = EdgeLearner(edge_network, config.edge_learning_rate, device, config.distillation_weight)
    learners: list[TrackerLearner[Any]] = [large, edge]
    validation_clips = read_clips(Path(config.packed_directory, VALIDATION_CLIPS))
    validator = Validator(validation_clips, device) if validation_clips else None
    schedule = Schedule(WARMUP_STEPS, config.decay_fraction, config.min_lr_factor, MAX_EMA_HORIZON)

    with ExitStack() as stack:
        batches = _open_batches(config, device, compile_function, stack)
        if should_compile:
            _compile_learner(large, next(batches))
        output_directory.mkdir(parents=True, exist_ok=True)
        for step in generate_steps(config.duration, config.evaluation_count):
            batch, rates = next(batches), (schedule.get_lr_factor(step), schedule.get_ema_rate(step.step_index))
            loss, metrics, trunk_features = large.compute_loss(batch)
            large.update_weights(loss, metrics, *rates)
            if step.progress > FROZEN_BATCH_NORM_PROGRESS and edge.network.training:
                edge.network.eval()
            search_size = EDGE.small_search_size if step.step_index % 2 else EDGE.search_size
            edge.update_weights(*edge.compute_loss(batch, trunk_features, search_size), *rates)
            for learner in learners if step.is_evaluated else ():
                learner.check_weights()
                checkpoint = {
                    "architecture": learner.name,
                    "network_config": learner.ema_network.get_config(),
                    "ema_model": learner.ema_network.state_dict(),
                    "step": step.step_index + 1,
                    "joint_config": asdict(config),
                    **get_refiner_entries(checkpoints.get(learner.name)),
                }
                save_checkpoint(output_directory / f"{learner.name}.pt", checkpoint)
                scores = validator.evaluate_network(learner.ema_network, learner.matcher_config) if validator else {}
                learner.print_metrics(step, scores)


def _load_initial_checkpoints(config: JointConfig) -> dict[str, Checkpoint]:
    """Return the checkpoints by architecture. That of `lightocean-edge` defaults to the shipped one."""
    checkpoints = {}
    for name in ("lightocean-edge", *config.init_checkpoints):
        checkpoint = load_checkpoint(name)
        if (architecture := checkpoint["architecture"]) not in ("lightocean-edge", "lightocean-large"):
            raise InputError(f"--init {name} has the architecture {architecture}, not lightocean-edge or -large")
        checkpoints[architecture] = checkpoint
    return checkpoints


def _build_large_network(config: JointConfig, checkpoints: dict[str, Checkpoint]) -> LightOceanLarge:
    network = LightOceanLarge()
    if "lightocean-large" in checkpoints:
        network.load_state_dict(checkpoints["lightocean-large"]["ema_model"])
    else:
        network.load_trunk(load_classifier(CLASSIFIER_NAME, config.trunk_weights_path).state_dict())
    return network


def _open_batches(
    config: JointConfig, device: torch.device, compile_function: Compiler, stack: ExitStack
) -> Iterator[JointBatch]:
    """Load the data. `stack` stops the synthesis."""
    video_count = round(config.batch_size * config.video_fraction)
    synthesized_count = config.batch_size - video_count
    tracks = replay_buffer = None
    if synthesized_count:
        chunks = SynthesizedChunks(_read_image_datasets(config), config.seed)
        replay_buffer = ReplayBuffer(chunks, config.replay_capacity, config.worker_count, device)
        stack.enter_context(closing(replay_buffer))
    if video_count:
        directory = Path(config.packed_directory, TRAINING_CLIPS)
        if not (clips := read_clips(directory)):
            raise InputError(f"{directory}: has no packed clips; run lo-train pack, or pass --video-fraction 0")
        tracks = VideoTracks(clips, config.clip_shares or {"": 1.0}, device)
    if replay_buffer:
        replay_buffer.wait_for_samples(INITIAL_REPLAY_BATCH_COUNT * config.batch_size)
    return generate_batches(tracks, video_count, replay_buffer, synthesized_count, device, compile_function)


def _read_image_datasets(config: JointConfig) -> list[WeightedDataset]:
    if not (directories := list_image_datasets(Path(config.packed_directory))):
        directory = Path(config.packed_directory, IMAGE_DATASETS)
        raise InputError(f"{directory}: has no packed data sets; run lo-train pack, or pass --video-fraction 1")
    names = [directory.name for directory in directories]
    weights = apply_shares(np.ones(len(names)), names, config.image_shares or {"": 1.0}).tolist()
    return [
        WeightedDataset(read_dataset(path), weight) for path, weight in zip(directories, weights, strict=True) if weight
    ]


def _compile_learner(learner: LargeLearner, batch: JointBatch) -> None:
    """Run one forward and backward pass, so that the minutes of compilation do not count as training time."""
    torch.autograd.backward(learner.compute_loss(batch)[0])
    learner.network.zero_grad()
    learner.network.load_state_dict(learner.ema_network.state_dict())  # restores the batch norm statistics
