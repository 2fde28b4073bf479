"""The RTP stream, received and decoded with GStreamer, as QGroundControl does."""

import itertools
import struct
import subprocess
import threading
import time
from contextlib import closing, contextmanager

import cv2
import numpy as np
import pytest
from ground_station import render_scene
from video_helpers import (
    FRAME_SIZE,
    LO_TRACK,
    LOOPBACK,
    bind_udp_socket,
    find_free_udp_port,
    requires_gstreamer,
    start_process,
    wait_until,
)

from lotrack.media import Frame, SourceInfo, gstreamer
from lotrack.media.outputs import hardware_encoder
from lotrack.media.outputs.annotate import STATE_COLORS
from lotrack.media.outputs.rtp import PACKET_SIZE, RtpWriter
from lotrack.result import Box, Result, State
from lotrack.system import GST_LAUNCH

X264_ELEMENT = "x264enc tune=zerolatency speed-preset=ultrafast key-int-max={keyframe_interval}"
RTP_MARKER_BIT = 0x80  # set on the last packet of a frame
RTP_PAYLOAD_TYPE = 96


def receive_image(port, size=FRAME_SIZE):
    """Join the stream now, and return the first decoded image."""
    pipeline = (
        f"udpsrc address={LOOPBACK} port={port} caps=application/x-rtp,media=video,clock-rate=90000,encoding-name=H264 "
        "! rtph264depay ! h264parse ! avdec_h264 max-threads=1 ! videoconvert ! video/x-raw,format=BGR "
        "! fdsink sync=false"
    )
    width, height = size
    with subprocess.Popen(["timeout", "30", GST_LAUNCH, "-q", *pipeline.split()], stdout=subprocess.PIPE) as client:
        pixels = client.stdout.read(3 * width * height)
        client.terminate()
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


def assert_similar(actual, expected):
    assert np.abs(np.subtract(actual, expected, dtype=float)).mean() < 12


def open_writer(port):
    return RtpWriter(f"udp://{LOOPBACK}:{port}", 2000000, SourceInfo())


@contextmanager
def start_streaming(port, image, results, frame_interval=1 / 30):
    """Yield an `RtpWriter` to which a background thread writes `image` repeatedly."""
    writer, stop_event = open_writer(port), threading.Event()

    def write_frames():
        for index in itertools.takewhile(lambda _: not stop_event.wait(frame_interval), itertools.count()):
            writer.write(Frame(index, time.monotonic(), image), results)

    threading.Thread(target=write_frames).start()
    try:
        yield writer
    finally:
        stop_event.set()
        writer.close()


def mock_jetson(monkeypatch, encoder_elements):
    monkeypatch.setattr(gstreamer, "is_jetson", lambda: True)
    monkeypatch.setattr(hardware_encoder, "ENCODER_ELEMENTS", encoder_elements)


@pytest.fixture
def receiver():
    with bind_udp_socket() as udp_socket:
        udp_socket.settimeout(30)
        yield udp_socket


@requires_gstreamer
def test_late_client_receives_the_annotated_image(video_path, receiver):
    port = receiver.getsockname()[1]
    with start_process([*LO_TRACK, video_path, "--box", "60,49,40,22", "--stream", f"udp://{LOOPBACK}:{port}"]):
        receiver.settimeout(60)
        assert all(len(receiver.recv(2000)) <= PACKET_SIZE for _ in range(30))
        receiver.close()
        image = receive_image(port)
    assert_similar(image, render_scene())
    assert (np.abs(image[40:80, 50:110] - np.array(STATE_COLORS[State.TRACKING])).max(2) < 40).sum() > 100


@requires_gstreamer
def test_large_odd_sized_grayscale_frames_are_scaled_with_their_boxes():
    port = find_free_udp_port()
    results = {0: Result(Box(2000, 400, 400, 400), 1, State.TRACKING, (0, 0))}
    with start_streaming(port, np.full((1001, 2561), 128, np.uint8), results, frame_interval=0.05):
        image = receive_image(port, (1280, 500))
    assert_similar(image[:, :900], 128)
    assert image[300, 999:1001, 1].max() > 180


@requires_gstreamer
@pytest.mark.parametrize("encoder_elements, expects_fallback", [(X264_ELEMENT, False), ("nosuchencoder", True)])
def test_hardware_encoder_path_with_a_software_element(monkeypatch, capfd, encoder_elements, expects_fallback):
    mock_jetson(monkeypatch, encoder_elements)
    port = find_free_udp_port()
    with start_streaming(port, cv2.resize(render_scene(), (322, 181)), {}):
        assert_similar(receive_image(port), render_scene())
    assert ("without the hardware encoder" in capfd.readouterr().err) == expects_fallback


@pytest.mark.parametrize("is_jetson", [False, pytest.param(True, marks=requires_gstreamer)])
def test_rtp_timestamps_follow_real_time_when_frames_are_dropped(monkeypatch, receiver, is_jetson):
    if is_jetson:
        mock_jetson(monkeypatch, X264_ELEMENT)
    timestamps = []
    with start_streaming(receiver.getsockname()[1], render_scene(), {}, frame_interval=0.1):
        while len(timestamps) < 16:
            marker_and_type, timestamp = struct.unpack_from(">xB2xI", receiver.recv(2000))
            if marker_and_type == RTP_MARKER_BIT | RTP_PAYLOAD_TYPE:
                timestamps.append(timestamp)
    assert 0.08 < np.median(np.diff(timestamps[-9:])) / 90000 < 0.15


def test_each_frame_is_sent_before_the_next_is_written(receiver):
    with closing(open_writer(receiver.getsockname()[1])) as writer:
        for index in range(5):
            writer.write(Frame(index, index / 30, render_scene()), {})
            while not receiver.recv(2000)[1] & RTP_MARKER_BIT:
                pass


def test_failed_encoder_is_restarted(receiver, capfd):
    def receive_ssrc():
        return receiver.recv(12)[8:]

    with start_streaming(receiver.getsockname()[1], render_scene(), {}) as writer:
        first_ssrc = receive_ssrc()
        writer._encoder._process.kill()
        wait_until(lambda: receive_ssrc() != first_ssrc)
    assert capfd.readouterr().err.count("restarting the encoder") == 1
