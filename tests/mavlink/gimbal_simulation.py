"""A closed loop in simulated time: gimbal, camera, tracker, `GimbalController`, MAVLink bytes and autopilot."""

import math
from collections import deque

import cv2
import numpy as np
from ground_station import CAMERA_ID, CAR_SIZE, SYSTEM_ID
from pymavlink.dialects.v20 import common as mavlink
from sequences import get_terrain
from video_helpers import FRAME_SIZE

from lotrack.app.mavlink.gimbal import GIMBAL_MESSAGE_IDS, GimbalController, TargetObservation
from lotrack.app.mavlink.parser import MessageParser
from lotrack.camera_model import PinholeCamera
from lotrack.media.synthetic import RED, draw_sprite, render_car
from lotrack.result import Box, Result, State

TIME_STEP = 0.01  # seconds
STEPS_PER_FRAME = 4
CAMERA_ADDRESS = (SYSTEM_ID, CAMERA_ID)
BLANK_IMAGE = np.zeros(FRAME_SIZE[::-1], np.uint8)


class DelayLine:
    def __init__(self, delay):
        self._delay, self.items = delay, deque()

    def push_item(self, time, item):
        self.items.append((time + self._delay - 1e-6, item))

    def pop_due_items(self, time):
        while self.items and self.items[0][0] <= time:
            yield self.items.popleft()[1]


class GimbalSimulation:
    """The controller is not told any delay. The motor's time constant and the sampling intervals add to them.

    Args:
        command_delay: Seconds from the controller to the autopilot.
        video_delay: Seconds from a frame's capture to its arrival.
        tracking_delay: Seconds from a frame's arrival to its result.
        tracker: A `Tracker` that runs on rendered frames. If None, results are the true box with 0.5 pixels of noise.
    """

    def __init__(self, autopilot, command_delay=0.05, video_delay=0.1, tracking_delay=0.0, tracker=None, max_rate=60):
        self.autopilot = autopilot
        self.camera_model = PinholeCamera(30)
        self.warnings = []
        self.controller = GimbalController(mavlink.MAVLink(self, *CAMERA_ADDRESS), max_rate, self.warnings.append)
        self.target_direction, self.target_velocity = np.zeros(2), np.zeros(2)
        self.target_ids, self.target_state = [], State.TRACKING
        self.is_camera_connected = self.is_link_connected = True
        self.observation = None
        self._selection_count = self._step_count = 0
        self._tracker, self._tracked_id = tracker, None
        self._parser = MessageParser(GIMBAL_MESSAGE_IDS)
        self._uplink, self._downlink = DelayLine(command_delay), DelayLine(0.02)
        self._frames, self._results = DelayLine(video_delay), DelayLine(tracking_delay)
        self._rng = np.random.RandomState(0)

    def write(self, data):
        if self.is_link_connected:
            self._uplink.push_item(self.autopilot.time, data)

    def select_target(self, offset=(9, -4), velocity=(0, 0)):
        """Replace the target by one at `offset` degrees of yaw and pitch from the gimbal's attitude."""
        self.target_state = State.TRACKING
        self.target_direction, self.target_velocity = self.autopilot.attitude + offset, np.array(velocity, float)
        self._frames.items.clear()  # they do not show this target
        self.target_ids = [self._selection_count]
        self._selection_count += 1

    def run_for(self, duration):
        """Return the target's true direction minus the gimbal's attitude at each step, of shape (step count, 2)."""
        errors = []
        for _ in range(round(duration / TIME_STEP)):
            self._run_step()
            errors.append(self.target_direction - self.autopilot.attitude)
        return np.array(errors)

    def _run_step(self):
        autopilot = self.autopilot
        autopilot.advance_time(TIME_STEP)
        now = autopilot.time
        self.target_direction = self.target_direction + self.target_velocity * TIME_STEP
        self._step_count += 1
        if self._step_count % STEPS_PER_FRAME == 0 and self.is_camera_connected:
            self._frames.push_item(now, (self._project_target(), autopilot.attitude, self.camera_model.fov))
        for frame in self._frames.pop_due_items(now):
            self._results.push_item(now, self._track_frame(*frame, now))
        for observation in self._results.pop_due_items(now):
            self.observation = observation
        self._downlink.push_item(now, autopilot.pop_bytes() * self.is_link_connected)
        for message in self._parser.parse_bytes(b"".join(self._downlink.pop_due_items(now))):
            self.controller.handle_message(message, now)
        self.controller.update_control(self.observation, now)
        autopilot.receive_bytes(b"".join(self._uplink.pop_due_items(now)))

    def _get_focal_length(self):
        return FRAME_SIZE[0] / 2 / math.tan(math.radians(self.camera_model.fov / 2))

    def _project_target(self):
        """Return the target's center in pixels."""
        azimuth = math.radians(self.target_direction[0] - self.autopilot.attitude[0])
        elevation, tilt = math.radians(self.target_direction[1]), math.radians(self.autopilot.attitude[1])
        forward, right = math.cos(elevation) * math.cos(azimuth), math.cos(elevation) * math.sin(azimuth)
        depth = forward * math.cos(tilt) + math.sin(elevation) * math.sin(tilt)
        down = forward * math.sin(tilt) - math.sin(elevation) * math.cos(tilt)
        return np.array(FRAME_SIZE) / 2 + self._get_focal_length() * np.array((right, down)) / depth

    def _track_frame(self, center, attitude, fov, now):
        if not self.target_ids:
            return None
        box = Box(*(center - np.array(CAR_SIZE) / 2), *CAR_SIZE)
        if self._tracker:
            background_center = (400, 270) + self._get_focal_length() * np.radians(attitude) * (1, -1)
            image = cv2.getRectSubPix(get_terrain(1400, 540, 1), FRAME_SIZE, tuple(background_center))
            draw_sprite(image, render_car(RED), tuple(center), CAR_SIZE)
            if self._tracked_id != self.target_ids[0]:
                self._tracked_id = self.target_ids[0]
                self._tracker.init(image, box, now)
            result = self._tracker.update(image, now)
        else:
            noisy_box = Box(*(box[:2] + 0.5 * self._rng.randn(2)), *CAR_SIZE)
            result = Result(noisy_box, 1, self.target_state, (0, 0))
        angles = PinholeCamera(fov).compute_angles(BLANK_IMAGE, now, {0: result}).get(0)
        return TargetObservation(min(self.target_ids), max(self.target_ids), now, result.state, angles, fov)
