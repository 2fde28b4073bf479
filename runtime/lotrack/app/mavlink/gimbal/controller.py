"""Decides when `lo-track` controls the gimbal, and sends the rates of the control law while it does."""

import math
from enum import Enum
from typing import Any, Callable, NamedTuple, Optional

import numpy as np

from ....camera_model import Angles
from ....result import State
from ..parser import Message
from .attitude import AttitudeModel
from .control_law import ControlLaw, convert_to_gimbal_axes
from .manager import NO_OWNER, GimbalManagerClient

# All in seconds.
COMMAND_INTERVAL = 0.04
CONFIGURE_INTERVAL = 0.25  # between retransmissions of a request for, or a release of, control
ACQUIRE_TIMEOUT = 3.0
RELEASE_TIMEOUT = 1.0
MAX_RESULT_AGE = 0.6  # from the arrival of the last frame on which the target was detected
CONFIRMATION_TIMEOUT = 3.0  # a target that was not detected for longer must be selected again
STOP_RATE = (0.0, 0.0)


class TargetObservation(NamedTuple):
    """The target with the lowest ID on the latest frame."""

    target_id: int
    newest_target_id: int  # the highest ID on that frame
    arrival_time: float  # of the frame
    state: State
    angles: Optional[Angles]  # None if the target is lost
    fov: float  # degrees


class ControlState(Enum):
    RELEASED = "released"
    ACQUIRING = "acquiring"
    ACTIVE = "active"


class GimbalController:
    """Centers the selected target. All methods must be called on one thread.

    Args:
        sender: A pymavlink `MAVLink` object.
        max_rate: The limit of the commanded rate's magnitude, in degrees per second.
        notify_pilot: Called with a warning of at most 50 ASCII characters.
    """

    def __init__(self, sender: Any, max_rate: float, notify_pilot: Callable[[str], None]) -> None:
        self.manager = GimbalManagerClient(sender)
        self._attitude_model = AttitudeModel()
        self.control_law = ControlLaw(self._attitude_model)
        self._max_rate = max_rate
        self._notify_pilot = notify_pilot
        self._state = ControlState.RELEASED
        self._target_id: Optional[int] = None  # the target that the gimbal is permitted to follow
        self._newest_target_id = -1
        self._had_control = False  # since the last selection
        self._detection_time = -math.inf  # the arrival time of the last frame on which the target was detected
        self._acquire_time = self._configure_time = self._command_time = -math.inf

    def handle_message(self, message: Message, now: float) -> None:
        attitude = self.manager.handle_message(message, now)
        if attitude:
            self._attitude_model.add_report(now, *attitude, is_commanded=self._state == ControlState.ACTIVE)

    def update_control(self, target: Optional[TargetObservation], now: float) -> None:
        """Send whatever is due. Call it at least once per `COMMAND_INTERVAL`."""
        self.manager.request_telemetry(now)
        self._attitude_model.check_report_rate(now)
        self._update_target(target, now)
        self._check_ownership(now)
        is_visible = target is not None and target.state != State.LOST and now - self._detection_time < MAX_RESULT_AGE
        if self._target_id is not None and is_visible and self.manager.is_available(now):
            self._follow_target(now)
        elif self._state != ControlState.RELEASED:
            self.release_control(now)
        elif self.manager.has_control and self.manager.is_available(now) and self._is_configure_due(now):
            self._send_release(now)  # the last release was dropped, or an earlier process was killed

    def release_control(self, now: float) -> None:
        """Stop the gimbal and return control, if this component has or has requested it."""
        if self._state != ControlState.RELEASED:
            self._send_release(now)

    def _update_target(self, target: Optional[TargetObservation], now: float) -> None:
        if target and target.target_id > self._newest_target_id:  # IDs increase, so this is a new selection
            self._target_id, self._had_control, self._detection_time = target.target_id, False, -math.inf
            self._acquire_time = now
            self.control_law.reset_target()
            self.manager.rc_monitor.reset_baseline()
        elif not target or target.target_id != self._target_id:
            self._target_id = None
        if not target:
            return
        self._newest_target_id = max(self._newest_target_id, target.newest_target_id)
        if self._target_id is None:
            return
        if self._detection_time == -math.inf:  # a delayed selection may be lost from its first result on
            self._detection_time = target.arrival_time - MAX_RESULT_AGE
        if target.state != State.TRACKING or not target.angles or target.arrival_time <= self._detection_time:
            return
        detection_gap, self._detection_time = target.arrival_time - self._detection_time, target.arrival_time
        if detection_gap > CONFIRMATION_TIMEOUT:
            self._disengage("Gimbal holding: select the target to confirm")
            return
        if detection_gap > MAX_RESULT_AGE:
            self.control_law.reset_target()
        error = convert_to_gimbal_axes(target.angles.yaw, target.angles.pitch, self.manager.pitch)
        self.control_law.add_measurement(target.arrival_time, error, target.fov)

    def _check_ownership(self, now: float) -> None:
        manager = self.manager
        if self._target_id is None:
            return
        if self._state == ControlState.ACQUIRING and manager.has_control:
            self._state = ControlState.ACTIVE
        mount_mode = manager.rc_monitor.get_requested_mode()
        if mount_mode is not None:
            self._disengage("Gimbal released to the pilot")
            if self._state != ControlState.RELEASED:
                self._send_release(now)
                manager.set_mount_mode(mount_mode)  # the setpoints since the pilot's input have overridden it
        elif self._state == ControlState.ACTIVE and manager.has_control:
            self._had_control = True
        elif self._state == ControlState.ACTIVE or (
            self._had_control and not manager.has_control and manager.owner != NO_OWNER
        ):
            self._disengage("Gimbal released to the pilot")
            if self._state != ControlState.RELEASED:
                # ArduPilot would keep the last rate. No release follows: PX4 would clear a matching system ID.
                self._send_rate(STOP_RATE, now)
                self._state = ControlState.RELEASED
        elif self._state == ControlState.ACQUIRING and now - self._acquire_time > ACQUIRE_TIMEOUT:
            self._disengage("Gimbal control was not granted")

    def _follow_target(self, now: float) -> None:
        if self._state == ControlState.RELEASED:
            if self.manager.has_control and now - self._configure_time < RELEASE_TIMEOUT:
                return  # the status predates the last release, and would be mistaken for a grant
            self._state, self._acquire_time, self._configure_time = ControlState.ACQUIRING, now, -math.inf
        if self._state == ControlState.ACQUIRING and self._is_configure_due(now):
            self.manager.request_control()
            self._configure_time = now
            self._send_rate(STOP_RATE, now)  # some PX4 versions revoke control unless a setpoint follows at once
        elif now - self._command_time >= COMMAND_INTERVAL:
            rate = self.control_law.compute_rate(now) if self._state == ControlState.ACTIVE else np.zeros(2)
            self._send_rate(rate * self._max_rate / max(math.hypot(*rate), self._max_rate), now)

    def _disengage(self, reason: str) -> None:
        """Stop following until the next selection."""
        self._target_id = None
        self._notify_pilot(reason)

    def _is_configure_due(self, now: float) -> bool:
        return now - self._configure_time >= CONFIGURE_INTERVAL

    def _send_release(self, now: float) -> None:
        self._send_rate(STOP_RATE, now)
        self.manager.release_control()
        self._state, self._configure_time = ControlState.RELEASED, now

    def _send_rate(self, rate: Any, now: float) -> None:
        self.manager.send_rate(rate)
        self._attitude_model.add_command(now, rate)
        self._command_time = now
