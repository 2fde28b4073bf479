"""Checkpoint files: PyTorch archives of tensors and plain values.

Keys:
    format: `migrations.FORMAT_VERSION`.
    architecture: A key of `models.ARCHITECTURES`.
    network_config: The result of `TrackerNetwork.get_config`.
    ema_model: The network's exponential moving average (EMA) weights, which are the ones that are exported.
    config, step, model, optimizers, scaler: What `training.trainer.Trainer` needs to resume the run.
    joint_config: The options of `lo-train joint`, whose checkpoints cannot be resumed.
    refiner: Optional; the result of `Refiner.make_checkpoint_entry`, and the options of its run under `config`.
"""

import os
from pathlib import Path
from typing import Any

import torch

from lotrack.errors import InputError

from .migrations import FORMAT_VERSION, MIGRATIONS, migrate_checkpoint
from .models import ARCHITECTURES, TrackerNetwork

SHIPPED_DIRECTORY = Path(__file__).parent / "checkpoints"

type Checkpoint = dict[str, Any]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Replace `path` atomically, so that a crash leaves the previous checkpoint intact."""
    partial_path = path.with_name(path.name + ".partial")
    with partial_path.open("wb") as file:
        torch.save({"format": FORMAT_VERSION, **checkpoint}, file)
        file.flush()
        os.fsync(file.fileno())
    partial_path.replace(path)


def load_checkpoint(name_or_path: str | Path) -> Checkpoint:
    """Read a checkpoint file, or a shipped checkpoint by its model's name, and migrate it in memory."""
    path = SHIPPED_DIRECTORY / f"{name_or_path}.pt" if name_or_path in ARCHITECTURES else Path(name_or_path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if checkpoint["format"] in MIGRATIONS:
            checkpoint = migrate_checkpoint(checkpoint)
        version, architecture = checkpoint["format"], checkpoint.get("architecture")
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such checkpoint") from error
    except Exception as error:  # the unpickler can raise nearly any exception type for a damaged file
        raise InputError(f"{path}: damaged, or not an lo-train checkpoint") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: checkpoint format {version}, but this release reads formats 1 to {FORMAT_VERSION}")
    if architecture not in ARCHITECTURES:
        raise InputError(f"{path}: unknown architecture {architecture!r}; expected one of {', '.join(ARCHITECTURES)}")
    return dict(checkpoint)


def build_ema_network(checkpoint: Checkpoint) -> TrackerNetwork:
    """Return the network with the checkpoint's EMA weights, in evaluation mode."""
    network = ARCHITECTURES[checkpoint["architecture"]].from_config(checkpoint["network_config"])
    network.load_state_dict(checkpoint["ema_model"])
    return network.eval()


def get_refiner_entries(checkpoint: Checkpoint | None) -> Checkpoint:
    """Return the entries that a run copies from its initial checkpoint: the refiner, if there is one."""
    return {"refiner": checkpoint["refiner"]} if checkpoint and "refiner" in checkpoint else {}
