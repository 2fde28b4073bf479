"""Checkpoint files, and the migration of stored files in earlier formats."""

import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from lotrack import InputError
from lotrack.manifest import DEFAULT_MODEL, list_shipped_models
from lotrack_train.checkpoint import SHIPPED_DIRECTORY, build_ema_network, load_checkpoint, save_checkpoint
from lotrack_train.config import AugmentationConfig, TrainingConfig
from lotrack_train.migrations import FORMAT_VERSION
from lotrack_train.training.trainer import Trainer, train_model

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
FORMAT_1_PATHS = {
    "lightocean-edge": STORED_DIRECTORY / "checkpoint-format-1.pt",
    "lightocean": STORED_DIRECTORY / "checkpoint-format-1-lightocean.pt",
    "bobby": STORED_DIRECTORY / "checkpoint-format-1-bobby.pt",
}


def assert_tensors_equal(actual, expected):
    torch.testing.assert_close(list(actual), list(expected), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", FORMAT_1_PATHS)
def test_format_1_restores_all_weights_and_optimizer_state(architecture, write_teacher):
    path = FORMAT_1_PATHS[architecture]
    stored, migrated = torch.load(path), load_checkpoint(path)
    assert (stored["format"], migrated["format"], migrated["architecture"]) == (1, FORMAT_VERSION, architecture)
    config = TrainingConfig.from_dict(migrated["config"] | {"teachers": [(str(write_teacher()), None)]})
    restored = Trainer(config, torch.device("cpu"), migrated).make_checkpoint()
    assert restored.keys() == migrated.keys() - {"format"}
    assert restored["step"] == stored["step"]
    # Comparing by position also checks the parameter order, which the optimizer state is indexed by.
    assert_tensors_equal(restored["ema_model"].values(), stored["network"].values())
    assert_tensors_equal(restored["model"].values(), stored["objective"].values())
    for actual, expected in zip(restored["optimizers"], stored["optimisers"], strict=True):
        assert actual["state"].keys() == expected["state"].keys() != set()
        for index, state in expected["state"].items():
            assert_tensors_equal(actual["state"][index].values(), state.values())
    assert restored["optimizers"][0]["state"][0].keys() == {"momentum_buffer"}


def test_format_1_keeps_every_option():
    assert TrainingConfig.from_dict(load_checkpoint(FORMAT_1_PATHS["bobby"])["config"]) == TrainingConfig(
        datasets=torch.load(FORMAT_1_PATHS["bobby"])["recipe"]["data"],
        architecture="bobby",
        teachers=[("nano3-backbone.onnx", None)],
        steps=2800,
        decay_steps=1300,
        trim_cells=3,
    )
    checkpoint = load_checkpoint(FORMAT_1_PATHS["lightocean-edge"])
    config = TrainingConfig.from_dict(checkpoint["config"])
    assert (config.learning_rate, config.teacher_weight, config.decay_steps) == (0.002, 2.5, 16500)
    assert (checkpoint["network_config"]["stem_channels"], checkpoint["network_config"]["use_attention"]) == (16, True)


@pytest.mark.parametrize(
    "architecture, weight_key",
    [("lightocean-edge", "heads.box.weight"), ("lightocean", "box.weight"), ("bobby", "output_head.weight")],
)
def test_format_1_resumes(run_lo_train, image_dataset, write_teacher, tmp_path, architecture, weight_key):
    before = load_checkpoint(shutil.copy(FORMAT_1_PATHS[architecture], tmp_path / "old.pt"))
    options = ("--data", image_dataset, "--batch", 8, "--teacher", write_teacher(), "--confidence-steps", 0)
    after = run_lo_train("old.pt", "--resume", *options, "--steps", before["step"] + 1)
    assert after["step"] == before["step"] + 1
    assert torch.allclose(before["ema_model"][weight_key], after["ema_model"][weight_key], atol=1e-4)
    assert torch.load(tmp_path / "old.pt")["format"] == FORMAT_VERSION


@pytest.mark.parametrize("architecture", list_shipped_models())
def test_shipped_checkpoints_are_in_the_current_format(architecture):
    checkpoint = torch.load(SHIPPED_DIRECTORY / f"{architecture}.pt")
    assert checkpoint["format"] == FORMAT_VERSION
    assert build_ema_network(checkpoint).get_config() == checkpoint["network_config"]


def test_resume_keeps_the_recorded_augmentation_config(run_lo_train, image_dataset, tmp_path):
    augmentation = AugmentationConfig(absent_probability=0.5, contrast_range=(0.9, 1.1))
    config = TrainingConfig([(str(image_dataset), 1)], steps=1, batch_size=4, augmentation=augmentation)
    train_model(config, tmp_path / "run.pt", None, save_interval=1)
    assert run_lo_train("run.pt", "--resume", "--steps", 2)["config"]["augmentation"] == asdict(augmentation)


def test_failed_save_keeps_the_previous_checkpoint(tmp_path):
    save_checkpoint(tmp_path / "a.pt", {"architecture": DEFAULT_MODEL, "step": 1})
    with pytest.raises(Exception, match="lambda"):
        save_checkpoint(tmp_path / "a.pt", {"step": lambda: 2})
    assert load_checkpoint(tmp_path / "a.pt")["step"] == 1


@pytest.mark.parametrize(
    "contents, expected_message",
    [
        ({"format": FORMAT_VERSION + 1}, f"checkpoint format {FORMAT_VERSION + 1}, but"),
        ({"format": FORMAT_VERSION, "architecture": "other"}, "unknown architecture 'other'"),
        ({"format": 1}, "damaged"),
    ],
)
def test_unsupported_checkpoint_raises_input_error(tmp_path, contents, expected_message):
    torch.save(contents, tmp_path / "a.pt")
    with pytest.raises(InputError, match=expected_message):
        load_checkpoint(tmp_path / "a.pt")
