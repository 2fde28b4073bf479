"""The `lo-track` command: builds a pipeline from the arguments and runs it."""

import argparse
import math
import os
import signal
import sys
from contextlib import ExitStack, closing, redirect_stdout
from typing import TYPE_CHECKING, List, Optional, Sequence

import cv2

from ..camera_model import PinholeCamera
from ..console import print_in_background, print_message, require_extra, run_command
from ..errors import InputError
from ..media.outputs import STDOUT_PATH, Output, open_outputs
from ..media.outputs.progress import ProgressBar
from ..media.sources import FrameReader, Source, TimeRange, open_source
from ..media.sources.demo import DEMO_CLIP_PATH, DEMO_VIDEO_PATH, DemoSource
from ..tracker import MultiTracker
from .arguments import get_config_overrides, join_negative_coordinates, make_parser
from .credentials import add_password
from .pipeline import Pipeline
from .selection import Selection
from .signals import SignalExit, SignalHandler
from .watchdog import LoopWatchdog

# Modules that only some options need are imported where they are used, which keeps startup time and memory low.
if TYPE_CHECKING:
    from ..media.outputs.rtp import RtpWriter
    from ..media.recording import Recorder

STDOUT_FILENO, STDERR_FILENO = 1, 2


def main(argv: Optional[Sequence[str]] = None) -> int:
    """Run `lo-track` with `argv` (`sys.argv[1:]` if None) and return its exit status.

    Raises:
        SystemExit: After `--help` or `--version`, a termination signal, or a write to a closed pipe.
    """
    return run_command(make_parser(), _dispatch_mode, join_negative_coordinates(sys.argv[1:] if argv is None else argv))


def _dispatch_mode(args: argparse.Namespace) -> None:
    cv2.setNumThreads(0)  # OpenCV's idle threads busy-wait on the cores that decoding and encoding need
    if args.check:
        from .diagnostics import run_diagnostics

        if args.config:
            raise InputError("--set does not apply to --check")
        run_diagnostics(args.model, args.backend, args.threads)
        return
    if (args.gimbal or args.zoom_camera_id) and (args.mavlink is None or not args.fov):
        raise InputError(f"{'--gimbal' if args.gimbal else '--zoom-camera-id'} requires --mavlink and --fov")
    try:
        with SignalHandler() as signal_handler, ExitStack() as stack:
            source = _open_source(args)  # first, so that decoding a file overlaps with loading the model
            if source.is_live:
                stack.enter_context(print_in_background())
            _run_pipeline(args, source, signal_handler)
    except BrokenPipeError:
        raise SignalExit(signal.SIGPIPE) from None


def _run_pipeline(args: argparse.Namespace, source: Source, signal_handler: SignalHandler) -> None:
    pipeline = None
    try:
        with ExitStack() as stack:
            reader = stack.enter_context(closing(FrameReader(source)))
            selections = args.selections or ([source.initial_box] if isinstance(source, DemoSource) else [])
            camera_model = PinholeCamera(args.fov) if args.fov else None
            outputs = _open_file_outputs(args, source, camera_model, stack)
            rtp_writer = _open_rtp_writer(args, source, stack)
            if rtp_writer:
                outputs.insert(0, rtp_writer)  # first, so that a blocking file write does not add stream latency
            recorder = _open_recorder(args, source, camera_model, stack)
            if recorder:
                outputs.append(recorder)
            if _should_show_progress(args):
                outputs.append(stack.enter_context(closing(ProgressBar(source))))
            tracker = stack.enter_context(
                MultiTracker(args.model, args.backend, args.threads, get_config_overrides(args))
            )
            pipeline = Pipeline(tracker, reader, outputs)
            pipeline.recorder = recorder
            pipeline.video_delay = 0.0 if args.mavlink is None else args.video_delay
            if args.mavlink is not None:
                _start_camera_component(args, pipeline, camera_model, rtp_writer, stack)
            _start_viewer_if_needed(args, pipeline, selections, stack)
            pipeline.is_paced = _should_pace(args, pipeline)
            stack.enter_context(closing(LoopWatchdog(pipeline)))
            pipeline.run(selections, signal_handler)
    finally:
        if pipeline and pipeline.statistics.frame_count:
            _print_summary(args, pipeline)


def _open_source(args: argparse.Namespace) -> Source:
    time_range = TimeRange(args.start, args.end)
    if args.demo:
        if time_range != TimeRange() or args.fps:
            raise InputError("--start, --end and --fps do not apply to --demo")
        return DemoSource()
    if not args.start < args.end or math.isinf(args.start):
        raise InputError(f"--start ({args.start:g} s) must be before --end ({args.end:g} s)")
    return open_source(add_password(args.source, args.password_file), time_range, args.fps, args.reconnect)


