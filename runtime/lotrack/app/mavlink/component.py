"""The MAVLink camera component. It runs on its own thread, so that link I/O never blocks tracking."""

import math
import threading
import time
from concurrent.futures import Future
from typing import Iterable, NamedTuple, Optional

from pymavlink.dialects.v20 import common as mavlink

from ...camera_model import PinholeCamera
from ...console import print_message, start_thread
from ...errors import InputError
from ...media import Frame, Results
from ...media.outputs.rtp import RtpWriter
from ..pipeline import Controller, Pipeline
from .commands import STOP_TRACKING, TRACKING_COMMANDS, Command, TrackingAction, make_tracking_action, parse_command
from .connection import Connection
from .gimbal import GIMBAL_MESSAGE_IDS, GimbalController
from .health import HealthReporter, build_status_text
from .messages import CAPTURE_STATUS_ID, HEARTBEAT_ID, STREAM_ID, TRACKING_STATUS_ID, MessageBuilder
from .parser import COMMAND_MESSAGE_IDS, Message, MessageParser
from .scheduler import DEFAULT_INTERVAL, DISABLED_INTERVAL, MessageScheduler
from .zoom import FOV_STATUS_ID, ZoomMonitor

ACCEPTED = mavlink.MAV_RESULT_ACCEPTED
DENIED = mavlink.MAV_RESULT_DENIED
UNSUPPORTED = mavlink.MAV_RESULT_UNSUPPORTED

# The commands that MAV_CMD_REQUEST_MESSAGE supersedes, and the message that each requests.
LEGACY_REQUESTS = {
    mavlink.MAV_CMD_REQUEST_CAMERA_INFORMATION: mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION,
    mavlink.MAV_CMD_REQUEST_CAMERA_SETTINGS: mavlink.MAVLINK_MSG_ID_CAMERA_SETTINGS,
    mavlink.MAV_CMD_REQUEST_STORAGE_INFORMATION: mavlink.MAVLINK_MSG_ID_STORAGE_INFORMATION,
    mavlink.MAV_CMD_REQUEST_CAMERA_CAPTURE_STATUS: mavlink.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS,
    mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION: mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION,
    mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_STATUS: mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS,
}
STREAMING_COMMANDS = (mavlink.MAV_CMD_VIDEO_START_STREAMING, mavlink.MAV_CMD_VIDEO_STOP_STREAMING)
CAPTURE_COMMANDS = (mavlink.MAV_CMD_VIDEO_START_CAPTURE, mavlink.MAV_CMD_VIDEO_STOP_CAPTURE)

MIN_POLL_INTERVAL = 0.008  # seconds
MAX_POLL_INTERVAL = 1.0  # seconds; keeps heartbeats on schedule under load
MAX_GIMBAL_POLL_INTERVAL = 0.04  # seconds; with a gimbal, control takes priority over the CPU limit
MAX_CPU_FRACTION = 0.05  # of one core, regardless of the incoming traffic
SHUTDOWN_TIMEOUT = 0.5  # seconds
HEARTBEAT_TIMEOUT = 5.0  # seconds
GIMBAL_DISCOVERY_TIMEOUT = 6.0  # seconds


class QueuedCommand(NamedTuple):
    command: Command
    action: TrackingAction


class SubmittedCommand(NamedTuple):
    command: Command
    future: "Future[object]"


