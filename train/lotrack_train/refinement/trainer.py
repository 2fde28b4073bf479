"""The training loop of `lo-train refiner`. The small size distills the full size, on the same batches."""

from dataclasses import asdict
from pathlib import Path

import torch

from lotrack.errors import InputError

from ..checkpoint import load_checkpoint, save_checkpoint
from ..commands.configs import RefinerConfig
from ..models.pretrained import load_classifier
from ..models.refiner import CLASSIFIER_NAME, Refiner
from ..packed.timed_training import Learner, Schedule, generate_steps, select_device
from .extraction import TRAINING_PATCHES, VALIDATION_PATCHES, extract_patches
from .losses import compute_refiner_losses
from .patch_store import PatchStore
from .sampler import RefinerSampler
from .validation import evaluate_refiner

SCHEDULE = Schedule(warmup_steps=150, decay_fraction=0.6, min_lr_factor=0.03, max_ema_horizon=1000)
MAX_GRADIENT_NORM = 1.0


class RefinerLearner(Learner[Refiner]):
    def __init__(self, refiner: Refiner, config: RefinerConfig, device: torch.device) -> None:
        super().__init__("refiner-small" if refiner.is_small else "refiner-full", refiner, device, MAX_GRADIENT_NORM)
        # The small size has a new stem, so its whole trunk must adapt at the full learning rate.
        pretrained_prefixes = () if refiner.is_small else ("stem", "trunk")
        groups: dict[tuple[bool, bool], list[torch.Tensor]] = {}
        for name, parameter in refiner.named_parameters():
            groups.setdefault((name.startswith(pretrained_prefixes), parameter.ndim > 1), []).append(parameter)
        parameter_groups = [
            {
                "params": parameters,
                "peak_lr": config.trunk_learning_rate if is_pretrained else config.learning_rate,
                "weight_decay": config.weight_decay if is_decayed else 0.0,
            }
            for (is_pretrained, is_decayed), parameters in groups.items()
        ]
        self.optimizers = [torch.optim.AdamW(parameter_groups, betas=(0.9, 0.98), fused=True)]


def train_refiners(config: RefinerConfig, output_directory: Path) -> None:
    """Train, and write refiner-full.pt and refiner-small.pt at every evaluation."""
    device = select_device(config.seed)
    tracker_checkpoint = load_checkpoint(config.tracker_checkpoint)
    learners = [RefinerLearner(refiner, config, device) for refiner in _build_refiners(config)]
    store, validation_store = _load_patches(config, output_directory, device)
    sampler = RefinerSampler(store, config.shares or {"": 1.0}, config.box_weights)
    loss_weights = {
        "box": 1.0,
        "ranking": config.identity_weight,
        "threshold": config.identity_weight / 2,
        "distillation": config.distillation_weight,
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for step in generate_steps(config.duration, config.evaluation_count):
        batch, teacher = sampler.draw_batch(config.batch_size), None
        for learner in learners:
            losses, teacher = compute_refiner_losses(learner.network, batch, teacher)
            loss = torch.stack([loss_weights[name] * value for name, value in losses.items()]).sum()
            rates = SCHEDULE.get_lr_factor(step), SCHEDULE.get_ema_rate(step.step_index + 1)
            learner.update_weights(loss, losses, *rates)
            if step.is_evaluated:
                learner.check_weights()
                entry = learner.ema_network.make_checkpoint_entry() | {"config": asdict(config)}
                save_checkpoint(output_directory / f"{learner.name}.pt", tracker_checkpoint | {"refiner": entry})
                # Autotuning would run again for the batch size of each validation track.
                with torch.backends.cudnn.flags(enabled=True, benchmark=False):
                    scores = evaluate_refiner(learner.ema_network, validation_store) if validation_store else {}
                learner.print_metrics(step, scores)


def _build_refiners(config: RefinerConfig) -> list[Refiner]:
    """Return the full size and the small size. One that no `--init` supplies starts from the pretrained classifier."""
    refiners = {}
    for name in config.init_checkpoints:
        if "refiner" not in (checkpoint := load_checkpoint(name)):
            raise InputError(f"--init {name} has no refiner")
        refiner = Refiner.from_checkpoint_entry(checkpoint["refiner"])
        refiners[refiner.is_small] = refiner
    return [
        refiners.get(is_small) or Refiner(is_small, load_classifier(CLASSIFIER_NAME, config.trunk_weights_path))
        for is_small in (False, True)
    ]


def _load_patches(
    config: RefinerConfig, output_directory: Path, device: torch.device
) -> tuple[PatchStore, PatchStore | None]:
    """Extract the missing patches, and return those for training and for validation."""
    directory = Path(config.patch_directory or output_directory / "patches")
    tracker_options = {"model": config.tracker_model, "config": config.tracker_config}
    extract_patches(Path(config.packed_directory), directory, tracker_options, config.worker_count)
    paths, validation_paths = (
        sorted((directory / name).glob("*.npz")) for name in (TRAINING_PATCHES, VALIDATION_PATCHES)
    )
    if not paths:
        raise InputError(f"{config.packed_directory}: has no packed clips or images with usable objects")
    return PatchStore(paths, device), PatchStore(validation_paths, device) if validation_paths else None
