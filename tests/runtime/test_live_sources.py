"""Streams, cameras and GStreamer pipelines, against servers on loopback and mocks."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from video_helpers import (
    BOX,
    FFMPEG_ENVIRONMENT,
    H264_OPTIONS,
    LO_TRACK,
    LOOPBACK,
    find_free_udp_port,
    get_row_box,
    is_on_target,
    make_ffmpeg_command,
    make_small_sequence,
    parse_csv_rows,
    read_video,
    requires_gstreamer,
    run_ffmpeg,
    start_process,
    wait_until,
    write_video,
)

from lotrack import InputError, LoTrackError
from lotrack.app.cli import main
from lotrack.console import redact_credentials
from lotrack.geometry import compute_iou
from lotrack.media import ffmpeg, gstreamer
from lotrack.media.sources import FrameReader, Source, network, open_source, usb
from lotrack.media.sources.reconnect import ReconnectingSource
from lotrack.system import GST_LAUNCH

STATIC_IMAGE, STATIC_BOX = make_small_sequence(1)[0]
PASSWORD = "s3c@r/t#+x"
SYSTEM_PYTHON = "/usr/bin/python3"
H265_OPTIONS = "-c:v libx265 -preset ultrafast -tune zerolatency -x265-params log-level=none:keyint=10:repeat-headers=1"


@pytest.fixture(scope="module")
def static_video_path(tmp_path_factory):
    """A one-minute video of a stationary car."""
    segment_path = write_video(tmp_path_factory.mktemp("static") / "segment.mp4", [STATIC_IMAGE] * 10)
    path = segment_path.with_name("static.mp4")
    run_ffmpeg("-stream_loop", 150, "-i", segment_path, "-c", "copy", path)
    return path


@pytest.fixture
def start_rtsp_server(static_video_path):
    probe_script = "import gi; gi.require_version('GstRtspServer', '1.0')"
    if not os.path.exists(SYSTEM_PYTHON) or subprocess.call([SYSTEM_PYTHON, "-c", probe_script]):
        pytest.skip("requires python3-gi and gir1.2-gst-rtsp-server-1.0")

    @contextmanager
    def start_server(port=0):
        script_path = Path(__file__).with_name("rtsp_server.py")
        with start_process([SYSTEM_PYTHON, script_path, static_video_path, port, "me", PASSWORD]) as process:
            process.port = int(process.stdout.readline())
            process.url = f"rtsp://me:{PASSWORD}@localhost:{process.port}/camera"
            yield process

    return start_server


@pytest.fixture
def mock_gst_launch(tmp_path, monkeypatch):
    """Return a function that replaces gst-launch-1.0 with a shell script."""

    def install_script(script):
        path = tmp_path / GST_LAUNCH
        path.write_text("#!/bin/sh\n" + script)
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install_script


def read_first_frames(location, frame_count=5):
    with closing(FrameReader(open_source(location))) as reader:
        return list(islice(filter(None, reader), frame_count))


def assert_static_frames(frames):
    assert frames and all(np.abs(frame.image.astype(int) - STATIC_IMAGE).mean() < 6 for frame in frames)


def test_slow_consumer_gets_the_newest_frame_and_drops_are_counted():
    first_frame_consumed, all_frames_produced = threading.Event(), threading.Event()

    class FakeCamera(Source):
        is_live = True

        def read_frames(self):
            yield STATIC_IMAGE, 0.0
            first_frame_consumed.wait()
            yield from ((STATIC_IMAGE, index / 30) for index in range(1, 10))
            all_frames_produced.set()

    reader = FrameReader(FakeCamera())
    frames = filter(None, reader)
    assert next(frames).index == 0
    first_frame_consumed.set()
    all_frames_produced.wait()
    assert [frame.index for frame in frames] == [9] and reader.dropped_count == 8


@pytest.mark.parametrize("server_signal", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "unresponsive"])
def test_target_is_kept_across_a_server_restart(start_rtsp_server, tmp_path, server_signal):
    path = tmp_path / "rows.csv"

    def read_rows():
        return parse_csv_rows(path.read_text()) if path.exists() else []

    with start_rtsp_server() as server, start_process([*LO_TRACK, server.url, "--box", BOX, "-o", path]) as process:
        wait_until(lambda: len(read_rows()) > 5)
        server.send_signal(server_signal)
        messages = process.stderr.readline()
        assert "reconnecting" in messages and ("no frame for" in messages) == (server_signal == signal.SIGSTOP)
        server.kill()
        server.wait()
        row_count = len(read_rows())
        with start_rtsp_server(server.port):
            wait_until(lambda: len(read_rows()) > row_count + 10)
            process.terminate()
            messages += process.stderr.read()
    rows = read_rows()
    assert rows[-1]["state"] == "tracking" and compute_iou(get_row_box(rows[-1]), STATIC_BOX) > 0.5
    frame_intervals = np.diff([float(row["time"]) for row in rows])
    assert frame_intervals.min() > 0 and frame_intervals.max() > 0.4
    assert re.search(r"reconnected\n.* \d+ dropped\n$", messages) and "s3c" not in messages


def test_run_fails_after_the_reconnect_timeout(start_rtsp_server):
    with start_rtsp_server() as server:
        command = [*LO_TRACK, server.url, "--box", BOX, "--reconnect", 0.5]
        with start_process(command) as process:
            process.stdout.readline()
            server.kill()
            assert process.wait(30) == 1
            assert "gave up" in process.stderr.read()


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="requires /proc")
def test_password_from_a_file_is_in_no_arguments_and_the_stream_is_copied(start_rtsp_server, tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    with start_rtsp_server() as server:
        command = [*LO_TRACK, server.url.replace(":" + PASSWORD, ""), "--box", BOX, "--record", tmp_path]
        with start_process([*command, "--password-file", tmp_path / "password"]) as process:
            wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("*.jsonl")))
            ps_command = ["ps", "-ww", "-o", "args", "--pid", str(process.pid), "--ppid", str(process.pid)]
            arguments = subprocess.check_output(ps_command).decode()
            process.terminate()
            process.wait(30)
    assert "-c copy" in arguments and "libx264" not in arguments
    assert "s3c" not in arguments or ffmpeg.find_binary().version < network.MIN_SCRIPT_VERSION
    assert np.abs(read_video(next(tmp_path.glob("*.ts")))[0][0].astype(int) - STATIC_IMAGE).mean() < 6


def test_wrong_password_is_reported_and_redacted(start_rtsp_server, capfd):
    with start_rtsp_server() as server:
        assert main([server.url.replace("s3c", "wr0ng"), "--box", BOX]) == 2
    assert re.fullmatch(r"lo-track: rtsp://me:\*\*\*@localhost:\d+/camera: .*401.*\n", capfd.readouterr().err)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me@home.example:s3c r@t@127.0.0.1/a: refused",
        "rtsp://127.0.0.1/a?user=me&password=s3c&channel=1",
        "rtsp://127.0.0.1/user=me_pwd=s3c_channel=1",
        'rtspsrc location=rtsp://127.0.0.1/a user-pw="a s3c" ! decodebin',
    ],
)
def test_passwords_are_redacted_in_urls_queries_and_pipelines(text, capfd):
    assert "s3c" not in redact_credentials(text) and "127.0.0.1" in redact_credentials(text)
    assert main(["--demo", "one", text]) == 2 and "s3c" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "options, scheme",
    [
        ("-c copy -f mpegts", "udp"),
        ("-c copy -f rtp_mpegts", "rtp"),
        (H264_OPTIONS + " -bsf:v dump_extra -f rtp", "rtp"),
        (H265_OPTIONS + " -f rtp", "rtp"),
    ],
    ids=["MPEG-TS", "MPEG-TS in RTP", "H.264 in RTP", "H.265 in RTP"],
)
def test_udp_stream_format_is_detected(static_video_path, options, scheme):
    port = find_free_udp_port()
    destination = f"{scheme}://{LOOPBACK}:{port}?pkt_size=1316"
    command = make_ffmpeg_command("-re", "-i", static_video_path, *options.split(), destination)
    with start_process(command, env=FFMPEG_ENVIRONMENT):
        assert_static_frames(read_first_frames(f"udp://{LOOPBACK}:{port}"))


@requires_gstreamer
def test_file_pipeline_drops_no_frames_and_its_input_is_protected(tmp_path, capfd):
    frames = make_small_sequence(30)
    path = write_video(tmp_path / "a b.mkv", frames, "-c:v mjpeg -q:v 2")
    pipeline = f'filesrc location="{path}" ! decodebin ! appsink drop=1'
    assert main([pipeline, "--box", BOX]) == 0
    rows = parse_csv_rows(capfd.readouterr().out)
    assert is_on_target(rows, frames) and float(rows[-1]["time"]) == 29 / 25
    assert main([pipeline, "--box", BOX, "-o", str(path)]) == 2


@requires_gstreamer
def test_live_pipeline_drops_frames_for_a_slow_consumer():
    pipeline = "videotestsrc is-live=true num-buffers=20 ! video/x-raw,format=BGRx,width=320,height=180 ! appsink"
    frame_count = 0
    with closing(FrameReader(open_source(pipeline))) as reader:
        for _ in filter(None, reader):
            frame_count += 1
            time.sleep(0.2)
    assert reader.dropped_count and frame_count + reader.dropped_count == 20


@requires_gstreamer
@pytest.mark.parametrize("location, expected_message", [("nosuchsrc ! queue", "nosuchsrc"), ("csi://9", "csi://9: .*")])
def test_pipeline_error_names_the_cause(location, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_first_frames(location)


@requires_gstreamer
@pytest.mark.parametrize("converter, expects_fallback", [("videoconvert", False), ("nosuchconverter", True)])
def test_hardware_decoder_path_with_software_elements(
    start_rtsp_server, monkeypatch, capfd, converter, expects_fallback
):
    monkeypatch.setattr(gstreamer, "is_jetson", lambda: True)
    monkeypatch.setattr(gstreamer, "NVMM_TO_I420", gstreamer.NVMM_TO_I420.replace("nvvidconv", converter))
    with start_rtsp_server() as server:
        assert_static_frames(read_first_frames(server.url))
    assert ("without the hardware decoder" in capfd.readouterr().err) == expects_fallback


def test_unplugged_usb_camera_is_reopened(monkeypatch):
    events = []

    class FakeVideoCapture:
        """Fails after three frames."""

        def __init__(self, device_index, api):
            events.append(device_index)
            self.images = [STATIC_IMAGE] * 3

        def read(self):
            return (True, self.images.pop()) if self.images else (False, None)

        def get(self, property_id):
            return 0

        def release(self):
            events.append("released")

    monkeypatch.setattr(usb.cv2, "VideoCapture", FakeVideoCapture)
    monkeypatch.setattr(usb.os, "access", lambda path, mode: True)
    with closing(open_source("7", reconnect_timeout=60)) as source:
        times = [frame_time for _, frame_time in islice(source.read_frames(), 5)]
    assert events[:3] == [7, "released", 7] and times == sorted(times) and times[0] == 0


@pytest.mark.parametrize("cause", ["No cameras available", "Failed to create CaptureSession"])
def test_csi_camera_error_is_reported(mock_gst_launch, cause):
    mock_gst_launch(
        "echo 'Pipeline is live and does not need PREROLL ...'\n"
        f"echo 'Error generated. /dvs/git/gst-nvarguscamera/gstnvarguscamerasrc.cpp, execute:557 {cause}' >&2\n"
        "echo 'Got EOS from element \"pipeline0\".'\n"
    )
    with pytest.raises(InputError, match=f"^csi://0: {cause}$"):
        read_first_frames("csi://0")


@pytest.mark.parametrize(
    "location, expected_display",
    [
        ("csi://0", "unset"),
        ("v4l2src ! nvvidconv", "unset"),
        ("ximagesrc ! nvvidconv", "forwarded"),
        ("filesrc location=nvidia.mp4 ! decodebin", "forwarded"),
    ],
)
def test_nvidia_elements_do_not_inherit_display(mock_gst_launch, monkeypatch, location, expected_display):
    monkeypatch.setenv("DISPLAY", "forwarded")
    mock_gst_launch('echo "ERROR: DISPLAY is ${DISPLAY-unset}"')
    with pytest.raises(InputError, match=f"DISPLAY is {expected_display}$"):
        read_first_frames(location)


def test_udp_port_is_released_when_lo_track_is_killed(static_video_path):
    port = find_free_udp_port()

    def is_port_free():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket, suppress(OSError):
            udp_socket.bind((LOOPBACK, port))
            return True
        return False

    url = f"udp://{LOOPBACK}:{port}"
    command = make_ffmpeg_command("-re", "-i", static_video_path, "-c", "copy", "-f", "mpegts", url + "?pkt_size=1316")
    with start_process([*LO_TRACK, url, "--box", BOX]) as process:
        with start_process(command, env=FFMPEG_ENVIRONMENT):
            assert process.stdout.readline()
        time.sleep(1)  # a decoder that still has frames to write would exit on the closed socket
        assert not is_port_free()
    wait_until(is_port_free, timeout=2)


@pytest.mark.parametrize("lo_track_signal", [signal.SIGTERM, signal.SIGKILL], ids=["terminated", "killed"])
def test_pipeline_gets_sigint_and_then_sigkill(mock_gst_launch, tmp_path, lo_track_signal):
    fifo_path = tmp_path / "events"
    os.mkfifo(fifo_path)
    mock_gst_launch(
        f'exec "{sys.executable}" -c "import signal, time\n'
        f"events = open('{fifo_path}', 'w', 1)\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "print('started', file=events)\n"
        "print(signal.sigwait([signal.SIGINT]).name, file=events)\n"
        "time.sleep(20)\n"
        "print('not killed', file=events)\""
    )
    with start_process([*LO_TRACK, "csi://0", "--box", BOX]) as process, open(fifo_path) as events:
        assert events.readline() == "started\n"
        process.send_signal(lo_track_signal)
        assert events.read() == "SIGINT\n"


def test_reconnection_at_another_size_keeps_the_first_coordinates():
    images = [STATIC_IMAGE, STATIC_IMAGE.repeat(2, 0).repeat(2, 1), STATIC_IMAGE[:, 40:280]]

    class FakeConnection(Source):
        is_live = True

        def read_frames(self):
            yield images.pop(0), 0.0
            raise LoTrackError("disconnected")

    with closing(ReconnectingSource("camera", FakeConnection, 60)) as source:
        _, larger, narrower = (image for image, _ in islice(source.read_frames(), 3))
    assert np.array_equal(larger, STATIC_IMAGE) and narrower.shape == STATIC_IMAGE.shape
    assert np.array_equal(narrower[:, 40:280], STATIC_IMAGE[:, 40:280]) and not narrower[:, :40].any()
