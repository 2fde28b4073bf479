"""Training for a set time: the schedules, and a network with its optimizers and the EMA of its weights."""

import copy
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lotrack.console import print_message
from lotrack.errors import LoTrackError

METRIC_WINDOW = 300  # steps


class TimedStep(NamedTuple):
    step_index: int
    progress: float  # the elapsed fraction of the run when the step began
    is_evaluated: bool  # whether to save and validate after the step


class Schedule(NamedTuple):
    warmup_steps: int
    decay_fraction: float  # the final fraction of the run, over which the learning rate falls linearly
    min_lr_factor: float
    max_ema_horizon: int  # steps

    def get_lr_factor(self, step: TimedStep) -> float:
        decay_factor = max((1 - step.progress) / self.decay_fraction, self.min_lr_factor)
        return min((step.step_index + 1) / self.warmup_steps, 1, decay_factor)

    def get_ema_rate(self, step_count: int) -> float:
        return 1 / min(1 + step_count / 12, self.max_ema_horizon)


def generate_steps(duration: float, evaluation_count: int) -> Iterator[TimedStep]:
    """Yield steps until one begins after `duration` seconds. That last step is always evaluated."""
    start_time, step_index, progress, completed_intervals = time.monotonic(), 0, 0.0, 0
    while progress < 1:
        progress = (time.monotonic() - start_time) / duration
        intervals = int(progress * evaluation_count)
        yield TimedStep(step_index, progress, intervals > completed_intervals)
        step_index, completed_intervals = step_index + 1, intervals


def select_device(seed: int) -> torch.device:
    """Seed PyTorch, and return the GPU if there is one."""
    torch.manual_seed(seed)
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.set_num_threads(1)  # leaves the cores to the worker processes
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    return torch.device("cuda")


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 on a GPU."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


class Learner[Network: nn.Module]:
    """A network in training. A subclass sets `optimizers`, each of whose parameter groups has a `peak_lr`."""

    optimizers: Sequence[torch.optim.Optimizer]

    def __init__(self, name: str, network: Network, device: torch.device, max_gradient_norm: float) -> None:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.name, self.device, self.network = name, device, network.train()
        self.ema_network = copy.deepcopy(network).eval().requires_grad_(False)
        self._max_gradient_norm = max_gradient_norm
        self._ema_tensors, self._tensors = (
            [tensor.detach() for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
            for module in (self.ema_network, network)
        )
        self._history: deque[dict[str, Tensor]] = deque(maxlen=METRIC_WINDOW)

    def update_weights(self, loss: Tensor, metrics: Mapping[str, Tensor], lr_factor: float, ema_rate: float) -> None:
        """Run one optimization step. It does not wait for the device."""
        torch.autograd.backward(loss)
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        nn.utils.clip_grad_norm_([tensor for group in groups for tensor in group["params"]], self._max_gradient_norm)
        for group in groups:
            group["lr"] = group["peak_lr"] * lr_factor
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        torch._foreach_lerp_(self._ema_tensors, self._tensors, ema_rate)
        self._history.append({name: value.detach() for name, value in metrics.items()})

    def check_weights(self) -> None:
        """Raise `LoTrackError` if training has diverged, so that the last checkpoint is not overwritten."""
        if not all(tensor.isfinite().all() for tensor in self._ema_tensors):
            raise LoTrackError(f"the weights of {self.name} are not finite; use a lower learning rate")

    def print_metrics(self, step: TimedStep, validation_scores: Mapping[str, float]) -> None:
        """Print the mean metrics of the latest steps, and `validation_scores`."""
        means = {name: torch.stack([row[name] for row in self._history]).mean().item() for name in self._history[-1]}
        self._history.clear()
        values = "  ".join(f"{name} {value:.4f}" for name, value in {**means, **validation_scores}.items())
        print_message(f"{self.name}  step {step.step_index + 1}  {min(step.progress, 1):.0%}  {values}")
