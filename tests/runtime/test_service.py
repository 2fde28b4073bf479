"""The onboard service: failing outputs and logs, an absent camera, the watchdog, passwords and the systemd unit."""

import math
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from video_helpers import make_small_sequence, parse_csv_rows, read_video, start_process, wait_until

from lotrack import Box, InputError, LoTrackError, Result, State
from lotrack.app.arguments import make_parser
from lotrack.app.credentials import PASSWORD_VARIABLE, add_password
from lotrack.app.pipeline import Pipeline
from lotrack.app.signals import SignalHandler
from lotrack.media import Frame, SourceInfo
from lotrack.media.outputs import Output, isolation, open_outputs, text
from lotrack.media.outputs.encoder import FfmpegEncoder
from lotrack.media.sources import FrameReader, Source, reconnect
from lotrack.tracker import MultiTracker

JETSON_DIRECTORY = Path(__file__).parents[2] / "jetson"
IMAGE, _ = make_small_sequence(1)[0]
RESULTS = {0: Result(Box(40, 79, 40, 22), 1.0, State.TRACKING, (0.0, 0.0))}
HANGING_LOOP_SCRIPT = """
import time, types
from lotrack.app import watchdog
watchdog.HANG_TIMEOUT = 0.3
pipeline = types.SimpleNamespace(iteration_count=0, source=types.SimpleNamespace(is_live=True))
watchdog.LoopWatchdog(pipeline)
time.sleep(30)
"""


class LiveSource(SourceInfo):
    is_live = True


def write_frame(writer):
    writer.write(Frame(0, 0.0, IMAGE), RESULTS)


def test_stalled_output_does_not_block_and_counts_its_dropped_frames(capsys):
    is_writing, disk_ready = threading.Event(), threading.Event()

    class StalledOutput(Output):
        max_queued_frames = 2

        def write(self, frame, results):
            is_writing.set()
            disk_ready.wait(30)

    with closing(isolation.IsolatedOutput("a.csv", StalledOutput(), LiveSource())) as writer:
        for _ in range(10):
            write_frame(writer)
            is_writing.wait(30)
        disk_ready.set()
    assert capsys.readouterr().err == "a.csv: writing is not keeping up; dropping frames\na.csv: 7 frames dropped\n"


