"""The options of the subcommands. A PREFIX selects the names that start with it, and the longest match applies."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass
from typing import Any, ClassVar

from lotrack.console import make_range_parser
from lotrack.manifest import DEFAULT_MODEL

from .options import define_mapping_option, define_option

parse_weight = make_range_parser(float, 0)


def define_number(flag: str, default: float, minimum: float, description: str, maximum: float = float("inf")) -> Any:
    return define_option(
        flag, default, description, type=make_range_parser(type(default), minimum, maximum), metavar="N"
    )


def define_counts(flag: str, minimum: int, description: str, maximum: float = float("inf")) -> Any:
    return define_mapping_option(flag, make_range_parser(int, minimum, maximum), "PREFIX=N", description)


def define_weights(flag: str, description: str) -> Any:
    return define_mapping_option(flag, parse_weight, "PREFIX=WEIGHT", description)


@dataclass(frozen=True, kw_only=True)
class PackConfig:
    DEFAULT_MAX_FRAME_COUNT: ClassVar[int] = 260
    DEFAULT_MAX_SIDE: ClassVar[int] = 640
    DEFAULT_JPEG_QUALITY: ClassVar[int] = 74

    corpus_directory: str = define_option("CORPUS", MISSING, "holds video/NAME sequences and stills/NAME data sets")
    validation_directory: str | None = define_option(
        "--validation", None, "sequences with one object each, to validate on", metavar="DIR"
    )
    max_frame_counts: Mapping[str, int] = define_counts(
        "--max-frames", 4, f"frames kept of a training sequence (default {DEFAULT_MAX_FRAME_COUNT})"
    )
    max_sides: Mapping[str, int] = define_counts(
        "--max-side", 16, f"of an image, in pixels (default {DEFAULT_MAX_SIDE})"
    )
    jpeg_qualities: Mapping[str, int] = define_counts("--jpeg-quality", 1, f"(default {DEFAULT_JPEG_QUALITY})", 100)
    image_intervals: Mapping[str, int] = define_counts("--image-interval", 1, "keep every Nth image")
    classes: Mapping[str, str] = define_mapping_option(
        "--classes", str, "PREFIX=A,B,...", "keep only the images that have a mask or one of these classes"
    )
    min_large_object_counts: Mapping[str, int] = define_counts(
        "--min-large-objects", 0, "keep only the images that have N objects of over 900 square pixels"
    )


@dataclass(frozen=True, kw_only=True)
class TimedConfig:
    packed_directory: str = define_option("PACKED", MISSING, "a directory from lo-train pack")
    init_checkpoints: Sequence[str] = define_option(
        "--init",
        (),
        "start one of the two networks from a checkpoint; repeatable",
        action="append",
        metavar="NAME|FILE",
    )
    trunk_weights_path: str | None = define_option(
        "--trunk-weights", None, "timm's ImageNet weights (default: download them)", metavar="FILE"
    )
    duration: float = define_number("--seconds", 200.0, 1e-3, "training time, after loading and compiling")
    seed: int = define_number("--seed", 0, 0, "seed of the initial weights and the samples")
    worker_count: int = define_number("--workers", 0, 0, "data preparation processes; a GPU needs about 12")


@dataclass(frozen=True, kw_only=True)
class JointConfig(TimedConfig):
    evaluation_count: int = define_number("--evaluations", 4, 1, "how many times to save and validate")
    batch_size: int = define_number("--batch", 256, 2, "samples per step, with two search crops each")
    video_fraction: float = define_number("--video-fraction", 0.55, 0, "fraction of a batch that is from clips", 1)
    clip_shares: Mapping[str, float] = define_weights("--clip-share", "use only these clips, in these proportions")
    image_shares: Mapping[str, float] = define_weights(
        "--image-share", "use only these data sets of still images, in these proportions"
    )
    replay_capacity: int = define_number("--replay", 40960, 1, "synthesized samples kept in memory, of 335 kB each")
    large_learning_rate: float = define_number("--large-rate", 2e-3, 0, "learning rate of lightocean-large")
    edge_learning_rate: float = define_number("--edge-rate", 1.3e-3, 0, "learning rate of lightocean-edge")
    decay_fraction: float = define_number("--decay-fraction", 0.6, 1e-3, "of the time, for the learning rate decay", 1)
    min_lr_factor: float = define_number("--final-rate-factor", 0.05, 0, "lower limit of that decay", 1)
    distillation_weight: float = define_number("--distillation-weight", 3.0, 0, "for lightocean-edge")
    disable_compilation: bool = define_option("--no-compile", False, "do not use torch.compile", action="store_true")


@dataclass(frozen=True, kw_only=True)
class RefinerConfig(TimedConfig):
    tracker_checkpoint: str = define_option(
        "--checkpoint", DEFAULT_MODEL, "the tracker checkpoint to add the refiners to", metavar="NAME|FILE"
    )
    patch_directory: str | None = define_option(
        "--patches", None, "cache of the extracted patches (default: patches in the output directory)", metavar="DIR"
    )
    tracker_model: str = define_option(
        "--tracker-model", DEFAULT_MODEL, "the model whose box errors the patches record", metavar="NAME|DIR"
    )
    tracker_config: Mapping[str, Any] = define_mapping_option(
        "--tracker-set", json.loads, "KEY=VALUE", "override a setting of that tracker"
    )
    evaluation_count: int = define_number("--evaluations", 5, 1, "how many times to save and validate")
    batch_size: int = define_number("--batch", 384, 2, "samples per step, with 2.5 crops each")
    shares: Mapping[str, float] = define_weights(
        "--share", "use only these clips and data sets (stills_NAME), in these proportions"
    )
    box_weights: Mapping[str, float] = define_weights("--box-weight", "weight of their box loss (default 1)")
    learning_rate: float = define_number("--rate", 2e-3, 0, "learning rate")
    trunk_learning_rate: float = define_number("--trunk-rate", 6e-4, 0, "learning rate of the full size's trunk")
    weight_decay: float = define_number("--weight-decay", 0.05, 0, "AdamW weight decay")
    identity_weight: float = define_number("--identity-weight", 0.02, 0, "weight of the embedding's losses")
    distillation_weight: float = define_number("--distillation-weight", 0.04, 0, "for the small size")
