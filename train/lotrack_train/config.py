"""The settings that determine a run's result. A checkpoint records them, so `--resume` needs no other option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from lotrack.errors import InputError
from lotrack.manifest import DEFAULT_MODEL

type Range = tuple[float, float]  # minimum and maximum of a random draw


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """How often each augmentation is applied, and how strong the main ones are.

    A probability applies only to the samples that reach its step. An instance is "small" if its side is under a third
    of its image's shorter side. Pose jitter is in the units of `Pose.add_jitter`.
    """

    # Instances.
    max_instance_side_range: Range = (80, 140)  # pixels; larger instances are downscaled when they are decoded
    box_perturbation_probability: float = 0.06  # an image's box is moved and resized, so it no longer fits the object
    tiny_target_probability: float = 0.2
    tiny_target_side_range: Range = (7, 40)  # simulated frame pixels; log-uniform
    target_side_range: Range = (45, 140)  # simulated frame pixels; uniform
    box_padding_std: float = 0.05  # relative to the box's size
    masked_box_padding_std: float = 0.08

    # Compositing the target on another background.
    sequence_composite_probability: float = 0.12
    small_instance_composite_probability: float = 0.35
    large_instance_composite_probability: float = 0.55
    masked_composite_extra_probability: float = 0.35  # added to the previous two for an instance with a mask
    thin_mask_probability: float = 0.15
    cast_shadow_probability: float = 0.4
    source_background_probability: float = 0.6  # an instance without a mask is composited on its own image

    # Pose.
    initial_rotation_probability: float = 0.12  # by a multiple of 90 degrees
    pose_change_range: Range = (0.3, 2)  # jitter between the static template and the search crops of an image
    mirror_probability: float = 0.2
    rotation_probability: float = 0.07
    small_instance_rotation_probability: float = 0.25  # a small object seen from above can turn in the image plane

    # Color and camera effects.
    channel_shuffle_probability: float = 0.25
    grayscale_probability: float = 0.04
    saturation_range: Range = (0.55, 1.25)
    contrast_range: Range = (0.65, 1.2)
    motion_blur_probability: float = 0.12

    # Distractors.
    source_image_distractor_probability: float = 0.55  # for crops that show the target in its source image
    near_target_distractor_probability: float = 0.35
    identical_distractor_probability: float = 0.18
    recolored_distractor_probability: float = 0.3
    patch_distractor_probability: float = 0.2

    # The static template.
    outdated_template_probability: float = 0.33  # the target has since come closer or turned
    static_new_background_probability: float = 0.4
    static_composite_probability: float = 0.8
    substitution_probability: float = 0.2  # a recolored instance of the same category replaces the target
    outdated_substitution_probability: float = 0.7
    lighting_jitter_probability: float = 0.3
    outdated_low_resolution_probability: float = 0.6

    # Dynamic templates.
    oversized_template_probability: float = 0.35  # the box has grown over an adjacent object
    distractor_template_probability: float = 0.08  # the template shows another object
    large_box_error_probability: float = 0.42
    large_box_error: float = 0.3  # standard deviation, relative to the box's size
    small_box_error_range: Range = (0.04, 0.14)
    template_occlusion_probability: float = 0.2
    template_full_occlusion_probability: float = 0.03

    # All templates.
    truncated_template_probability: float = 0.06  # the box covers only the part of the target inside the frame
    image_template_composite_probability: float = 0.5  # for samples whose search crops are not composited
    sequence_template_composite_probability: float = 0.2
    template_distractors_probability: float = 0.2
    template_shadows_probability: float = 0.06
    template_border_probability: float = 0.06

    # Search crops.
    absent_probability: float = 0.28
    large_scale_change_probability: float = 0.2
    large_log_scale_range: Range = (-0.75, 0.7)
    log_scale_std: float = 0.18
    large_shift_probability: float = 0.45  # anywhere in the search radius, instead of its central third
    displacement_probability: float = 0.17  # the target is moved within its source image
    same_background_probability: float = 0.75
    search_occlusion_probability: float = 0.22
    search_shadows_probability: float = 0.15
    search_border_probability: float = 0.12

    # Search crops without the target.
    negative_neighbor_probability: float = 0.5  # the crop shows another object of the category in the source image
    negative_background_probability: float = 0.25  # it shows a background, instead of the erased target
    negative_same_background_probability: float = 0.6
    negative_distractors_probability: float = 0.85
    negative_replacement_probability: float = 0.3  # a distractor takes the position of the erased target

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name.endswith("_probability") and not 0 <= value <= 1:
                raise InputError(f"augmentation: {field.name} must be from 0 to 1, not {value}")


DEFAULT_AUGMENTATION = AugmentationConfig()


@dataclass(frozen=True)
class TrainingConfig:
    datasets: Sequence[tuple[str, float]]  # directories and their sampling weights
    architecture: str = DEFAULT_MODEL
    teachers: Sequence[tuple[str, float | None]] = ()  # ONNX files and their loss weights; None is `teacher_weight`
    init_checkpoint: str | None = None
    steps: int = 30000
    confidence_steps: int = 1500  # after `steps`, for an architecture with a confidence stage
    decay_steps: int | None = None  # the final steps, over which Muon's learning rate falls to zero; None is a third
    batch_size: int = 32  # search crops per step, in each process
    trim_cells: int = 0  # removed from each side of a search crop
    optimizer: str = "muon"
    learning_rate: float = 3e-3
    teacher_weight: float = 1.5
    seed: int = 0
    worker_count: int = 0
    augmentation: AugmentationConfig = DEFAULT_AUGMENTATION

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> TrainingConfig:
        """Invert `dataclasses.asdict`. Missing keys take their defaults."""
        try:
            return cls(**{**values, "augmentation": AugmentationConfig(**values.get("augmentation", {}))})
        except TypeError as error:
            raise InputError(f"invalid training config: {error}") from error


def make_paper_preset(process_count: int) -> dict[str, Any]:
    """Return the `TrainingConfig` values for the data sets and schedule of the LightOcean paper (section IV-A)."""
    total_batch_size = 256
    return {
        "architecture": "lightocean",
        "datasets": [(f"data/{name}", 1.0) for name in ("coco", "lasot", "got10k", "visdrone")],
        "steps": 50 * 6_000_000 // total_batch_size,
        "confidence_steps": 20 * 60_000 // total_batch_size,
        "batch_size": total_batch_size // process_count,
        "optimizer": "sgd",
        "learning_rate": 5e-3,
        "worker_count": 8,
    }


PRESETS = {"paper": make_paper_preset}
