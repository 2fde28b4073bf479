"""lo-train pack, joint and refiner on a small synthetic corpus, and the export of their checkpoints."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from lotrack.errors import InputError
from lotrack.manifest import load_manifest
from lotrack.media.synthetic import BLUE, RED, draw_sprite, render_car, render_terrain
from lotrack_export.exporter import export_model
from lotrack_train.checkpoint import build_ema_network, load_checkpoint
from lotrack_train.cli import main
from lotrack_train.data.images import read_records
from lotrack_train.joint.learners import EDGE
from lotrack_train.joint.validation import Validator
from lotrack_train.joint.video_sampler import draw_video_parameters, render_samples
from lotrack_train.joint.video_tracks import VideoTracks
from lotrack_train.models import lightocean_large, refiner
from lotrack_train.models.pretrained import make_classifier
from lotrack_train.packed.clips import read_clips
from lotrack_train.packed.groups import apply_shares
from lotrack_train.packed.timed_training import generate_steps
from lotrack_train.refinement.patch_store import PatchStore
from lotrack_train.refinement.validation import evaluate_refiner
from lotrack_train.training.optimizer import BatchedMuon, Muon

CPU = torch.device("cpu")
ONE_STEP = ("--seconds", 0.001)


def run_lo_train(*arguments):
    return main(list(map(str, arguments)))


def write_sequence(directory, frame_count, colors):
    """Write frames of one moving car per color, and return rows of frame number, id and box."""
    (directory / "img").mkdir(parents=True)
    rows, terrain = [], render_terrain(240, 180)
    for index in range(frame_count):
        frame = terrain.copy()
        for track, color in enumerate(colors):
            rows.append(
                (index + 1, track, *draw_sprite(frame, render_car(color), (60 + 2 * index, 60 + 60 * track), (40, 22)))
            )
        cv2.imwrite(str(directory / f"img/{index:03}.png"), frame)
    return np.array(rows)


@pytest.fixture(scope="module")
def packed_directory(tmp_path_factory, image_dataset):
    corpus, packed = tmp_path_factory.mktemp("corpus"), tmp_path_factory.mktemp("packed")
    shutil.copytree(image_dataset, corpus / "stills/cars")
    for name, colors in (("pair", (RED, BLUE)), ("single", (RED,))):
        rows = write_sequence(corpus / "video" / name, 12, colors)
        np.savetxt(corpus / "video" / name / "gt.txt", rows, delimiter=",")
    rows = write_sequence(corpus / "held-out/road", 42, (RED,))
    np.savetxt(corpus / "held-out/road/groundtruth.txt", rows[:, 2:], delimiter=",")
    options = ["--validation", corpus / "held-out", "--max-side", "=200", "--max-frames", "sin=6"]
    assert run_lo_train("pack", corpus, "-o", packed, *options) == 0
    return packed


def write_trunk_weights(directory, classifier_name):
    torch.save(make_classifier(classifier_name).state_dict(), directory / "trunk.pt")
    return directory / "trunk.pt"


@pytest.fixture(scope="module")
def refiner_directory(packed_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("refiner")
    options = ["--trunk-weights", write_trunk_weights(directory, refiner.CLASSIFIER_NAME), "--batch", 4, *ONE_STEP]
    options += ["--share", "=2", "--share", "stills_cars=1", "--box-weight", "pair=0.5"]
    assert run_lo_train("refiner", packed_directory, "-o", directory, *options) == 0
    return directory


@pytest.fixture(scope="module")
def joint_directory(packed_directory, refiner_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("joint")
    shutil.copytree(packed_directory, directory / "packed", ignore=shutil.ignore_patterns("val"))
    options = ["--trunk-weights", write_trunk_weights(directory, lightocean_large.CLASSIFIER_NAME), *ONE_STEP]
    options += ["--batch", 2, "--video-fraction", 0.5, "--replay", 1, "--init", refiner_directory / "refiner-small.pt"]
    assert run_lo_train("joint", directory / "packed", "-o", directory, *options) == 0
    return directory


def test_pack_subsamples_clips_and_scales_images(packed_directory):
    pair, single = read_clips(packed_directory / "video")
    assert (len(pair.annotations), len(single.annotations)) == (24, 6)
    assert len(list(single.read_frames())) == 6
    np.testing.assert_allclose(single.annotations[-1], (5, 0, 80, 60, 40, 22), atol=1)
    record = next(read_records(packed_directory / "stills/cars"))
    assert cv2.imread(str(packed_directory / "stills/cars" / record["file"])).shape == (150, 200, 3)
    np.testing.assert_allclose(record["objects"][0]["box"], np.array((60, 79, 40, 22)) * 200 / 240, atol=1)


def test_shares_use_the_longest_prefix_and_exclude_other_names():
    weights = apply_shares(np.array([1.0, 3, 1, 1]), ["a1", "a2", "ab", "c"], {"a": 0.8, "ab": 0.2})
    np.testing.assert_allclose(weights, (0.2, 0.6, 0.2, 0))
    with pytest.raises(InputError, match="'typo'"):
        apply_shares(np.ones(1), ["a"], {"a": 1, "typo": 1})


def test_last_timed_step_is_evaluated():
    steps = list(generate_steps(0.01, 3))
    assert steps[-1].progress >= 1 and steps[-1].is_evaluated
    assert sum(step.is_evaluated for step in steps) <= 3


def test_video_sample_boxes_contain_the_target(packed_directory):
    tracks = VideoTracks(read_clips(packed_directory / "video"), {"single": 1}, CPU)
    torch.manual_seed(0)
    samples = render_samples(tracks, draw_video_parameters(tracks, 12))
    is_red = []
    for crop, box in zip(samples.searches.flatten(0, 1).int(), samples.target_boxes.flatten(0, 1), strict=True):
        if box[2] > 0:
            (left, top), (right, bottom) = ((104 + box[:2] + sign * box[2:] / 3).clamp(min=0).int() for sign in (-1, 1))
            pixels = crop[top:bottom, left:right]
            is_red.append((pixels[..., 2] - pixels[..., 1]).float().mean() > 30)
    assert len(is_red) > 12 and np.mean(is_red) > 0.85


def test_shipped_network_follows_the_validation_clip(packed_directory):
    network = build_ema_network(load_checkpoint("lightocean-edge"))
    scores = Validator(read_clips(packed_directory / "val"), CPU).evaluate_network(network, EDGE)
    assert scores["on_target"] == 1 and scores["auc"] > 0.6


def test_batched_muon_matches_muon():
    results = []
    for optimizer_class in (Muon, BatchedMuon):
        torch.manual_seed(0)
        parameters = [torch.randn(shape) for shape in ((16, 4, 3, 3), (32, 8, 1, 1), (16, 4, 3, 3))]
        optimizer = optimizer_class(parameters)
        optimizer.param_groups[0]["lr"] = 0.1
        for _ in range(2):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            optimizer.step()
        results.append(parameters)
    torch.testing.assert_close(*results)


def test_refiner_is_added_to_a_copy_of_the_tracker(refiner_directory):
    checkpoint = load_checkpoint(refiner_directory / "refiner-full.pt")
    torch.testing.assert_close(checkpoint["ema_model"], load_checkpoint("lightocean-edge")["ema_model"], rtol=0, atol=0)
    store = PatchStore([refiner_directory / "patches/val/road.npz"], CPU)
    scores = evaluate_refiner(refiner.Refiner.from_checkpoint_entry(checkpoint["refiner"]), store)
    assert scores["iou_before"] > 0.6 and scores["iou_after"] > 0.5


def test_refiner_init_needs_no_trunk_weights(packed_directory, refiner_directory, tmp_path):
    options = ["--patches", refiner_directory / "patches", "--batch", 2, "--rate", 0, "--trunk-rate", 0, *ONE_STEP]
    for size in ("full", "small"):
        options += ["--init", refiner_directory / f"refiner-{size}.pt"]
    assert run_lo_train("refiner", packed_directory, "-o", tmp_path, *options) == 0
    actual, expected = (load_checkpoint(path / "refiner-small.pt")["refiner"] for path in (tmp_path, refiner_directory))
    assert torch.equal(actual["ema_model"]["output.weight"], expected["ema_model"]["output.weight"])


def test_trainers_keep_the_refiner(joint_directory, image_dataset, tmp_path, capsys):
    path = joint_directory / "lightocean-edge.pt"
    assert (
        run_lo_train("-o", tmp_path / "a.pt", "--init", path, "--data", image_dataset, "--steps", 1, "--batch", 4) == 0
    )
    assert load_checkpoint(tmp_path / "a.pt")["refiner"]["network_config"] == {"is_small": True}
    assert run_lo_train("-o", path, "--resume") == 2
    assert "no optimizer state" in capsys.readouterr().err


@pytest.mark.parametrize("size", ["small", "full"])
def test_export_adds_one_refiner_graph(refiner_directory, tmp_path, size):
    # The full size needs trained weights: with a random trunk, export rejects its INT8 error.
    checkpoint = str(refiner_directory / "refiner-small.pt") if size == "small" else "lightocean-edge"
    errors = export_model(checkpoint, tmp_path / "model")
    manifest = load_manifest(tmp_path / "model")
    assert "refiner in INT8" in errors
    assert [call.graph for name in ("init_refiner", "refine") for call in manifest.programs[name]] == ["refiner"] * 2
    assert tuple(manifest.buffers["refinement"].shape) == (1, 132)
    assert manifest.buffers["refiner_crop"].accepts_uint8 and manifest.buffers["refiner_template"].role == "state"


def test_large_network_exports_without_a_small_search(joint_directory, tmp_path):
    export_model(str(joint_directory / "lightocean-large.pt"), tmp_path / "model")
    document = json.loads((tmp_path / "model/manifest.json").read_text())
    assert document["architecture"] == "lightocean-large"
    assert set(document["programs"]) == {"init", "update_template", "search", "search_initial", "verify"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pack", "absent"], "absent: has no video/NAME"),
        (["pack", "absent", "--max-side", "100"], "expected PREFIX=N"),
        (["joint", "absent", "--init", "bobby"], "has the architecture bobby"),
        (["refiner", "absent", "--trunk-weights", "absent.pt"], "cannot load the weights"),
    ],
)
def test_invalid_input_is_reported(arguments, message, tmp_path, capsys):
    assert run_lo_train(*arguments, "-o", tmp_path) == 2
    assert message in capsys.readouterr().err


def test_existing_checkpoints_are_not_overwritten(refiner_directory, capsys):
    assert run_lo_train("refiner", "absent", "-o", refiner_directory) == 2
    assert "already exists" in capsys.readouterr().err
