"""The entry point of `lo-bench`."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import List, Optional, Sequence

from lotrack import InputError
from lotrack.config_schema import parse_overrides
from lotrack.console import run_command

from .accuracy import measure_accuracy
from .arguments import flatten_values, make_parser
from .datasets import load_dataset
from .energy import measure_energy
from .protocols import PERTURBATION_PROTOCOLS, UNPERTURBED_PROTOCOL, GoneProtocol, VanishProtocol, measure_protocols
from .report import Report, collect_run_metadata, write_report
from .report.accuracy import make_accuracy_report
from .report.energy import make_energy_report
from .report.protocols import make_protocol_report, make_robustness_report
from .report.speed import make_speed_report
from .sequence import Dataset, make_demo_dataset
from .speed import InputVariant, measure_speed
from .trackers import LOTRACK, STORED_RESULTS, TrackerSpec, parse_tracker_specs


def main(argv: Optional[Sequence[str]] = None) -> int:
    command_line = " ".join(["lo-bench", *map(shlex.quote, sys.argv[1:] if argv is None else argv)])
    return run_command(make_parser(), lambda args: run_benchmark(args, command_line), argv)


def run_benchmark(args: argparse.Namespace, command_line: str) -> None:
    if not args.command:
        raise InputError("choose accuracy, vanish, gone, robustness, speed or energy (see lo-bench --help)")
    specs = _parse_specs(args)
    dataset = _load_dataset(args)
    output_directory = args.out / dataset.name
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output_directory}: cannot create the output directory: {error.strerror}") from error
    report = _run_measurement(args, dataset, specs, output_directory)
    write_report(report, collect_run_metadata(command_line, dataset, specs), output_directory)


def _parse_specs(args: argparse.Namespace) -> List[TrackerSpec]:
    specs = parse_tracker_specs(
        args.tracker or [LOTRACK],
        backends=flatten_values(args.backend, "auto"),
        ablations=flatten_values(args.without),
        config=parse_overrides(setting for setting in args.settings if "=" in setting),
        thread_count=args.threads,
    )
    if args.command != "accuracy" and any(spec.kind == STORED_RESULTS for spec in specs):
        raise InputError(f"result files can be scored by lo-bench accuracy, but not by lo-bench {args.command}")
    return specs


def _load_dataset(args: argparse.Namespace) -> Dataset:
    subset = next((setting for setting in reversed(args.settings) if "=" not in setting), None)
    if args.data:
        return load_dataset(args.data, subset, flatten_values(args.only), args.attributes)
    if subset:
        raise InputError(f"--set {subset}: expected KEY=VALUE; a subset name requires DATA")
    if args.only:
        raise InputError("--only selects sequences of DATA, but no DATA was given")
    return make_demo_dataset()


def _run_measurement(
    args: argparse.Namespace, dataset: Dataset, specs: List[TrackerSpec], output_directory: Path
) -> Report:
    if args.command == "accuracy":
        return make_accuracy_report(measure_accuracy(dataset, specs, output_directory, args.passes))
    if args.command == "speed":
        sizes = flatten_values(args.size, None)
        variants = [InputVariant(size, filled) for filled in sorted({False, args.fill}) for size in sizes]
        return make_speed_report(measure_speed(dataset, specs, flatten_values(args.targets, 1), variants, args.frames))
    if args.command == "energy":
        return make_energy_report(measure_energy(dataset, specs, args.frames))
    if args.command == "robustness":
        protocols = (UNPERTURBED_PROTOCOL, *PERTURBATION_PROTOCOLS)
        return make_robustness_report(protocols, measure_protocols(protocols, dataset, specs))
    gone_protocol = GoneProtocol(flatten_values(args.pairing, 1))
    (protocol,) = (
        protocol
        for protocol in (VanishProtocol(), gone_protocol, *PERTURBATION_PROTOCOLS)
        if protocol.name == args.command
    )
    return make_protocol_report(protocol, measure_protocols([protocol], dataset, specs)[protocol.name])