def test_unread_video_pipe_blocks_neither_tracking_nor_shutdown(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "CLOSE_TIMEOUT", 0.2)
    path = str(tmp_path / "a.mkv")
    os.mkfifo(path)
    with ExitStack() as pipe_stack:
        pipe_stack.callback(os.close, os.open(path, os.O_RDWR))
        filler = pipe_stack.enter_context(open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", 0))
        wait_until(lambda: not filler.write(bytes(1 << 16)))
        with pytest.raises(LoTrackError, match="timed out"), ExitStack() as stack:
            (writer,) = open_outputs([path], "csv", LiveSource(), stack)
            for _ in range(200):
                write_frame(writer)


def test_failed_rows_are_retried_with_one_message(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(isolation, "RETRY_INTERVAL", 0.01)
    path, failures, write_or_roll_back = tmp_path / "a.csv", [OSError(28, "No space")] * 3, text.write_or_roll_back

    def fail_three_times(*arguments):
        if failures:
            raise failures.pop()
        write_or_roll_back(*arguments)

    monkeypatch.setattr(text, "write_or_roll_back", fail_three_times)
    with pytest.raises(LoTrackError, match="No space"), ExitStack() as stack:
        (writer,) = open_outputs([str(path)], "csv", LiveSource(), stack)
        wait_until(lambda: write_frame(writer) or len(parse_csv_rows(path.read_text())) > 3)
    assert parse_csv_rows(path.read_text())[0]["state"] == "tracking"
    assert capsys.readouterr().err.count("tracking continues") == 1


def test_failed_video_continues_in_a_new_file(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "RETRY_INTERVAL", 0.01)
    first_path, second_path = tmp_path / "a.mp4", tmp_path / "a-1.mp4"
    write_image, frame_counts = FfmpegEncoder.write, []

    def fail_on_fourth_frame(encoder, image, time):
        frame_counts.append(len(frame_counts))
        if len(frame_counts) == 4:
            raise LoTrackError("a.mp4: Input/output error")
        write_image(encoder, image, len(frame_counts) / 30)

    monkeypatch.setattr(FfmpegEncoder, "write", fail_on_fourth_frame)
    with pytest.raises(LoTrackError, match="Input/output"), ExitStack() as stack:
        (writer,) = open_outputs([str(first_path)], "csv", LiveSource(), stack)
        wait_until(lambda: write_frame(writer) or len(frame_counts) > 12)
    assert len(read_video(first_path)[0]) >= 3 and len(read_video(second_path)[0]) >= 3


@pytest.mark.parametrize("ignore_broken_pipe", [False, True])
def test_reader_that_exits_ends_the_run_only_if_it_is_not_a_service(tmp_path, ignore_broken_pipe):
    path = str(tmp_path / "a.csv")
    os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(LoTrackError if ignore_broken_pipe else BrokenPipeError), ExitStack() as stack:
        (writer,) = open_outputs([path], "csv", LiveSource(), stack, ignore_broken_pipe=ignore_broken_pipe)
        os.close(reader)
        write_frame(writer)
        assert ignore_broken_pipe


def test_unread_log_drops_and_counts_messages():
    script = (
        "from lotrack.console import *\n"
        "with print_in_background():\n"
        "    for _ in range(1000): print_message('- ' * 500)\n"
        "    print(flush=True); input()"
    )
    with start_process([sys.executable, "-c", script], stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "\n"
        messages = process.communicate("\n", timeout=30)[1]
    assert sum(map(int, re.findall(r"(\d+) messages dropped", messages))) + messages.count("- \n") == 1000


def test_stopped_terminal_does_not_block_the_progress_bar():
    script = (
        "import termios, types; from lotrack.media.outputs.progress import ProgressBar; "
        "termios.tcflow(2, termios.TCOOFF); "
        "ProgressBar(types.SimpleNamespace(is_live=True, frame_count=None)).write(None, {})"
    )
    controller, terminal = os.openpty()
    with open(controller), open(terminal), start_process([sys.executable, "-c", script], stderr=terminal) as process:
        assert process.wait(20) == 0


def test_dead_thread_ends_the_process():
    script = "import time, lotrack.console as console; console.start_thread(lambda: 1 / 0, 'link'); time.sleep(30)"
    with start_process([sys.executable, "-c", script]) as process:
        assert process.wait(20) == 1 and "the link thread failed" in process.stderr.read()


def test_hung_loop_stops_the_watchdog_notifications_and_ends_the_process():
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(os.path.join(directory, "notify"))
        environment = {**os.environ, "NOTIFY_SOCKET": systemd.getsockname()}
        with start_process([sys.executable, "-c", HANGING_LOOP_SCRIPT], env=environment) as process:
            assert process.wait(20) == 1 and "the tracking loop has not run" in process.stderr.read()
        systemd.setblocking(False)
        assert [systemd.recv(64), systemd.recv(64)] == [b"READY=1", b"WATCHDOG=1"]
        with pytest.raises(BlockingIOError):
            systemd.recv(64)


def test_absent_camera_is_awaited_and_commands_are_answered(monkeypatch, capsys):
    monkeypatch.setattr(reconnect, "RETRY_INTERVAL", 0.01)
    attempts, faults = [], []

    class LateCamera(Source):
        is_live = True

        def read_frames(self):
            attempts.append(self)
            if not (future.done() and len(attempts) > 3):
                raise InputError("camera: not found")
            yield IMAGE, 0.0

    source = reconnect.ReconnectingSource("camera", LateCamera, math.inf)
    with MultiTracker() as tracker, closing(FrameReader(source)) as reader:
        pipeline = Pipeline(tracker, reader, [])
        pipeline.submit_command(lambda: faults.append(pipeline.get_faults()))
        future = pipeline.submit_command(lambda: pipeline.select_delayed_target(RESULTS[0].box, 0.0))
        pipeline.run([RESULTS[0].box], SignalHandler())
    assert faults == [{"camera": "No camera"}] and isinstance(future.exception(), InputError)
    assert re.search(r"^1 frame, .* \d+ ms latency, 0 dropped$", pipeline.format_summary())
    assert capsys.readouterr().err == "camera: not found; waiting for the camera\n"


def test_password_comes_from_the_environment_or_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "a@b%20")
    assert add_password("rtsp://me@localhost/a", None) == "rtsp://me:a%40b%2520@localhost/a"
    assert PASSWORD_VARIABLE not in os.environ
    path = tmp_path / "password"
    with pytest.raises(InputError, match="No such file"):
        add_password("rtsp://me@localhost/a", str(path))
    path.write_bytes(b"secret\r\n")
    assert add_password("rtsp://me@localhost/a", str(path)) == "rtsp://me:secret@localhost/a"
    for location in "rtsp://localhost/a", "rtsp://me:typed@localhost/a", "a.mp4":
        with pytest.raises(InputError, match="rtsp://USER@HOST"):
            add_password(location, str(path))


def test_settings_file_and_unit_give_valid_arguments():
    settings = dict(re.findall(r"^(\w+)=(.*)", (JETSON_DIRECTORY / "lo-track.env").read_text(), re.MULTILINE))
    command = re.search(r"^ExecStart=(.*)", (JETSON_DIRECTORY / "lo-track.service").read_text(), re.MULTILINE).group(1)
    arguments = shlex.split(re.sub(r"\$\{?(\w+)\}?", lambda match: settings[match.group(1)], command))
    args = make_parser().parse_args(arguments[2:])
    assert args.reconnect == math.inf and args.record and args.mavlink


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="requires systemd")
def test_unit_passes_systemd_analyze():
    command = ["systemd-analyze", "verify", str(JETSON_DIRECTORY / "lo-track.service")]
    assert b"lo-track" not in subprocess.check_output(command, stderr=subprocess.STDOUT)
