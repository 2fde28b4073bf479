"""Keeps the camera model's field of view equal to the one that a zoom camera reports."""

import math
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from ...camera_model import PinholeCamera
from .parser import Message

FOV_STATUS_ID = mavlink.MAVLINK_MSG_ID_CAMERA_FOV_STATUS
REPORT_INTERVAL_US = 100000
REPORT_TIMEOUT = 0.5  # seconds without a report after which the interval is requested
REQUEST_INTERVAL = 3.0  # seconds
MIN_FOV, MAX_FOV = 0.1, 179  # degrees, as for --fov


class ZoomMonitor:
    """Applies CAMERA_FOV_STATUS from the vehicle's component `component_id`. `sender` is a pymavlink `MAVLink`."""

    def __init__(self, sender: Any, component_id: int, camera_model: PinholeCamera) -> None:
        self._sender = sender
        self._component_id = component_id
        self._camera_model = camera_model
        self._report_time = self._request_time = -math.inf

    def handle_message(self, message: Message, now: float) -> None:
        if (
            message.get_msgId() == FOV_STATUS_ID
            and (message.get_srcSystem(), message.get_srcComponent()) == (self._sender.srcSystem, self._component_id)
            and getattr(message, "camera_device_id", 0) <= 1  # an autopilot's first camera; older pymavlink omits it
            and MIN_FOV <= message.hfov <= MAX_FOV  # NaN means unknown
        ):
            self._camera_model.fov, self._report_time = message.hfov, now

    def request_reports(self, now: float) -> None:
        if now - self._report_time > REPORT_TIMEOUT and now - self._request_time > REQUEST_INTERVAL:
            self._request_time = now
            recipient, command_id = (self._sender.srcSystem, self._component_id), mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
            self._sender.command_long_send(*recipient, command_id, 0, FOV_STATUS_ID, REPORT_INTERVAL_US, *[0] * 5)
