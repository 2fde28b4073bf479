"""Simulated PX4 and ArduPilot gimbal managers. docs/gimbal.md lists the source files whose behavior they model.

They use pymavlink's own parser, and fail the test on any message that could affect more than the gimbal.
Vectors are (yaw, pitch), in degrees or degrees per second.
"""

import math

import numpy as np
from ground_station import STATION_ADDRESS, SYSTEM_ID
from pymavlink.dialects.v20 import common as mavlink

AUTOPILOT_ADDRESS, NO_OWNER = (SYSTEM_ID, 1), (0, 0)
CONFIGURE = mavlink.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE
ALLOWED_COMMANDS = (CONFIGURE, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAV_CMD_DO_MOUNT_CONTROL)
MOTOR_TIME_CONSTANT = 0.05  # seconds


class FakeAutopilot:
    """An autopilot and its gimbal. Pass it bytes with `receive_bytes`, and take its output from `pop_bytes`."""

    def __init__(self):
        self.time = 0.0
        self.owner = NO_OWNER
        self.attitude, self.rate, self.commanded_rate = np.zeros(2), np.zeros(2), np.zeros(2)
        self.heading = self.heading_rate = 0.0
        self.yaw_limit = math.inf
        self.rate_gain = 1.0
        self.is_yaw_locked = False
        self.has_gimbal = self.reports_attitude = True
        self.intervals = {"HEARTBEAT": 1.0, **self.DEFAULT_INTERVALS}
        self.received_messages = []
        self._setpoint_time = -math.inf
        self._send_times = {}
        self._output = b""
        self._mav = mavlink.MAVLink(self, *AUTOPILOT_ADDRESS)

    def write(self, data):
        self._output += data

    def pop_bytes(self):
        output, self._output = self._output, b""
        return output

    def receive_bytes(self, data):
        for message in self._mav.parse_buffer(data) or []:
            self.received_messages.append(message)
            if getattr(message, "target_system", 0) != SYSTEM_ID:
                continue
            sender = message.get_srcSystem(), message.get_srcComponent()
            if message.get_type() == "COMMAND_LONG":
                assert message.command in ALLOWED_COMMANDS
                self._handle_command(message, sender)
            else:
                assert message.get_type().startswith(("GIMBAL_MANAGER_SET_", "PARAM_REQUEST_READ"))
                self._handle_message(message, sender)

    def advance_time(self, interval):
        self.time += interval
        if self.time - self._setpoint_time > self.SETPOINT_TIMEOUT:
            self.commanded_rate = np.zeros(2)
        self.rate += (self.rate_gain * self.commanded_rate - self.rate) * (
            1 - math.exp(-interval / MOTOR_TIME_CONSTANT)
        )
        self.heading += self.heading_rate * interval
        self.attitude = self.attitude + self.rate * interval
        self.attitude[0] += 0 if self.is_yaw_locked else self.heading_rate * interval
        self.attitude[0] = min(self.attitude[0], self.yaw_limit)
        for message_type, message_interval in self.intervals.items():
            if self.time - self._send_times.get(message_type, -math.inf) >= message_interval - 1e-6:
                self._send_times[message_type] = self.time
                self._send_telemetry(message_type)

    def take_control_from_station(self):
        self.owner = STATION_ADDRESS

    def _handle_command(self, command, sender):
        if command.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
            message_type = mavlink.mavlink_map[int(command.param1)].msgname
            source_id = self.ATTITUDE_COMPONENT_ID if message_type == "GIMBAL_DEVICE_ATTITUDE_STATUS" else 1
            if command.target_component == source_id:
                self.intervals[message_type] = command.param2 / 1e6
        elif command.target_component in (0, 1) and self.has_gimbal:
            self._handle_gimbal_command(command, sender)

    def _apply_setpoint(self, setpoint):
        assert all(map(math.isnan, setpoint.q)), "only rates are simulated"
        self.commanded_rate = np.degrees((setpoint.angular_velocity_z, setpoint.angular_velocity_y))
        self.is_yaw_locked = bool(setpoint.flags & mavlink.GIMBAL_MANAGER_FLAGS_YAW_LOCK)
        self._setpoint_time = self.time

    def _send_telemetry(self, message_type):
        if message_type == "HEARTBEAT":
            self._mav.heartbeat_send(mavlink.MAV_TYPE_QUADROTOR, self.AUTOPILOT_TYPE, 0, 0, 0)
        elif message_type == "ATTITUDE":
            heading = math.radians((self.heading + 180) % 360 - 180)
            self._mav.attitude_send(0, 0, 0, heading, 0, 0, math.radians(self.heading_rate))
        elif message_type == "GIMBAL_MANAGER_STATUS" and self.has_gimbal:
            self._mav.gimbal_manager_status_send(0, 0, self.DEVICE_ID, *self.owner, 0, 0)
        elif message_type == "GIMBAL_DEVICE_ATTITUDE_STATUS" and self.has_gimbal and self.reports_attitude:
            flags = self.FRAME_FLAGS | (mavlink.GIMBAL_DEVICE_FLAGS_YAW_LOCK if self.is_yaw_locked else 0)
            is_vehicle_frame = self.FRAME_FLAGS or not self.is_yaw_locked
            half_angles = np.radians(self.attitude - (self.heading if is_vehicle_frame else 0, 0)) / 2
            (cos_yaw, cos_pitch), (sin_yaw, sin_pitch) = np.cos(half_angles), np.sin(half_angles)
            quaternion = cos_yaw * cos_pitch, -sin_yaw * sin_pitch, cos_yaw * sin_pitch, sin_yaw * cos_pitch
            device_id = self.DEVICE_ID if self.ATTITUDE_COMPONENT_ID == 1 else 0
            mavlink.MAVLink(self, SYSTEM_ID, self.ATTITUDE_COMPONENT_ID).gimbal_device_attitude_status_send(
                0, 0, 0, flags, quaternion, *[math.nan] * 3, 0, math.nan, math.nan, device_id
            )


