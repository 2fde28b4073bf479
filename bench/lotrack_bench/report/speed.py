"""The report of `lo-bench speed`."""

from typing import Any, Dict, List

from .elements import BarChart, Element, Figure, Report, Table, format_number

LATENCY_HEADINGS = {"mean_ms": "mean", "median_ms": "median", "p99_ms": "99%"}


def make_speed_report(results: Dict[str, Any]) -> Report:
    frame_rows = [["tracker", "backend", "targets", "frame", *LATENCY_HEADINGS.values(), "frames/s", "ratio", "found"]]
    stage_rows = [["tracker", "stage", "runs on", *LATENCY_HEADINGS.values(), "per frame"]]
    bars = []
    for row in results["rows"]:
        variant = "{}x{}".format(*row["size"]) if row["size"] else ""
        variant = f"{variant} filled".strip() if row["filled"] else variant
        case_cells = [row["tracker"], row["backend"], str(row["targets"]), variant or "native"]
        rate_cells = [f"{1000 / row['mean_ms']:.0f}", f"{row['ratio']:.2f}", f"{row['found']:.0%}"]
        frame_rows.append([*case_cells, *(format_number(row[key]) for key in LATENCY_HEADINGS), *rate_cells])
        label = ", ".join(filter(None, (row["tracker"], row["targets"] > 1 and f"{row['targets']} targets", variant)))
        bars.append((label, row["mean_ms"]))
        for name, stage in row["stages"].items():
            latencies = [*(stage[key] for key in LATENCY_HEADINGS), stage["share"] * stage["mean_ms"]]
            stage_rows.append([label, name, f"{stage['share']:.0%}", *map(format_number, latencies)])
    frame_caption = (
        "Excludes loading, decoding and warm-up. 'ratio' is a row's mean divided by the first row's. 'found' is the "
        "fraction of frames on which the tracker reported its target as found."
    )
    elements: List[Element] = [
        Table("Milliseconds per frame", frame_caption, frame_rows),
        Figure("Mean latency per frame", [BarChart("Milliseconds", bars)]),
    ]
    if len(stage_rows) > 1:
        stage_caption = "Over the frames on which a stage runs. 'per frame' is its time amortized over all frames."
        elements.append(Table("Milliseconds per stage", stage_caption, stage_rows))
    return Report("speed", results, elements)
