import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import (  # noqa: F401
    get_error_message,
    run_bench,
    without_plots,
    write_boxes,
    write_sequence,
    write_uav123_dataset,
)

from lotrack import Tracker
from lotrack.manifest import DEFAULT_MODEL, load_manifest
from lotrack_bench.accuracy import make_passes
from lotrack_bench.cli import main
from lotrack_bench.sequence import VideoSequence
from lotrack_bench.trackers import parse_tracker_specs

pytestmark = pytest.mark.usefixtures("without_plots")

# Written by commit 92b5d64 with `lo-bench accuracy cars -t lotrack -t results:boxes-only`; see `released_run`.
RELEASED_RESULTS = Path(__file__).parents[1] / "stored/bench-results-92b5d64"


@pytest.fixture
def dataset(tmp_path):
    for name in ("a", "b"):
        write_sequence(tmp_path / "data" / name, 10)
    return tmp_path / "data"


@pytest.fixture
def initial_boxes(monkeypatch):
    """The box of every call of `Tracker.init`, which is one per pass."""
    boxes, init = [], Tracker.init
    monkeypatch.setattr(Tracker, "init", lambda self, frame, box: (boxes.append(box), init(self, frame, box)))
    return boxes


@pytest.fixture
def tracker_configs(monkeypatch):
    """The `config` argument of every `Tracker`."""
    configs, construct = [], Tracker.__init__

    def record_config(self, model, backend, threads, config):
        configs.append(config)
        construct(self, model, backend, threads, config)

    monkeypatch.setattr(Tracker, "__init__", record_config)
    return configs


@pytest.fixture
def released_run(tmp_path):
    """Recreate the dataset of `RELEASED_RESULTS`, and return it with a copy of that output directory."""
    write_sequence(tmp_path / "cars/a", 10)
    write_sequence(tmp_path / "cars/b", 12, absent_indices=(5, 6))
    shutil.copytree(str(RELEASED_RESULTS), str(tmp_path / "released"))
    return tmp_path / "cars", tmp_path / "released"


def test_lotrack_tracks_the_synthetic_car(dataset, tmp_path, capsys):
    summary = run_bench(tmp_path / "out", "accuracy", dataset, "--backend", "cpu")["trackers"][DEFAULT_MODEL]
    assert summary["backend"] == "cpu"
    assert summary["precision"] > 0.9
    assert sum(item["frames"] for item in summary["calibration"]) == 18
    assert f"{summary['auc']:.3f}" in capsys.readouterr().out


def test_interrupted_run_resumes_with_the_same_scores(dataset, tmp_path, monkeypatch, initial_boxes):
    expected = run_bench(tmp_path / "uninterrupted", "accuracy", dataset)["trackers"]
    update = Tracker.update

    def interrupt_fourth_pass(self, frame):
        if len(initial_boxes) == 4:
            raise KeyboardInterrupt
        return update(self, frame)

    monkeypatch.setattr(Tracker, "update", interrupt_fourth_pass)
    assert main(["accuracy", str(dataset), "-o", str(tmp_path / "out")]) == 130
    assert run_bench(tmp_path / "out", "accuracy", dataset)["trackers"] == expected
    assert len(initial_boxes) == 5


def test_changed_model_or_initial_box_invalidates_stored_passes(dataset, tmp_path, initial_boxes):
    model_directory = tmp_path / "model"
    shutil.copytree(str(load_manifest().directory), str(model_directory))
    manifest = json.loads((model_directory / "manifest.json").read_bytes())
    for overrides, expected_pass_count in (({}, 2), ({}, 2), ({"redetection_crops_per_frame": 0}, 4)):
        (model_directory / "manifest.json").write_text(json.dumps({**manifest, "tracking": overrides}))
        run_bench(tmp_path / "out", "accuracy", dataset, "-t", f"lotrack:{model_directory}")
        assert len(initial_boxes) == expected_pass_count
    write_boxes(dataset / "b/groundtruth.txt", [(40, 60, 40, 20)] * 10)
    run_bench(tmp_path / "out", "accuracy", dataset, "-t", f"lotrack:{model_directory}")
    assert initial_boxes[4:] == [(40, 60, 40, 20)]


def test_results_of_another_program_are_not_overwritten(dataset, tmp_path, capsys):
    foreign_path = tmp_path / "out/data" / DEFAULT_MODEL / "b.txt"
    write_boxes(foreign_path, [(1, 2, 3, 4)])
    assert "would be overwritten" in get_error_message(capsys, "accuracy", dataset, "-o", tmp_path / "out")
    assert foreign_path.read_text() == "1.000,2.000,3.000,4.000\n"