class FakePx4(FakeAutopilot):
    """PX4 with a MAVLink gimbal. Where versions differ, it has the behavior that is less tolerant."""

    AUTOPILOT_TYPE = mavlink.MAV_AUTOPILOT_PX4
    DEVICE_ID = ATTITUDE_COMPONENT_ID = 154
    FRAME_FLAGS = 0  # the yaw lock implies the frame
    SETPOINT_TIMEOUT = math.inf
    DEFAULT_INTERVALS = {"GIMBAL_MANAGER_STATUS": 2.0, "GIMBAL_DEVICE_ATTITUDE_STATUS": 1.0, "ATTITUDE": 0.02}  # noqa: RUF012
    has_active_input = False

    def advance_time(self, interval):
        if not self.has_active_input:  # control is revoked on each iteration until there is a setpoint
            self.owner = NO_OWNER
        super().advance_time(interval)

    def move_stick(self):
        self.owner, self.commanded_rate, self.has_active_input = AUTOPILOT_ADDRESS, np.zeros(2), True

    def _handle_gimbal_command(self, command, sender):
        assert command.command == CONFIGURE
        new_owner = []
        # The system ID and the component ID are resolved independently, and -2 is the autopilot.
        for value, current_id, sender_id, own_id in zip(
            (command.param1, command.param2), self.owner, sender, AUTOPILOT_ADDRESS
        ):
            special_ids = {-2: own_id, -3: 0 if current_id == sender_id else current_id}
            new_owner.append(int(value) if 0 <= value <= 255 else special_ids.get(value, current_id))
        self.owner = tuple(new_owner)

    def _handle_message(self, message, sender):
        if message.get_type() == "GIMBAL_MANAGER_SET_ATTITUDE" and sender == self.owner:
            self._apply_setpoint(message)
            self.has_active_input = True


class FakeArduPilot(FakeAutopilot):
    """ArduPilot accepts setpoints from any sender, and RC input does not change the owner."""

    AUTOPILOT_TYPE = mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
    DEVICE_ID = ATTITUDE_COMPONENT_ID = 1
    FRAME_FLAGS = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
    SETPOINT_TIMEOUT = 3.0
    DEFAULT_INTERVALS = {}  # noqa: RUF012
    PITCH_CHANNEL, RETRACT_CHANNEL = 6, 9

    def __init__(self):
        super().__init__()
        self.mount_mode = mavlink.MAV_MOUNT_MODE_RC_TARGETING
        self.pulse_widths = dict.fromkeys(range(1, 19), 1500)

    def move_stick(self):
        self.pulse_widths[self.PITCH_CHANNEL] += 100
        self._set_mount_mode(mavlink.MAV_MOUNT_MODE_RC_TARGETING)

    def retract_gimbal(self):
        self.pulse_widths[self.RETRACT_CHANNEL] = 2000
        self._set_mount_mode(mavlink.MAV_MOUNT_MODE_RETRACT)

    def _set_mount_mode(self, mode):
        self.mount_mode, self.commanded_rate = mode, np.zeros(2)

    def _handle_gimbal_command(self, command, sender):
        if command.command == mavlink.MAV_CMD_DO_MOUNT_CONTROL:
            self._set_mount_mode(command.param7)
        elif command.param7 in (0, self.DEVICE_ID) and all(
            -3 <= value <= 255 for value in (command.param1, command.param2)
        ):
            special_owners = {-1: self.owner, -2: sender, -3: NO_OWNER if self.owner == sender else self.owner}
            self.owner = special_owners.get(command.param1, (int(command.param1), int(command.param2)))
            self._send_telemetry("GIMBAL_MANAGER_STATUS")

    def _handle_message(self, message, sender):
        if message.get_type() == "PARAM_REQUEST_READ":
            options = {f"RC{self.PITCH_CHANNEL}_OPTION": 213, f"RC{self.RETRACT_CHANNEL}_OPTION": 27}
            value = options.get(message.param_id, 0)
            self._mav.param_value_send(message.param_id.encode(), value, mavlink.MAV_PARAM_TYPE_INT16, 1000, 65535)
        elif message.get_type() == "GIMBAL_MANAGER_SET_ATTITUDE" and message.gimbal_device_id in (0, self.DEVICE_ID):
            rates = message.angular_velocity_x, message.angular_velocity_y, message.angular_velocity_z
            if any(map(math.isnan, (*message.q, *rates))):  # a setpoint with both is ignored
                self._apply_setpoint(message)
                self.mount_mode = mavlink.MAV_MOUNT_MODE_MAVLINK_TARGETING

    def _send_telemetry(self, message_type):
        if message_type == "RC_CHANNELS":
            self._mav.rc_channels_send(0, 16, *self.pulse_widths.values(), 255)
        super()._send_telemetry(message_type)
