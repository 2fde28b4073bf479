"""The interface of a protocol, and the evaluation loop that all protocols share."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any, Dict, Iterator, NamedTuple, Sequence

from ..metrics import FrameOutcomes, Metrics, average_metrics, compute_bootstrap_interval
from ..runner import make_progress_bar, run_trackers
from ..sequence import AnnotatedFrame, Dataset
from ..trackers import TrackerSpec


class Trial(NamedTuple):
    name: str
    frames: Iterator[AnnotatedFrame]  # must be consumed before the next trial is requested


class Protocol(ABC):
    """Turns a dataset into trials, and scores one tracker's run on one trial."""

    name: str  # the subcommand
    purpose: str  # completes "Measure ..." in the help
    title: str  # of the report's table
    metric_names: Sequence[str]
    metric_definitions: str  # for the report

    @abstractmethod
    def generate_trials(self, dataset: Dataset) -> Iterator[Trial]:
        """Yield at least one trial, or raise InputError if no sequence of `dataset` is suitable."""

    @abstractmethod
    def score_trial(self, outcomes: FrameOutcomes) -> Metrics:
        """Return a value for each of `metric_names`."""


def describe_frames(frame_indices: range) -> str:
    return f"frames {frame_indices[0]} to {frame_indices[-1]}"


def measure_protocols(
    protocols: Sequence[Protocol], dataset: Dataset, specs: Sequence[TrackerSpec]
) -> Dict[str, Dict[str, Any]]:
    """Return each tracker's summary, by protocol name and tracker name."""
    summaries = {}
    with ExitStack() as stack:
        trackers = [stack.enter_context(spec.open_tracker()) for spec in specs]
        progress_bar = stack.enter_context(make_progress_bar())
        for protocol in protocols:
            metrics: Dict[str, Dict[str, Metrics]] = {spec.name: {} for spec in specs}
            for trial in protocol.generate_trials(dataset):
                for spec, run in zip(specs, run_trackers(trackers, trial.name, trial.frames, progress_bar)):
                    metrics[spec.name][trial.name] = protocol.score_trial(FrameOutcomes(run.result, run.ground_truth))
            summaries[protocol.name] = {name: _summarize_trials(trials) for name, trials in metrics.items()}
    return summaries


def _summarize_trials(trials: Dict[str, Metrics]) -> Dict[str, Any]:
    means = average_metrics(list(trials.values()))
    intervals = {
        f"{key}_interval": compute_bootstrap_interval(metrics[key] for metrics in trials.values()) for key in means
    }
    available_metrics = {
        name: {key: value for key, value in metrics.items() if value is not None} for name, metrics in trials.items()
    }
    return {**means, **intervals, "trials": available_metrics}
