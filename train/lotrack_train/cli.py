"""The `lo-train` command. PyTorch is imported only after the arguments are checked."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from lotrack.console import Parser, make_range_parser, require_extra, run_command
from lotrack.errors import InputError
from lotrack.matchers import MATCHERS

from .commands.subcommands import SUBCOMMANDS, run_subcommand
from .config import PRESETS, TrainingConfig

EPILOG = """A data directory may contain COCO, GOT-10k, LaSOT or VisDrone-SOT as published; your own sequences, each a
directory with groundtruth.txt and a video or images; sequences with a MOT gt.txt; or still images with labels.jsonl.
For several processes or GPUs: torchrun --nproc-per-node N -m lotrack_train ...
For a timed run on one GPU, and for the refiner, see lo-train pack --help, lo-train joint --help and
lo-train refiner --help."""

# Flag, TrainingConfig field, type, minimum and help text.
NUMERIC_OPTIONS: tuple[tuple[str, str, Any, int, str], ...] = (
    ("--steps", "steps", int, 1, "total training steps"),
    ("--confidence-steps", "confidence_steps", int, 0, "further steps for the confidence head of lightocean"),
    ("--decay", "decay_steps", int, 0, "final steps over which the learning rate falls to zero"),
    ("--batch", "batch_size", int, 4, "search crops per step, in each process"),
    ("--trim", "trim_cells", int, 0, "cells removed from each side of a search crop, for faster steps"),
    ("--rate", "learning_rate", float, 0, "learning rate"),
    ("--teacher-weight", "teacher_weight", float, 0, "loss weight of each --teacher that has no WEIGHT"),
    ("--seed", "seed", int, 0, "seed of the initial weights and the samples"),
    ("--workers", "worker_count", int, 0, "data loader processes; a GPU needs several"),
)


def parse_weighted_path(text: str, min_weight: float = 0) -> tuple[str, float | None]:
    """Parse PATH[=WEIGHT]. An existing path may itself contain "="."""
    path, _, weight = text.rpartition("=")
    if not path or os.path.exists(text):
        return text, None
    return path, make_range_parser(float, min_weight)(weight)


def parse_dataset(text: str) -> tuple[str, float]:
    directory, weight = parse_weighted_path(text, min_weight=1e-6)
    return directory, 1.0 if weight is None else weight


def make_parser() -> Parser:
    """Each training option is stored under the name of its `TrainingConfig` field, and is None if it is not given."""
    parser = Parser(prog="lo-train", description="Train a model for lo-track.", epilog=EPILOG)
    parser.add_argument(
        "-o", "--out", dest="output_path", type=Path, required=True, metavar="FILE", help="the checkpoint to write"
    )
    parser.add_argument("--resume", action="store_true", help="resume from FILE, with its options unless overridden")
    parser.add_argument(
        "--save-every",
        dest="save_interval",
        type=make_range_parser(int, 1),
        default=200,
        metavar="STEPS",
        help="checkpoint interval (default %(default)s)",
    )
    parser.add_argument(
        "--data",
        dest="datasets",
        type=parse_dataset,
        action="append",
        metavar="DIR[=WEIGHT]",
        help="an annotated data set; repeatable",
    )
    parser.add_argument(
        "--model",
        dest="architecture",
        choices=MATCHERS,
        help=f"the architecture to train (default {TrainingConfig.architecture}, or that of --init)",
    )
    parser.add_argument("--preset", choices=PRESETS, help="the LightOcean paper's data sets and schedule")
    parser.add_argument(
        "--optimiser", dest="optimizer", choices=("muon", "sgd"), help=f"(default {TrainingConfig.optimizer})"
    )
    parser.add_argument(
        "--teacher",
        dest="teachers",
        type=parse_weighted_path,
        action="append",
        metavar="FILE.onnx[=WEIGHT]",
        help="a backbone to distill features from, and the weight of its loss; repeatable",
    )
    parser.add_argument(
        "--init", dest="init_checkpoint", metavar="NAME|FILE", help="start from a shipped model or another checkpoint"
    )
    for flag, field_name, number_type, minimum, description in NUMERIC_OPTIONS:
        default = "a third of --steps" if flag == "--decay" else getattr(TrainingConfig, field_name)
        parse_number = make_range_parser(number_type, minimum)
        parser.add_argument(
            flag, dest=field_name, type=parse_number, metavar="N", help=f"{description} (default {default})"
        )
    return parser


def resolve_config(args: argparse.Namespace, checkpoint: Mapping[str, Any] | None) -> TrainingConfig:
    """Merge the resumed config, the preset and the options, in increasing order of precedence.

    `checkpoint` is the one that `--resume` or `--init` names, if any.
    """
    overrides = PRESETS[args.preset](int(os.environ.get("WORLD_SIZE", 1))) if args.preset else {}
    for field in fields(TrainingConfig):
        if (value := getattr(args, field.name, None)) is not None:
            overrides[field.name] = value
    if checkpoint is None:
        return TrainingConfig.from_dict(overrides)
    architecture = checkpoint["architecture"]
    if overrides.setdefault("architecture", architecture) != architecture:
        source = args.output_path if args.resume else args.init_checkpoint
        raise InputError(f"{source} has the architecture {architecture}, not {overrides['architecture']}")
    if not args.resume:
        return TrainingConfig.from_dict(overrides)
    if "optimizers" not in checkpoint:
        raise InputError(f"{args.output_path} has no optimizer state to resume; start a new run with --init")
    optimizer = TrainingConfig.from_dict(checkpoint["config"]).optimizer
    if overrides.get("optimizer", optimizer) != optimizer:
        raise InputError(
            f"--optimiser {overrides['optimizer']} does not match the resumed run's {optimizer}; "
            "start a new run with --init"
        )
    return TrainingConfig.from_dict(checkpoint["config"] | overrides)


def run_training(args: argparse.Namespace) -> None:
    output_path = args.output_path
    if not args.resume and output_path.exists():
        raise InputError(f"{output_path} already exists; pass --resume to continue it, or choose another name")
    if not (args.resume or args.datasets or args.preset):
        raise InputError("--data DIR is required (see lo-train --help)")
    if not os.access(output_path.parent, os.W_OK):
        raise InputError(f"{output_path}: its directory does not exist or is not writable")
    with require_extra("train"):
        from .checkpoint import load_checkpoint
        from .training.trainer import train_model

    source = output_path if args.resume else args.init_checkpoint
    checkpoint = load_checkpoint(source) if source else None
    train_model(resolve_config(args, checkpoint), output_path, checkpoint if args.resume else None, args.save_interval)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in SUBCOMMANDS:
        return run_subcommand(argv[0], argv[1:])
    return run_command(make_parser(), run_training, argv)