def _get_output_paths(args: argparse.Namespace) -> List[str]:
    return args.output_paths or [DEMO_VIDEO_PATH if args.demo else STDOUT_PATH]


def _writes_demo_files(args: argparse.Namespace) -> bool:
    """Return True if the outputs are the demo's own two files, which it may replace without `--overwrite`."""
    return args.demo and not args.output_paths


def _open_file_outputs(
    args: argparse.Namespace, source: Source, camera_model: Optional[PinholeCamera], stack: ExitStack
) -> List[Output]:
    return open_outputs(
        _get_output_paths(args),
        args.format,
        source,
        stack,
        camera_model,
        overwrite=args.overwrite or _writes_demo_files(args),
        unannotated_paths=[DEMO_CLIP_PATH] if _writes_demo_files(args) else [],
        ignore_broken_pipe=any(option is not None for option in (args.mavlink, args.stream, args.record)),
    )


def _open_rtp_writer(args: argparse.Namespace, source: Source, stack: ExitStack) -> Optional["RtpWriter"]:
    if args.stream is None:
        return None
    from ..media.outputs.rtp import RtpWriter

    return stack.enter_context(closing(RtpWriter(args.stream, round(1e6 * args.bitrate), source)))


def _open_recorder(
    args: argparse.Namespace, source: Source, camera_model: Optional[PinholeCamera], stack: ExitStack
) -> Optional["Recorder"]:
    if args.record is None:
        return None
    if not args.record:
        raise InputError("--record: expected a directory, got ''")
    from ..media.recording import Recorder

    recorder = stack.enter_context(closing(Recorder(args.record, source, camera_model, args.min_free_space * 10**6)))
    source.enable_stream_copy(recorder.open_copy_pipe)
    return recorder


def _should_show_progress(args: argparse.Namespace) -> bool:
    """Return True if stderr is a terminal and no rows are printed to a terminal, where they would break the bar."""
    return os.isatty(STDERR_FILENO) and not (STDOUT_PATH in _get_output_paths(args) and os.isatty(STDOUT_FILENO))


def _start_camera_component(
    args: argparse.Namespace,
    pipeline: Pipeline,
    camera_model: Optional[PinholeCamera],
    rtp_writer: Optional["RtpWriter"],
    stack: ExitStack,
) -> None:
    with require_extra("mavlink"):
        from .mavlink import CameraComponent

        # pymavlink prints to sys.stdout. Rows are unaffected: they are written to a duplicate of the descriptor.
        stack.enter_context(redirect_stdout(None))
        component = CameraComponent(
            pipeline,
            args.mavlink,
            args.system_id,
            args.camera_id,
            camera_model,
            rtp_writer,
            max_gimbal_rate=args.gimbal_max_rate if args.gimbal else None,
            zoom_camera_id=args.zoom_camera_id,
        )
    stack.callback(component.close)
    pipeline.controllers.append(component)


def _is_viewer_requested(args: argparse.Namespace) -> bool:
    return args.show or args.listen is not None


def _start_viewer_if_needed(
    args: argparse.Namespace, pipeline: Pipeline, selections: Sequence[Selection], stack: ExitStack
) -> None:
    """Start the viewer if it was requested, or if there is no other way to select a target."""
    needs_target = not selections and args.mavlink is None
    if not _is_viewer_requested(args):
        if not needs_target:
            return
        if not os.isatty(STDERR_FILENO):  # the URL is printed there, and might never be read
            raise InputError("no target: pass --box X,Y,W,H or --point X,Y, or --show to select one in a browser")
    from .viewer import ViewerServer

    viewer = stack.enter_context(closing(ViewerServer(pipeline, args.listen or "")))
    pipeline.controllers.append(viewer)
    pipeline.is_waiting_for_target = needs_target
    print_message(f"{'Choose the target' if needs_target else 'Watch'} at {viewer.url}")


def _should_pace(args: argparse.Namespace, pipeline: Pipeline) -> bool:
    """Return `--pace` or `--no-pace` if given, and otherwise whether a user is likely to be watching."""
    if args.pace is not None:
        return args.pace
    has_ground_station = args.mavlink is not None or args.stream is not None
    has_interactive_viewer = _is_viewer_requested(args) and os.isatty(STDERR_FILENO)
    return pipeline.is_waiting_for_target or has_ground_station or has_interactive_viewer


def _print_summary(args: argparse.Namespace, pipeline: Pipeline) -> None:
    summary = pipeline.format_summary()
    if args.demo:
        summary += f"; see {', '.join(_get_output_paths(args))}"
    if _writes_demo_files(args):
        summary += f" (unannotated clip: {DEMO_CLIP_PATH})"
    print_message(summary)
