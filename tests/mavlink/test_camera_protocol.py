"""The MAVLink camera protocol, from the side of a ground station."""

import json
import math
import time

import pytest
from ground_station import (
    ACCEPTED,
    CAMERA_ID,
    DENIED,
    LEFT_CAR,
    REQUEST_MESSAGE,
    RIGHT_CAR,
    SET_INTERVAL,
    STATUS_ID,
    STATUS_TYPE,
    STOP_TRACKING,
    SYSTEM_ID,
    TRACK_POINT,
    TRACK_RECTANGLE,
    UNSUPPORTED,
    bind_socket,
    connect_over_udp,
    get_car_corners,
    get_port,
    is_on_car,
)
from pymavlink.dialects.v20 import common as mavlink
from video_helpers import FRAME_SIZE, LOOPBACK, make_small_sequence, wait_until, write_video

NAN = math.nan
ARM = mavlink.MAV_CMD_COMPONENT_ARM_DISARM
# The messages that QGroundControl requests from a new camera, in order, with the parameters of the legacy commands.
DISCOVERY_REQUESTS = [
    ("CAMERA_INFORMATION", [1]),
    ("CAMERA_SETTINGS", [1]),
    ("VIDEO_STREAM_INFORMATION", [0]),
    ("VIDEO_STREAM_STATUS", [1]),
    ("STORAGE_INFORMATION", [0, 1]),
    ("CAMERA_CAPTURE_STATUS", [1]),
]


@pytest.fixture(scope="module")
def shared_station(video_path):
    with bind_socket() as video_socket, connect_over_udp(
        video_path, "--fov", 60, "--stream", f"udp://{LOOPBACK}:{get_port(video_socket)}"
    ) as station:
        station.video_socket = video_socket
        yield station


@pytest.fixture
def station(shared_station):
    assert [shared_station.run_command(STOP_TRACKING), shared_station.run_command(SET_INTERVAL, STATUS_ID, 0)] == [
        ACCEPTED
    ] * 2
    return shared_station


@pytest.mark.parametrize("uses_legacy_commands", [False, True])
def test_qgroundcontrol_discovers_a_tracking_camera_with_a_stream(station, uses_legacy_commands):
    heartbeat = station.join_vehicle()
    assert (heartbeat.get_srcComponent(), heartbeat.type) == (CAMERA_ID, mavlink.MAV_TYPE_CAMERA)
    assert heartbeat.autopilot == mavlink.MAV_AUTOPILOT_INVALID
    responses = {}
    for message_type, parameters in DISCOVERY_REQUESTS:
        if uses_legacy_commands:
            assert station.run_command(getattr(mavlink, f"MAV_CMD_REQUEST_{message_type}"), *parameters) == ACCEPTED
        responses[message_type] = (
            station.wait_for_message(message_type) if uses_legacy_commands else station.request_message(message_type)
        )
    camera, stream = responses["CAMERA_INFORMATION"], responses["VIDEO_STREAM_INFORMATION"]
    capabilities = ("CAPTURE_VIDEO", "HAS_TRACKING_POINT", "HAS_TRACKING_RECTANGLE", "HAS_VIDEO_STREAM")
    assert camera.flags == sum(getattr(mavlink, f"CAMERA_CAP_FLAGS_{name}") for name in capabilities)
    assert bytes(camera.model_name).rstrip(b"\0") == b"lo-track" and not camera.cam_definition_uri
    assert (camera.resolution_h, camera.resolution_v) == (stream.resolution_h, stream.resolution_v) == FRAME_SIZE
    assert (stream.stream_id, stream.count, stream.type) == (1, 1, mavlink.VIDEO_STREAM_TYPE_RTPUDP)
    assert (stream.uri, stream.framerate, stream.hfov) == (str(get_port(station.video_socket)), 10, 60)


def test_qgroundcontrol_sequence_of_rectangle_point_and_stop(station):
    assert station.run_command(TRACK_RECTANGLE, *get_car_corners(LEFT_CAR)) == ACCEPTED
    assert is_on_car(station.wait_for_message(STATUS_TYPE), LEFT_CAR)
    yaw, pitch = station.wait_for_message("DEBUG_FLOAT_ARRAY").data[:2]
    assert (yaw, pitch) == pytest.approx((-16.1, 5.9), abs=1.5)
    assert station.run_command(SET_INTERVAL, STATUS_ID, 500000) == ACCEPTED
    assert (
        station.run_command(TRACK_POINT, RIGHT_CAR[0] / FRAME_SIZE[0], RIGHT_CAR[1] / FRAME_SIZE[1], 0.05) == ACCEPTED
    )
    assert is_on_car(station.wait_for_message(STATUS_TYPE), RIGHT_CAR)
    station.send_command(STOP_TRACKING)
    station.send_command(SET_INTERVAL, STATUS_ID, -1)
    assert [ack.result for ack in station.collect_messages(1, "COMMAND_ACK")] == [ACCEPTED] * 2
    assert not station.collect_messages(0.6, STATUS_TYPE)
    assert station.request_message(STATUS_TYPE).tracking_mode == mavlink.CAMERA_TRACKING_MODE_NONE
    assert station.run_command(TRACK_RECTANGLE, *get_car_corners(LEFT_CAR)) == ACCEPTED
    assert is_on_car(station.wait_for_message(STATUS_TYPE), LEFT_CAR)