@pytest.mark.parametrize("pass_count", [1, 4])
def test_stored_results_score_the_same_as_their_run(dataset, tmp_path, pass_count):
    arguments = "accuracy", dataset, "--passes", pass_count
    live = run_bench(tmp_path / "out", *arguments)["trackers"][DEFAULT_MODEL]
    stored = run_bench(tmp_path / "again", *arguments, "-t", f"results:{tmp_path / 'out/data' / DEFAULT_MODEL}")
    assert stored["trackers"][DEFAULT_MODEL] == {**live, "backend": None}


def test_released_result_files_score_as_in_their_report(released_run, tmp_path):
    dataset, output_directory = released_run
    expected = json.loads((output_directory / "cars/accuracy.json").read_bytes())["trackers"]["lightocean-edge"]
    report = run_bench(tmp_path / "out", "accuracy", dataset, f"-tresults:{output_directory / 'cars/lightocean-edge'}")
    actual = report["trackers"]["lightocean-edge"]
    assert actual.keys() == expected.keys()
    for key in ("auc", "precision", "wrong_lock", "false_lost", "auc_interval", "success_curve", "precision_curve"):
        assert actual[key] == pytest.approx(expected[key])
    for key in ("a", "b"):
        assert actual["clips"][key] == pytest.approx(expected["clips"][key])
    assert actual["long_term"]["best"] == pytest.approx(expected["long_term"]["best"])
    assert actual["calibration"][9] == pytest.approx(expected["calibration"][9])


def test_released_output_directory_accepts_new_runs(released_run, initial_boxes):
    dataset, output_directory = released_run
    report_path = output_directory / "cars/accuracy.json"
    comparison = report_path.read_bytes()
    run_bench(output_directory, "accuracy", dataset)
    assert len(initial_boxes) == 2  # the code has changed, so the stored passes are stale
    assert report_path.read_bytes() == comparison
    run_bench(output_directory, "accuracy", dataset, "-tlotrack", "-tboxes-only=lotrack")
    assert report_path.read_bytes() != comparison


@pytest.mark.parametrize("command", ["accuracy", "speed"])
def test_narrower_run_keeps_the_earlier_report(tmp_path, capsys, command):
    for name in ("a", "b"):
        write_sequence(tmp_path / "data" / name, 13)
    arguments, directory = (tmp_path / "out", command, tmp_path / "data"), tmp_path / "out/data"
    run_bench(*arguments, "-tfirst=lotrack", "-tsecond=lotrack")
    comparison = {path: path.read_bytes() for path in directory.glob(f"{command}.*")}
    run_bench(*arguments, "-tfirst=lotrack")
    assert f"{command}-2.html" in capsys.readouterr().err
    run_bench(*arguments, "-tfirst=lotrack")  # replaces its own report
    run_bench(*arguments, "-tfirst=lotrack", "-tsecond=lotrack", "--only", "a")
    assert len(comparison) == 2 and all(path.read_bytes() == content for path, content in comparison.items())
    assert {path.stem for path in directory.glob("*.json")} == {command, f"{command}-2", f"{command}-3"}


@pytest.mark.parametrize("content", ["", "[]", '{"trackers": 1}', "{}"])
def test_unrecognized_json_file_is_kept(dataset, tmp_path, content):
    path = tmp_path / "out/data/accuracy.json"
    path.parent.mkdir(parents=True)
    path.write_text(content)
    run_bench(tmp_path / "out", "accuracy", dataset)
    assert path.read_text() == content


def test_wrong_lock_is_not_available_without_a_confidence_file(dataset, tmp_path, capsys):
    for name in ("a", "b"):
        write_boxes(tmp_path / "other" / f"{name}.txt", [(200, 10, 5, 5)] * 10)
    summary = run_bench(tmp_path / "out", "accuracy", dataset, f"-tresults:{tmp_path / 'other'}")["trackers"]["other"]
    assert summary["wrong_lock"] is summary["clips"]["a"]["wrong_lock"] is None
    assert capsys.readouterr().out.splitlines()[2].split()[-2] == "n/a"


