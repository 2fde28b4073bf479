"""Test helpers that encode synthetic sequences as video files, and run `lo-track` and other processes."""

import csv
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest
from sequences import make_sequence

from lotrack.geometry import compute_iou
from lotrack.media import ffmpeg
from lotrack.media.sources import TimeRange, open_source
from lotrack.system import GST_LAUNCH

LO_TRACK = [sys.executable, "-m", "lotrack"]
LOOPBACK = "127.0.0.1"
FRAME_SIZE = (320, 180)  # width, height
BOX = "40,79,40,22"  # the car on the first frame of make_small_sequence
H264_OPTIONS = "-c:v libx264 -preset ultrafast -pix_fmt yuv420p -g 10"
FFMPEG_ENVIRONMENT = {**os.environ, **ffmpeg.ENVIRONMENT}

requires_gstreamer = pytest.mark.skipif(not shutil.which(GST_LAUNCH), reason="requires gstreamer1.0-tools")


def get_car_center(index):
    """The car moves horizontally at 4 pixels per frame, and reverses every 50 frames."""
    return 60 + 4 * abs((index + 50) % 100 - 50), 90


def make_small_sequence(frame_count=30, **options):
    """Return a list of (image, box) of FRAME_SIZE. `options` are those of `make_sequence`."""
    defaults = {"path": get_car_center, "size": (40, 22), "frame_size": FRAME_SIZE}
    return list(make_sequence(frame_count, **{**defaults, **options}))


def make_ffmpeg_command(*arguments):
    return [ffmpeg.find_binary().path, "-v", "error", "-y", *map(str, arguments)]


def run_ffmpeg(*arguments, **run_options):
    subprocess.run(make_ffmpeg_command(*arguments), check=True, env=FFMPEG_ENVIRONMENT, **run_options)


def write_video(path, frames, options=H264_OPTIONS, pixel_format="bgr24", frame_rate=25):
    """Encode images, or (image, box) pairs, with FFmpeg's output `options`. Returns `path`."""
    images = [frame[0] if isinstance(frame, tuple) else frame for frame in frames]
    height, width = images[0].shape[:2]
    input_options = ["-f", "rawvideo", "-pix_fmt", pixel_format, "-s", f"{width}x{height}", "-r", frame_rate, "-i", "-"]
    output_options = [*ffmpeg.find_binary().timestamp_options[:2], *options.split(), f"file:{path}"]
    run_ffmpeg(*input_options, *output_options, input=b"".join(image.tobytes() for image in images))
    return path


def read_video(path, start=0.0, end=float("inf")):
    """Return (images, times) of a video file or an image directory."""
    with closing(open_source(str(path), TimeRange(start, end))) as source:
        return tuple(zip(*source.read_frames()))


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def get_row_box(row):
    return [float(row[key]) for key in "xywh"]


def is_on_target(rows, frames):
    """Return True if each (image, box) in `frames` has a row whose IoU with the box exceeds 0.4."""
    return len(rows) == len(frames) and all(
        compute_iou(get_row_box(row), box) > 0.4 for row, (_, box) in zip(rows, frames)
    )


@contextmanager
def start_process(command, **popen_options):
    """Yield a process with text pipes, and kill it on exit."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), universal_newlines=True, **{**pipes, **popen_options}) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_viewer(*arguments):
    """Yield a `lo-track --show` process, with the attributes `page_url` and `websocket_url`."""
    with start_process([*LO_TRACK, *arguments, "--show"]) as process:
        process.page_url = re.search(r"http://\S+", process.stderr.readline()).group()
        process.websocket_url = process.page_url.replace("http", "ws") + "websocket"
        yield process


def bind_udp_socket():
    """Return a UDP socket that is bound to an ephemeral loopback port."""
    udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp_socket.bind((LOOPBACK, 0))
    return udp_socket


def find_free_udp_port():
    with bind_udp_socket() as udp_socket:
        return udp_socket.getsockname()[1]


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(0.02)