def test_status_is_sent_at_the_requested_interval(station):
    station.select_car(LEFT_CAR)
    for interval_us, min_count, max_count in [(40000, 15, 30), (500000, 2, 3), (-1, 0, 0)]:
        assert station.run_command(SET_INTERVAL, STATUS_ID, interval_us) == ACCEPTED
        assert min_count <= len(station.collect_messages(1, STATUS_TYPE)) <= max_count
        assert station.run_command(mavlink.MAV_CMD_GET_MESSAGE_INTERVAL, STATUS_ID) == ACCEPTED
        assert station.wait_for_message("MESSAGE_INTERVAL").interval_us == interval_us


def test_invalid_commands_are_denied_and_keep_the_target(station):
    station.select_car(LEFT_CAR)
    for command in [
        (TRACK_RECTANGLE, NAN, 0.1, 0.5, 0.5),
        (TRACK_RECTANGLE, 0.1, 0.1, math.inf, 0.5),
        (TRACK_RECTANGLE, 0.3, 0.3, 0.3, 0.3),
        (TRACK_RECTANGLE, 1.2, 0.1, 1.5, 0.5),
        (TRACK_RECTANGLE, 0, 0, 320, 180),
        (TRACK_POINT, NAN, NAN, NAN),
        (TRACK_POINT, 1.1, 0.5, 0.1),
        (SET_INTERVAL, STATUS_ID, NAN),
    ]:
        assert station.run_command(*command) == DENIED
    assert is_on_car(station.request_message(STATUS_TYPE), LEFT_CAR)


def test_reversed_corners_and_a_background_point_are_accepted(station):
    x0, y0, x1, y1 = get_car_corners(RIGHT_CAR)
    assert station.run_command(TRACK_RECTANGLE, x1, y1, x0, y0) == ACCEPTED
    assert is_on_car(station.wait_for_message(STATUS_TYPE), RIGHT_CAR)
    assert station.run_command(TRACK_POINT, 1, 1, NAN) == ACCEPTED


def test_only_commands_addressed_to_the_camera_are_acknowledged(station):
    station.select_car(LEFT_CAR)
    for recipient in [(SYSTEM_ID, 1), (SYSTEM_ID, CAMERA_ID + 1), (SYSTEM_ID + 1, CAMERA_ID), (1, 0)]:
        station.send_command(STOP_TRACKING, recipient=recipient)
    station.send_command(STOP_TRACKING, CAMERA_ID + 1, recipient=(SYSTEM_ID, 0))
    station.send_command(ARM, 1, recipient=(0, 0))
    for command in [
        (ARM, 1),
        (mavlink.MAV_CMD_IMAGE_START_CAPTURE,),
        (REQUEST_MESSAGE, 33),
        (REQUEST_MESSAGE, NAN),
        (SET_INTERVAL, 33, 1),
    ]:
        assert station.run_command(*command) == UNSUPPORTED
    assert is_on_car(station.request_message(STATUS_TYPE), LEFT_CAR)
    assert station.run_command(STOP_TRACKING, recipient=(SYSTEM_ID, 0)) == ACCEPTED


def test_command_int_mavlink_1_and_signed_commands_are_accepted(station):
    station.mav.command_int_send(SYSTEM_ID, CAMERA_ID, 0, TRACK_RECTANGLE, 0, 0, *get_car_corners(LEFT_CAR), 0, 0, 0)
    assert station.wait_for_ack(TRACK_RECTANGLE) == ACCEPTED and is_on_car(
        station.request_message(STATUS_TYPE), LEFT_CAR
    )
    station.mav.command_long_send(SYSTEM_ID, CAMERA_ID, STOP_TRACKING, *[0] * 8, force_mavlink1=True)
    assert station.wait_for_ack(STOP_TRACKING) == ACCEPTED
    signer = mavlink.MAVLink(station, 255, 190)
    signer.signing.secret_key, signer.signing.sign_outgoing = bytes(32), True
    signer.command_long_send(SYSTEM_ID, CAMERA_ID, STOP_TRACKING, *[0] * 8)
    assert station.wait_for_ack(STOP_TRACKING) == ACCEPTED