def test_attributes_and_auc_change_from_the_first_tracker(tmp_path):
    ground_truth = write_uav123_dataset(tmp_path / "data", {"UAV123": {"car1_1": (1, 12), "car1_2": (15, 24)}})
    for name, second_boxes in (("exact", ground_truth[14:]), ("half", np.zeros((10, 4)))):
        write_boxes(tmp_path / name / "uav_car1_1.txt", ground_truth[:12])
        write_boxes(tmp_path / name / "uav_car1_2.txt", second_boxes)
    specs = [f"-tresults:{tmp_path / name}" for name in ("exact", "half")]
    summary = run_bench(tmp_path / "out", "accuracy", tmp_path / "data", *specs)["trackers"]["half"]
    precisions = {name: metrics["precision"] for name, metrics in summary["attributes"].items()}
    assert precisions == pytest.approx({"Out of view": 1, "Similar object": 0.1, "Scale variation": 0.55})
    assert summary["auc_change"] == pytest.approx(-0.45 * 20 / 21)
    assert (summary["false_lost"], summary["calibration"]) == (pytest.approx(0.45), None)


@pytest.mark.parametrize(
    "frame_count, absent_indices, expected_ranges",
    [
        (900, [], [(0, 899), (350, 0), (300, 549), (600, 351)]),
        (30, [], [(0, 29), (29, 0), (10, 29), (20, 0)]),
        (30, [10, 11, 20, 29], [(0, 29), (28, 0), (12, 29), (19, 0)]),
        (6, [2, 3, 4, 5], [(0, 5), (1, 0), (1, 0)]),
        (1, [], [(0, 0)] * 4),
    ],
)
def test_frame_ranges_of_four_passes(frame_count, absent_indices, expected_ranges):
    ground_truth = np.ones((frame_count, 4))
    ground_truth[absent_indices] = np.nan
    paths = tuple(Path(str(index)) for index in range(frame_count))
    passes = make_passes(VideoSequence("car", ground_truth, Path(), paths), 4)
    assert [(int(item.image_paths[0].name), int(item.image_paths[-1].name)) for item in passes] == expected_ranges
    assert [item.frame_count for item in passes] == [abs(last - first) + 1 for first, last in expected_ranges]


def test_four_passes_reuse_the_first_and_have_their_own_report(dataset, tmp_path, initial_boxes):
    run_bench(tmp_path / "out", "accuracy", dataset)
    summary = run_bench(tmp_path / "out", "accuracy", dataset, "--passes", 4)["trackers"][DEFAULT_MODEL]
    assert len(initial_boxes) == 8
    assert list(summary["clips"]) == ["a", "b"] and summary["precision"] > 0.9
    assert sum(item["frames"] for item in summary["calibration"]) == 2 * (9 + 9 + 6 + 6)
    assert {path.name for path in tmp_path.glob("out/data/*.json")} == {"accuracy.json", "accuracy-4-passes.json"}


