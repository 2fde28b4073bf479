"""The command line of `lo-bench`."""

import argparse
from pathlib import Path
from typing import Callable, List, Tuple, TypeVar

from lotrack.console import Parser, make_range_parser
from lotrack.image.frame import MAX_FRAME_SIDE

from .accuracy import PASS_COUNTS
from .energy import REFERENCE_FRAME_COUNT
from .protocols import PERTURBATION_PROTOCOLS, GoneProtocol, VanishProtocol
from .trackers import ABLATION_NAMES, LOTRACK, SPEC_SYNTAX

Item = TypeVar("Item")

MAX_TARGET_COUNT = 256
MAX_THREAD_COUNT = 256
MAX_FRAME_COUNT = 10**8


def make_parser() -> Parser:
    parser = Parser(prog="lo-bench", description="Measure lo-track and baseline trackers on the same frames.")
    parser.set_defaults(command=None, attributes=None, pairing=[])
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, purpose: str, requires_data: bool = True) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=purpose, description=f"Measure {purpose}.")
        _add_common_arguments(subparser, requires_data)
        return subparser

    accuracy = add_command("accuracy", "success, precision, and how well a tracker detects that its target is lost")
    accuracy.add_argument(
        "--passes",
        type=int,
        choices=PASS_COUNTS,
        default=1,
        help="runs per sequence; 4 adds backward and mid-sequence starts, which reduces noise (default: 1)",
    )
    accuracy.add_argument("--attributes", type=Path, metavar="DIRECTORY", help="of SEQUENCE.txt attribute files")

    add_command(VanishProtocol.name, VanishProtocol.purpose)
    gone = add_command(GoneProtocol.name, GoneProtocol.purpose)
    pairing_help = "cut to the Nth next sequence with another category of target (default: 1)"
    _add_list_argument(gone, "--pairing", make_range_parser(int, 1), "N", pairing_help)
    add_command("robustness", "tracking with each of the next five perturbations, and with none")
    for protocol in PERTURBATION_PROTOCOLS:
        add_command(protocol.name, protocol.purpose)

    parse_frame_count = make_range_parser(int, 1, MAX_FRAME_COUNT)
    speed = add_command("speed", "latency per frame and per stage", requires_data=False)
    parse_target_count = make_range_parser(int, 1, MAX_TARGET_COUNT)
    _add_list_argument(speed, "--targets", parse_target_count, "N", "target counts for lo-track (default: 1)")
    _add_list_argument(speed, "--size", _parse_frame_size, "WxH", "sizes to resize the frames to (default: native)")
    speed.add_argument("--fill", action="store_true", help="also time each tracker with a box that fills the frame")
    speed.add_argument(
        "--frames", type=parse_frame_count, default=MAX_FRAME_COUNT, metavar="N", help="per sequence (default: all)"
    )

    energy = add_command("energy", "peak memory and, on a Jetson, watt-hours", requires_data=False)
    energy.add_argument(
        "--frames",
        type=parse_frame_count,
        default=REFERENCE_FRAME_COUNT,
        metavar="N",
        help="in total (default: %(default)s)",
    )
    return parser


def flatten_values(groups: List[List[Item]], *defaults: Item) -> List[Item]:
    """Return the distinct values of a repeated list option in order, or `defaults` if it was not given."""
    return list(dict.fromkeys(item for group in groups for item in group)) or list(defaults)


def _add_common_arguments(parser: argparse.ArgumentParser, requires_data: bool) -> None:
    data_help = (
        "UAV123, UAV123@10fps or DTB70 as published, a directory of sequences with groundtruth.txt, or one sequence"
    )
    if requires_data:
        parser.add_argument("data", type=Path, metavar="DATA", help=data_help)
    else:
        parser.add_argument("data", type=Path, metavar="DATA", nargs="?", help=f"{data_help} (default: the demo clip)")
    parser.add_argument(
        "-t",
        "--tracker",
        action="append",
        metavar="[NAME=]TRACKER",
        help=f"{SPEC_SYNTAX}; repeatable (default: {LOTRACK})",
    )
    parser.add_argument(
        "-o", "--out", type=Path, default="lo-bench-results", metavar="DIRECTORY", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--set",
        dest="settings",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key of lo-track's config; repeatable. Without '=', select a subset of UAV123, such as UAV20L",
    )
    _add_list_argument(parser, "--only", str, "SEQUENCE", "sequence names, or patterns such as 'car*'")
    _add_list_argument(parser, "--backend", str, "NAME", "lo-track's backends (default: auto)")
    ablation_help = f"also run with a component disabled: {', '.join(ABLATION_NAMES)} (the first two)"
    _add_list_argument(parser, "--without", _parse_ablation, "COMPONENT", ablation_help)
    parser.add_argument(
        "--threads",
        type=make_range_parser(int, 1, MAX_THREAD_COUNT),
        default=1,
        metavar="N",
        help="per tracker (default: 1)",
    )


def _add_list_argument(
    parser: argparse.ArgumentParser, flag: str, parse_item: Callable[[str], object], metavar: str, help_text: str
) -> None:
    """Add a repeatable option that takes comma-separated values. Read it with `flatten_values`."""

    def parse_items(text: str) -> List[object]:
        return [parse_item(item.strip()) for item in text.split(",")]

    parser.add_argument(flag, type=parse_items, action="append", default=[], metavar=f"{metavar},...", help=help_text)


def _parse_frame_size(text: str) -> Tuple[int, int]:
    sides = text.lower().split("x")
    if len(sides) != 2:
        raise argparse.ArgumentTypeError(f"expected a size such as 1280x720, got {text!r}")
    parse_side = make_range_parser(int, 1, MAX_FRAME_SIDE)
    return parse_side(sides[0]), parse_side(sides[1])


def _parse_ablation(text: str) -> str:
    if text not in ABLATION_NAMES:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(ABLATION_NAMES)}, got {text!r}")
    return text
