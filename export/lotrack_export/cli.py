"""The `lo-export` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lotrack.console import Parser, require_extra, run_command


def make_parser() -> Parser:
    parser = Parser(prog="lo-export", description="Convert a lo-train checkpoint to a model directory for lo-track.")
    parser.add_argument("checkpoint", help="a checkpoint file, or the name of a shipped model")
    parser.add_argument("output_directory", type=Path, metavar="DIRECTORY", help="the model directory to write")
    parser.add_argument("--data", type=Path, metavar="DIR", help="also validate the graphs on crops of this dataset")
    parser.add_argument("--replace", action="store_true", help="overwrite the model in DIRECTORY")
    return parser


def run_export(args: argparse.Namespace) -> None:
    with require_extra("train"):
        from .exporter import export_model

    errors = export_model(args.checkpoint, args.output_directory, dataset_directory=args.data, replace=args.replace)
    for name, error in errors.items():
        print(f"{name}: within {error:.1e} of PyTorch")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(make_parser(), run_export, argv)
