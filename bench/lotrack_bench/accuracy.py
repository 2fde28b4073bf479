"""One-pass evaluation (OPE): a tracker is initialized with the first box of a pass and is never corrected."""

from contextlib import ExitStack
from itertools import dropwhile
from pathlib import Path
from typing import Any, Dict, List, Sequence

from lotrack.console import print_message

from .metrics import (
    SequenceMetrics,
    average_metrics,
    compute_bootstrap_interval,
    compute_calibration,
    compute_long_term_metrics,
    compute_mean,
    summarize_passes,
)
from .results import ResultStore
from .runner import make_progress_bar, run_trackers
from .sequence import Dataset, VideoSequence, is_present
from .trackers import STORED_RESULTS, TrackerSpec

PASS_COUNTS = (1, 4)
MAX_BACKWARD_START_INDEX = 350  # of pass 2
MAX_PARTIAL_PASS_LENGTH = 250  # frames, of passes 3 and 4

PassMetrics = Dict[str, List[SequenceMetrics]]  # by sequence name, one item per pass


def make_passes(sequence: VideoSequence, pass_count: int) -> List[VideoSequence]:
    """Return up to `pass_count` passes over `sequence`.

    Pass 1 is the sequence itself. Pass 2 runs backward to frame 0, pass 3 forward from one third of the length, and
    pass 4 backward from two thirds. Leading frames without a target are dropped, and so is a pass that has no other.
    """
    frame_count, present = sequence.frame_count, is_present(sequence.ground_truth)
    all_indices = range(frame_count)
    extra_passes = (
        all_indices[MAX_BACKWARD_START_INDEX::-1],
        all_indices[frame_count // 3 :][:MAX_PARTIAL_PASS_LENGTH],
        all_indices[2 * frame_count // 3 :: -1][:MAX_PARTIAL_PASS_LENGTH],
    )
    passes = [sequence]
    for pass_number, pass_indices in enumerate(extra_passes[: pass_count - 1], 2):
        indices = list(dropwhile(lambda index: not present[index], pass_indices))
        if indices:
            passes.append(sequence.select_frames(indices)._replace(name=f"{sequence.name}@pass{pass_number}"))
    return passes


def measure_accuracy(
    dataset: Dataset, specs: Sequence[TrackerSpec], output_directory: Path, pass_count: int
) -> Dict[str, Any]:
    """Run the passes that `output_directory` lacks, and score all passes.

    Metrics are always computed from the result files, so a resumed run scores the same as an uninterrupted one.
    """
    passes = {sequence.name: make_passes(sequence, pass_count) for sequence in dataset.sequences}

    def score_directory(directory: Path) -> PassMetrics:
        return {
            name: [SequenceMetrics(ResultStore(directory, item).read_result(), item.ground_truth) for item in items]
            for name, items in passes.items()
        }

    # Stored results are read first, so that a bad file is reported before a long run.
    metrics = {spec.name: score_directory(spec.paths[0]) for spec in specs if spec.kind == STORED_RESULTS}
    live_specs = [spec for spec in specs if spec.kind != STORED_RESULTS]
    backends = run_missing_passes([item for items in passes.values() for item in items], live_specs, output_directory)
    metrics.update({spec.name: score_directory(output_directory / spec.name) for spec in live_specs})
    reference_metrics = metrics[specs[0].name]
    summaries = {
        spec.name: {
            "backend": backends.get(spec.name),
            **summarize_tracker(dataset, metrics[spec.name], reference_metrics),
        }
        for spec in specs
    }
    return {"passes": pass_count, "trackers": summaries}


def run_missing_passes(
    passes: Sequence[VideoSequence], specs: Sequence[TrackerSpec], output_directory: Path
) -> Dict[str, str]:
    """Run and store each pass that has no current result. Return the backend name by tracker name."""
    with ExitStack() as stack:
        trackers = {spec.name: stack.enter_context(spec.open_tracker()) for spec in specs}
        tracker_fingerprints = {
            spec.name: f"{spec.compute_fingerprint()} {trackers[spec.name].backend}" for spec in specs
        }
        jobs = []
        for sequence in passes:
            sequence_fingerprint, missing_fingerprints = sequence.compute_fingerprint(), {}
            for name, tracker_fingerprint in tracker_fingerprints.items():
                fingerprint = f"{tracker_fingerprint} {sequence_fingerprint}\n"
                if not ResultStore(output_directory / name, sequence).is_current(fingerprint):
                    missing_fingerprints[name] = fingerprint
            if missing_fingerprints:
                jobs.append((sequence, missing_fingerprints))
        total_count = len(specs) * len(passes)
        stored_count = total_count - sum(len(fingerprints) for _, fingerprints in jobs)
        if stored_count:
            print_message(f"lo-bench: {stored_count} of {total_count} passes are already in {output_directory}")
        progress_bar = stack.enter_context(make_progress_bar(sum(sequence.frame_count for sequence, _ in jobs)))
        for sequence, fingerprints in jobs:
            job_trackers = [trackers[name] for name in fingerprints]
            runs = run_trackers(job_trackers, sequence.name, sequence.read_annotated_frames(), progress_bar)
            for (name, fingerprint), run in zip(fingerprints.items(), runs):
                ResultStore(output_directory / name, sequence).write_result(run.result, run.durations, fingerprint)
        return {name: tracker.backend for name, tracker in trackers.items()}


def summarize_tracker(dataset: Dataset, metrics: PassMetrics, reference_metrics: PassMetrics) -> Dict[str, Any]:
    """Return one tracker's entry of the report. `auc_change` is relative to `reference_metrics`.

    Intervals resample sequences rather than passes, because the passes over one sequence are correlated.
    """
    all_passes = [item for items in metrics.values() for item in items]
    sequence_means = _average_by_sequence(metrics)
    summary = summarize_passes(all_passes)
    for key in ("auc", "precision"):
        summary[f"{key}_interval"] = compute_bootstrap_interval(means[key] for means in sequence_means.values())
    if metrics is not reference_metrics:
        reference_means = _average_by_sequence(reference_metrics)
        changes = [means["auc"] - reference_means[name]["auc"] for name, means in sequence_means.items()]
        summary.update(auc_change=compute_mean(changes), auc_change_interval=compute_bootstrap_interval(changes))
    summary.update(
        long_term=compute_long_term_metrics(all_passes), calibration=compute_calibration(all_passes), attributes={}
    )
    for attribute in sorted({attribute for sequence in dataset.sequences for attribute in sequence.attributes}):
        names = [sequence.name for sequence in dataset.sequences if attribute in sequence.attributes]
        attribute_passes = [item for name in names for item in metrics[name]]
        summary["attributes"][attribute] = {"clips": len(names), **summarize_passes(attribute_passes)}
    summary["clips"] = sequence_means
    return summary


def _average_by_sequence(metrics: PassMetrics) -> Dict[str, Dict[str, Any]]:
    return {name: average_metrics([item.scalars for item in items]) for name, items in metrics.items()}
