"""These tests use a fake clock, so they do not depend on the machine's speed."""

import time

import numpy as np
import pytest
from bench_helpers import run_bench, write_sequence

from lotrack import MultiTracker, Tracker
from lotrack.backends.cpu import CpuContext
from lotrack.image.cropper import Cropper
from lotrack_bench import speed
from lotrack_bench.datasets import load_dataset


@pytest.fixture
def set_latency(monkeypatch):
    """`set_latency(owner, name, get_milliseconds)` makes a method advance the clock by a function of its arguments."""
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def patch_method(owner, name, get_milliseconds):
        method = getattr(owner, name)

        def call_with_latency(*args, **kwargs):
            clock[0] += get_milliseconds(*args) / 1000
            return method(*args, **kwargs)

        monkeypatch.setattr(owner, name, call_with_latency)

    return patch_method


def test_loading_and_warm_up_are_not_timed(tmp_path, monkeypatch, set_latency):
    write_sequence(tmp_path / "car", 21)
    monkeypatch.setattr(speed, "MAX_BLOCK_BYTES", 700_000)
    update_counts = {}

    def get_update_latency(tracker, frame):
        update_counts[tracker] = count = update_counts.get(tracker, 0) + 1
        return 500 if count <= speed.WARMUP_UPDATE_COUNT else 12 if count == 20 else 2

    set_latency(Tracker, "__init__", lambda *_: 9000)
    set_latency(Tracker, "init", lambda *_: 900)
    set_latency(Tracker, "update", get_update_latency)
    (row,) = run_bench(tmp_path / "out", "speed", tmp_path / "car")["rows"]
    assert [row[key] for key in ("frames", "mean_ms", "median_ms", "p99_ms")] == pytest.approx([10, 3, 2, 11.1])


def test_stages_add_up_to_the_frame_for_each_number_of_targets(tmp_path, set_latency):
    write_sequence(tmp_path / "car", 18)
    set_latency(CpuContext, "run", lambda context, program: 5 if program == "search_small" else 2)
    set_latency(Cropper, "crop_region", lambda *_: 1)
    set_latency(Tracker, "update", lambda *_: 0.25)
    set_latency(MultiTracker, "update", lambda *_: 0.25)
    original_methods = CpuContext.run, Cropper.crop_region
    one_target, three_targets = run_bench(
        tmp_path / "out", "speed", tmp_path / "car", "--backend", "cpu", "--targets", "1,3"
    )["rows"]
    assert original_methods == (CpuContext.run, Cropper.crop_region)
    assert (one_target["targets"], three_targets["targets"], one_target["ratio"]) == (1, 3, 1)
    assert three_targets["ratio"] == pytest.approx(three_targets["mean_ms"] / one_target["mean_ms"])
    for row in (one_target, three_targets):
        stages = row["stages"]
        assert stages["search_small"]["median_ms"] == pytest.approx(5 * row["targets"])
        assert stages["other"]["mean_ms"] == pytest.approx(0.25)
        assert stages["crop"]["share"] == 1
        assert sum(stage["share"] * stage["mean_ms"] for stage in stages.values()) == pytest.approx(row["mean_ms"])


def test_frames_and_box_are_scaled_together(tmp_path):
    ground_truth = write_sequence(tmp_path, 5)
    ((box, block),) = speed.read_frame_blocks(load_dataset(tmp_path).sequences[0], speed.InputVariant((640, 90)), 3)
    assert [frame.shape for _, frame in block] == [(90, 640, 3)] * 3
    np.testing.assert_allclose(box, ground_truth[0] * (2, 0.5, 2, 0.5))


def test_filled_variant_has_its_own_row_and_starts_from_the_whole_frame(tmp_path):
    write_sequence(tmp_path / "car", 13)
    ((box, _),) = speed.read_frame_blocks(
        load_dataset(tmp_path / "car").sequences[0], speed.InputVariant((640, 90), filled=True), 3
    )
    assert box == (0, 0, 640, 90)
    assert [row["filled"] for row in run_bench(tmp_path / "out", "speed", tmp_path / "car", "--fill")["rows"]] == [0, 1]


def test_default_dataset_is_the_demo_clip(tmp_path):
    rows = run_bench(tmp_path, "speed", "--frames", 13, "--size", "320x240", "--size", "640x360")["rows"]
    assert [(row["size"], row["frames"]) for row in rows] == [([320, 240], 2), ([640, 360], 2)]
