"""A scripted ground station that uses pymavlink's own parser, and helpers that connect it to `lo-track`."""

import os
import select
import socket
import subprocess
import time
from contextlib import contextmanager

from pymavlink.dialects.v20 import common as mavlink
from sequences import get_terrain
from video_helpers import FRAME_SIZE, LO_TRACK, LOOPBACK, start_process

from lotrack.geometry import compute_iou
from lotrack.media.synthetic import RED, draw_sprite, render_car

SYSTEM_ID, CAMERA_ID = 7, 100
STATION_ADDRESS = (255, 190)  # system ID and component ID
STATUS_TYPE = "CAMERA_TRACKING_IMAGE_STATUS"
STATUS_ID = mavlink.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS
TRACK_POINT = mavlink.MAV_CMD_CAMERA_TRACK_POINT
TRACK_RECTANGLE = mavlink.MAV_CMD_CAMERA_TRACK_RECTANGLE
STOP_TRACKING = mavlink.MAV_CMD_CAMERA_STOP_TRACKING
SET_INTERVAL = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
REQUEST_MESSAGE = mavlink.MAV_CMD_REQUEST_MESSAGE
ACCEPTED, DENIED, UNSUPPORTED = mavlink.MAV_RESULT_ACCEPTED, mavlink.MAV_RESULT_DENIED, mavlink.MAV_RESULT_UNSUPPORTED
CAR_SIZE = (40, 22)
LEFT_CAR, RIGHT_CAR = (80, 60), (230, 120)  # centers in pixels
# The only message types that the camera may send without --gimbal or --zoom-camera-id. None can move a vehicle.
ALLOWED_TYPE_PREFIXES = (
    "HEARTBEAT",
    "COMMAND_ACK",
    "CAMERA_",
    "VIDEO_STREAM_",
    "STORAGE_INFORMATION",
    "MESSAGE_INTERVAL",
    "DEBUG_FLOAT_ARRAY",
    "STATUSTEXT",
)


def render_scene():
    image = get_terrain(*FRAME_SIZE, 1).copy()
    draw_sprite(image, render_car(RED), LEFT_CAR, CAR_SIZE)
    draw_sprite(image, render_car((220, 90, 30)), RIGHT_CAR, CAR_SIZE)
    return image


def get_car_corners(center):
    """Return the normalized left, top, right and bottom of the car at `center`."""
    return [(center[axis] + sign * CAR_SIZE[axis] / 2) / FRAME_SIZE[axis] for sign in (-1, 1) for axis in (0, 1)]


def is_on_car(status, center):
    """Return True if the tracking status is active and its rectangle overlaps the car at `center`."""
    actual_corners = status.rec_top_x, status.rec_top_y, status.rec_bottom_x, status.rec_bottom_y
    boxes = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in (actual_corners, get_car_corners(center))]
    return status.tracking_status == mavlink.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE and compute_iou(*boxes) > 0.4


def bind_socket(socket_type=socket.SOCK_DGRAM, port=0):
    """Return a UDP or TCP socket that is bound to a loopback port."""
    endpoint = socket.socket(socket.AF_INET, socket_type)
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port) or socket_type == socket.SOCK_STREAM)
    endpoint.bind((LOOPBACK, port))
    return endpoint


def get_port(endpoint):
    return endpoint.getsockname()[1]


def find_free_port(socket_type=socket.SOCK_DGRAM):
    with bind_socket(socket_type) as endpoint:
        return get_port(endpoint)


def start_camera(source, address, *arguments, **popen_options):
    """Return a context manager for a `lo-track --mavlink` process."""
    command = [*LO_TRACK, source, "--mavlink", address, *arguments]
    return start_process(command, **{"stdout": subprocess.DEVNULL, **popen_options})


@contextmanager
def connect_over_udp(source, *arguments):
    """Yield a station whose camera, `station.process`, has adopted the vehicle's system ID."""
    with bind_socket() as endpoint:
        address = f"udpout:{LOOPBACK}:{get_port(endpoint)}"
        with start_camera(source, address, *arguments) as process:
            endpoint.settimeout(60)
            endpoint.connect(endpoint.recvfrom(1, socket.MSG_PEEK)[1])
            station = GroundStation(endpoint.fileno())
            station.process = process
            station.join_vehicle()
            yield station


class GroundStation:
    """Simulates both a ground station and the autopilot on one file descriptor."""

    def __init__(self, descriptor):
        self.mav = mavlink.MAVLink(self, *STATION_ADDRESS)
        self._autopilot = mavlink.MAVLink(self, SYSTEM_ID, 1)
        self._descriptor = descriptor
        self._received_messages = []

    def write(self, data):
        os.write(self._descriptor, data)

    def send_heartbeats(self):
        self.mav.heartbeat_send(mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0)
        self._autopilot.heartbeat_send(mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_PX4, 0, 0, 0)

    def join_vehicle(self):
        """Send heartbeats, and return the camera's next heartbeat with the vehicle's system ID."""
        self.send_heartbeats()
        return self.wait_for_message("HEARTBEAT", lambda message: message.get_srcSystem() == SYSTEM_ID)

    def wait_for_message(self, message_type, predicate=lambda message: True):
        """Return the next matching message, and discard the messages before it."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            while self._received_messages:
                message = self._received_messages.pop(0)
                if message.get_type() == message_type and predicate(message):
                    return message
            self._receive_messages(timeout=0.1)
        raise AssertionError(f"no matching {message_type} within 30 s")

    def collect_messages(self, duration, message_type):
        """Receive for `duration` seconds, return the pending messages of `message_type`, and discard the others."""
        deadline = time.monotonic() + duration
        while time.monotonic() < deadline:
            self._receive_messages(timeout=0.02)
        messages, self._received_messages = self._received_messages, []
        return [message for message in messages if message.get_type() == message_type]

    def send_command(self, command_id, *parameters, recipient=(SYSTEM_ID, CAMERA_ID), confirmation=0):
        padding = [0] * (7 - len(parameters))
        self.mav.command_long_send(*recipient, command_id, confirmation, *parameters, *padding)

    def wait_for_ack(self, command_id):
        """Return the result of the next acknowledgment, which must be for `command_id`."""
        ack = self.wait_for_message("COMMAND_ACK")
        assert (ack.command, ack.target_system, ack.target_component) == (command_id, *STATION_ADDRESS)
        return ack.result

    def run_command(self, command_id, *parameters, **options):
        self.send_command(command_id, *parameters, **options)
        return self.wait_for_ack(command_id)

    def request_message(self, message_type, *parameters):
        message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{message_type}")
        assert self.run_command(REQUEST_MESSAGE, message_id, *parameters) == ACCEPTED
        return self.wait_for_message(message_type)

    def select_car(self, center):
        assert self.run_command(TRACK_RECTANGLE, *get_car_corners(center)) == ACCEPTED
        assert is_on_car(self.request_message(STATUS_TYPE), center)

    def _receive_messages(self, timeout):
        if select.select([self._descriptor], [], [], timeout)[0]:
            for message in self.mav.parse_buffer(os.read(self._descriptor, 4096)) or []:
                assert message.get_type().startswith(ALLOWED_TYPE_PREFIXES)
                self._received_messages.append(message)
