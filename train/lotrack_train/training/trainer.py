"""The training loop, for a single process or for each process under `torchrun`."""

import copy
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from lotrack.errors import InputError, LoTrackError

from ..checkpoint import Checkpoint, build_ema_network, get_refiner_entries, load_checkpoint, save_checkpoint
from ..config import TrainingConfig
from ..data.annotations import WeightedDataset
from ..data.layouts import read_dataset
from ..models import ARCHITECTURES
from .criterion import Criterion
from .dataset import Batch, BatchDataset
from .distillation import Teacher
from .optimizer import make_optimizers
from .schedule import get_ema_rate, get_lr_factor, is_batch_norm_frozen

LOG_INTERVAL = 200  # steps


class Trainer:
    """The state of a run. It resumes from `checkpoint`, or starts at step 0 if that is None."""

    def __init__(self, config: TrainingConfig, device: torch.device, checkpoint: Checkpoint | None = None) -> None:
        self.config, self.device, self.step = config, device, 0
        torch.manual_seed(config.seed)
        initial_checkpoint = checkpoint or (config.init_checkpoint and load_checkpoint(config.init_checkpoint))
        self._refiner_entries = get_refiner_entries(initial_checkpoint or None)
        network = build_ema_network(initial_checkpoint) if initial_checkpoint else ARCHITECTURES[config.architecture]()
        self.crop_spec = crop_spec = network.CROP_SPEC.shrink_search_size(config.trim_cells)
        min_search_size = crop_spec.shrink_search_size(crop_spec.small_search_trim).search_size
        if min_search_size <= crop_spec.template_size:
            raise InputError(
                f"--trim {config.trim_cells} gives a search size of {min_search_size} pixels, "
                f"which must exceed the template size of {crop_spec.template_size}"
            )
        self.total_steps = config.steps + (config.confidence_steps if network.HAS_CONFIDENCE_STAGE else 0)

        teacher_channels = [Teacher(Path(path)).channel_count for path, _ in config.teachers]
        teacher_weights = [config.teacher_weight if weight is None else weight for _, weight in config.teachers]
        self.criterion = Criterion(network, teacher_channels, teacher_weights)
        self.criterion.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_network = copy.deepcopy(network)
        self.optimizers = make_optimizers(self.criterion, config.optimizer)
        self.scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")
        self._use_mixed_precision = device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self._parallel_criterion: nn.Module = self.criterion
        if distributed.is_initialized():
            self._parallel_criterion = nn.parallel.DistributedDataParallel(
                self.criterion, forward_sync_buffers=False, find_unused_parameters=network.HAS_CONFIDENCE_STAGE
            )
        if checkpoint:
            self._restore_state(checkpoint)

    def make_checkpoint(self) -> Checkpoint:
        """Return the state to save. It shares its tensors with the trainer."""
        return {
            "architecture": self.config.architecture,
            "network_config": self.ema_network.get_config(),
            "config": asdict(self.config),
            "step": self.step,
            "ema_model": self.ema_network.state_dict(),
            "model": self.criterion.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": self.scaler.state_dict(),
            **self._refiner_entries,
        }

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        """Run one optimization step, and return the loss terms and metrics."""
        config = self.config
        is_confidence_stage = self.step >= config.steps
        has_two_search_sizes = self.crop_spec.small_search_trim > 0
        freeze_batch_norm = is_confidence_stage or (has_two_search_sizes and is_batch_norm_frozen(config, self.step))
        self.criterion.train(not freeze_batch_norm)
        with torch.autocast(self.device.type, enabled=self._use_mixed_precision):
            loss, metrics = self._parallel_criterion(batch.move_to_device(self.device), is_confidence_stage)
        if not self.scaler.is_enabled() and not loss.isfinite():
            raise LoTrackError(f"the loss is not finite at step {self.step}; resume with a lower --rate")
        self.criterion.zero_grad()
        self.scaler.scale(loss).backward()
        self._step_optimizers(config.learning_rate * get_lr_factor(config, self.step))
        self._update_ema(get_ema_rate(config, self.step))
        self.step += 1
        return dict(metrics)

    def _step_optimizers(self, learning_rate: float) -> None:
        for optimizer in self.optimizers:
            (group,) = optimizer.param_groups
            group["lr"] = learning_rate
            # GradScaler.step raises an error for an optimizer whose parameters are all frozen.
            if any(parameter.grad is not None for parameter in group["params"]):
                self.scaler.step(optimizer)
        self.scaler.update()

    def _update_ema(self, rate: float) -> None:
        ema_tensors, tensors = (
            (*network.parameters(), *network.buffers()) for network in (self.ema_network, self.criterion.network)
        )
        for ema_tensor, tensor in zip(ema_tensors, tensors, strict=True):
            if ema_tensor.is_floating_point():
                ema_tensor.detach().lerp_(tensor.detach(), rate)

    def _restore_state(self, checkpoint: Checkpoint) -> None:
        self.step = checkpoint["step"]
        try:
            self.criterion.load_state_dict(checkpoint["model"])
        except RuntimeError as error:
            raise InputError("--teacher does not match the resumed run; start a new run with --init") from error
        for optimizer, state in zip(self.optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        if checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])


