"""The `lo-track` command, from its arguments to its outputs and exit status."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from video_helpers import (
    BOX,
    H264_OPTIONS,
    LO_TRACK,
    get_row_box,
    is_on_target,
    make_small_sequence,
    parse_csv_rows,
    read_video,
    requires_gstreamer,
    run_ffmpeg,
    start_process,
    wait_until,
    write_video,
)

import lotrack
from lotrack.app.arguments import get_config_overrides, make_parser
from lotrack.app.cli import main
from lotrack.geometry import compute_iou
from lotrack.media.synthetic import BLUE, DEMO_FRAME_COUNT, draw_sprite, generate_demo_frames, render_car

SEQUENCE = make_small_sequence(30)
SUMMARY_PATTERN = r"\d+ frames, [\d.]+ fps, \d+% tracked\n"
LIVE_SOURCE = "videotestsrc is-live=true ! video/x-raw,format=BGRx,width=320,height=180"


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "clip.mp4", SEQUENCE)


@pytest.fixture(scope="module")
def long_video_path(video_path):
    path = video_path.with_name("long.mp4")
    run_ffmpeg("-stream_loop", 400, "-i", video_path, "-c", "copy", path)
    return path


@pytest.fixture
def run_lo_track(video_path, tmp_path, monkeypatch, capfd):
    """A function that runs lo-track headless in a directory with clip.mp4, and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    Path("clip.mp4").write_bytes(video_path.read_bytes())

    def run_main(*arguments):
        capfd.readouterr()
        return (main(list(map(str, arguments))), *capfd.readouterr())

    return run_main


@pytest.fixture
def get_csv_rows(run_lo_track):
    """A function that runs lo-track and returns the rows on its standard output."""
    return lambda *arguments: parse_csv_rows(run_lo_track(*arguments)[1])


@pytest.fixture
def occluded_video_path(run_lo_track):
    """5 frames with the target, then 40 black frames."""
    images = [image for image, _ in SEQUENCE[:5]]
    return write_video("occluded.mp4", images + [np.zeros_like(images[0])] * 40)


def read_working_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_version_flag_prints_the_package_version(capfd):
    with pytest.raises(SystemExit) as exit_info:
        main(["--version"])
    assert exit_info.value.code == 0 and capfd.readouterr() == (f"lo-track {lotrack.__version__}\n", "")


def test_rows_track_the_target(run_lo_track):
    status, stdout, stderr = run_lo_track("clip.mp4", "--box", BOX)
    assert status == 0 and re.fullmatch(SUMMARY_PATTERN, stderr)
    assert stdout.splitlines()[:2] == [
        "frame,time,target,x,y,w,h,confidence,state",
        "0,0.0000,0,40.00,79.00,40.00,22.00,1.000,tracking",
    ]
    rows = parse_csv_rows(stdout)
    assert [(row["frame"], float(row["time"])) for row in rows] == [(str(index), index / 25) for index in range(30)]
    assert is_on_target(rows, SEQUENCE)


@pytest.mark.parametrize("box_text", ["40 79 40 22", "40\t79\t40\t22\r", "[40.0, 79, 4e1, 22]", "\ufeff40;79;40;22"])
def test_box_accepts_common_separators_and_brackets(get_csv_rows, box_text):
    assert get_row_box(get_csv_rows("clip.mp4", "--box", box_text, "--end", 0.1)[0]) == [40, 79, 40, 22]


def test_box_accepts_negative_coordinates(get_csv_rows):
    assert get_row_box(get_csv_rows("clip.mp4", "--box", "-5,79,40,22", "--end", 0.1)[0]) == [-5, 79, 40, 22]


def test_box_refers_to_the_first_frame_of_the_time_range(get_csv_rows):
    rows = get_csv_rows("clip.mp4", "--box", "120,79,40,22", "--start", "0:00.8", "--end", 1)
    assert is_on_target(rows, SEQUENCE[20:25]) and (rows[0]["frame"], rows[0]["time"]) == ("0", "0.8000")


def test_point_selects_the_object_under_it(get_csv_rows):
    rows = get_csv_rows("clip.mp4", "--point", "64,88")
    assert compute_iou(get_row_box(rows[0]), SEQUENCE[0][1]) > 0.7 and is_on_target(rows, SEQUENCE)


