"""The heartbeat's status, STATUSTEXT and the record button, with a fake pipeline and a simulated clock."""

import time
from types import SimpleNamespace

import pytest
from ground_station import (
    ACCEPTED,
    LEFT_CAR,
    SYSTEM_ID,
    TRACK_RECTANGLE,
    GroundStation,
    get_car_corners,
    render_scene,
)
from pymavlink.dialects.v20 import common as mavlink

from lotrack.app.mavlink import component
from lotrack.camera_model import PinholeCamera
from lotrack.media import Frame
from lotrack.media.recording import StorageUsage
from lotrack.result import Box, Result, State

START_CAPTURE, STOP_CAPTURE = mavlink.MAV_CMD_VIDEO_START_CAPTURE, mavlink.MAV_CMD_VIDEO_STOP_CAPTURE


class FakeRecorder:
    is_enabled, error, recording_duration = True, None, 12.5
    storage = StorageUsage(30 * 2**20, 20 * 2**20, 10 * 2**20)

    def start_recording(self):
        self.is_enabled = True

    def stop_recording(self):
        self.is_enabled = False


class ComponentHarness:
    """Runs a `CameraComponent` on the calling thread, as its connection and its clock."""

    address = "fake"

    def __init__(self, monkeypatch, **options):
        self.now, self.faults, self._input, self._output = 0.0, {}, b"", b""
        self.pipeline = SimpleNamespace(
            source=SimpleNamespace(is_live=True, frame_rate=30),
            has_camera=True,
            recorder=FakeRecorder(),
            get_faults=lambda: dict(self.faults),
        )
        self.station = GroundStation(None)
        self.station.write = self._queue_input
        monkeypatch.setattr(component, "Connection", lambda address: self)
        monkeypatch.setattr(component, "start_thread", lambda target, name: None)
        monkeypatch.setattr(component, "time", SimpleNamespace(**{**vars(time), "monotonic": lambda: self.now}))
        self.camera = component.CameraComponent(self.pipeline, "", SYSTEM_ID, 100, PinholeCamera(60), None, **options)

    def _queue_input(self, data):
        self._input += data

    def read(self):
        data, self._input = self._input, b""
        return data

    def write(self, data):
        self._output += data

    def set_target_state(self, state):
        results = {0: Result(Box(1, 1, 9, 9), 0.9, state, (0, 0))} if state else {}
        self.camera.on_frame(Frame(0, 0, render_scene(), arrival_time=self.now), results)

    def run_for(self, duration):
        """Return the messages that were sent, by type."""
        for _ in range(round(duration / 0.1)):
            self.now += 0.1
            self.camera._poll_connection()
        output, self._output, messages = self._output, b"", {}
        for message in mavlink.MAVLink(None).parse_buffer(output) or []:
            messages.setdefault(message.get_type(), []).append(message)
        return messages

    def get_health(self, duration=2):
        """Return the last heartbeat's status and the status texts."""
        messages = self.run_for(duration)
        return messages["HEARTBEAT"][-1].system_status, [message.text for message in messages.get("STATUSTEXT", [])]

    def run_command(self, *command):
        self.station.send_command(*command)
        messages = self.run_for(0.1)
        return messages["COMMAND_ACK"][0].result, messages


@pytest.fixture
def harness(monkeypatch):
    return ComponentHarness(monkeypatch)


def test_absent_camera_is_reported_and_the_component_is_discoverable(harness):
    harness.faults["camera"], harness.pipeline.has_camera = "No camera", False
    assert harness.get_health(10) == (mavlink.MAV_STATE_CRITICAL, ["No camera"])
    result, messages = harness.run_command(mavlink.MAV_CMD_REQUEST_CAMERA_INFORMATION)
    assert result == ACCEPTED and messages["CAMERA_INFORMATION"][0].resolution_h == 0
    assert messages["STATUSTEXT"][0].text == "No camera"  # repeated for the new ground station
    assert (
        harness.run_command(TRACK_RECTANGLE, *get_car_corners(LEFT_CAR))[0] == mavlink.MAV_RESULT_TEMPORARILY_REJECTED
    )
    harness.faults.clear()
    assert harness.get_health() == (mavlink.MAV_STATE_STANDBY, ["Camera connected"])


def test_lost_target_is_reported_unless_the_loss_is_brief(harness):
    harness.set_target_state(State.LOST)
    assert "STATUSTEXT" not in harness.run_for(0.3)
    for state, expected_health in [
        (State.TRACKING, (mavlink.MAV_STATE_ACTIVE, [])),
        (State.LOST, (mavlink.MAV_STATE_STANDBY, ["Target lost"])),
        (State.TRACKING, (mavlink.MAV_STATE_ACTIVE, ["Tracking the target"])),
        (State.LOST, (mavlink.MAV_STATE_STANDBY, ["Target lost"])),
        (None, (mavlink.MAV_STATE_STANDBY, [])),
    ]:
        harness.set_target_state(state)
        assert harness.get_health() == expected_health


def test_record_button_stops_and_starts_the_recorder(harness):
    harness.run_for(0.1)
    for command_id, expected_status in [(STOP_CAPTURE, (0, 0, 10)), (START_CAPTURE, (1, 12500, 10))]:
        result, messages = harness.run_command(command_id)
        (status,) = messages["CAMERA_CAPTURE_STATUS"]
        assert result == ACCEPTED and harness.pipeline.recorder.is_enabled == (command_id == START_CAPTURE)
        assert (status.video_status, status.recording_time_ms, status.available_capacity) == expected_status
    (storage,) = harness.run_command(mavlink.MAV_CMD_REQUEST_STORAGE_INFORMATION)[1]["STORAGE_INFORMATION"]
    assert (storage.status, storage.total_capacity, storage.used_capacity) == (mavlink.STORAGE_STATUS_READY, 30, 20)


def test_stopped_recording_is_reported(harness):
    harness.run_for(0.1)
    harness.pipeline.recorder.error = harness.faults["recording"] = "Recording stopped: disk full"
    assert harness.run_for(0.1)["CAMERA_CAPTURE_STATUS"][0].video_status == 0
    assert harness.get_health() == (mavlink.MAV_STATE_CRITICAL, ["Recording stopped: disk full"])
    assert harness.run_command(START_CAPTURE)[0] == mavlink.MAV_RESULT_FAILED
    harness.pipeline.recorder.error, harness.faults = None, {}
    assert harness.get_health() == (mavlink.MAV_STATE_STANDBY, ["Recording resumed"])


def test_absent_gimbal_is_reported(monkeypatch):
    assert ComponentHarness(monkeypatch, max_gimbal_rate=60).get_health(9) == (
        mavlink.MAV_STATE_CRITICAL,
        ["No gimbal"],
    )


def test_heartbeat_timeout_is_logged_once(harness, capfd):
    for duration in (20, 1):
        harness.station.send_heartbeats()
        harness.run_for(duration)
    timeout_line, recovery_line = capfd.readouterr().err.splitlines()
    assert "no heartbeat" in timeout_line and "resumed" in recovery_line
