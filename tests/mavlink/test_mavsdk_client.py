"""MAVSDK's camera plugin, which shares no code with pymavlink, as the ground station."""

import json

import pytest
from ground_station import (
    CAMERA_ID,
    CAR_SIZE,
    LEFT_CAR,
    RIGHT_CAR,
    bind_socket,
    find_free_port,
    get_car_corners,
    get_port,
    start_camera,
)
from video_helpers import FRAME_SIZE, LOOPBACK, wait_until

from lotrack.geometry import compute_iou

mavsdk = pytest.importorskip("mavsdk")
camera_plugin = pytest.importorskip("mavsdk.plugins.camera")


def test_mavsdk_discovers_and_controls_the_camera(video_path, tmp_path):
    port, path = find_free_port(), tmp_path / "rows.jsonl"

    def is_tracking(center):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        box = (center[0] - CAR_SIZE[0] / 2, center[1] - CAR_SIZE[1] / 2, *CAR_SIZE)
        return rows and compute_iou([rows[-1][key] for key in "xywh"], box) > 0.4

    configuration = mavsdk.Configuration.create_with_component_type(mavsdk.ComponentType.GROUND_STATION)
    with bind_socket() as video_socket, mavsdk.Mavsdk(configuration) as client:
        assert client.add_any_connection(f"udpin://{LOOPBACK}:{port}") == mavsdk.ConnectionResult.SUCCESS
        stream_url = f"udp://{LOOPBACK}:{get_port(video_socket)}"
        with start_camera(video_path, f"udpout:{LOOPBACK}:{port}", "-o", path, "--stream", stream_url):
            wait_until(client.system_count)
            camera = camera_plugin.Camera(client.get_systems()[0])
            wait_until(lambda: camera.camera_list().cameras)
            (camera_info,) = camera.camera_list().cameras
            assert (camera_info.component_id, camera_info.model_name, camera_info.horizontal_resolution_px) == (
                CAMERA_ID,
                "lo-track",
                320,
            )
            camera.track_rectangle(CAMERA_ID, *get_car_corners(LEFT_CAR))
            wait_until(lambda: is_tracking(LEFT_CAR))
            camera.track_point(CAMERA_ID, RIGHT_CAR[0] / FRAME_SIZE[0], RIGHT_CAR[1] / FRAME_SIZE[1], 0.05)
            wait_until(lambda: is_tracking(RIGHT_CAR))
            camera.track_stop(CAMERA_ID)
            camera.start_video_streaming(CAMERA_ID, 1)
            with pytest.raises(camera_plugin.CameraError, match="UNSUPPORTED"):
                camera.take_photo(CAMERA_ID)
            settings = camera.get_video_stream_info(CAMERA_ID).settings
            assert (settings.uri, settings.frame_rate_hz) == (str(get_port(video_socket)), 10)
