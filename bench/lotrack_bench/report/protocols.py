"""The reports of `lo-bench vanish`, `gone`, `robustness` and the single perturbations."""

from typing import Any, Dict, List, Sequence

from ..protocols import Protocol
from .elements import Report, Table, format_number, format_with_interval

Summaries = Dict[str, Dict[str, Any]]  # by tracker name


def make_protocol_report(protocol: Protocol, summaries: Summaries) -> Report:
    tables = [
        Table(protocol.title, _make_caption(protocol), _make_summary_rows(protocol, summaries)),
        _make_trial_table("By trial", protocol, summaries),
    ]
    return Report(protocol.name, {"trackers": summaries}, tables)


def make_robustness_report(protocols: Sequence[Protocol], summaries: Dict[str, Summaries]) -> Report:
    """Combine `protocols`, which have the same metrics, in one table. `summaries` is keyed by protocol name."""
    rows: List[List[str]] = []
    for protocol in protocols:
        header, *body = _make_summary_rows(protocol, summaries[protocol.name])
        rows += [[protocol.name, *row] for row in body]
    tables = [Table("Robustness", _make_caption(protocols[0]), [["perturbation", *header], *rows])]
    tables += [_make_trial_table(protocol.title, protocol, summaries[protocol.name]) for protocol in protocols]
    return Report("robustness", {"protocols": {name: {"trackers": item} for name, item in summaries.items()}}, tables)


def _make_caption(protocol: Protocol) -> str:
    return f"Means over trials, with 95% bootstrap intervals. {protocol.metric_definitions}"


def _make_summary_rows(protocol: Protocol, summaries: Summaries) -> List[List[str]]:
    rows = [
        [name, str(len(summary["trials"])), *(format_with_interval(summary, key) for key in protocol.metric_names)]
        for name, summary in summaries.items()
    ]
    return [["tracker", "trials", *protocol.metric_names], *rows]


def _make_trial_table(title: str, protocol: Protocol, summaries: Summaries) -> Table:
    rows = [
        [name, trial_name, *(format_number(metrics.get(key), ".2f") for key in protocol.metric_names)]
        for name, summary in summaries.items()
        for trial_name, metrics in summary["trials"].items()
    ]
    return Table(title, "", [["tracker", "trial", *protocol.metric_names], *rows], is_summary=False)