def test_burst_is_fully_acknowledged_and_the_last_command_wins(station):
    for center in [LEFT_CAR] * 19 + [RIGHT_CAR]:
        station.send_command(TRACK_RECTANGLE, *get_car_corners(center))
    assert [station.wait_for_ack(TRACK_RECTANGLE) for _ in range(20)][-1] == ACCEPTED
    assert is_on_car(station.request_message(STATUS_TYPE), RIGHT_CAR)


def test_stream_can_be_stopped_and_started(station):
    for command, flags in [(mavlink.MAV_CMD_VIDEO_STOP_STREAMING, 0), (mavlink.MAV_CMD_VIDEO_START_STREAMING, 1)]:
        assert station.run_command(command, 1) == ACCEPTED
        assert station.request_message("VIDEO_STREAM_STATUS", 1).flags == flags


def test_record_button_is_denied_with_a_reason_without_a_recorder(station):
    assert station.run_command(mavlink.MAV_CMD_VIDEO_START_CAPTURE) == DENIED
    station.wait_for_message("STATUSTEXT", lambda message: "--record" in message.text)
    assert station.request_message("CAMERA_CAPTURE_STATUS").video_status == 0
    assert station.run_command(mavlink.MAV_CMD_VIDEO_STOP_CAPTURE) == ACCEPTED
    assert station.run_command(mavlink.MAV_CMD_SET_CAMERA_MODE, 0, mavlink.CAMERA_MODE_VIDEO) == ACCEPTED
    assert station.run_command(mavlink.MAV_CMD_SET_CAMERA_MODE, 0, mavlink.CAMERA_MODE_IMAGE) == DENIED


def test_record_button_controls_the_recorder(video_path, tmp_path):
    def count_segments():
        return sum(path.stat().st_size > 0 for path in tmp_path.glob("*.ts"))

    with connect_over_udp(video_path, "--record", tmp_path, "--min-free-space", 1) as station:
        wait_until(count_segments)
        assert station.run_command(mavlink.MAV_CMD_VIDEO_STOP_CAPTURE) == ACCEPTED
        assert station.request_message("CAMERA_CAPTURE_STATUS").video_status == 0
        assert station.run_command(mavlink.MAV_CMD_VIDEO_START_CAPTURE) == ACCEPTED
        assert station.request_message("CAMERA_CAPTURE_STATUS").video_status == 1
        assert station.request_message("STORAGE_INFORMATION").available_capacity > 0


def test_selection_replaces_the_target_and_a_retransmission_does_not(video_path, tmp_path):
    path = tmp_path / "rows.jsonl"
    with connect_over_udp(
        video_path, "-o", path, "--box", "60,49,40,22", "--camera-id", 101, "--system-id", SYSTEM_ID
    ) as station:
        assert is_on_car(station.wait_for_message(STATUS_TYPE), LEFT_CAR)
        for confirmation in (0, 1):
            assert (
                station.run_command(
                    TRACK_RECTANGLE, *get_car_corners(RIGHT_CAR), recipient=(SYSTEM_ID, 101), confirmation=confirmation
                )
                == ACCEPTED
            )
            station.collect_messages(0.4, STATUS_TYPE)
        assert (
            station.run_command(mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION, recipient=(SYSTEM_ID, 101))
            == UNSUPPORTED
        )
        station.process.terminate()
        station.wait_for_message(STATUS_TYPE, lambda status: not status.tracking_status)
        station.process.wait()
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert rows[-1]["target"] == 1 and len({row["frame"] for row in rows}) == len(rows)


def test_file_plays_in_real_time_and_a_lost_target_has_no_box(tmp_path):
    sequence = make_small_sequence(75, path=lambda index: LEFT_CAR if index < 30 else None)
    with connect_over_udp(
        write_video(tmp_path / "occluded.mp4", sequence), "--box", "60,49,40,22", "--fov", 60
    ) as station:
        start_time = time.monotonic()
        assert is_on_car(station.wait_for_message(STATUS_TYPE), LEFT_CAR)
        lost_status = station.wait_for_message(STATUS_TYPE, lambda status: not status.tracking_status)
        assert lost_status.tracking_mode == mavlink.CAMERA_TRACKING_MODE_RECTANGLE
        assert all(
            map(
                math.isnan,
                (lost_status.rec_top_x, lost_status.point_x, station.wait_for_message("DEBUG_FLOAT_ARRAY").data[0]),
            )
        )
        assert station.process.wait() == 0 and time.monotonic() - start_time > 2
        assert not any(status.tracking_status for status in station.collect_messages(0.2, STATUS_TYPE))
