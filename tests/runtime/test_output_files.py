"""Output files: overwrite protection, numbered names and races with other processes."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest
from video_helpers import LO_TRACK, parse_csv_rows, read_video, wait_until

from lotrack import Box, InputError, LoTrackError, Result, State
from lotrack.media import Frame, SourceInfo
from lotrack.media.outputs import files, open_outputs

IMAGE = np.full((180, 320, 3), 128, np.uint8)
RESULTS = {0: Result(Box(40, 79, 40, 22), 1.0, State.TRACKING, (0.0, 0.0))}
EXISTING_CONTENT = b"existing content\n" * 10000


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def open_writers(stack, *paths, is_live=False, source_paths=(), **options):
    source = SourceInfo()
    source.is_live, source.paths = is_live, source_paths
    return open_outputs(paths, "csv", source, stack, **options)


def write_frames(writers, frame_count=3):
    for index in range(frame_count):
        for writer in writers:
            writer.write(Frame(index, index / 30, IMAGE), RESULTS)


def write_outputs(*paths, **options):
    with ExitStack() as stack:
        write_frames(open_writers(stack, *paths, **options))


def count_frames(path):
    return len(parse_csv_rows(Path(path).read_text()) if path.endswith(".csv") else read_video(path)[0])


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("content", [EXISTING_CONTENT, b""], ids=["non-empty", "empty"])
@pytest.mark.parametrize("name", ["groundtruth.txt", "DJI_0002.MP4"])
def test_existing_file_is_rejected_before_any_output_is_created(name, content):
    Path(name).write_bytes(content)
    with ExitStack() as stack:
        with pytest.raises(InputError, match=f"{name}: already exists.*--overwrite"):
            open_writers(stack, "new.csv", name)
        assert read_directory() == {name: content}


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("name", ["a.csv", "a.mp4", "a.mkv"])
def test_overwrite_replaces_the_file_on_the_first_frame(name, is_live):
    Path(name).write_bytes(EXISTING_CONTENT)
    with ExitStack() as stack:
        writers = open_writers(stack, name, overwrite=True, is_live=is_live)
        assert read_directory() == {name: EXISTING_CONTENT}
        write_frames(writers)
    assert os.listdir() == [name] and count_frames(name) == 3


@pytest.mark.parametrize("extension", [".csv", ".mp4"])
def test_live_source_takes_the_next_free_numbered_name(extension, capsys):
    name = "a" + extension
    Path(name).write_bytes(EXISTING_CONTENT)
    for number in 1, 2:
        write_outputs(name, is_live=True)
        assert capsys.readouterr().err == f"{name} already exists; writing to a-{number}{extension}\n"
        assert count_frames(f"a-{number}{extension}") == 3
    assert Path(name).read_bytes() == EXISTING_CONTENT


def test_numbered_name_skips_the_names_of_other_outputs():
    Path("a.csv").touch()
    write_outputs("a.csv", "a-1.csv", is_live=True)
    assert sorted(os.listdir()) == ["a-1.csv", "a-2.csv", "a.csv"]


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"is_live": True}], ids=str)
def test_source_and_duplicate_outputs_are_always_rejected(options):
    Path("a.mp4").write_bytes(EXISTING_CONTENT)
    with pytest.raises(InputError, match="also the source"):
        write_outputs("./a.mp4", source_paths=["a.mp4"], **options)
    for name in "a.mp4", "new.csv":
        with pytest.raises(InputError, match="same file"):
            write_outputs(name, "./" + name, **options)
    assert read_directory() == {"a.mp4": EXISTING_CONTENT}


@pytest.mark.parametrize("extension", [".csv", ".mp4"])
def test_devices_pipes_and_stdout_need_no_overwrite(extension, capfd):
    os.symlink(os.devnull, "null" + extension)
    os.mkfifo("fifo" + extension)
    Path("-").touch()
    with ThreadPoolExecutor(1) as executor:
        piped_data = executor.submit(Path("fifo" + extension).read_bytes)
        write_outputs("fifo" + extension, "null" + extension, "-")
    Path("copy" + extension).write_bytes(piped_data.result())
    assert count_frames("copy" + extension) == len(parse_csv_rows(capfd.readouterr().out)) == 3


def test_dangling_symbolic_link_creates_its_target():
    os.symlink("target.csv", "link.csv")
    write_outputs("link.csv")
    assert count_frames("target.csv") == 3
    with pytest.raises(InputError, match="already exists"):
        write_outputs("link.csv")


@pytest.mark.parametrize("is_live", [False, True])
def test_file_created_after_validation_is_not_overwritten(monkeypatch, is_live):
    real_open = os.open

    def create_then_open(path, *arguments):
        if Path(path).name in ("a.csv", "a-1.csv"):
            Path(path).write_bytes(EXISTING_CONTENT)
        return real_open(path, *arguments)

    monkeypatch.setattr(files.os, "open", create_then_open)
    if is_live:
        write_outputs("a.csv", is_live=True)
        assert Path("a-1.csv").read_bytes() == EXISTING_CONTENT and count_frames("a-2.csv") == 3
    else:
        with pytest.raises(InputError, match="already exists"):
            write_outputs("a.csv")
    assert Path("a.csv").read_bytes() == EXISTING_CONTENT


@pytest.mark.parametrize("has_frames", [False, True])
@pytest.mark.parametrize("name", ["a.csv", "a.mp4"])
def test_file_moved_onto_the_path_after_opening_is_neither_overwritten_nor_removed(name, has_frames):
    with ExitStack() as stack:
        writers = open_writers(stack, name)
        os.rename(name, "moved-" + name)
        Path(name).write_bytes(EXISTING_CONTENT)
        if has_frames:
            write_frames(writers)
    assert Path(name).read_bytes() == EXISTING_CONTENT
    assert not has_frames or count_frames("moved-" + name) == 3


def test_run_without_frames_leaves_no_new_file():
    Path("a.csv").write_bytes(EXISTING_CONTENT)
    with ExitStack() as stack:
        open_writers(stack, "a.csv", "b.mp4", is_live=True)
    assert read_directory() == {"a.csv": EXISTING_CONTENT}


def test_unannotated_video_has_no_boxes():
    write_outputs("annotated.mp4", unannotated_paths=["clean.mp4"])
    assert cv2.absdiff(read_video("annotated.mp4")[0][0], IMAGE).max() > 50
    assert cv2.absdiff(read_video("clean.mp4")[0][0], IMAGE).max() < 5


def test_closed_stdout_is_an_error_only_if_rows_are_written_to_it():
    process = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *LO_TRACK, "--demo", "-o", "-"], stderr=subprocess.PIPE)
    assert process.returncode == 2 and b"standard output is closed" in process.stderr
    os.mkdir("images")
    for index in range(3):
        cv2.imwrite(f"images/{index}.png", IMAGE)
    arguments = ["images", "--box", "40,79,40,22", "-o", "a.mp4", "-o", "a.csv"]
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *LO_TRACK, *arguments], check=True)
    assert count_frames("a.mp4") == count_frames("a.csv") == 3


def test_missing_directories_are_created():
    write_outputs("new/rows/a.csv", "new/a.mp4")
    assert count_frames("new/rows/a.csv") == count_frames("new/a.mp4") == 3


@pytest.mark.parametrize("invalid_path", ["file/b.csv", "file/directory/b.csv"])
def test_failed_start_removes_the_directories_that_it_created(invalid_path):
    Path("file").touch()
    os.mkdir("existing")
    with pytest.raises(InputError, match=f"{invalid_path}: cannot write"):
        write_outputs("existing/new/rows/a.csv", invalid_path)
    assert os.listdir("existing") == []


def test_mot_file_has_rows_only_for_tracked_frames():
    states = [State.TRACKING, State.COASTING, State.LOST, State.TRACKING]
    with ExitStack() as stack:
        (writer,) = open_writers(stack, "a.txt")
        for index, state in enumerate(states):
            writer.write(Frame(index, index / 30, IMAGE), {0: RESULTS[0]._replace(state=state)})
    assert np.loadtxt("a.txt", delimiter=",")[:, 0].tolist() == [1, 4]


@pytest.mark.parametrize("box", [Box(0, 0, 1e308, 1e308), Box(-1e12, -1e12, 2e12, 2e12)])
def test_box_beyond_the_integer_range_is_drawn(box):
    with ExitStack() as stack:
        (writer,) = open_writers(stack, "a.mp4")
        writer.write(Frame(0, 0.0, IMAGE), {0: RESULTS[0]._replace(box=box)})
    assert count_frames("a.mp4") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="requires /dev/full")
@pytest.mark.parametrize("name", ["full.csv", "full.mp4"])
def test_failed_output_of_a_live_source_stops_alone_and_is_raised_on_close(name, capsys):
    os.symlink("/dev/full", name)
    with pytest.raises(LoTrackError, match=f"{name}: .*No space"), ExitStack() as stack:
        writers = open_writers(stack, name, "a.csv", is_live=True)
        for _ in range(300):
            write_frames(writers, 1)
            wait_until(writers[0]._queue.empty)  # a camera is slower than this loop
    assert count_frames("a.csv") == 300 and capsys.readouterr().err.count("tracking continues") == 1


@pytest.mark.parametrize("target_count", [1, 200])
def test_live_source_drops_and_counts_rows_for_a_stalled_reader(target_count, capsys):
    os.mkfifo("a.csv")
    results = dict.fromkeys(range(target_count), RESULTS[0])
    frame_count = 40000 // target_count  # more than a pipe's capacity
    with open(os.open("a.csv", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe:
        with ExitStack() as stack:
            (writer,) = open_writers(stack, "a.csv", is_live=True)
            for index in range(frame_count):
                writer.write(Frame(index, index / 30, IMAGE), results)
            data = pipe.read()
            writer.write(Frame(frame_count, frame_count / 30, IMAGE), results)
        rows = parse_csv_rows((data + pipe.read()).decode())
    assert rows[-1]["frame"] == str(frame_count) and len(rows) % target_count == 0
    assert all(row["state"] == "tracking" for row in rows)
    dropped_count = (frame_count + 1) * target_count - len(rows)
    assert capsys.readouterr().err.endswith(f"dropping rows\na.csv: {dropped_count} rows dropped\n")
