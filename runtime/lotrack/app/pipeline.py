"""The frame loop of `lo-track`: read a frame, track, process the controllers' commands, write the results."""

import math
import queue
from concurrent.futures import Future
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Tuple, TypeVar

from ..errors import InputError
from ..media import Frame, Results
from ..media.outputs import Output
from ..media.sources import FrameReader
from ..result import Box, Result, State
from ..tracker import MultiTracker
from .frame_history import FrameHistory
from .run_statistics import RunStatistics
from .selection import Point, Selection
from .signals import SignalHandler

if TYPE_CHECKING:
    from ..media.recording import Recorder

T = TypeVar("T")

MAX_PACING_LAG = 0.25  # seconds; a paced file that lags by more resynchronizes instead of catching up
CAMERA_TIMEOUT = 1.0  # seconds without a frame after which a live source is reported as absent
LATENCY_SMOOTHING = 0.1  # the weight of the newest frame
MAX_FAULT_LENGTH = 50  # characters in a MAVLink STATUSTEXT


class Controller:
    """Observes a pipeline, and controls it from another thread through `Pipeline.submit_command`."""

    def on_frame(self, frame: Frame, results: Results) -> None:
        """Called on the tracking thread for each frame, and again after each command. Must not block."""


class Pipeline:
    """Connects a frame reader, a tracker, outputs and controllers. The caller owns and closes all of them.

    The thread that calls `run` is the tracking thread. Other threads may only read attributes and call
    `submit_command`, `get_faults` and `format_summary`.

    Attributes:
        is_paced: Play a file no faster than its timestamps.
        is_paused: Stay on the current frame of a file. Ignored for a live source.
        is_waiting_for_target: Stay on the current frame of a file until a target is selected.
        frame: The current frame, or None before the first.
        results: The results on `frame`. Replaced, never mutated, because other threads hold references to it.
        latency: A moving average of the seconds from a frame's arrival to its results.
        video_delay: Seconds from a frame's arrival to that of a selection made on it. With 0, no frames are kept.
        recorder: The recorder among the outputs, if any.
        iteration_count: Increases while the loop runs, with or without frames.
    """

    def __init__(self, tracker: MultiTracker, reader: FrameReader, outputs: Sequence[Output]) -> None:
        self.reader = reader
        self.source = reader.source
        self.controllers: List[Controller] = []
        self.statistics = RunStatistics()
        self.is_paced = False
        self.is_paused = False
        self.is_waiting_for_target = False
        self.frame: Optional[Frame] = None
        self.results: Results = {}
        self.latency = 0.0
        self.video_delay = 0.0
        self.recorder: Optional["Recorder"] = None
        self.iteration_count = 0
        self._history = FrameHistory()
        self._tracker = tracker
        self._outputs = outputs
        self._commands: "queue.Queue[Tuple[Callable[[], Any], Future[Any]]]" = queue.Queue()
        self._playback_origin = -math.inf  # the monotonic time of source time 0; -inf until synchronized

    @property
    def has_camera(self) -> bool:
        """False before the first frame, and while a live source is stalled or disconnected."""
        frame, timeout = self.frame, max(CAMERA_TIMEOUT, 3 / self.source.frame_rate)
        return frame is not None and (not self.source.is_live or monotonic() - frame.arrival_time < timeout)

    def get_faults(self) -> Dict[str, str]:
        """Return a message for the pilot for each part that is failing: "camera" or "recording"."""
        faults = {}
        if self.source.is_live and not self.has_camera:
            faults["camera"] = "No camera"
        recording_error = self.recorder.error if self.recorder else None
        if recording_error:
            faults["recording"] = f"Recording stopped: {recording_error}"[:MAX_FAULT_LENGTH]
        return faults

    def run(self, initial_selections: Sequence[Selection], signal_handler: SignalHandler) -> None:
        """Track until the source ends. `initial_selections` refer to its first frame."""
        for frame in self.reader:
            self.iteration_count += 1
            if frame is None:  # an idle poll: commands must be processed while the source stalls
                if self.frame or self.source.is_live:
                    self._process_commands(deadline=0.0)
                continue
            is_first_frame = self.frame is None
            frame = self._track_frame(frame)
            if is_first_frame:
                self.statistics.start_clock()
                for selection in initial_selections:
                    self.select_target(selection)
            if self.controllers or self.is_paced:
                self._notify_controllers()
                self._process_commands(self._schedule_frame(frame))
            with signal_handler.defer_signals():  # so that all outputs end on the same frame
                for output in self._outputs:
                    output.write(frame, self.results)
                self.statistics.record_frame(self.results, frame.latency)

    def submit_command(self, command: Callable[[], T]) -> "Future[T]":
        """Queue `command` to run on the tracking thread between frames. The future gets its result or InputError."""
        future: "Future[T]" = Future()
        self._commands.put((command, future))
        return future

    def select_target(
        self, selection: Selection, target_id: Optional[int] = None, frame: Optional[Frame] = None
    ) -> int:
        """Add a target, or reinitialize `target_id`, and return its ID.

        `frame` is the frame that `selection` refers to; by default, the current one.
        """
        frame = frame or self.frame
        if frame is None:
            raise InputError("cannot select a target before the first frame")
        box = _resolve_box(selection, frame)
        if target_id is None:
            target_id = self._tracker.add(frame.image, box, frame.time)
        else:
            self._tracker.correct(target_id, frame.image, box, frame.time)
        if frame is self.frame:
            self.results = {**self.results, target_id: Result(box, 1.0, State.TRACKING, (0.0, 0.0))}
        self.is_waiting_for_target = False
        return target_id

    def select_delayed_target(self, selection: Selection, request_time: float) -> int:
        """Replace all targets with one that was selected on delayed video, catch up, and return its ID.

        `request_time` is the monotonic time at which the selection was received. On InputError, the targets are kept.
        """
        frames = self._history.find_selected_frames(selection, request_time, self.video_delay)
        other_ids = list(self.results)
        target_id = self.select_target(selection, frame=frames[0] if frames else None)
        for other_id in other_ids:
            self.remove_target(other_id)
        for frame in frames[1:]:
            results = self._tracker.update(frame.image, frame.time)
            self.iteration_count += 1
            if frame is self.frame:
                self.results = results
        return target_id

    def remove_target(self, target_id: int) -> None:
        self._tracker.remove(target_id)
        self.results = {other_id: result for other_id, result in self.results.items() if other_id != target_id}

    def format_summary(self) -> str:
        return self.statistics.format_summary(self.reader.dropped_count if self.source.is_live else None)

    def _track_frame(self, frame: Frame) -> Frame:
        """Make `frame` the current frame, and return it with its latency."""
        if not self.source.is_live:  # a file is decoded ahead of its playback
            frame = frame._replace(arrival_time=monotonic())
        results = self._tracker.update(frame.image, frame.time)
        frame = frame._replace(latency=monotonic() - frame.arrival_time)
        self.latency += (LATENCY_SMOOTHING if self.frame else 1.0) * (frame.latency - self.latency)
        self.frame, self.results = frame, results
        if self.video_delay:
            self._history.add_frame(frame)
        return frame

    def _schedule_frame(self, frame: Frame) -> float:
        """Return the monotonic time at which to write `frame`, or 0 to write it immediately."""
        if not self.is_paced or self.source.is_live:
            return 0.0
        now = monotonic()
        if now - (self._playback_origin + frame.time) > MAX_PACING_LAG:
            self._playback_origin = now - frame.time
        return self._playback_origin + frame.time

    def _process_commands(self, deadline: float) -> None:
        """Run commands until the monotonic time `deadline` has passed and playback is not suspended."""
        while True:
            wait_start = monotonic()
            is_suspended = (self.is_paused or self.is_waiting_for_target) and not self.source.is_live
            try:
                command, future = self._commands.get(timeout=None if is_suspended else max(deadline - wait_start, 0))
            except queue.Empty:
                return
            if is_suspended:
                self.statistics.record_pause(monotonic() - wait_start)
                self._playback_origin = -math.inf
            try:
                return_value = command()
            except InputError as error:
                future.set_exception(error)
                continue
            self._notify_controllers()  # before set_result, so that a waiting controller sees the command's effect
            future.set_result(return_value)

    def _notify_controllers(self) -> None:
        if self.frame:
            for controller in self.controllers:
                controller.on_frame(self.frame, self.results)


def _resolve_box(selection: Selection, frame: Frame) -> Box:
    if not isinstance(selection, Point):
        return selection
    from ..tracking.box_proposal import propose_box

    return propose_box(frame.image, selection)
