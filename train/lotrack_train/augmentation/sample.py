"""The immutable values that describe one training sample."""

from dataclasses import dataclass
from typing import NamedTuple

from lotrack.geometry import Vector2

from ..data.instance_crop import InstanceCrop
from ..data.instances import Instance
from .background import BackgroundSampler
from .camera import CameraParameters
from .compositing import Cutout, ShadowParameters
from .pose import Pose


class Appearance(NamedTuple):
    """An object as one crop shows it."""

    crop: InstanceCrop
    pose: Pose
    side: float  # of its box, in crop pixels


class AdjacentObject(NamedTuple):
    """An object that has come into contact with the target since the static template: a copy of it, or another."""

    crop: InstanceCrop
    pose: Pose
    offset: Vector2  # from the target, in target widths and heights


@dataclass(frozen=True, kw_only=True)
class SampleParameters:
    """What the templates and the search crops of one sample have in common."""

    target: Instance
    similar_instances: tuple[Instance, ...]  # the most similar first
    is_composited: bool  # whether the search crops show the target on another background than its source image
    is_thinned: bool  # whether `thin_mask` was applied, so that the source image no longer matches the target
    target_side: float  # in crop pixels, for a crop that is scaled by an exact box
    box_padding: Vector2  # the annotated box's size divided by the object's
    frame_fraction: float  # the target's side divided by the simulated frame's
    initial_pose: Pose  # in the static template
    current_pose: Pose  # in the dynamic templates and the search crops, before their own jitter
    camera: CameraParameters
    shadow: ShadowParameters | None
    backgrounds: BackgroundSampler

    # Errors in the dynamic templates, which the search crops must be consistent with. `make_template_crops` returns
    # a copy with these fields set.
    search_scale: float = 1.0  # the part of the template's scale error that carries over to the search crops
    template_distractor: Cutout | None = None  # an object that a template shows instead of the target
    adjacent_object: AdjacentObject | None = None
