"""The lo-train command and the trainer."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from lotrack.manifest import DEFAULT_MODEL
from lotrack_train.checkpoint import build_ema_network, load_checkpoint
from lotrack_train.cli import main
from lotrack_train.config import TrainingConfig, make_paper_preset
from lotrack_train.training.criterion import Criterion
from lotrack_train.training.schedule import get_ema_rate, get_lr_factor
from lotrack_train.training.trainer import Trainer

CPU = torch.device("cpu")


def have_equal_weights(a, b):
    return all(torch.equal(a[key][name], b[key][name]) for key in ("ema_model", "model") for name in a[key])


def test_resumed_run_matches_uninterrupted_run(run_lo_train, write_teacher):
    teacher_path = write_teacher()
    expected = run_lo_train("uninterrupted.pt", "--steps", 6, "--teacher", teacher_path)
    assert not have_equal_weights(run_lo_train("resumed.pt", "--steps", 3, "--teacher", teacher_path), expected)
    assert have_equal_weights(run_lo_train("resumed.pt", "--resume", "--steps", 6), expected)
    assert expected["model"]["distillation_heads.0.projection.weight"].shape[0] == 96


def test_repeated_teacher_trains_one_head_each_and_resumes(run_lo_train, write_teacher, capsys):
    first_path, second_path = write_teacher(96, stride=8), write_teacher(24, stride=16)
    options = ("--teacher", first_path, "--teacher", f"{second_path}=3")
    expected = run_lo_train("uninterrupted.pt", "--steps", 2, *options)
    assert " teacher2 " in capsys.readouterr().err
    assert expected["config"]["teachers"] == [(str(first_path), None), (str(second_path), 3)]
    assert [len(expected["model"][f"distillation_heads.{index}.projection.weight"]) for index in (0, 1)] == [96, 24]
    run_lo_train("resumed.pt", "--steps", 1, *options)
    assert have_equal_weights(run_lo_train("resumed.pt", "--resume", "--steps", 2), expected)


def test_each_teacher_loss_has_its_own_weight(make_batch_dataset, write_teacher):
    paths = [write_teacher(96), write_teacher(24), write_teacher(16)]
    teachers = [(str(path), weight) for path, weight in zip(paths, (None, 3, 0), strict=True)]
    trainer = Trainer(TrainingConfig([], teachers=teachers, teacher_weight=2), CPU)
    loss, metrics = trainer.criterion(make_batch_dataset(trainer.crop_spec, 4, teacher_paths=paths)[0])
    tracking_loss = metrics["score"] + metrics["box"] + metrics["confidence"]
    torch.testing.assert_close(loss.detach(), tracking_loss + 2 * metrics["teacher1"] + 3 * metrics["teacher2"])


def test_weights_depend_on_the_seed_but_not_on_a_loader_process(run_lo_train):
    expected = run_lo_train("a.pt", "--steps", 2)
    assert have_equal_weights(expected, run_lo_train("b.pt", "--steps", 2, "--workers", 1))
    assert not have_equal_weights(expected, run_lo_train("c.pt", "--steps", 2, "--seed", 1))


def test_fine_tuning_starts_from_the_shipped_weights(run_lo_train):
    tuned, shipped = run_lo_train("tuned.pt", "--init", DEFAULT_MODEL, "--steps", 1), load_checkpoint(DEFAULT_MODEL)
    max_change = (tuned["ema_model"]["heads.box.weight"] - shipped["ema_model"]["heads.box.weight"]).abs().max()
    assert 0 < max_change < 1e-3


def test_lightocean_trains_its_confidence_head_separately(run_lo_train):
    options = ("--init", "lightocean", "--trim", 3, "--steps", 2)
    initial_weights = load_checkpoint("lightocean")["ema_model"]
    stage_1_weights = run_lo_train("run.pt", *options, "--confidence-steps", 0)["model"]
    stage_2_weights = run_lo_train("run.pt", "--resume", "--confidence-steps", 2)["model"]
    for name, initial_weight in initial_weights.items():
        is_confidence_head, stage_1_weight = name.startswith("confidence."), stage_1_weights[f"network.{name}"]
        assert torch.equal(stage_1_weight, stage_2_weights[f"network.{name}"]) != is_confidence_head, name
        if name.endswith("weight"):
            assert torch.equal(initial_weight, stage_1_weight) == is_confidence_head, name


def test_gradient_scaling_skips_an_optimizer_with_only_frozen_parameters(make_batch_dataset):
    trainer = Trainer(TrainingConfig([], "lightocean", steps=0, trim_cells=3), CPU)
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=2)  # enabled, as on CUDA
    head = trainer.criterion.network.confidence
    initial_parameters = [parameter.clone() for parameter in head.parameters()]
    trainer.train_step(make_batch_dataset(trainer.crop_spec, 4)[0])
    assert not all(map(torch.equal, initial_parameters, head.parameters(), strict=True))


def test_paper_preset_matches_the_published_schedule(run_lo_train):
    config = TrainingConfig(**make_paper_preset(4))
    assert (config.architecture, config.batch_size, len(config.datasets)) == ("lightocean", 64, 4)
    assert config.steps * 256 == 50 * 6e6
    learning_rates = [config.learning_rate * get_lr_factor(config, step) for step in (200, config.steps - 1)]
    assert learning_rates == pytest.approx([5e-3, 1e-3], rel=0.01)
    checkpoint = run_lo_train("run.pt", "--preset", "paper", "--steps", 1, "--confidence-steps", 1, "--workers", 0)
    assert (checkpoint["architecture"], checkpoint["step"]) == ("lightocean", 2)
    assert checkpoint["optimizers"][0]["param_groups"][0]["momentum"] == 0.9


def test_ema_horizon_grows_to_a_limit_and_restarts_in_the_confidence_stage():
    config = TrainingConfig([], steps=100_000)
    horizons = [1 / get_ema_rate(config, step) for step in (0, 1999, 99_999, 100_000, 101_499)]
    assert horizons == pytest.approx([1, 200, 3000, 1, 150])


@pytest.mark.parametrize("model_options", [(), ("--model", "lightocean", "--trim", "3", "--confidence-steps", "1")])
def test_torchrun_processes_train_on_different_samples(run_lo_train, image_dataset, tmp_path, model_options):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    loopback = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    options = ["--data", image_dataset, "--batch", "8", "--decay", "0", "--steps", "2", "-o", tmp_path / "two.pt"]
    subprocess.run([*torchrun, *loopback, "-m", "lotrack_train", *options, *model_options], check=True, timeout=200)
    distributed, single = load_checkpoint(tmp_path / "two.pt"), run_lo_train("one.pt", "--steps", 2, *model_options)
    assert distributed["step"] == 2 + bool(model_options)
    momentum_buffers = (run["optimizers"][0]["state"][0]["momentum_buffer"] for run in (single, distributed))
    assert not torch.allclose(*momentum_buffers, rtol=0.01)


@pytest.mark.parametrize("architecture, trim_cells", [(DEFAULT_MODEL, 0), ("lightocean", 3), ("bobby", 4)])
def test_trainer_overfits_one_batch(make_batch_dataset, architecture, trim_cells):
    trainer = Trainer(TrainingConfig([], architecture, learning_rate=0.03, decay_steps=0, trim_cells=trim_cells), CPU)
    batch = make_batch_dataset(trainer.crop_spec, 12)[0]
    first, *_, last = (trainer.train_step(batch) for _ in range(40))
    assert all(last[name] < 0.8 * first[name] for name in ("score", "box"))
    assert last["iou"] > first["iou"] + 0.2


@pytest.mark.parametrize("model, min_iou", [(DEFAULT_MODEL, 0.55), ("lightocean", 0.5), ("bobby", 0.3)])
def test_shipped_networks_predict_the_synthesized_boxes(make_batch_dataset, model, min_iou):
    network = build_ema_network(load_checkpoint(model))
    batch = make_batch_dataset(network.CROP_SPEC, 48)[0]
    assert Criterion(network)(batch)[1]["iou"] > min_iou
    assert 0.1 < np.mean((batch.target_boxes[:, 2] == 0).numpy()) < 0.5


def test_resume_rejects_another_optimizer_or_teacher(run_lo_train, write_teacher, tmp_path, capsys):
    run_lo_train("run.pt", "--steps", 1)
    for option in (("--optimiser", "sgd"), ("--teacher", str(write_teacher()))):
        capsys.readouterr()
        assert main(["-o", str(tmp_path / "run.pt"), "--resume", "--steps", "2", *option]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert option[0] in line and "does not match the resumed run" in line


@pytest.mark.parametrize(
    "options, expected_message",
    [
        ("-o {tmp}/old.pt --data {data}", "exists"),
        ("-o {tmp}/old.pt --resume", "damaged"),
        ("-o {tmp}/new.pt --resume", "no such checkpoint"),
        ("-o {tmp}/new.pt", "--data"),
        ("-o {tmp}/no/new.pt --data {data}", "directory"),
        ("-o {tmp}/new.pt --data {data}=heavy", "heavy"),
        ("-o {tmp}/new.pt --data {data} --model bobbie", "invalid choice"),
        ("-o {tmp}/new.pt --data {data} --model bobby --init lightocean", "architecture lightocean, not bobby"),
        ("-o {tmp}/new.pt --data {data} --trim 4", "--trim 4"),
        ("-o {tmp}/new.pt --preset paper", "data/coco: no such directory"),
        ("-o {tmp}/new.pt --data {data} --steps 0", "at least 1"),
        ("-o {tmp}/new.pt --data {data} --teacher {tmp}/old.pt", "teacher"),
        ("-o {tmp}/new.pt --data {data} --teacher {tmp}/old.pt=-1", "at least 0"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(image_dataset, tmp_path, capsys, options, expected_message):
    (tmp_path / "old.pt").write_text("existing contents")
    assert main([argument.format(tmp=tmp_path, data=image_dataset) for argument in options.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing contents"]
