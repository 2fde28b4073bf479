"""`lo-track --check`: test a model on this machine, and print a report to attach to bug reports."""

import os
import platform
import shutil
from functools import partial
from time import perf_counter
from typing import Dict, List, Optional

import numpy as np

from .. import system
from ..backends import Backend
from ..backends.profiler import OTHER_STAGE, Profiler
from ..backends.validation import TOLERANCE, check_tolerance, compute_reference_error
from ..errors import LoTrackError
from ..media.synthetic import generate_demo_frames
from ..result import Box, Result, State
from ..tracker import Tracker

MIN_SUCCESS_RATE = 0.9  # over the demo clip's frames before the first occlusion


def run_diagnostics(model: str, backend_name: str, threads: Optional[int]) -> None:
    """Print the report to stdout. The arguments are those of `Tracker`.

    Raises:
        LoTrackError: The tracker cannot start, or a check failed. The message lists every failure.
    """
    initial_available_mb = system.read_memory_mb("proc/meminfo", "MemAvailable")
    _print_section("Machine", _describe_machine())
    failures = _check_installation()
    try:
        tracker = Tracker(model, backend_name, threads)
    except LoTrackError as error:
        raise type(error)("; ".join([str(error), *failures])) from error
    finally:
        _print_section("Versions", system.get_library_versions())  # after the backend has imported its libraries
    with tracker:
        backend = tracker._backend
        _print_section(
            "Backend", {"name": backend.name, "device": backend.device_name, "reason": backend.selection_reason}
        )
        if backend_name == "auto" and backend.name == "cpu" and system.is_jetson():
            failures.append("this Jetson's GPU is not in use")
        failures += _check_graphs(backend) + _check_demo_clip(tracker)
        _print_section("Memory", _describe_memory(initial_available_mb))
    if failures:
        raise LoTrackError(f"the check failed: {'; '.join(failures)}")
    print("All checks passed.")


def _print_section(title: str, rows: Dict[str, str]) -> None:
    """Print and flush a section, so that it is visible even if a later check crashes the process."""
    print(title, *(f"  {name:<19} {value}" for name, value in rows.items()), sep="\n", flush=True)


def _describe_machine() -> Dict[str, str]:
    rows = {"system": f"{platform.system()} {platform.release()} {platform.machine()}", "cores": str(os.cpu_count())}
    if system.is_jetson():
        rows["board"] = system.get_board_name() or "unknown"
        rows["L4T"] = system.get_l4t_release() or "unknown"
        rows["power mode"] = system.get_power_mode() or "unknown"
    return rows


def _describe_memory(initial_available_mb: Optional[float]) -> Dict[str, str]:
    rows = {}
    for label, field in (("resident, now", "VmRSS"), ("resident, peak", "VmHWM")):
        size_mb = system.read_memory_mb("proc/self/status", field)
        rows[label] = "unknown" if size_mb is None else f"{size_mb:.0f} MB"
    available_mb = system.read_memory_mb("proc/meminfo", "MemAvailable")
    # A Jetson's GPU allocates from system memory, and the resident size does not include all of it.
    if system.is_jetson() and available_mb and initial_available_mb:
        used_mb = initial_available_mb - available_mb
        rows["system, with GPU"] = f"{used_mb:.0f} MB more in use than before the model was loaded"
    return rows


def _check_installation() -> List[str]:
    """Return a failure message for each known installation error."""
    failures = []
    if {"onnxruntime", "onnxruntime_gpu"} <= set(system.find_distributions("onnxruntime", "onnxruntime*")):
        failures.append("onnxruntime and onnxruntime-gpu have overwritten each other: uninstall both, then install one")
    if system.is_jetson() and not shutil.which(system.GST_LAUNCH):
        failures.append(
            f"the CSI camera and the hardware decoder require {system.GST_LAUNCH}: install gstreamer1.0-tools"
        )
    return failures


def _check_graphs(backend: Backend) -> List[str]:
    """Print each graph's error against its reference outputs. Return the failure messages."""
    rows, failures = {}, []
    for name, graph in backend.manifest.graphs.items():
        relative_error = compute_reference_error(graph, partial(backend.run_graph, name))
        rows[name] = f"{graph.sha256[:8]}  {backend.get_precision(name)}  {relative_error:.1e}"
        message = check_tolerance(relative_error)
        if message:
            failures.append(f"graph {name} failed validation: {message}")
    model_name = backend.manifest.directory.name
    _print_section(f"Graphs of {model_name}: hash, precision, relative error (tolerance {TOLERANCE})", rows)
    return failures


def _check_demo_clip(tracker: Tracker) -> List[str]:
    """Track the demo clip, and print the success counts and latencies. Return the failure messages."""
    frames = generate_demo_frames()
    before_occlusion: List[bool] = []
    after_occlusion: List[bool] = []
    successes = before_occlusion
    frame_seconds = []
    profiler = Profiler()
    with profiler.instrument():
        tracker.init(*next(frames)[:2])
        for frame, true_box, is_visible in frames:
            profiler.begin_frame()
            start_time = perf_counter()
            result = tracker.update(frame)
            frame_seconds.append(perf_counter() - start_time)
            profiler.end_frame(frame_seconds[-1])
            if is_visible:
                successes.append(_is_on_target(result, true_box))
            else:
                successes = after_occlusion
    segments = {"before occlusion": before_occlusion, "after occlusion": after_occlusion}
    counts = {name: f"tracked on {sum(segment)} of {len(segment)} frames" for name, segment in segments.items()}
    _print_section("Demo clip", counts)
    durations = {
        **profiler.get_call_durations(),
        "crops and logic": profiler.get_frame_durations()[OTHER_STAGE],
        "whole frame": np.array(frame_seconds),
    }
    latencies = {stage: _format_latency(seconds) for stage, seconds in durations.items()}
    _print_section("Latency in ms: median, 99th percentile, runs", latencies)
    if sum(before_occlusion) >= MIN_SUCCESS_RATE * len(before_occlusion):
        return []
    return [f"the demo clip's target was {counts['before occlusion']}; {MIN_SUCCESS_RATE:.0%} is required"]


def _is_on_target(result: Result, true_box: Box) -> bool:
    """Return whether the state is `tracking` and each box edge is within a third of `true_box`'s longer side."""
    edge_errors = np.subtract(result.box, true_box).reshape(2, 2).cumsum(axis=0)  # [[left, top], [right, bottom]]
    return result.state == State.TRACKING and bool((np.abs(edge_errors) < max(true_box.w, true_box.h) / 3).all())


def _format_latency(seconds: np.ndarray) -> str:
    median_ms, p99_ms = 1000 * np.percentile(seconds, (50, 99))
    return f"{median_ms:7.2f} {p99_ms:7.2f} {len(seconds):5}"