class MetricLogger:
    """Prints the mean metrics and the speed since its previous line."""

    def __init__(self) -> None:
        self._history: list[dict[str, Tensor]] = []
        self._start_time = time.monotonic()

    def add_metrics(self, metrics: dict[str, Tensor]) -> None:
        self._history.append(metrics)

    def print_means(self, step: int, total_steps: int) -> None:
        history = self._history
        means = "  ".join(f"{name} {sum(row[name] for row in history) / len(history):.3f}" for name in history[-1])
        steps_per_second = len(history) / (time.monotonic() - self._start_time)
        tqdm.write(f"step {step}/{total_steps}  {means}  {steps_per_second:.1f} steps/s", sys.stderr)
        self._history, self._start_time = [], time.monotonic()


def init_process() -> tuple[torch.device, int]:
    """Select this process's device, join the process group if under `torchrun`, and return the device and the rank."""
    has_cuda = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_cuda else torch.device("cpu")
    if has_cuda:
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        return device, 0
    distributed.init_process_group("nccl" if has_cuda else "gloo")
    return device, distributed.get_rank()


def train_model(config: TrainingConfig, output_path: Path, checkpoint: Checkpoint | None, save_interval: int) -> None:
    """Train, resuming from `checkpoint` if given. Rank 0 saves every `save_interval` steps and at the end."""
    datasets = [WeightedDataset(read_dataset(Path(directory)), weight) for directory, weight in config.datasets]
    device, rank = init_process()
    trainer = Trainer(config, device, checkpoint)
    batch_dataset = BatchDataset(
        datasets,
        trainer.crop_spec,
        config.batch_size,
        seed=f"{config.seed}/{rank}",
        stream_count=max(config.worker_count, 1),
        teacher_paths=[Path(path) for path, _ in config.teachers],
        confidence_stage_step=config.steps if trainer.ema_network.HAS_CONFIDENCE_STAGE else None,
        augmentation=config.augmentation,
    )
    steps = range(trainer.step, trainer.total_steps)
    loader = torch.utils.data.DataLoader(batch_dataset, batch_size=None, sampler=steps, num_workers=config.worker_count)
    logger = MetricLogger()
    disable_progress = True if rank else None  # None shows the bar only on a terminal
    for batch in tqdm(loader, initial=trainer.step, total=trainer.total_steps, unit="step", disable=disable_progress):
        metrics = trainer.train_step(batch)
        if rank:
            continue
        logger.add_metrics(metrics)
        is_last_step = trainer.step == trainer.total_steps
        if is_last_step or trainer.step % LOG_INTERVAL == 0:
            logger.print_means(trainer.step, trainer.total_steps)
        if is_last_step or trainer.step % save_interval == 0:
            save_checkpoint(output_path, trainer.make_checkpoint())
    if distributed.is_initialized():
        distributed.destroy_process_group()
