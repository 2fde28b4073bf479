import pytest


@pytest.fixture(scope="session")
def video_path(tmp_path_factory):
    """Two minutes of two stationary cars, so that a test can select either at any time."""
    from ground_station import render_scene
    from video_helpers import run_ffmpeg, write_video

    directory = tmp_path_factory.mktemp("mavlink")
    one_second_path = write_video(directory / "one_second.mp4", [render_scene()] * 10, frame_rate=10)
    run_ffmpeg("-stream_loop", 120, "-i", one_second_path, "-c", "copy", directory / "static.mp4")
    return directory / "static.mp4"
