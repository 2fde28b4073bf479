"""Builds the MAVLink messages that describe the camera, its video stream and its target."""

import math
from time import monotonic
from typing import Callable, Dict, List, NamedTuple, Optional, Tuple

from pymavlink.dialects.v20 import common as mavlink

from ...camera_model import Angles, PinholeCamera
from ...media import Frame, Results
from ...media.outputs.rtp import RtpWriter, compute_stream_size
from ...result import Box, Result, State
from ..pipeline import Pipeline
from .gimbal import TargetObservation
from .health import HealthReporter
from .parser import Message

HEARTBEAT_ID = mavlink.MAVLINK_MSG_ID_HEARTBEAT
TRACKING_STATUS_ID = mavlink.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS
CAPTURE_STATUS_ID = mavlink.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS
CAMERA_NAME = b"lo-track"
STREAM_ID = 1
COASTING_FLAG = 8  # CAMERA_TRACKING_STATUS_FLAGS_COASTING, which pymavlink for Python 3.6 does not define
DEBUG_ARRAY_LENGTH = 58
STALE_TIMEOUT = 0.5  # seconds that a live source's next frame may be overdue before the status becomes idle
UNKNOWN = math.nan
MEBIBYTE = 2**20
# Video capture is declared even without a recorder: QGroundControl 5.0 otherwise hides the tracking button.
CAPABILITY_FLAGS = (
    mavlink.CAMERA_CAP_FLAGS_CAPTURE_VIDEO
    | mavlink.CAMERA_CAP_FLAGS_HAS_TRACKING_POINT
    | mavlink.CAMERA_CAP_FLAGS_HAS_TRACKING_RECTANGLE
)


class TrackingSnapshot(NamedTuple):
    """The reported target on the latest frame. Immutable, so that threads can share it without a lock."""

    arrival_time: float  # monotonic, in seconds
    frame_size: Tuple[int, int]  # width and height in pixels; zeros, which mean unknown, before the first frame
    result: Optional[Result]
    observation: Optional[TargetObservation]  # requires a camera model


