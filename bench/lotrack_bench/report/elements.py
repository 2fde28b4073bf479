"""The elements of a report, independent of the output format."""

from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

NOT_AVAILABLE = "n/a"


class Table(NamedTuple):
    title: str
    caption: str
    rows: List[List[str]]  # the first row is the header
    is_summary: bool = True  # whether it is also printed to the terminal

    def format_text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in self.rows]
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines)])


class LinePlot(NamedTuple):
    """A plot whose y axis runs from 0 to 1."""

    x_label: str
    y_label: str
    x_limit: float
    lines: Mapping[str, Tuple[Sequence[float], Sequence[float]]]  # (x, y) by label; an empty line reserves its color


class BarChart(NamedTuple):
    label: str
    bars: List[Tuple[str, float]]


class Figure(NamedTuple):
    title: str
    panels: Sequence[Union[LinePlot, BarChart]]


Element = Union[Table, Figure]


class Report(NamedTuple):
    name: str  # the stem of its file names
    results: Dict[str, Any]  # the JSON document, without the run's metadata
    elements: Sequence[Element]


def format_number(value: Optional[float], format_spec: str = ".3f") -> str:
    return NOT_AVAILABLE if value is None else format(value, format_spec)


def format_with_interval(metrics: Dict[str, Any], key: str, format_spec: str = ".3f") -> str:
    """Format `metrics[key]`, followed by `metrics[key + "_interval"]` if there is one."""
    interval: Optional[List[float]] = metrics.get(f"{key}_interval")
    suffix = f" ({interval[0]:{format_spec}}, {interval[1]:{format_spec}})" if interval else ""
    return format_number(metrics.get(key), format_spec) + suffix
