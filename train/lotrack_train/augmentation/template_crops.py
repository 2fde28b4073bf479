"""A sample's template crops, with the errors and appearance changes that a tracker's templates have."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lotrack.geometry import Vector2
from lotrack.image.crop import crop_image

from ..data.instance_crop import InstanceCrop
from ..data.instances import PRIORITY_CLASSES
from .background import BackgroundRegion
from .camera import apply_camera_effects, reduce_resolution, truncate_at_border, truncate_at_random_border
from .color import add_shadows, jitter_lighting, transfer_colors
from .compositing import blend_cutout
from .pose import Pose
from .sample import AdjacentObject, Appearance, SampleParameters
from .synthesizer import SampleSynthesizer


class TemplateCrop(NamedTuple):
    image: np.ndarray
    box_size: Vector2  # of the centered box, in crop pixels


class BoxError(NamedTuple):
    """How the box that a template is cropped around differs from the ground truth."""

    size_ratio: Vector2  # its size divided by the true size
    offset_std: float  # of the target's offset from its center, in target sides
    offset_mean: Vector2 = (0, 0)


STATIC_BOX_ERROR = BoxError(size_ratio=(1.0, 1.0), offset_std=0.02)


def make_template_crops(
    synthesizer: SampleSynthesizer, sample: SampleParameters
) -> tuple[list[TemplateCrop], SampleParameters]:
    """Return the static template followed by the dynamic ones, and the parameters for the matching search crops."""
    crop_spec = synthesizer.crop_spec
    # With the static template only, the input is that of the matcher's verification.
    is_static_only = synthesizer.draw_bernoulli(crop_spec.static_only_probability)
    is_outdated = not is_static_only and synthesizer.draw_bernoulli(synthesizer.config.outdated_template_probability)
    template, sample = make_static_template(synthesizer, sample, is_outdated)
    templates = [template]
    for _ in range(crop_spec.template_count - 1):
        if not is_static_only:
            template, sample = make_dynamic_template(synthesizer, sample, must_be_accurate=is_outdated)
        templates.append(template)
    return templates, sample


def make_static_template(
    synthesizer: SampleSynthesizer, sample: SampleParameters, is_outdated: bool
) -> tuple[TemplateCrop, SampleParameters]:
    """Return the template of the initial box. If `is_outdated`, the target has since come closer or turned."""
    rng, config, backgrounds = synthesizer.rng, synthesizer.config, sample.backgrounds
    if is_outdated:
        sample = replace(sample, initial_pose=synthesizer.jitter_pose(sample.initial_pose, 2.5))
    has_new_background = synthesizer.draw_bernoulli(config.static_new_background_probability)
    region = backgrounds.sample_region() if has_new_background else backgrounds.current_region
    can_composite = synthesizer.draw_bernoulli(config.static_composite_probability) or sample.is_thinned
    crop, background = sample.target.crops[0], region if can_composite else None
    template = render_template(synthesizer, sample, crop, sample.initial_pose, STATIC_BOX_ERROR, background)

    probability = config.outdated_substitution_probability if is_outdated else config.substitution_probability
    if synthesizer.draw_bernoulli(probability):
        template, sample = substitute_instance(synthesizer, sample, template)
    image = template.image
    if is_outdated or synthesizer.draw_bernoulli(config.lighting_jitter_probability):
        image = jitter_lighting(image, rng)
    if is_outdated and synthesizer.draw_bernoulli(config.outdated_low_resolution_probability):
        image = reduce_resolution(image, rng.uniform(0.12, 0.35))
    return TemplateCrop(image, template.box_size), sample


def substitute_instance(
    synthesizer: SampleSynthesizer, sample: SampleParameters, template: TemplateCrop
) -> tuple[TemplateCrop, SampleParameters]:
    """Simulate another viewpoint, which a still image lacks, with an instance of the same category in the same colors.

    The substitute is removed from the returned sample's `similar_instances`, so that it is never a distractor.
    """
    track = sample.target.track
    candidates = [instance for instance in sample.similar_instances if instance.track.category == track.category][:5]
    if track.is_sequence or sample.is_thinned or track.category not in PRIORITY_CLASSES or not candidates:
        return template, sample
    substitute = synthesizer.rng.choice(candidates)
    remaining = tuple(instance for instance in sample.similar_instances if instance is not substitute)
    sample = replace(sample, similar_instances=remaining)
    image, box_size = render_template(
        synthesizer, sample, substitute.crops[0], sample.initial_pose, STATIC_BOX_ERROR, background=None
    )
    return TemplateCrop(transfer_colors(image, box_size, template.image, template.box_size), box_size), sample


def make_dynamic_template(
    synthesizer: SampleSynthesizer, sample: SampleParameters, must_be_accurate: bool
) -> tuple[TemplateCrop, SampleParameters]:
    """Return a template with a tracker's errors. A network trained on exact ones would reinforce its own drift.

    Unless `must_be_accurate`, the box may have a large error, include an adjacent object or be on a distractor.
    """
    rng, config, crops = synthesizer.rng, synthesizer.config, sample.target.crops
    crop, pose = crops[len(crops) // 2], synthesizer.jitter_pose(sample.current_pose, 0.6)
    can_be_oversized = not must_be_accurate and sample.is_composited and crop.has_mask and not sample.adjacent_object
    if can_be_oversized and synthesizer.draw_bernoulli(config.oversized_template_probability):
        return make_oversized_template(synthesizer, sample, crop, pose)
    variate = math.inf if must_be_accurate else rng.random()
    if variate < config.distractor_template_probability:
        return make_distractor_template(synthesizer, sample, crop, pose)
    has_large_error = variate < config.distractor_template_probability + config.large_box_error_probability
    error = config.large_box_error if has_large_error else rng.uniform(*config.small_box_error_range)
    log_scale = rng.gauss(0.2 * error, 0.7 * error)
    width_ratio, height_ratio = (math.exp(log_scale + rng.gauss(0, 0.8 * error)) for _ in range(2))
    box_error = BoxError((width_ratio, height_ratio), 0.7 * error)
    sample = replace(sample, search_scale=(width_ratio * height_ratio) ** -0.25)
    background = sample.backgrounds.current_region
    return render_template(synthesizer, sample, crop, pose, box_error, background, is_dynamic=True), sample


def make_distractor_template(
    synthesizer: SampleSynthesizer, sample: SampleParameters, crop: InstanceCrop, pose: Pose
) -> tuple[TemplateCrop, SampleParameters]:
    """Return a template of a distractor, which the search crops then contain too."""
    size, backgrounds = synthesizer.crop_spec.template_size, sample.backgrounds
    distractor = synthesizer.make_distractor(sample, Appearance(crop, pose, sample.target_side))
    canvas = backgrounds.render_region(backgrounds.current_region, size)
    box = blend_cutout(canvas, distractor, (size / 2, size / 2))
    template = TemplateCrop(apply_camera_effects(canvas, sample.camera, synthesizer.rng), box[2:])
    return template, replace(sample, template_distractor=distractor)


def make_oversized_template(
    synthesizer: SampleSynthesizer, sample: SampleParameters, crop: InstanceCrop, pose: Pose
) -> tuple[TemplateCrop, SampleParameters]:
    """Return a template whose box extends over an adjacent object. Only the static template can correct that."""
    covered_fraction = synthesizer.rng.uniform(0, 0.8)
    adjacent_object = draw_adjacent_object(synthesizer, sample)
    growth_x, growth_y = (covered_fraction * value for value in adjacent_object.offset)
    size_ratio = (1 + abs(growth_x), 1 + abs(growth_y))
    stretch = math.sqrt(crop.size[0] / crop.size[1]) ** (-1) ** pose.quarter_turns
    box_error = BoxError(size_ratio, 0.04, (-growth_x * stretch / 2, -growth_y / stretch / 2))
    sample = replace(sample, adjacent_object=adjacent_object, search_scale=math.prod(size_ratio) ** -0.4)
    background = sample.backgrounds.current_region
    return render_template(synthesizer, sample, crop, pose, box_error, background, is_dynamic=True), sample


def draw_adjacent_object(synthesizer: SampleSynthesizer, sample: SampleParameters) -> AdjacentObject:
    rng = synthesizer.rng
    masked_crops = tuple(instance.crops[0] for instance in sample.similar_instances if instance.crops[0].has_mask)
    is_other_instance = masked_crops and synthesizer.draw_bernoulli(0.6)
    crop = synthesizer.choose_early_item(masked_crops) if is_other_instance else sample.target.crops[-1]
    angle, distance = rng.uniform(0, 2 * math.pi), rng.uniform(0.55, 1.1)
    offset = (distance * math.cos(angle), distance * math.sin(angle))
    return AdjacentObject(crop, synthesizer.jitter_pose(sample.current_pose, 1), offset)


def render_template(
    synthesizer: SampleSynthesizer,
    sample: SampleParameters,
    crop: InstanceCrop,
    pose: Pose,
    box_error: BoxError,
    background: BackgroundRegion | None,
    is_dynamic: bool = False,
) -> TemplateCrop:
    """Render a template around a box with `box_error`. Only a dynamic template can be occluded.

    `background` is always used for a composited sample, and at random for others. None selects the source image.
    """
    rng, config, size = synthesizer.rng, synthesizer.config, synthesizer.crop_spec.template_size
    side = sample.target_side * math.prod(box_error.size_ratio) ** -0.5 * math.exp(rng.gauss(0, 0.03))
    x, y = (size / 2 + side * rng.gauss(mean, box_error.offset_std) for mean in box_error.offset_mean)
    if synthesizer.draw_bernoulli(config.truncated_template_probability):
        return render_truncated_template(synthesizer, sample, crop, pose, background if sample.is_composited else None)
    if sample.target.track.is_sequence:
        composite_probability = config.sequence_template_composite_probability
    else:
        composite_probability = config.image_template_composite_probability
    if not (sample.is_composited or synthesizer.draw_bernoulli(composite_probability)):
        background = None
    appearance = Appearance(crop, pose, side)
    with_distractors = synthesizer.draw_bernoulli(config.template_distractors_probability)
    canvas, box = synthesizer.render_target(sample, appearance, (x, y), size, background, with_distractors)

    if is_dynamic and synthesizer.draw_bernoulli(config.template_occlusion_probability):
        synthesizer.occlude_target(canvas, sample, box)
    elif is_dynamic and synthesizer.draw_bernoulli(config.template_full_occlusion_probability):
        sample.backgrounds.occlude_box(canvas, box, patch_size=(1.3, 1.3), patch_offset=(0, 0))
    if synthesizer.draw_bernoulli(config.template_shadows_probability):
        add_shadows(canvas, rng, synthesizer.numpy_rng)
    canvas = apply_camera_effects(canvas, sample.camera, rng)
    if synthesizer.draw_bernoulli(config.template_border_probability):
        truncate_at_random_border(canvas, None, 0.25, rng)
    return TemplateCrop(canvas, (box[2] * box_error.size_ratio[0], box[3] * box_error.size_ratio[1]))


def render_truncated_template(
    synthesizer: SampleSynthesizer,
    sample: SampleParameters,
    crop: InstanceCrop,
    pose: Pose,
    background: BackgroundRegion | None,
) -> TemplateCrop:
    """Render a template around the part of the target inside the frame. The search boxes still cover all of it."""
    rng, size = synthesizer.rng, synthesizer.crop_spec.template_size
    appearance = Appearance(crop, pose, 1.2 * sample.target_side)
    canvas, box = synthesizer.render_target(
        sample, appearance, (size, size), 2 * size, background, with_distractors=False
    )
    axis, at_start = rng.randrange(2), rng.random() < 0.5
    depth = size - box[axis + 2] * rng.uniform(0, 0.3)
    x, y, width, height = truncate_at_border(canvas, box, axis, at_start, max(round(depth), 0)) or box
    canvas = crop_image(canvas, (x + width / 2, y + height / 2), (1, 1), size)
    return TemplateCrop(apply_camera_effects(canvas, sample.camera, rng), (width, height))
