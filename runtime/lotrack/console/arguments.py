"""Argument types for argparse. Each raises `argparse.ArgumentTypeError` with the expected form and the actual text."""

import argparse
import math
import re
from contextlib import suppress
from typing import Any, Callable, List, Optional, Type, TypeVar

from ..config_schema import parse_override
from ..result import Box

Number = TypeVar("Number", int, float)


def make_range_parser(
    number_type: Type[Number], minimum: float, maximum: float = math.inf, unit: str = ""
) -> Callable[[str], Number]:
    """Return an argument type for a finite `int` or `float` from `minimum` to `maximum`, inclusive."""
    type_name = "an integer" if number_type is int else "a number"
    bounds = f"of at least {minimum:.12g}" if maximum == math.inf else f"from {minimum:.12g} to {maximum:.12g}"
    description = f"{type_name} {bounds} {unit}".rstrip()

    def parse_number(text: str) -> Number:
        with suppress(ValueError):
            value = number_type(text)
            if minimum <= value <= maximum and abs(value) != math.inf:
                return value
        raise argparse.ArgumentTypeError(f"expected {description}, got {text!r}")

    return parse_number


def parse_numbers(text: str, field_names: str) -> List[float]:
    """Parse one number for each of the comma-separated `field_names`, such as "X,Y".

    Accepts the separators and brackets of text copied from a ground-truth file, a spreadsheet or Python.
    """
    fields = re.split(r"\s*[,;]\s*|\s+", text.strip("\ufeff()[] \t\r\n,;"))
    if len(fields) == len(field_names.split(",")):
        with suppress(ValueError):
            return [float(field) for field in fields]
    raise argparse.ArgumentTypeError(f"expected the numbers {field_names}, got {text!r}")


def parse_box(text: str) -> Box:
    return Box(*parse_numbers(text, "X,Y,W,H"))


def parse_duration(text: str) -> float:
    """Parse SECONDS, [HOURS:]MINUTES:SECONDS or `inf`, and return seconds."""
    if text != "inf" and not re.fullmatch(r"(\d{1,9}:){0,2}(\d{1,9}\.?\d*|\.\d+)", text):
        raise argparse.ArgumentTypeError(f"expected seconds or [HOURS:]MINUTES:SECONDS, got {text!r}")
    return sum(float(field) * 60**power for power, field in enumerate(reversed(text.split(":"))))


class _ConfigOverrideAction(argparse.Action):
    """Adds one KEY=VALUE to a copy of the destination dict, so that the default is never mutated."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: Optional[str] = None,
    ) -> None:
        key, value = parse_override(values)
        setattr(namespace, self.dest, {**getattr(namespace, self.dest), key: value})


def add_config_argument(parser: argparse._ActionsContainer) -> None:
    """Add the repeatable `--set KEY=VALUE` to a parser or an argument group.

    The overrides are stored in the dict `args.config`; the tracker validates their keys and ranges. The last value of a
    repeated key wins.
    """
    parser.add_argument(
        "--set",
        action=_ConfigOverrideAction,
        default={},
        dest="config",
        metavar="KEY=VALUE",
        help="override a value of the tracking config; may be repeated",
    )