class CameraComponent(Controller):
    """Responds to camera commands and reports the tracking status, from construction until `close`.

    Args:
        pipeline: Receives the tracking commands.
        address: The value of `--mavlink`.
        system_id: The vehicle's system ID. If None, it is 1 until the first autopilot heartbeat supplies it.
        component_id: The camera's component ID.
        camera_model: If given, each tracking status is followed by the target's angles.
        rtp_writer: The video stream to advertise and control, if any.
        max_gimbal_rate: If given, the gimbal follows the target, at up to this many degrees per second.
        zoom_camera_id: The component that reports the field of view, if any. Like the gimbal, requires `camera_model`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        address: str,
        system_id: Optional[int],
        component_id: int,
        camera_model: Optional[PinholeCamera],
        rtp_writer: Optional[RtpWriter],
        max_gimbal_rate: Optional[float] = None,
        zoom_camera_id: Optional[int] = None,
    ) -> None:
        self._pipeline = pipeline
        self._rtp_writer = rtp_writer
        self._health_reporter = HealthReporter()
        self._builder = MessageBuilder(pipeline, self._health_reporter, camera_model, rtp_writer)
        self._scheduler = MessageScheduler()
        self._connection = Connection(address)
        self._sender = mavlink.MAVLink(self._connection, system_id or 1, component_id)
        self._has_system_id = system_id is not None
        self._gimbal = GimbalController(self._sender, max_gimbal_rate, self._warn_pilot) if max_gimbal_rate else None
        self._zoom_monitor: Optional[ZoomMonitor] = None
        if zoom_camera_id and camera_model:
            self._zoom_monitor = ZoomMonitor(self._sender, zoom_camera_id, camera_model)
        self._parser = MessageParser([FOV_STATUS_ID, *(GIMBAL_MESSAGE_IDS if self._gimbal else ())])
        self._start_time = time.monotonic()
        self._heartbeat_time: Optional[float] = None  # of the autopilot; None until the first, and after a timeout
        self._has_heartbeat_timed_out = False
        self._was_recording = False
        # At most one tracking command is submitted and only the newest is queued, so a burst cannot starve tracking.
        self._submitted: Optional[SubmittedCommand] = None
        self._queued: Optional[QueuedCommand] = None
        self._last_accepted_command: Optional[Command] = None
        self._was_just_stopped = False
        self._shutdown_event = threading.Event()
        self._thread = start_thread(self._run_loop, "mavlink")

    def on_frame(self, frame: Frame, results: Results) -> None:
        self._builder.update_snapshot(frame, results)

    def close(self) -> None:
        self._shutdown_event.set()
        self._thread.join(SHUTDOWN_TIMEOUT)

    def _run_loop(self) -> None:
        try:
            self._poll_until_shutdown()
        finally:
            if self._gimbal:
                self._gimbal.release_control(time.monotonic())
        if self._builder.has_frame:
            self._builder.clear_target()
            self._send_due_messages()
        self._connection.close()

    def _poll_until_shutdown(self) -> None:
        poll_interval = MIN_POLL_INTERVAL
        max_poll_interval = MAX_GIMBAL_POLL_INTERVAL if self._gimbal else MAX_POLL_INTERVAL
        while not self._shutdown_event.wait(poll_interval):
            # A ground station requests the frame size only once, so wait for a file's. A camera may never deliver.
            if self._builder.has_frame or self._pipeline.source.is_live:
                start_cpu_time = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
                self._poll_connection()
                cpu_time = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) - start_cpu_time
                poll_interval = min(max(cpu_time / MAX_CPU_FRACTION - cpu_time, MIN_POLL_INTERVAL), max_poll_interval)

    def _poll_connection(self) -> None:
        data = self._connection.read()
        now = time.monotonic()
        for message in self._parser.parse_bytes(data):
            self._handle_message(message, now)
        self._advance_tracking_queue()
        if self._gimbal:
            self._gimbal.update_control(self._builder.snapshot.observation, now)
        if self._zoom_monitor and self._has_system_id:
            self._zoom_monitor.request_reports(now)
        self._report_health(now)
        self._send_due_messages()

    def _handle_message(self, message: Message, now: float) -> None:
        if message.get_msgId() in COMMAND_MESSAGE_IDS:
            command = parse_command(message, self._sender.srcSystem, self._sender.srcComponent)
            if command:
                self._handle_command(command)
            return
        if message.get_msgId() == HEARTBEAT_ID:
            self._handle_heartbeat(message, now)
        if self._gimbal:
            self._gimbal.handle_message(message, now)
        if self._zoom_monitor:
            self._zoom_monitor.handle_message(message, now)

    def _handle_heartbeat(self, heartbeat: Message, now: float) -> None:
        system_id = heartbeat.get_srcSystem()
        is_autopilot = heartbeat.autopilot != mavlink.MAV_AUTOPILOT_INVALID and heartbeat.type != mavlink.MAV_TYPE_GCS
        if is_autopilot and system_id and not self._has_system_id:
            self._sender.srcSystem, self._has_system_id = system_id, True
            self._scheduler.set_interval(HEARTBEAT_ID, DEFAULT_INTERVAL)  # announces the new ID immediately
            print_message(f"{self._connection.address}: camera {self._sender.srcComponent} of vehicle {system_id}")
        if is_autopilot and system_id == self._sender.srcSystem:
            if self._heartbeat_time is None:
                self._health_reporter.repeat_faults()
                if self._has_heartbeat_timed_out:
                    print_message(f"{self._connection.address}: the autopilot's heartbeat resumed")
            self._heartbeat_time = now

    def _report_health(self, now: float) -> None:
        if self._heartbeat_time is not None and now - self._heartbeat_time > HEARTBEAT_TIMEOUT:
            self._heartbeat_time, self._has_heartbeat_timed_out = None, True
            print_message(f"{self._connection.address}: no heartbeat from the autopilot for {HEARTBEAT_TIMEOUT:g} s")
        faults, is_recording = self._pipeline.get_faults(), self._builder.is_recording
        is_gimbal_expected = now - self._start_time > GIMBAL_DISCOVERY_TIMEOUT
        if self._gimbal and is_gimbal_expected and not self._gimbal.manager.is_available(now):
            faults["gimbal"] = "No gimbal"
        result = self._builder.snapshot.result
        self._send_messages(self._health_reporter.update_health(faults, result, is_recording, now))
        if is_recording != self._was_recording:  # QGroundControl polls only while it believes that recording runs
            self._was_recording = is_recording
            self._send_messages(self._builder.build_messages(CAPTURE_STATUS_ID))

    def _warn_pilot(self, text: str) -> None:
        print_message(text)
        self._send_messages([build_status_text(text)])

    def _handle_command(self, command: Command) -> None:
        command_id, (param1, param2, *_) = command.command_id, command.parameters
        if command_id in TRACKING_COMMANDS:
            self._was_just_stopped = command_id == STOP_TRACKING
            self._queue_tracking_command(command)
        elif command_id == mavlink.MAV_CMD_REQUEST_MESSAGE or command_id in LEGACY_REQUESTS:
            self._handle_message_request(command, message_id=LEGACY_REQUESTS.get(command_id, param1))
        elif command_id == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL and self._builder.supports_message(param1):
            self._handle_set_interval(command, message_id=int(param1), interval_us=param2)
        elif command_id == mavlink.MAV_CMD_GET_MESSAGE_INTERVAL and self._builder.supports_message(param1):
            self._handle_get_interval(command, message_id=int(param1))
        elif command_id in STREAMING_COMMANDS and self._rtp_writer:
            is_addressed = param1 in (0, STREAM_ID)  # 0 addresses all streams
            if is_addressed:
                self._rtp_writer.is_enabled = command_id == mavlink.MAV_CMD_VIDEO_START_STREAMING
            self._send_ack(command, ACCEPTED if is_addressed else DENIED)
        elif command_id in CAPTURE_COMMANDS:
            self._handle_capture_command(command, stream_id=param1)
        elif command_id == mavlink.MAV_CMD_SET_CAMERA_MODE:
            self._send_ack(command, ACCEPTED if param2 == mavlink.CAMERA_MODE_VIDEO else DENIED)
        else:
            self._send_ack(command, UNSUPPORTED)

    def _handle_capture_command(self, command: Command, stream_id: float) -> None:
        recorder = self._pipeline.recorder
        if stream_id > STREAM_ID:  # 0 and NaN address all streams
            self._send_ack(command, DENIED)
        elif command.command_id == mavlink.MAV_CMD_VIDEO_STOP_CAPTURE:
            if recorder:
                recorder.stop_recording()
            self._send_ack(command, ACCEPTED)
        elif not recorder:
            self._send_ack(command, DENIED)
            self._send_messages([build_status_text("Cannot record: lo-track runs without --record")])
        else:
            recorder.start_recording()  # stays enabled after a failure, so that it starts once the fault is gone
            self._send_ack(command, ACCEPTED if self._builder.is_recording else mavlink.MAV_RESULT_FAILED)
            self._health_reporter.repeat_faults()

    def _handle_message_request(self, command: Command, message_id: float) -> None:
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION:  # a ground station has connected
            self._health_reporter.repeat_faults()
        if self._builder.supports_message(message_id):
            self._send_ack(command, ACCEPTED)
            self._send_messages(self._builder.build_messages(int(message_id)))
        else:
            self._send_ack(command, UNSUPPORTED)

    def _handle_set_interval(self, command: Command, message_id: int, interval_us: float) -> None:
        if not math.isfinite(interval_us) or message_id == HEARTBEAT_ID:
            self._send_ack(command, DENIED)
            return
        # QGroundControl disables the status when it stops tracking, and some versions never enable it again.
        # The default interval has the intended effect: no status until the next target.
        restores_default = message_id == TRACKING_STATUS_ID and interval_us < 0 and self._was_just_stopped
        self._scheduler.set_interval(message_id, DEFAULT_INTERVAL if restores_default else interval_us / 1e6)
        self._was_just_stopped = False
        self._send_ack(command, ACCEPTED)

    def _handle_get_interval(self, command: Command, message_id: int) -> None:
        interval = self._scheduler.get_interval(message_id)
        interval_us = -1 if interval == DISABLED_INTERVAL else round(1e6 * interval)
        self._send_ack(command, ACCEPTED)
        self._send_messages([mavlink.MAVLink_message_interval_message(message_id, interval_us)])

    def _queue_tracking_command(self, command: Command) -> None:
        if command.is_retransmission_of(self._last_accepted_command):
            self._send_ack(command, ACCEPTED)  # without running it again: the target has moved since
            return
        if any(command.is_retransmission_of(pending.command) for pending in (self._submitted, self._queued) if pending):
            return
        if command.command_id != STOP_TRACKING and not (self._builder.has_frame and self._pipeline.has_camera):
            self._send_ack(command, mavlink.MAV_RESULT_TEMPORARILY_REJECTED)
            return
        try:
            action = make_tracking_action(command, self._pipeline, self._builder.snapshot.frame_size, time.monotonic())
        except InputError:
            self._send_ack(command, DENIED)
            return
        if self._queued:
            self._send_ack(self._queued.command, mavlink.MAV_RESULT_TEMPORARILY_REJECTED)
        self._queued = QueuedCommand(command, action)
        if not self._submitted:
            self._advance_tracking_queue()

    def _advance_tracking_queue(self) -> None:
        """Acknowledge the submitted command if the pipeline has run it, then submit the queued one."""
        if self._submitted and self._submitted.future.done():
            (command, future), self._submitted = self._submitted, None
            self._last_accepted_command = None if future.exception() else command
            self._send_ack(command, ACCEPTED if self._last_accepted_command else mavlink.MAV_RESULT_FAILED)
        if self._queued and not self._submitted:
            (command, action), self._queued = self._queued, None
            self._submitted = SubmittedCommand(command, self._pipeline.submit_command(action))

    def _send_ack(self, command: Command, result: int) -> None:
        if command.is_broadcast and result == UNSUPPORTED:  # another component may support it
            return
        self._send_messages([mavlink.MAVLink_command_ack_message(command.command_id, result, 0, 0, *command.sender)])

    def _send_due_messages(self) -> None:
        has_target = self._builder.snapshot.result is not None
        for message_id in self._scheduler.pop_due_messages(time.monotonic(), has_target):
            self._send_messages(self._builder.build_messages(message_id))

    def _send_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._sender.send(message)
