"""The report of `lo-bench accuracy`."""

from typing import Any, Dict, List, Tuple

from ..metrics import (
    CALIBRATION_BIN_COUNT,
    CENTER_ERROR_THRESHOLDS,
    IOU_THRESHOLDS,
    ON_TARGET_MIN_IOU,
    PRECISION_THRESHOLD,
    WRONG_LOCK_MAX_IOU,
)
from .elements import Element, Figure, LinePlot, Report, Table, format_number, format_with_interval

Summaries = Dict[str, Dict[str, Any]]  # by tracker name
LONG_TERM_KEYS = ("precision", "recall", "f_score")


def make_accuracy_report(results: Dict[str, Any]) -> Report:
    summaries: Summaries = results["trackers"]
    first_summary, pass_count = next(iter(summaries.values())), results["passes"]
    elements: List[Element] = [
        _make_overall_table(summaries, pass_count),
        _make_curve_figure("Success and precision", summaries),
        _make_long_term_table(summaries),
    ]
    if any(summary["calibration"] for summary in summaries.values()):
        elements += [_make_calibration_table(summaries), _make_confidence_figure(summaries)]
    attribute_groups = {
        f"{attribute} ({metrics['clips']})": {
            name: summary["attributes"][attribute] for name, summary in summaries.items()
        }
        for attribute, metrics in first_summary["attributes"].items()
    }
    if attribute_groups:
        elements.append(_make_breakdown_table("attribute", attribute_groups, is_summary=True))
        elements += [_make_curve_figure(title, group) for title, group in attribute_groups.items()]
    sequence_groups = {
        sequence_name: {name: summary["clips"][sequence_name] for name, summary in summaries.items()}
        for sequence_name in first_summary["clips"]
    }
    elements.append(_make_breakdown_table("sequence", sequence_groups, is_summary=False))
    return Report("accuracy" if pass_count == 1 else f"accuracy-{pass_count}-passes", results, elements)


def _make_overall_table(summaries: Summaries, pass_count: int) -> Table:
    rows = [["tracker", "AUC", f"precision at {PRECISION_THRESHOLD} px", "wrong_lock", "false_lost", "AUC change"]]
    for name, summary in summaries.items():
        cells = [format_with_interval(summary, key) for key in ("auc", "precision", "wrong_lock", "false_lost")]
        rows.append([name, *cells, format_with_interval(summary, "auc_change", "+.3f")])
    caption = (
        "Means over sequences, with 95% bootstrap intervals. AUC and precision skip frames without a target. "
        f"wrong_lock is the fraction of frames reported as found with IoU below {WRONG_LOCK_MAX_IOU}; it is not "
        "available for result files without a confidence file. false_lost is the fraction of frames with a target that "
        "are not reported as found. AUC change is relative to the first tracker."
    )
    title = "One-pass evaluation" if pass_count == 1 else f"Mean of {pass_count} passes per sequence"
    return Table(title, caption, rows if len(summaries) > 1 else [row[:-1] for row in rows])


def _make_curve_figure(title: str, summaries: Summaries) -> Figure:
    success_lines = {
        f"{name} [{summary['auc']:.3f}]": (IOU_THRESHOLDS.tolist(), summary["success_curve"])
        for name, summary in summaries.items()
    }
    precision_lines = {
        f"{name} [{summary['precision']:.3f}]": (CENTER_ERROR_THRESHOLDS.tolist(), summary["precision_curve"])
        for name, summary in summaries.items()
    }
    panels = [
        LinePlot("IoU threshold", "Success rate", 1, success_lines),
        LinePlot("Center error threshold, pixels", "Precision", float(CENTER_ERROR_THRESHOLDS[-1]), precision_lines),
    ]
    return Figure(title, panels)


def _make_long_term_table(summaries: Summaries) -> Table:
    rows = [["tracker", "precision", "recall", "F-score", "best precision", "best recall", "best F-score", "threshold"]]
    for name, summary in summaries.items():
        metrics, best_point = summary["long_term"], summary["long_term"]["best"] or {}
        values = [metrics[key] for key in LONG_TERM_KEYS] + [
            best_point.get(key) for key in (*LONG_TERM_KEYS, "threshold")
        ]
        rows.append([name, *map(format_number, values)])
    caption = "First by the tracker's own found flag; then at the confidence threshold with the best F-score."
    return Table("Long-term tracking", caption, rows)


def _make_calibration_table(summaries: Summaries) -> Table:
    calibrations = {name: summary["calibration"] for name, summary in summaries.items() if summary["calibration"]}
    rows = [["confidence", *calibrations]]
    for index, bins in enumerate(zip(*calibrations.values())):
        cells = [f"{format_number(item['on_target'], '.2f')} ({item['frames']})" for item in bins]
        rows.append([f"{index / CALIBRATION_BIN_COUNT:.1f} to {(index + 1) / CALIBRATION_BIN_COUNT:.1f}", *cells])
    caption = f"The fraction of frames with IoU above {ON_TARGET_MIN_IOU}, and the frame count, per confidence bin."
    return Table("Calibration: fraction on target (frames)", caption, rows)


def _make_confidence_figure(summaries: Summaries) -> Figure:
    def make_line(points: List[Dict[str, Any]], x_key: str, y_key: str) -> Tuple[List[float], List[float]]:
        points = [point for point in points if point[x_key] is not None]
        return [point[x_key] for point in points], [point[y_key] for point in points]

    precision_recall_lines = {
        name: make_line(summary["long_term"]["curve"], "recall", "precision") for name, summary in summaries.items()
    }
    calibration_lines = {
        name: make_line(summary["calibration"] or [], "confidence", "on_target") for name, summary in summaries.items()
    }
    panels = [
        LinePlot("Long-term recall", "Long-term precision", 1, precision_recall_lines),
        LinePlot("Confidence", "Fraction on target", 1, calibration_lines),
    ]
    return Figure("Precision-recall and calibration curves", panels)


def _make_breakdown_table(group_label: str, groups: Dict[str, Summaries], is_summary: bool) -> Table:
    rows = [[group_label, *next(iter(groups.values()))]]
    for name, summaries in groups.items():
        rows.append([name, *(f"{summary['precision']:.3f} / {summary['auc']:.3f}" for summary in summaries.values())])
    return Table(f"By {group_label}: precision / AUC", "", rows, is_summary)