class MessageBuilder:
    """Builds messages from the latest snapshot and the state of the pipeline."""

    def __init__(
        self,
        pipeline: Pipeline,
        health_reporter: HealthReporter,
        camera_model: Optional[PinholeCamera],
        rtp_writer: Optional[RtpWriter],
    ) -> None:
        self.snapshot = TrackingSnapshot(monotonic(), (0, 0), None, None)
        self._pipeline = pipeline
        self._source = pipeline.source
        self._health_reporter = health_reporter
        self._camera_model = camera_model
        self._rtp_writer = rtp_writer
        self._start_time = monotonic()
        self._build_methods: Dict[int, Callable[[], List[Message]]] = {
            HEARTBEAT_ID: self._build_heartbeat,
            mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION: self._build_camera_information,
            mavlink.MAVLINK_MSG_ID_CAMERA_SETTINGS: self._build_camera_settings,
            mavlink.MAVLINK_MSG_ID_STORAGE_INFORMATION: self._build_storage_information,
            CAPTURE_STATUS_ID: self._build_capture_status,
            TRACKING_STATUS_ID: self._build_tracking_status,
        }
        if rtp_writer:
            self._build_methods[mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION] = self._build_stream_information
            self._build_methods[mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS] = self._build_stream_status

    @property
    def has_frame(self) -> bool:
        return self.snapshot.frame_size != (0, 0)

    @property
    def is_recording(self) -> bool:
        """True from the start command on: video is written only from the next keyframe, which a button cannot show."""
        recorder = self._pipeline.recorder
        return bool(recorder and recorder.is_enabled and not recorder.error and self._pipeline.has_camera)

    def update_snapshot(self, frame: Frame, results: Results) -> None:
        """Record the target with the lowest ID, since the protocol reports only one. Called on the tracking thread."""
        target_id = min(results, default=-1)
        result, observation = results.get(target_id), None
        if self._camera_model:
            angles = self._camera_model.compute_angles(frame.image, frame.time, results).get(target_id)
            if result:
                observation = TargetObservation(
                    target_id, max(results), frame.arrival_time, result.state, angles, self._camera_model.fov
                )
        height, width = frame.image.shape[:2]
        self.snapshot = TrackingSnapshot(frame.arrival_time, (width, height), result, observation)

    def clear_target(self) -> None:
        self.snapshot = self.snapshot._replace(result=None, observation=None)

    def supports_message(self, message_id: float) -> bool:
        """`message_id` may be a raw command parameter, which is any float, including NaN."""
        return message_id in self._build_methods

    def build_messages(self, message_id: int) -> List[Message]:
        """Return the message with `message_id`, followed by any messages that accompany it."""
        return self._build_methods[message_id]()

    def _get_time_boot_ms(self) -> int:
        return int(1000 * (monotonic() - self._start_time)) % 2**32

    def _build_heartbeat(self) -> List[Message]:
        heartbeat = mavlink.MAVLink_heartbeat_message(
            type=mavlink.MAV_TYPE_CAMERA,
            autopilot=mavlink.MAV_AUTOPILOT_INVALID,
            base_mode=0,
            custom_mode=0,
            system_status=self._health_reporter.system_status,
            mavlink_version=3,
        )
        return [heartbeat]

    def _build_camera_information(self) -> List[Message]:
        padded_name = CAMERA_NAME.ljust(32, b"\0")
        width, height = self.snapshot.frame_size
        information = mavlink.MAVLink_camera_information_message(
            self._get_time_boot_ms(),
            vendor_name=padded_name,
            model_name=padded_name,
            firmware_version=0,
            focal_length=UNKNOWN,
            sensor_size_h=UNKNOWN,
            sensor_size_v=UNKNOWN,
            resolution_h=width,
            resolution_v=height,
            lens_id=0,
            flags=CAPABILITY_FLAGS | (mavlink.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM if self._rtp_writer else 0),
            cam_definition_version=0,
            cam_definition_uri=b"",
        )
        if not self._rtp_writer:
            return [information]
        # Announce the stream unrequested, because MAVSDK requests it only every 20 seconds.
        return [information, *self._build_stream_information(), *self._build_stream_status()]

    def _build_camera_settings(self) -> List[Message]:
        mode = mavlink.CAMERA_MODE_VIDEO
        return [mavlink.MAVLink_camera_settings_message(self._get_time_boot_ms(), mode, UNKNOWN, UNKNOWN)]

    def _build_storage_information(self) -> List[Message]:
        recorder, time_ms = self._pipeline.recorder, self._get_time_boot_ms()
        if not recorder:
            status = mavlink.STORAGE_STATUS_NOT_SUPPORTED
            return [mavlink.MAVLink_storage_information_message(time_ms, 0, 0, status, 0, 0, 0, 0, 0)]
        storage = recorder.storage
        status = mavlink.STORAGE_STATUS_READY if storage else mavlink.STORAGE_STATUS_EMPTY
        total, used, free = (size / MEBIBYTE for size in storage or (0, 0, 0))
        return [mavlink.MAVLink_storage_information_message(time_ms, 1, 1, status, total, used, free, 0, 0)]

    def _build_capture_status(self) -> List[Message]:
        recorder, is_recording = self._pipeline.recorder, self.is_recording
        storage = recorder.storage if recorder else None
        status = mavlink.MAVLink_camera_capture_status_message(
            self._get_time_boot_ms(),
            image_status=0,
            video_status=int(is_recording),
            image_interval=0,
            recording_time_ms=int(1000 * recorder.recording_duration) % 2**32 if recorder and is_recording else 0,
            available_capacity=storage.free / MEBIBYTE if storage else 0,
        )
        return [status]

    def _get_stream_fields(self) -> Dict[str, float]:
        """Return the fields that VIDEO_STREAM_INFORMATION and VIDEO_STREAM_STATUS share."""
        assert self._rtp_writer
        expected_size = compute_stream_size(*self.snapshot.frame_size) if self.has_frame else (0, 0)
        width, height = self._rtp_writer.frame_size or expected_size
        return {
            "stream_id": STREAM_ID,
            "flags": mavlink.VIDEO_STREAM_STATUS_FLAGS_RUNNING if self._rtp_writer.is_enabled else 0,
            "framerate": self._source.frame_rate,
            "resolution_h": width,
            "resolution_v": height,
            "bitrate": self._rtp_writer.bitrate,
            "rotation": 0,
            "hfov": round(self._camera_model.fov) if self._camera_model else 0,
        }

    def _build_stream_information(self) -> List[Message]:
        assert self._rtp_writer
        information = mavlink.MAVLink_video_stream_information_message(
            count=1,
            type=mavlink.VIDEO_STREAM_TYPE_RTPUDP,
            name=CAMERA_NAME,
            uri=b"%d" % self._rtp_writer.port,  # older versions of QGroundControl accept only a bare port
            encoding=mavlink.VIDEO_STREAM_ENCODING_H264,
            **self._get_stream_fields(),
        )
        return [information]

    def _build_stream_status(self) -> List[Message]:
        return [mavlink.MAVLink_video_stream_status_message(**self._get_stream_fields())]

    def _build_tracking_status(self) -> List[Message]:
        """With a camera model, a DEBUG_FLOAT_ARRAY follows the status, which has no fields for angles."""
        arrival_time, frame_size, result, observation = self.snapshot
        angles = observation.angles if observation else None
        is_stale = self._source.is_live and monotonic() - arrival_time > STALE_TIMEOUT + 1 / self._source.frame_rate
        if result and result.state != State.LOST and not is_stale:
            status = mavlink.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE
            status |= COASTING_FLAG if result.state == State.COASTING else 0
            target_data = mavlink.CAMERA_TRACKING_TARGET_DATA_IN_STATUS
            target_data |= mavlink.CAMERA_TRACKING_TARGET_DATA_RENDERED if self._rtp_writer else 0
            geometry = _normalize_geometry(result.box, frame_size)
        else:  # idle instead of error, because QGroundControl draws a box for every other status
            status, target_data, geometry, angles = mavlink.CAMERA_TRACKING_STATUS_FLAGS_IDLE, 0, [UNKNOWN] * 7, None
        mode = mavlink.CAMERA_TRACKING_MODE_RECTANGLE if result else mavlink.CAMERA_TRACKING_MODE_NONE
        messages = [mavlink.MAVLink_camera_tracking_image_status_message(status, mode, target_data, *geometry)]
        if self._camera_model:
            messages.append(self._build_angle_array(angles, arrival_time))
        return messages

    def _build_angle_array(self, angles: Optional[Angles], arrival_time: float) -> Message:
        values = list(angles or [UNKNOWN] * len(Angles._fields))
        values += [0] * (DEBUG_ARRAY_LENGTH - len(values))
        time_us = int(1e6 * max(arrival_time - self._start_time, 0))  # a frame may have arrived before startup
        return mavlink.MAVLink_debug_float_array_message(time_us, b"ANGLES", 0, values)


def _normalize_geometry(box: Box, frame_size: Tuple[int, int]) -> List[float]:
    """Return center x, center y, radius, left, top, right and bottom, as fractions of the frame clipped to 0..1."""
    x, y, width, height = (value / side for value, side in zip(box, frame_size * 2))
    geometry = (x + width / 2, y + height / 2, width / 2, x, y, x + width, y + height)
    return [min(max(value, 0), 1) for value in geometry]
