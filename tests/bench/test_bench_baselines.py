"""The baselines' model files are not part of the project, so the adapters are tested against fakes."""

import math
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from bench_helpers import get_error_message, run_bench, without_plots, write_sequence  # noqa: F401

from lotrack import Box
from lotrack_bench.trackers import parse_tracker_specs

pytestmark = pytest.mark.usefixtures("without_plots")


class FakeOpenCvTracker:
    """Moves the box on the first update, reports a loss on the second, and raises on the third."""

    def __init__(self, parameters=None):
        self.frames = []

    def init(self, frame, box):
        assert all(isinstance(value, int) for value in box)
        self.box = box

    def update(self, frame):
        self.frames.append(frame)
        if len(self.frames) > 2:
            raise cv2.error("empty region")
        return (True, (self.box[0] + 3, *self.box[1:])) if len(self.frames) == 1 else (False, (0, 0, 0, 0))

    def getTrackingScore(self):
        return 0.75


def test_opencv_trackers_receive_the_same_frames(tmp_path, monkeypatch):
    created = []

    def create_tracker(*arguments):
        created.append((FakeOpenCvTracker(), *arguments))
        return created[-1][0]

    for name in ("Nano", "KCF"):
        monkeypatch.setattr(cv2, f"Tracker{name}_create", create_tracker, raising=False)
    monkeypatch.setattr(cv2, "TrackerNano_Params", SimpleNamespace, False)
    for name in ("nanotrack_backbone_sim.onnx", "nanotrack_head_sim.onnx"):
        (tmp_path / name).touch()
    write_sequence(tmp_path / "car", 4)
    specs = ["-tlotrack", f"-tnano:{tmp_path}", "-tkcf"]
    trackers = run_bench(tmp_path / "out", "accuracy", tmp_path / "car", *specs)["trackers"]
    (nano, parameters), (kcf,) = created
    assert (parameters.backbone[-17:], parameters.neckhead[-13:]) == ("backbone_sim.onnx", "head_sim.onnx")
    assert [nano_frame is kcf_frame for nano_frame, kcf_frame in zip(nano.frames, kcf.frames)] == [True] * 3
    assert (tmp_path / "out/car/kcf/car.txt").read_text().split()[1:] == ["41.000,58.000,44.000,24.000"] * 3
    assert (trackers["kcf"]["false_lost"], trackers["kcf"]["calibration"]) == (0.5, None)
    assert trackers["nano"]["calibration"][7]["frames"] == 2


def test_error_for_a_missing_opencv_tracker_names_the_package(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr(cv2, "TrackerCSRT_create", raising=False)
    write_sequence(tmp_path / "car", 2)
    assert "opencv-contrib" in get_error_message(capsys, "accuracy", tmp_path / "car", "-t", "csrt", "-o", tmp_path)


@pytest.mark.parametrize("spec", ["vit:{0}", "nano:{0},{0}", "nano3:{0},{0}"])
def test_invalid_model_file_is_reported_in_one_line(tmp_path, capsys, spec):
    write_sequence(tmp_path / "car", 2)
    spec = spec.format(tmp_path / "car/groundtruth.txt")
    line = get_error_message(capsys, "accuracy", tmp_path / "car", "-t", spec, "-o", tmp_path)
    assert "groundtruth.txt" in line or "needs OpenCV" in line


def test_nanotrack3_moves_to_its_best_cell(tmp_path, monkeypatch):
    class_logits, distances = np.zeros((1, 2, 15, 15), np.float32), np.full((1, 4, 15, 15), 127 / 4, np.float32)
    class_logits[0, 0] = 5
    class_logits[0, 1, 6, 9] = 7
    session = SimpleNamespace(
        run=lambda _, inputs: [class_logits, distances] if "input1" in inputs else [inputs["input"]]
    )
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda *_: session)
    monkeypatch.setattr(cv2.dnn, "readNetFromONNX", lambda _: SimpleNamespace(setInput=id, forward=list))
    for name in ("backbone.onnx", "head.onnx"):
        (tmp_path / name).touch()
    frame = np.zeros((480, 640, 3), np.uint8)
    with parse_tracker_specs(
        [f"nano3:{tmp_path}"],
    )[0].open_tracker() as tracker:
        tracker.init(frame, Box(200, 200, 127, 127))  # two frame pixels per crop pixel
        prediction = tracker.update(frame)
    assert prediction.box == pytest.approx((200 + 2 * 32, 200 - 32, 127, 127))
    assert prediction.confidence == pytest.approx(1 / (1 + math.exp(-2)))
