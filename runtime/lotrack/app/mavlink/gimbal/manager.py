"""A client of the autopilot's gimbal manager. Every message that can move the gimbal is sent from here."""

import math
from collections import Counter
from typing import Any, Dict, Optional, Sequence, Tuple

from pymavlink.dialects.v20 import common as mavlink

from ..parser import Message
from .rc_monitor import RcMonitor

STATUS_ID = mavlink.MAVLINK_MSG_ID_GIMBAL_MANAGER_STATUS
GIMBAL_ATTITUDE_ID = mavlink.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS
VEHICLE_ATTITUDE_ID = mavlink.MAVLINK_MSG_ID_ATTITUDE
RC_CHANNELS_ID = mavlink.MAVLINK_MSG_ID_RC_CHANNELS
GIMBAL_MESSAGE_IDS = (
    STATUS_ID,
    GIMBAL_ATTITUDE_ID,
    VEHICLE_ATTITUDE_ID,
    RC_CHANNELS_ID,
    mavlink.MAVLINK_MSG_ID_PARAM_VALUE,
)
STREAM_RATES = {STATUS_ID: 10, GIMBAL_ATTITUDE_ID: 20, VEHICLE_ATTITUDE_ID: 20, RC_CHANNELS_ID: 10}  # hertz
REQUEST_INTERVAL = 1.0  # seconds
MAX_REQUEST_INTERVAL = 8.0  # seconds; the limit of the backoff for a stream that stays slow
STATUS_TIMEOUT = 3.0  # seconds; PX4's default interval is 2
HEADING_TIMEOUT = 0.5  # seconds
MAX_MANAGER_DEVICE_ID = 6  # a larger gimbal device ID is the ID of a separate component
NO_OWNER = (0, 0)
UNCHANGED, RELEASE = -1, -3  # special IDs in MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE
LOCK_FLAGS = (
    mavlink.GIMBAL_MANAGER_FLAGS_ROLL_LOCK
    | mavlink.GIMBAL_MANAGER_FLAGS_PITCH_LOCK
    | mavlink.GIMBAL_MANAGER_FLAGS_YAW_LOCK
)


