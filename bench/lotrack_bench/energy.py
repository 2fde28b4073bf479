"""Energy and peak memory over a long run. A value that no sensor measured is None, never an estimate."""

from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from .jetson_monitor import SensorSample, open_monitor
from .runner import make_progress_bar
from .sequence import Dataset
from .trackers import TrackerSpec
from .worker import WorkloadResult, run_in_subprocess

REFERENCE_FRAME_COUNT = 3000  # the LightOcean paper reports energy per this many frames
MIN_SAMPLE_COUNT = 5
DECODE_ONLY_NAME = "(frames alone)"


def measure_energy(dataset: Dataset, specs: Sequence[TrackerSpec], frame_count: int) -> Dict[str, Any]:
    """Return one row per tracker, and a last row for decoding the same frames without a tracker."""
    for spec in specs:  # report a tracker that cannot load before the long runs start
        run_in_subprocess(spec, dataset.sequences[:1], 0)
    rows = []
    with open_monitor() as monitor, make_progress_bar(len(specs) + 1, unit="run") as progress_bar:
        for optional_spec in (*specs, None):
            workload = run_in_subprocess(optional_spec, dataset.sequences, frame_count)
            samples = monitor.get_samples(workload.start_time, workload.end_time) if monitor else None
            rows.append(
                {
                    "tracker": optional_spec.name if optional_spec else DECODE_ONLY_NAME,
                    "backend": workload.backend,
                    "process_peak_mb": workload.peak_memory_mb,
                    "seconds": workload.duration,
                    "fps": frame_count / workload.duration,
                    **summarize_samples(samples, workload, frame_count),
                }
            )
            progress_bar.update()
        return {"frames_measured": frame_count, "board": monitor and monitor.get_power_settings(), "rows": rows}


def summarize_samples(
    samples: Optional[List[SensorSample]], workload: WorkloadResult, frame_count: int
) -> Dict[str, Any]:
    """Return the board's metrics. `no_power` is the reason why energy was not measured, or None if it was."""
    metrics: Dict[str, Any] = dict.fromkeys(("watts", "wh_per_3000_frames", "board_peak_mb", "celsius", "throttling"))
    if samples is None:
        return {**metrics, "no_power": "this machine is not a Jetson, so there is no power sensor"}
    if len(samples) < MIN_SAMPLE_COUNT:
        return {**metrics, "no_power": f"the run was too short for {MIN_SAMPLE_COUNT} samples; increase --frames"}
    metrics["board_peak_mb"] = max(sample.memory_mb for sample in samples)
    metrics["celsius"] = max((sample.celsius for sample in samples if sample.celsius is not None), default=None)
    throttle_causes = {name for sample in samples for name in sample.active_throttles or ()}
    if samples[-1].overcurrent_count > samples[0].overcurrent_count:
        throttle_causes.add("over-current")
    if throttle_causes or samples[0].active_throttles is not None:
        metrics["throttling"] = sorted(throttle_causes)
    if any(sample.watts is None for sample in samples):
        return {**metrics, "no_power": "jetson-stats finds no power sensor on this board"}
    # Samples are unevenly spaced, so each is weighted by the interval between the midpoints to its neighbors.
    times, watts = np.array([(sample.time, sample.watts) for sample in samples]).T
    joules = float(np.diff([workload.start_time, *(times[1:] + times[:-1]) / 2, workload.end_time]) @ watts)
    metrics["watts"] = joules / workload.duration
    metrics["wh_per_3000_frames"] = joules / 3600 * REFERENCE_FRAME_COUNT / frame_count
    return {**metrics, "no_power": None}