def test_multiple_targets_match_single_target_runs(get_csv_rows):
    def draw_second_car(image, index):
        draw_sprite(image, render_car(BLUE), (250 - index, 40), (40, 22))

    write_video("two.mp4", make_small_sequence(15, draw=draw_second_car))
    combined_rows = get_csv_rows("two.mp4", "--box", BOX, "--point", "250,40")
    for target_id, selection in enumerate([("--box", BOX), ("--point", "250,40")]):
        expected_rows = [{**row, "target": str(target_id)} for row in get_csv_rows("two.mp4", *selection)]
        assert combined_rows[target_id::2] == expected_rows


def test_text_formats_agree_and_omit_the_box_of_a_lost_target(run_lo_track, occluded_video_path):
    output_arguments = ["-o", "a.CSV", "-o", "a.txt", "-o", "-", "--format", "jsonl"]
    _, stdout, _ = run_lo_track(occluded_video_path, "--box", BOX, *output_arguments)
    csv_rows = parse_csv_rows(Path("a.CSV").read_text())
    json_rows = [json.loads(line) for line in stdout.splitlines()]
    assert csv_rows[-1]["state"] == "lost"
    assert [csv_rows[-1][key] for key in "xywh"] == [""] * 4 and json_rows[-1]["x"] is None
    assert [row["state"] for row in csv_rows] == [row["state"] for row in json_rows]
    box_rows = [row for row in csv_rows if row["state"] != "lost"]
    assert [get_row_box(row) for row in box_rows] == [get_row_box(row) for row in json_rows if row["state"] != "lost"]
    tracking_rows = [row for row in csv_rows if row["state"] == "tracking"]
    assert len(tracking_rows) < len(box_rows)
    expected_mot_rows = [
        [int(row["frame"]) + 1, 1, *get_row_box(row), float(row["confidence"]), -1, -1, -1] for row in tracking_rows
    ]
    assert np.loadtxt("a.txt", delimiter=",").tolist() == expected_mot_rows


def test_set_overrides_the_tracking_config(get_csv_rows, occluded_video_path):
    def count_coasting_rows(*overrides):
        arguments = [argument for override in overrides for argument in ("--set", override)]
        return sum(row["state"] == "coasting" for row in get_csv_rows(occluded_video_path, "--box", BOX, *arguments))

    assert count_coasting_rows("max_coasting_frames=20", "max_skipped_frames=0") == 20
    assert count_coasting_rows("max_coasting_frames=20", "max_skipped_frames=0", "max_coasting_frames=2") == 2


def test_lost_timeout_ends_the_search(get_csv_rows):
    images = [image for image, _ in SEQUENCE]
    path = write_video("returning.mp4", images[:5] + [np.zeros_like(images[0])] * 20 + images[5:])
    assert get_csv_rows(path, "--box", BOX)[-1]["state"] == "tracking"
    assert get_csv_rows(path, "--box", BOX, "--lost-timeout", "0.1")[-1]["state"] == "lost"


@pytest.mark.parametrize(
    "arguments, expected_timeout",
    [
        ("", None),
        ("--mavlink udpin:127.0.0.1:14540", 30),
        ("--mavlink udpin:127.0.0.1:14540 --set lost_timeout=5", 5),
        ("--mavlink udpin:127.0.0.1:14540 --lost-timeout 0", 0),
    ],
)
def test_lost_timeout_is_enabled_by_default_only_with_mavlink(arguments, expected_timeout):
    args = make_parser().parse_args(["video.mp4", *arguments.split()])
    assert get_config_overrides(args).get("lost_timeout") == expected_timeout


@pytest.mark.parametrize("filename", ["out.mp4", "out.mkv", "out.webm"])
def test_annotated_video_supports_variable_frame_rate_and_odd_sizes(run_lo_track, filename):
    options = "-c:v ffv1 -vf crop=319:179:0:0,settb=1/1000,setpts=N*N*3+N*20 -enc_time_base 1/1000"
    source_path = write_video("variable.mkv", SEQUENCE[:12], options)
    assert run_lo_track(source_path, "--box", BOX, "-o", filename)[:2] == (0, "")
    images, times = read_video(filename)
    assert times == pytest.approx(read_video(source_path)[1], abs=0.002)
    difference = cv2.absdiff(images[0], SEQUENCE[0][0])
    assert difference[100:102, 45:75].mean() > 30 and difference[120:].mean() < 5