def test_page_is_self_contained_and_escapes_names(tmp_path, monkeypatch):
    monkeypatch.undo()
    write_sequence(tmp_path / "<b>" / "<script>&", 4)
    run_bench(tmp_path / "out", "accuracy", tmp_path / "<b>", "-t", "../$x$=lotrack")
    html = (tmp_path / "out/<b>/accuracy.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;&amp;" in html
    assert not re.search("<script|<b>|<link|https?:", html)
    images = [base64.b64decode(image) for image in re.findall('src="data:image/svg\\+xml;base64,(.*?)"', html)]
    assert len(images) == html.count("src=") == 2
    assert b"IoU threshold" in images[0]
    assert b"_.__x_ [" in images[0]


def test_page_has_its_tables_without_matplotlib(dataset, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lotrack_bench.report.html.find_spec", lambda name: None)
    run_bench(tmp_path / "out", "accuracy", dataset)
    assert "no plots" in capsys.readouterr().err
    assert "wrong_lock" in (tmp_path / "out/data/accuracy.html").read_text(encoding="utf-8")


def test_each_ablation_overrides_its_own_config_keys(dataset, tmp_path, tracker_configs):
    report = run_bench(
        tmp_path / "out", "accuracy", dataset, "-t", "x=lotrack", "--without", "dynamic-template,redetection,both,flow"
    )
    suffixes = ["", "_no-dynamic-template", "_no-redetection", "_no-dynamic-template_no-redetection", "_no-flow"]
    assert list(report["trackers"]) == [f"x{suffix}" for suffix in suffixes]
    no_template, no_redetection = {"template_update_interval": 0}, {"redetection_crops_per_frame": 0}
    no_flow = {"max_skipped_frames": 0}
    assert tracker_configs == [{}, no_template, no_redetection, {**no_template, **no_redetection}, no_flow]


def test_runs_with_different_overrides_are_stored_separately(dataset, tmp_path, tracker_configs, initial_boxes):
    def run_with_overrides(*overrides):
        return run_bench(tmp_path / "out", "accuracy", dataset, "-tx=lotrack", *(f"--set={item}" for item in overrides))

    default = run_with_overrides()["trackers"]["x"]
    report = run_with_overrides("size_update_rate=1", "min_hits=3")
    name, config = "x_min_hits=3_size_update_rate=1", {"min_hits": 3, "size_update_rate": 1}
    assert tracker_configs == [{}, config] and report["run"]["config"] == {name: config}
    assert report["trackers"][name] != default
    assert run_with_overrides("min_hits=3", "size_update_rate=1")["trackers"] == report["trackers"]
    assert run_with_overrides()["trackers"]["x"] == default
    assert len(initial_boxes) == 4


def test_overrides_are_part_of_the_fingerprint_even_under_one_name():
    (default,) = parse_tracker_specs(["x_min_hits=3=lotrack"])
    (overridden,) = parse_tracker_specs(["x=lotrack"], config={"min_hits": 3})
    assert default.name == overridden.name
    assert default.compute_fingerprint() != overridden.compute_fingerprint()


def test_many_overrides_give_a_short_unique_name():
    configs = [{f"some_config_key_{index}": value for index in range(30)} for value in (1, 2)]
    first, second = (parse_tracker_specs(["lotrack"], config=config)[0].name for config in configs)
    assert first != second and len(first) < 50


def test_set_takes_a_subset_and_an_override_together(tmp_path, tracker_configs):
    write_uav123_dataset(tmp_path / "data", {"UAV20L": {"car1": (1, 24)}, "UAV123": {"car1_1": (1, 12)}})
    report = run_bench(tmp_path / "out", "accuracy", tmp_path / "data", "--set", "UAV20L", "--set", "min_hits=3")
    assert (report["run"]["data"], tracker_configs) == ("UAV20L", [{"min_hits": 3}])


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        ("", "choose accuracy"),
        ("accuracy nowhere", "no such directory"),
        ("accuracy data -t mosse", "unknown tracker 'mosse'"),
        ("accuracy data -t vit", "vit:FILE"),
        ("accuracy data -t nano:data", "*backbone*.onnx"),
        ("accuracy data -t lotrack:none", "model 'none'"),
        ("accuracy data -t lotrack -t lotrack", "two trackers are named"),
        ("accuracy data -t results:data", "a.txt: No such file"),
        ("accuracy data -t results:short", "1 boxes, but the sequence has 10"),
        ("accuracy data --backend abacus", "backend 'abacus'"),
        ("accuracy data --without eyes", "dynamic-template"),
        ("accuracy data --set UAV20L", "no data_seq"),
        ("accuracy data --set min_hits", "expected KEY=VALUE"),
        ("accuracy data --set min_hits=many", "many"),
        ("accuracy data --set min_hits=-1", "min_hits must be"),
        ("accuracy data --set no_such_key=1", "no_such_key"),
        ("accuracy data --set min_hits=1 -t results:short", "applies only to lo-track"),
        ("accuracy data --passes 2", "--passes"),
        ("accuracy data -o short/a.txt", "cannot create the output directory"),
        ("speed data --targets 1,0", "from 1 to 256"),
        ("speed data --size 720p", "1280x720"),
        ("speed data", "nothing to time"),
        ("speed --set min_hits", "expected KEY=VALUE"),
        ("speed --only a", "no DATA"),
        ("energy data -t results:short", "not by lo-bench energy"),
        ("vanish data", "no sequence has the 110 frames"),
        ("gone data", "no sequence has the 30 frames"),
        ("gone data --pairing 0", "at least 1"),
        ("robustness data", "the 80 frames"),
    ],
)
def test_invalid_input_is_reported_in_one_line(dataset, tmp_path, monkeypatch, capsys, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    write_boxes(tmp_path / "short/a.txt", [(1, 2, 3, 4)])
    assert expected_message in get_error_message(capsys, *arguments.split())


def test_error_for_an_initial_box_outside_the_frame_names_the_sequence(dataset, tmp_path, capsys):
    write_boxes(dataset / "b/groundtruth.txt", [(900, 60, 40, 20)] * 10)
    message = get_error_message(capsys, "accuracy", dataset, "-o", tmp_path / "out")
    assert re.search("b: box 900,60,40,20 .*outside", message)
