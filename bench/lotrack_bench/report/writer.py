"""Writes a report without discarding the measurements of an earlier one."""

import json
import os
import platform
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Dict, Sequence, Set, Tuple

from lotrack import system
from lotrack.console import print_message

from ..sequence import Dataset
from ..trackers import TrackerSpec
from .elements import Report, Table
from .html import render_page

ROW_KEY_FIELDS = ("tracker", "backend", "targets", "size", "filled")  # identify a row of `speed` or `energy`


def collect_run_metadata(command_line: str, dataset: Dataset, specs: Sequence[TrackerSpec]) -> Dict[str, Any]:
    """Return what is needed to interpret and reproduce the measurements."""
    cpu_name = system.search_system_file("proc/cpuinfo", r"^model name\s*: (.*)")
    return {
        "command": command_line,
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "data": dataset.name,
        "clips": len(dataset.sequences),
        "frames": sum(sequence.frame_count for sequence in dataset.sequences),
        "threads": specs[0].thread_count,
        "config": {spec.name: dict(spec.config) for spec in specs if spec.config},
        "system": platform.platform(),
        "processor": system.get_board_name() or cpu_name or platform.machine(),
        "cores": os.cpu_count(),
        **system.get_library_versions(),
    }


def write_report(report: Report, metadata: Dict[str, Any], output_directory: Path) -> None:
    """Write NAME.json and NAME.html, and print the summary tables.

    An existing report is replaced only if this run repeats all of its measurements. Otherwise the files get the first
    name NAME-2, NAME-3, ... that is free or replaceable.
    """
    json_text = json.dumps({"run": metadata, **report.results}, indent=1, allow_nan=False) + "\n"
    measurement_keys = _get_measurement_keys(json.loads(json_text))
    json_path, number = output_directory / f"{report.name}.json", 1
    while not _is_replaceable(json_path, measurement_keys):
        number += 1
        json_path = output_directory / f"{report.name}-{number}.json"
    html_path = json_path.with_suffix(".html")
    json_path.write_text(json_text, encoding="utf-8")
    metadata_table = Table("This run", "", [[key, str(value)] for key, value in metadata.items()], is_summary=False)
    page = render_page(f"lo-bench {report.name}: {metadata['data']}", [*report.elements, metadata_table])
    html_path.write_text(page, encoding="utf-8", errors="replace")

    tables = [element for element in report.elements if isinstance(element, Table) and element.is_summary]
    text = "\n\n".join(table.format_text() for table in tables)
    encoding = sys.stdout.encoding or "utf-8"  # may be ASCII on Python 3.6
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
    if number > 1:
        print_message(f"lo-bench: kept {report.name}.json and {report.name}.html, which have other measurements")
    print_message(f"lo-bench: wrote {json_path} and {html_path}")


def _is_replaceable(json_path: Path, measurement_keys: Set[Tuple[str, ...]]) -> bool:
    if not json_path.exists():
        return True
    try:
        return _get_measurement_keys(json.loads(json_path.read_bytes())) <= measurement_keys
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # not a report of lo-bench
        return False


def _get_measurement_keys(document: Dict[str, Any]) -> Set[Tuple[str, ...]]:
    """Return one key per measurement in a report's JSON `document`: which tracker ran on which input."""
    if "protocols" in document:
        return {
            (name, *key) for name, results in document["protocols"].items() for key in _get_measurement_keys(results)
        }
    if "trackers" in document:
        return {
            (tracker_name, input_name)
            for tracker_name, summary in document["trackers"].items()
            for input_name in summary.get("clips") or summary["trials"]
        }
    run = document["run"]
    return {
        tuple(map(str, (run["clips"], run["frames"], run["threads"], *map(row.get, ROW_KEY_FIELDS))))
        for row in document["rows"]
    }