def test_16_bit_thermal_video_is_tracked_and_contrast_stretched(get_csv_rows):
    images = [image[..., 2].astype(np.uint16) + 7000 for image, _ in SEQUENCE]
    write_video("ir.mkv", images, "-c:v ffv1", "gray16le")
    assert is_on_target(get_csv_rows("ir.mkv", "--box", BOX, "-o", "-", "-o", "ir.mp4"), SEQUENCE)
    assert read_video("ir.mp4")[0][0][120:].std() > 5


def test_demo_replaces_its_annotated_video_and_its_clean_clip(run_lo_track):
    filenames = "lo-track-demo.mp4", "lo-track-demo-clean.mp4"
    for filename in filenames:
        Path(filename).write_bytes(bytes(20_000_000))
    status, _, stderr = run_lo_track("--demo")
    assert status == 0 and int(re.search(r"(\d+)% tracked", stderr).group(1)) > 70
    expected_image, box, _ = next(generate_demo_frames())
    left, top, width, _ = map(round, box)
    edge_errors = []
    for filename in filenames:
        images, _ = read_video(filename)
        assert filename in stderr and len(images) == DEMO_FRAME_COUNT and Path(filename).stat().st_size < 20_000_000
        edge_errors.append(cv2.absdiff(images[0], expected_image)[top, left : left + width].mean())
    assert edge_errors[0] > 30 and edge_errors[1] < 10  # only the annotated video has a box


@pytest.mark.parametrize(
    "arguments",
    [
        f"clip.mp4 --box {BOX} -o labels.csv",
        f"clip.mp4 --box {BOX} -o new.csv -o footage.mp4 -o new.mp4",
        f"clip.mp4 --box {BOX} -o link.csv",
        f"clip.mp4 --box {BOX} -o empty.csv",
        f"clip.mp4 --box {BOX} -o lo-track-demo.mp4",
        "--demo -o footage.mp4",
    ],
)
def test_existing_output_is_refused_without_overwrite(run_lo_track, arguments):
    for filename in ("labels.csv", "footage.mp4", "lo-track-demo.mp4"):
        Path(filename).write_text("existing data")
    Path("empty.csv").touch()
    os.symlink("labels.csv", "link.csv")
    expected_files = read_working_directory()
    status, stdout, stderr = run_lo_track(*arguments.split())
    assert (status, stdout) == (2, "") and re.fullmatch(r"lo-track: \S+: already exists.*--overwrite.*\n", stderr)
    assert read_working_directory() == expected_files


def test_overwrite_replaces_existing_outputs(run_lo_track):
    Path("a.csv").write_text("previous results\n" * 1000)
    Path("a.mp4").write_bytes(bytes(5_000_000))
    assert run_lo_track("clip.mp4", "--box", BOX, "-o", "a.csv", "-o", "a.mp4", "--overwrite")[0] == 0
    assert is_on_target(parse_csv_rows(Path("a.csv").read_text()), SEQUENCE)
    assert len(read_video("a.mp4")[0]) == len(SEQUENCE)
    assert set(read_working_directory()) == {"clip.mp4", "a.csv", "a.mp4"}


@requires_gstreamer
@pytest.mark.parametrize(
    "flags, output_name, expected_messages",
    [([], "a-2.csv", ["a.csv already exists; writing to a-2.csv"]), (["--overwrite"], "a.csv", [])],
    ids=["default", "overwrite"],
)
def test_live_source_uses_the_next_free_name_unless_overwriting(tmp_path, flags, output_name, expected_messages):
    existing_files = {"a.csv": "first flight", "a-1.csv": "second flight"}
    for filename, text in existing_files.items():
        (tmp_path / filename).write_text(text)
    output_path = tmp_path / output_name
    with start_process([*LO_TRACK, LIVE_SOURCE, "--box", BOX, "-o", "a.csv", *flags], cwd=str(tmp_path)) as process:
        wait_until(lambda: output_path.exists() and output_path.read_text().count("\n") > 2)
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
        assert process.stderr.read().splitlines()[:-1] == expected_messages  # the last line is the summary
    actual_files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert actual_files == {**existing_files, output_name: output_path.read_text()}
    assert get_row_box(parse_csv_rows(actual_files[output_name])[0]) == [40, 79, 40, 22]


