"""Small synthetic datasets in the published layouts, and functions that run lo-bench on them."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from lotrack.media.synthetic import RED, draw_sprite, render_car, render_terrain
from lotrack_bench.cli import main

BACKGROUND = render_terrain(320, 180, seed=1)


def render_frames(frame_count, absent_indices=()):
    """Return the frames of a moving car and their ground truth."""
    images, ground_truth = [], np.full((frame_count, 4), np.nan)
    for index in range(frame_count):
        images.append(BACKGROUND.copy())
        if index not in absent_indices:
            ground_truth[index] = draw_sprite(images[-1], render_car(RED), (60 + 3 * index, 70 + index), (44, 24))
    return images, ground_truth


def write_images(directory, images, filename_format="{:06d}.jpg"):
    directory.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, 1):
        cv2.imwrite(str(directory / filename_format.format(number)), image)


def write_video(path, images):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 30, images[0].shape[1::-1])
    for image in images:
        writer.write(image)
    writer.release()


def write_boxes(path, boxes):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(str(path), boxes, "%.3f", ",")


def write_sequence(directory, frame_count=16, absent_indices=(), ground_truth_filename="groundtruth.txt"):
    images, ground_truth = render_frames(frame_count, absent_indices)
    write_images(directory / "img", images)
    write_boxes(directory / ground_truth_filename, ground_truth)
    return ground_truth


def write_uav123_dataset(root, subsets, image_subset="UAV123"):
    """`subsets` gives each sequence's first and last frame in the video car1, whose frames 9 and 10 have no target."""
    images, ground_truth = render_frames(24, absent_indices=(8, 9))
    write_images(root / "data_seq" / image_subset / "car1", images)
    config = "function seqs=configSeqs\r\n% seqUAV123 = {};\r\n"
    for subset, frame_ranges in subsets.items():
        entries = []
        for index, (name, (first_frame, last_frame)) in enumerate(frame_ranges.items()):
            write_boxes(root / "anno" / subset / f"{name}.txt", ground_truth[first_frame - 1 : last_frame])
            (root / "anno" / subset / "att").mkdir(exist_ok=True)
            (root / "anno" / subset / "att" / f"{name}.txt").write_text(f"1,0,0,0,0,0,{1 - index},0,0,0,0,{index}")
            entries.append(
                f"struct('name','{name}','path','D:\\data_seq\\{image_subset}\\car1\\','startFrame',{first_frame},"
                f"'endFrame',{last_frame},'nz',6,'ext','jpg','init_rect', [0,0,0,0])"
            )
        config += f"seq{subset}={{" + ",...\r\n    ".join(entries) + "};\r\n"
    (root / "configSeqs.m").write_text(config + "seqs=seqUAV123;")
    return ground_truth


@pytest.fixture
def without_plots(monkeypatch):
    """Skip the plots, which take most of a small run's time."""
    monkeypatch.setattr("lotrack_bench.report.html._render_figure", lambda figure: "")


def run_bench(output_directory, command, *arguments):
    """Run lo-bench, and return the JSON report that it wrote."""
    written_paths, write_text = [], Path.write_text

    def record_path(path, *args, **kwargs):
        written_paths.append(path)
        return write_text(path, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_text", record_path)
        assert main([command, *map(str, arguments), "-o", str(output_directory)]) == 0
    (report_path,) = (path for path in written_paths if path.match(f"{command}*.json"))
    assert report_path.parents[1] == output_directory
    return json.loads(report_path.read_text(encoding="utf-8"))


def get_error_message(capsys, *arguments):
    """Assert that lo-bench exits with status 2 and one line on stderr, and return that line."""
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line
