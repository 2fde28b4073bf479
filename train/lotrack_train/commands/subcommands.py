"""Parsing and running the subcommands."""

import argparse
import pkgutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lotrack.console import Parser, require_extra, run_command
from lotrack.errors import InputError

from .configs import JointConfig, PackConfig, RefinerConfig
from .options import add_options, make_config


class Subcommand(NamedTuple):
    description: str
    config_class: type
    function_name: str  # MODULE:FUNCTION, which takes the config and the output directory
    output_filenames: tuple[str, ...] = ()  # which must not exist yet


SUBCOMMANDS = {
    "pack": Subcommand(
        "Pack sequences and still images for lo-train joint and lo-train refiner.",
        PackConfig,
        "lotrack_train.packed.pack:pack_corpus",
    ),
    "joint": Subcommand(
        "Train lightocean-large and lightocean-edge on the same batches, for a set time.",
        JointConfig,
        "lotrack_train.joint.trainer:train_jointly",
        ("lightocean-large.pt", "lightocean-edge.pt"),
    ),
    "refiner": Subcommand(
        "Train both sizes of the box refiner, for a set time.",
        RefinerConfig,
        "lotrack_train.refinement.trainer:train_refiners",
        ("refiner-full.pt", "refiner-small.pt"),
    ),
}


def run_subcommand(name: str, argv: Sequence[str]) -> int:
    """Run a key of `SUBCOMMANDS` with the arguments that follow it, and return the exit status."""
    subcommand = SUBCOMMANDS[name]
    parser = Parser(prog=f"lo-train {name}", description=subcommand.description)
    parser.add_argument(
        "-o", "--out", dest="output_directory", type=Path, required=True, metavar="DIR", help="the directory to write"
    )
    add_options(parser, subcommand.config_class)
    return run_command(parser, partial(_call_function, subcommand), argv)


def _call_function(subcommand: Subcommand, args: argparse.Namespace) -> None:
    for filename in subcommand.output_filenames:
        if (path := args.output_directory / filename).exists():
            raise InputError(f"{path} already exists; choose another directory")
    with require_extra("train"):
        function = pkgutil.resolve_name(subcommand.function_name)
    function(make_config(subcommand.config_class, args), args.output_directory)