@pytest.mark.parametrize(
    "arguments, expected_pattern",
    [
        ("", "SOURCE"),
        ("missing.mp4 --box 1,1,9,9", "missing.mp4: no such file"),
        ("hello!.mp4 --box 1,1,9,9", "no such file"),
        ("empty.mp4 --box 1,1,9,9", "empty.mp4: no readable video"),
        ("old.csv --box 1,1,9,9 -o new.csv", "old.csv"),
        (". --box 1,1,9,9", "no images"),
        ("clip.mp4", "no target"),
        ("clip.mp4 --box 1,2,3", "X,Y,W,H"),
        ("clip.mp4 --box 1,1,0,0", "1,1,0,0.*320x180"),
        ("clip.mp4 --box nan,1,9,9", "nan,1,9,9.*320x180"),
        ("clip.mp4 --box 1,1,9,9 --box 900,1,9,9", "900,1,9,9.*320x180"),
        ("clip.mp4 --point 320,5", "320,5.*320x180"),
        ("clip.mp4 --box 1,1,9,9 --start 60", "duration is 1.2 s"),
        ("clip.mp4 --box 1,1,9,9 --start 1 --end 1", "before --end"),
        ("clip.mp4 --box 1,1,9,9 --fps 10", "image directories"),
        ("clip.mp4 --box 1,1,9,9 --model .", "manifest"),
        ("clip.mp4 --box 1,1,9,9 --listen 127.0.0.1:99999", "--listen"),
        ("clip.mp4 --box 1,1,9,9 --set min_hits", "KEY=VALUE"),
        ("clip.mp4 --box 1,1,9,9 --set min_hits=many", "min_hits.*many"),
        ("clip.mp4 --box 1,1,9,9 --set min_hits=-1", "min_hits.*-1"),
        ("clip.mp4 --box 1,1,9,9 --set min_hit=1", "unknown key 'min_hit'"),
        ("clip.mp4 --box 1,1,9,9 -o out.xlsx", r"\.csv"),
        ("clip.mp4 --box 1,1,9,9 -o clip.mp4/out.mp4", "cannot write"),
        ("clip.mp4 --box 1,1,9,9 -o ./clip.mp4", "destroy"),
        ("clip.mp4 --box 1,1,9,9 -o symlink.csv", "destroy"),
        ("clip.mp4 --box 1,1,9,9 -o hardlink.mp4", "destroy"),
        ("clip.mp4 --box 1,1,9,9 -o new.csv -o ./new.csv", "same file"),
        ("999 --box 1,1,9,9", "camera 999"),
        ("udp://127.0.0.1 --box 1,1,9,9", "udp://HOST:PORT"),
        ("--demo --end 1", "do not apply to --demo"),
        ("--check --set min_hits=1", "does not apply to --check"),
    ],
)
def test_invalid_input_prints_one_line_and_modifies_no_file(run_lo_track, arguments, expected_pattern):
    Path("empty.mp4").touch()
    Path("old.csv").write_text("previous results")
    os.symlink("clip.mp4", "symlink.csv")
    os.link("clip.mp4", "hardlink.mp4")
    expected_files = read_working_directory()
    status, stdout, stderr = run_lo_track(*arguments.split(), "-o", "old.csv", "-o", "new.mp4", "--overwrite")
    assert (status, stdout) == (2, "") and re.fullmatch(f"lo-track: .*{expected_pattern}.*\n", stderr)
    assert read_working_directory() == expected_files


