"""`--record`: stream copy, encoding, segments, and failures of the disk."""

import json
import os
import re
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from video_helpers import (
    BOX,
    FFMPEG_ENVIRONMENT,
    LO_TRACK,
    LOOPBACK,
    find_free_udp_port,
    make_ffmpeg_command,
    make_small_sequence,
    read_video,
    requires_gstreamer,
    start_process,
    wait_until,
    write_video,
)

from lotrack.app.cli import main
from lotrack.media import Frame, SourceInfo, gstreamer
from lotrack.media.outputs import hardware_encoder
from lotrack.media.recording import Recorder, StorageUsage, segment_writer, storage
from lotrack.media.recording.encoder import RecordingEncoder

FRAMES = make_small_sequence(30)
TS_OPTIONS = "-c:v libx264 -preset ultrafast -pix_fmt yuv420p -g 10 -f mpegts"


class LiveSource(SourceInfo):
    is_live = True


@pytest.fixture(scope="module")
def stream_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("recording") / "stream.ts", FRAMES, TS_OPTIONS)


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    monkeypatch.setattr(segment_writer, "RETRY_INTERVAL", 0.02)
    monkeypatch.setattr(segment_writer, "SYNC_INTERVAL", 0.02)
    with closing(Recorder(str(tmp_path / "flights"), LiveSource(), None, min_free_size=1000)) as recorder:
        yield recorder


def copy_stream(recorder, path):
    with open(recorder.open_copy_pipe(), "wb") as pipe:
        pipe.write(path.read_bytes())


def list_segments(directory):
    return sorted(directory.glob("**/*.ts"), key=lambda path: path.stem)


def count_recorded_frames(directory):
    return [len(read_video(path)[0]) for path in list_segments(directory)]


def test_stream_is_copied_and_sigkill_loses_under_two_seconds(stream_path, tmp_path):
    url = f"udp://{LOOPBACK}:{find_free_udp_port()}"
    sender = make_ffmpeg_command("-re", "-stream_loop", -1, "-i", stream_path, "-c", "copy", "-f", "mpegts", url)
    command = [*LO_TRACK, url, "--box", BOX, "--record", tmp_path, "--format", "jsonl"]
    with start_process(sender, env=FFMPEG_ENVIRONMENT), start_process(command) as process:
        rows = [json.loads(process.stdout.readline())]
        while rows[-1]["time"] < 3:
            rows.append(json.loads(process.stdout.readline()))
        process.kill()
    assert 0 < time.time() - rows[-1]["utc"] < 30 and all(0 < row["latency"] < 30 for row in rows)
    (path,) = list_segments(tmp_path)
    assert re.fullmatch(r"\d{8}T\d{6}Z\.ts", path.name)
    recorded_rows = list(map(json.loads, path.with_suffix(".jsonl").read_text().splitlines()))
    assert recorded_rows[0] in rows and recorded_rows[-1]["time"] > rows[-1]["time"] - 2
    images, times = read_video(path)
    assert times[-1] - times[0] > rows[-1]["time"] - 2
    source_images = {image.tobytes() for image in read_video(stream_path)[0]}
    assert all(image.tobytes() in source_images for image in images[:-1])


def test_encoded_recording_is_unannotated_and_never_overwrites(stream_path, tmp_path, monkeypatch):
    monkeypatch.setattr(storage.time, "strftime", lambda *_: "TIME")
    for name in "TIME.ts", "TIME-1.jsonl":
        (tmp_path / name).write_text("earlier flight")
    assert main([str(stream_path), "--box", BOX, "--record", str(tmp_path)]) == 0
    assert (tmp_path / "TIME.ts").read_text() == (tmp_path / "TIME-1.jsonl").read_text() == "earlier flight"
    images, _ = read_video(tmp_path / "TIME-2.ts")
    assert len(images) == len((tmp_path / "TIME-2.jsonl").read_text().splitlines()) == len(FRAMES)
    assert np.abs(np.array(images, int) - read_video(stream_path)[0]).max() < 100  # a drawn box would differ by more


def test_segments_start_at_keyframes_and_lose_no_frame(recorder, stream_path, tmp_path, monkeypatch):
    monkeypatch.setattr(segment_writer, "SEGMENT_DURATION", 0)
    copy_stream(recorder, stream_path)
    recorder.close()
    assert count_recorded_frames(tmp_path) == [10, 10, 10]


def test_stop_and_start_commands(recorder, stream_path, tmp_path):
    recorder.stop_recording()
    copy_stream(recorder, stream_path)
    time.sleep(0.2)
    assert not recorder.is_recording and not list_segments(tmp_path)
    recorder.start_recording()
    copy_stream(recorder, stream_path)
    wait_until(lambda: recorder.is_recording)
    assert recorder.recording_duration > 0 and recorder.storage.free > 0


