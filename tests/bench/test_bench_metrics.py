import numpy as np
import pytest
from bench_helpers import run_bench, write_boxes, write_sequence, write_uav123_dataset

from lotrack_bench import metrics
from lotrack_bench.results import SequenceResult

TARGET_BOX, HALF_BOX, DISJOINT_BOX, NO_BOX = (0, 0, 10, 10), (0, 0, 10, 5), (100, 0, 10, 10), (np.nan,) * 4


def score_frames(*frames):
    """Each frame is (ground-truth box, predicted box, confidence, found)."""
    ground_truth, boxes, confidence, found = (np.array(column, float) for column in zip(*frames))
    return metrics.SequenceMetrics(SequenceResult(boxes, confidence, found > 0), ground_truth)


MIXED_METRICS = score_frames(
    (TARGET_BOX, TARGET_BOX, np.nan, 1),
    (TARGET_BOX, HALF_BOX, 0.95, 1),
    (TARGET_BOX, DISJOINT_BOX, 0.3, 1),
    (NO_BOX, TARGET_BOX, 0.35, 1),
    (NO_BOX, TARGET_BOX, 0.05, 0),
    (TARGET_BOX, TARGET_BOX, 1.0, 0),
    (TARGET_BOX, NO_BOX, 0.0, 0),
)


def test_one_pass_metrics_of_a_known_result():
    expected = {"auc": (20 + 10 + 20) / 21 / 5, "precision": 3 / 5, "wrong_lock": 2 / 7, "false_lost": 2 / 5}
    assert MIXED_METRICS.scalars == pytest.approx(expected)


def test_long_term_metrics_of_a_known_result():
    summary = metrics.compute_long_term_metrics([MIXED_METRICS])
    assert (summary["precision"], summary["recall"], summary["f_score"]) == pytest.approx((1.5 / 4, 1.5 / 5, 1 / 3))
    assert summary["best"] == pytest.approx({"precision": 2.5 / 3, "recall": 0.5, "f_score": 0.625, "threshold": 0.95})


def test_only_long_term_metrics_reward_reporting_an_absent_target():
    reports_loss, misses_loss = (
        score_frames((TARGET_BOX, TARGET_BOX, 1, 1), (NO_BOX, TARGET_BOX, 1, found)) for found in (0, 1)
    )
    assert reports_loss.scalars["auc"] == misses_loss.scalars["auc"]
    assert [
        metrics.compute_long_term_metrics([item])["f_score"] for item in (reports_loss, misses_loss)
    ] == pytest.approx([1, 2 / 3])


def test_calibration_bins():
    nonempty_bins = {
        item["from"]: (item["frames"], item["on_target"])
        for item in metrics.compute_calibration([MIXED_METRICS])
        if item["frames"]
    }
    assert nonempty_bins == {0.0: (2, 0), 0.3: (2, 0), 0.9: (2, 1)}


def test_bootstrap_interval_matches_the_standard_error_of_the_mean():
    values = np.random.RandomState(3).normal(0.6, 0.2, 100)
    margin = 1.96 * values.std() / 10
    assert metrics.compute_bootstrap_interval(values) == pytest.approx(
        [values.mean() - margin, values.mean() + margin], abs=0.004
    )
    assert metrics.compute_bootstrap_interval([0.5]) is None


@pytest.mark.parametrize("name", ["UAV123", "DTB70"])
def test_got10k_toolkit_reads_the_result_files_and_computes_the_same_scores(tmp_path, monkeypatch, name):
    monkeypatch.setenv("MPLBACKEND", "agg")
    from got10k import experiments

    dataset_directory, output_directory = tmp_path / name, tmp_path / "out"
    if name == "UAV123":
        ground_truth = write_uav123_dataset(dataset_directory, {name: {"car1_1": (1, 12), "car1_2": (13, 24)}})
        ground_truths = {"car1_1": ground_truth[:12], "car1_2": ground_truth[12:]}
        # The toolkit requires all 123 sequences and hard-codes their frame ranges.
        monkeypatch.setattr("got10k.datasets.UAV123._check_integrity", lambda *_: None)
        experiment = experiments.ExperimentUAV123(
            str(dataset_directory), name, str(output_directory), str(tmp_path / "reports")
        )
        for sequence_name in ground_truths:
            experiment.dataset.seq_metas[name][sequence_name].update(start_frame=1, end_frame=12)
    else:
        ground_truths = {
            f"Car{number}": write_sequence(
                dataset_directory / f"Car{number}", 8 * number, ground_truth_filename="groundtruth_rect.txt"
            )
            for number in (1, 2)
        }
        experiment = experiments.ExperimentDTB70(
            str(dataset_directory), str(output_directory), str(tmp_path / "reports")
        )
    rng = np.random.RandomState(0)
    for sequence_name, ground_truth in ground_truths.items():
        noisy_boxes = np.nan_to_num(ground_truth) + rng.normal(0, 12, ground_truth.shape)
        write_boxes(output_directory / name / "noisy" / f"{sequence_name}.txt", np.abs(noisy_boxes) + 1)
    monkeypatch.setattr(experiment, "plot_curves", lambda names: None)
    monkeypatch.setattr("lotrack_bench.report.html._render_figure", lambda figure: "")

    actual = run_bench(
        output_directory,
        "accuracy",
        dataset_directory,
        "-t",
        "live=lotrack",
        "-t",
        f"results:{output_directory / name / 'noisy'}",
    )["trackers"]
    expected = experiment.report(["live", "noisy"])

    assert 0.1 < actual["noisy"]["auc"] < 0.6
    assert expected["live"]["overall"]["speed_fps"] > 0
    for tracker, summary in actual.items():
        overall = expected[tracker]["overall"]
        assert summary["auc"] == pytest.approx(overall["success_score"])
        assert summary["precision"] == pytest.approx(overall["precision_score"])
        for curve in ("success_curve", "precision_curve"):
            assert summary[curve] == pytest.approx(overall[curve])