@pytest.mark.parametrize("corruption", ["truncated", "zeroed"])
@pytest.mark.parametrize(
    "filename, options",
    [
        ("a.mp4", H264_OPTIONS + " -movflags faststart"),
        ("a.mkv", H264_OPTIONS),
        ("a.ts", H264_OPTIONS),
        ("a.avi", "-c:v mpeg4 -q:v 2 -g 10"),
    ],
)
def test_corrupt_video_fails_after_writing_the_earlier_rows(run_lo_track, filename, options, corruption):
    data = write_video(Path(filename), SEQUENCE, options).read_bytes()
    offset = len(data) * 3 // 4
    tail = bytes(3000) + data[offset + 3000 :] if corruption == "zeroed" else b""
    Path(filename).write_bytes(data[:offset] + tail)
    status, stdout, stderr = run_lo_track(filename, "--box", BOX)
    assert status == 1 and re.fullmatch(SUMMARY_PATTERN + f"lo-track: {filename}: damaged or truncated.*\n", stderr)
    assert is_on_target(parse_csv_rows(stdout)[:15], SEQUENCE[:15])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE])
def test_signal_leaves_complete_rows_and_a_playable_video(long_video_path, tmp_path, signal_number):
    command = [*LO_TRACK, long_video_path, "--box", BOX, "-o", "-", "-o", tmp_path / "a.csv", "-o", tmp_path / "a.mp4"]
    with start_process(command, start_new_session=True) as process:
        for _ in range(20):
            process.stdout.readline()
        if signal_number == signal.SIGPIPE:
            process.stdout.close()
        else:
            os.killpg(process.pid, signal_number)  # a terminal signals the whole process group
        assert process.wait(30) == 128 + signal_number and re.fullmatch(SUMMARY_PATTERN, process.stderr.read())
    rows = parse_csv_rows((tmp_path / "a.csv").read_text())
    assert len(read_video(tmp_path / "a.mp4")[1]) == len(rows) >= 18
    assert rows[-1]["state"] in ("tracking", "coasting", "lost")


@pytest.mark.parametrize("filename, max_file_size", [("a.csv", 1000), ("a.mp4", 100_000)])
def test_full_disk_leaves_complete_rows_and_a_playable_video(long_video_path, tmp_path, filename, max_file_size):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

    path = tmp_path / filename
    with start_process([*LO_TRACK, long_video_path, "--box", BOX, "-o", path], preexec_fn=limit_file_size) as process:
        assert process.wait(60) == 1
        assert re.fullmatch(SUMMARY_PATTERN + f"lo-track: .*{filename}: .*\n", process.stderr.read())
    if filename == "a.csv":
        assert path.read_text().endswith("tracking\n")
    else:
        assert len(read_video(path)[1]) > 10


def test_rows_are_not_buffered(long_video_path):
    with start_process([*LO_TRACK, long_video_path, "--box", BOX, "--pace"]) as process:
        chunks = [os.read(process.stdout.fileno(), 1 << 16) for _ in range(3)]
    assert all(chunk.endswith(b"\n") and len(chunk) < 4096 for chunk in chunks)


def test_pace_plays_a_file_in_real_time(run_lo_track):
    start_time = time.monotonic()
    assert run_lo_track("clip.mp4", "--box", BOX, "--pace")[0] == 0 and time.monotonic() - start_time > 29 / 25


def test_terminal_shows_a_progress_bar(video_path, tmp_path):
    controller_fd, terminal_fd = pty.openpty()
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=terminal_fd, check=True)
    command = [*LO_TRACK, str(video_path), "--box", BOX, "-o", str(tmp_path / "a.csv")]
    subprocess.run(command, stderr=terminal_fd, check=True)
    os.close(terminal_fd)
    terminal_output = b""
    with open(controller_fd, "rb", 0) as file, suppress(OSError):
        for chunk in iter(lambda: file.read(4096), b""):
            terminal_output += chunk
    assert b"/30 " in terminal_output and terminal_output.endswith(b"% tracked\r\n")


def test_basic_run_imports_no_optional_modules_and_uses_constant_memory(long_video_path):
    script = (
        "import resource, sys; from lotrack.app.cli import main\n"
        "for end in '4', '40':\n"
        f"    assert main([sys.argv[1], '--box', '{BOX}', '--end', end, '-o', sys.argv[1] + end + '.csv']) == 0\n"
        "    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)\n"
        "print(*{'tornado', 'tqdm', 'PIL', 'torch', 'onnx'} & set(sys.modules))"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script, str(long_video_path)])
    short_run_rss, long_run_rss, *imported_modules = stdout.split()
    assert not imported_modules and int(long_run_rss) < 1.15 * int(short_run_rss)
