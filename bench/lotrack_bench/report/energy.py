"""The report of `lo-bench energy`."""

from typing import Any, Dict, List

from .elements import NOT_AVAILABLE, BarChart, Element, Figure, Report, Table, format_number

# The heading and the format spec of each column, by result key.
COLUMNS = {
    "fps": ("frames/s", ".1f"),
    "process_peak_mb": ("process peak MB", ".0f"),
    "wh_per_3000_frames": ("Wh per 3,000 frames", ".4f"),
    "board_peak_mb": ("board peak MB", ".0f"),
    "watts": ("mean W", ".2f"),
    "celsius": ("peak deg C", ".1f"),
}
MAX_CHART_COUNT = 3


def make_energy_report(results: Dict[str, Any]) -> Report:
    rows, board = results["rows"], results["board"]
    keys = [key for key in COLUMNS if any(row[key] is not None for row in rows)]
    table_rows = [["tracker", "backend", *(COLUMNS[key][0] for key in keys)]]
    for row in rows:
        cells = [format_number(row[key], COLUMNS[key][1]) for key in keys]
        table_rows.append([row["tracker"], row["backend"] or NOT_AVAILABLE, *cells])
    reasons = sorted({row["no_power"] for row in rows if row["no_power"]})
    power_rows = [["Energy not measured", reason] for reason in reasons]
    if board:
        table_rows[0].append("throttling")
        for table_row, causes in zip(table_rows[1:], (row["throttling"] for row in rows)):
            table_row.append("unknown" if causes is None else ", ".join(causes) or "none")
        clocks_state = {True: "on", False: "off", None: "unknown"}[board["jetson_clocks"]]
        power_rows += [["Power mode", board["power_mode"] or "unknown"], ["jetson_clocks", clocks_state]]
    caption = (
        f"Decoding and tracking {results['frames_measured']:,} frames, after loading and warm-up. Power is that of the "
        "whole board. The last row decodes the same frames without a tracker."
    )
    charts = [
        BarChart(COLUMNS[key][0], [(row["tracker"], row[key]) for row in rows])
        for key in keys[:MAX_CHART_COUNT]
        if all(row[key] is not None for row in rows)
    ]
    elements: List[Element] = [
        Table("Energy and memory", caption, table_rows),
        Table("Power", "", power_rows),
        Figure("Comparison", charts),
    ]
    return Report("energy", results, elements)