def test_recording_stops_before_the_disk_is_full_and_resumes(recorder, stream_path, tmp_path, monkeypatch, capsys):
    copy_stream(recorder, stream_path)
    wait_until(lambda: recorder.is_recording)
    with monkeypatch.context() as patch:
        patch.setattr(segment_writer, "measure_storage", lambda _: StorageUsage(10000, 9001, 999))
        wait_until(lambda: recorder.error == "disk full")
        copy_stream(recorder, stream_path)
        time.sleep(0.2)
        assert not recorder.is_recording and len(list_segments(tmp_path)) == 1
    wait_until(lambda: copy_stream(recorder, stream_path) or recorder.is_recording)
    recorder.close()
    messages = capsys.readouterr().err
    assert messages.count("recording stopped: disk full") == 1
    assert re.search(r"recording again\n.*: \d+ bytes dropped", messages)


def test_directory_may_be_unavailable_at_startup(stream_path, tmp_path, monkeypatch):
    monkeypatch.setattr(segment_writer, "RETRY_INTERVAL", 0.02)
    (tmp_path / "card").touch()
    with closing(Recorder(str(tmp_path / "card" / "flights"), LiveSource(), None, 1)) as recorder:
        wait_until(lambda: recorder.error == "Not a directory")
        (tmp_path / "card").unlink()
        wait_until(lambda: copy_stream(recorder, stream_path) or recorder.is_recording)


def test_stalled_disk_does_not_block_the_decoder(recorder, stream_path, monkeypatch, capsys):
    disk_ready = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: disk_ready.wait(30))
    monkeypatch.setattr(segment_writer, "MAX_QUEUE_SIZE", 2 * stream_path.stat().st_size)
    wait_until(lambda: copy_stream(recorder, stream_path) or recorder.error == "disk too slow")
    disk_ready.set()
    wait_until(lambda: not recorder.error)
    assert capsys.readouterr().err.count("disk too slow") == 1


@requires_gstreamer
@pytest.mark.parametrize("element", ["x264enc tune=zerolatency speed-preset=ultrafast", "missingencoder"])
def test_hardware_pipeline_and_its_fallback(tmp_path, monkeypatch, capsys, element):
    monkeypatch.setattr(gstreamer, "has_hardware_codecs", lambda: True)
    monkeypatch.setattr(hardware_encoder, "ENCODER_ELEMENTS", element)
    with closing(Recorder(str(tmp_path), LiveSource(), None, 1)) as recorder:
        wait_until(lambda: recorder.write(Frame(0, time.monotonic(), FRAMES[0][0]), {}) or recorder.is_recording)
    assert ("without the hardware encoder" in capsys.readouterr().err) == (element == "missingencoder")
    assert read_video(list_segments(tmp_path)[0])[0][0].shape == FRAMES[0][0].shape


def test_copy_that_delivers_no_data_is_replaced_by_encoding(recorder, monkeypatch):
    monkeypatch.setattr("lotrack.media.recording.recorder.COPY_TIMEOUT", 0.05)
    monkeypatch.setattr("lotrack.media.recording.recorder.KEYFRAME_TIMEOUT", 1000)
    with open(recorder.open_copy_pipe(), "wb"):
        wait_until(lambda: recorder.write(Frame(0, time.monotonic(), FRAMES[0][0]), {}) or recorder.is_recording)


def test_stalled_encoder_is_reported_and_does_not_block(recorder, monkeypatch):
    encoder_ready = threading.Event()
    monkeypatch.setattr("lotrack.media.recording.recorder.STALL_TIMEOUT", 0.3)
    monkeypatch.setattr(RecordingEncoder, "encode_frame", lambda *_: encoder_ready.wait(30))
    wait_until(lambda: recorder.write(Frame(0, 0.0, FRAMES[0][0]), {}) or recorder.error == "encoder stalled")
    encoder_ready.set()
    wait_until(lambda: not recorder.error)


def test_codec_that_cannot_be_copied_is_encoded(recorder, tmp_path):
    copy_stream(recorder, write_video(tmp_path / "mjpeg.bin", FRAMES[:3], "-c:v mjpeg -pix_fmt yuvj420p -f mpegts"))
    wait_until(lambda: recorder.write(Frame(0, time.monotonic(), FRAMES[0][0]), {}) or recorder.is_recording)
    recorder.close()
    assert count_recorded_frames(tmp_path)[0] > 0