class GimbalManagerClient:
    """Discovers the autopilot's first gimbal, keeps its latest status, and sends it commands.

    Args:
        sender: A pymavlink `MAVLink` object, whose system ID is the vehicle's.

    Attributes:
        owner: The system ID and component ID that have primary control.
        pitch: The last reported pitch in degrees, or 0.
    """

    def __init__(self, sender: Any) -> None:
        self.owner = NO_OWNER
        self.pitch = 0.0
        self.rc_monitor = RcMonitor()
        self._sender = sender
        self._autopilot_id: Optional[int] = None  # its component ID
        self._is_ardupilot = False
        self._device_id: Optional[int] = None
        self._receive_times = dict.fromkeys(STREAM_RATES, -math.inf)
        self._message_counts: Dict[int, int] = Counter()  # since `_request_time`
        self._request_time = -math.inf
        self._request_interval = REQUEST_INTERVAL
        self._vehicle_attitude: Message = None

    @property
    def has_control(self) -> bool:
        return self.owner == (self._sender.srcSystem, self._sender.srcComponent)

    def is_available(self, now: float) -> bool:
        """Return True if the manager responds, and a takeover by the pilot would be detected."""
        has_rc_input = self.rc_monitor.is_ready and now - self._receive_times[RC_CHANNELS_ID] < STATUS_TIMEOUT
        return now - self._receive_times[STATUS_ID] < STATUS_TIMEOUT and (has_rc_input or not self._is_ardupilot)

    def handle_message(self, message: Message, now: float) -> Optional[Tuple[float, float]]:
        """Return the gimbal's yaw and pitch, in degrees in the earth frame, if `message` reports them."""
        message_id, component_id = message.get_msgId(), message.get_srcComponent()
        if message.get_srcSystem() != self._sender.srcSystem:
            return None
        if message_id == mavlink.MAVLINK_MSG_ID_HEARTBEAT:
            if message.autopilot != mavlink.MAV_AUTOPILOT_INVALID and self._autopilot_id in (None, component_id):
                self._autopilot_id = component_id
                self._is_ardupilot = message.autopilot == mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
            return None
        if component_id != self._get_source_component(message_id):
            return None
        if message_id == STATUS_ID:
            if self._device_id and message.gimbal_device_id not in (0, self._device_id):
                return None
            self._device_id = message.gimbal_device_id or self._device_id
            self.owner = message.primary_control_sysid, message.primary_control_compid
        elif message_id == GIMBAL_ATTITUDE_ID and message.gimbal_device_id not in (0, self._device_id):
            return None
        elif message_id == VEHICLE_ATTITUDE_ID:
            self._vehicle_attitude = message
        self.rc_monitor.handle_message(message)
        self._receive_times[message_id] = now
        self._message_counts[message_id] += 1
        return self._decode_attitude(message, now) if message_id == GIMBAL_ATTITUDE_ID else None

    def request_telemetry(self, now: float) -> None:
        """Request the streams that are too slow, as after a reboot. A faster one may have other users, and is kept."""
        elapsed_time = now - self._request_time
        if self._autopilot_id is None or elapsed_time < self._request_interval:
            return
        slow_ids = [
            message_id
            for message_id, rate in STREAM_RATES.items()
            if math.isfinite(elapsed_time)
            and self._message_counts[message_id] < 0.4 * rate * elapsed_time
            and (self._is_ardupilot or message_id != RC_CHANNELS_ID)
        ]
        for message_id in slow_ids:
            parameters = message_id, 1e6 / STREAM_RATES[message_id]
            self._send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, parameters, self._get_source_component(message_id))
        for name in self.rc_monitor.get_missing_parameters() if self._is_ardupilot else ():
            self._sender.param_request_read_send(self._sender.srcSystem, self._autopilot_id, name.encode(), -1)
        self._request_time, self._message_counts = now, Counter()
        self._request_interval = min(2 * self._request_interval, MAX_REQUEST_INTERVAL) if slow_ids else REQUEST_INTERVAL

    def request_control(self) -> None:
        # The IDs are explicit because PX4 reads -2 ("the sender") as its own IDs.
        self._configure_manager(self._sender.srcSystem, self._sender.srcComponent)

    def release_control(self) -> None:
        self._configure_manager(RELEASE, RELEASE)

    def send_rate(self, rate: Sequence[float]) -> None:
        """Command (yaw, pitch) in degrees per second, in the earth frame.

        PX4 has no handler for GIMBAL_MANAGER_SET_PITCHYAW, and in MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW it reads the rates
        as radians or NaN angles as zero, depending on the version. ArduPilot ignores a quaternion together with rates.
        """
        yaw_rate, pitch_rate = map(math.radians, rate)
        recipient = self._sender.srcSystem, self._autopilot_id
        self._sender.gimbal_manager_set_attitude_send(
            *recipient, LOCK_FLAGS, self._device_id or 0, [math.nan] * 4, 0, pitch_rate, yaw_rate
        )

    def set_mount_mode(self, mode: int) -> None:
        self._send_command(mavlink.MAV_CMD_DO_MOUNT_CONTROL, (0, 0, 0, 0, 0, 0, mode), self._autopilot_id)

    def _configure_manager(self, system_id: int, component_id: int) -> None:
        parameters = system_id, component_id, UNCHANGED, UNCHANGED, 0, 0, self._device_id or 0
        self._send_command(mavlink.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, parameters, self._autopilot_id)

    def _send_command(self, command_id: int, parameters: Sequence[float], component_id: Optional[int]) -> None:
        padding = [0] * (7 - len(parameters))
        self._sender.command_long_send(self._sender.srcSystem, component_id, command_id, 0, *parameters, *padding)

    def _get_source_component(self, message_id: int) -> Optional[int]:
        is_from_device = message_id == GIMBAL_ATTITUDE_ID and (self._device_id or 0) > MAX_MANAGER_DEVICE_ID
        return self._device_id if is_from_device else self._autopilot_id

    def _decode_attitude(self, report: Message, now: float) -> Optional[Tuple[float, float]]:
        w, x, y, z = report.q
        if not 0.9 < w * w + x * x + y * y + z * z < 1.1:  # also rejects NaN
            return None
        # The yaw comes from the pitch axis, which stays horizontal; the optical axis has no yaw at the nadir.
        yaw = math.atan2(2 * (w * z - x * y), 1 - 2 * (x * x + z * z))
        self.pitch = math.degrees(math.atan2(2 * (w * y - x * z), 1 - 2 * (x * x + y * y)))
        earth_frame_flags = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME | mavlink.GIMBAL_DEVICE_FLAGS_YAW_LOCK
        if report.flags & mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME or not report.flags & earth_frame_flags:
            heading_age = now - self._receive_times[VEHICLE_ATTITUDE_ID]
            if heading_age > HEADING_TIMEOUT:
                return None
            yaw += self._vehicle_attitude.yaw + self._vehicle_attitude.yawspeed * heading_age
        return (math.degrees(yaw), self.pitch) if math.isfinite(yaw) else None
