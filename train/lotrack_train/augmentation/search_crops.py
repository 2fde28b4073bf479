"""A sample's search crops, with and without the target."""

import math

import numpy as np

from lotrack.geometry import Vector2
from lotrack.matchers.base import SEARCH_RADIUS_RATIO

from ..data.annotations import Box
from .background import BackgroundRegion
from .camera import apply_camera_effects, truncate_at_random_border
from .color import add_shadows
from .compositing import blend_cutout, cast_shadow
from .pose import warp_instance
from .sample import Appearance, SampleParameters
from .synthesizer import SampleSynthesizer, crop_source_image

ABSENT_BOX = (0.0, 0.0, 0.0, 0.0)


def make_search_crop(
    synthesizer: SampleSynthesizer, sample: SampleParameters, is_absent: bool
) -> tuple[np.ndarray, tuple[float, float, float, float]]:
    """Return a search crop and its target box: the center, relative to the crop's center, and the size.

    The box is `ABSENT_BOX` if `is_absent`, or if the simulated frame border hides most of the target.
    `sample` must be the one that `make_template_crops` returned.
    """
    rng, config, size = synthesizer.rng, synthesizer.config, synthesizer.crop_spec.search_size
    pose = synthesizer.jitter_pose(sample.current_pose, 0.4)
    if synthesizer.draw_bernoulli(config.large_scale_change_probability):
        scale = math.exp(rng.uniform(*config.large_log_scale_range))
    else:
        scale = sample.search_scale * math.exp(rng.gauss(0, config.log_scale_std))
    appearance = Appearance(sample.target.crops[-1], pose, sample.target_side * scale)
    center = sample_position(synthesizer)
    box: Box | None
    if is_absent:
        canvas, box = make_negative_crop(synthesizer, sample, appearance, center), None
    else:
        canvas, box = make_positive_crop(synthesizer, sample, appearance, center)

    distractor_center = sample_position(synthesizer)
    is_clear_of_target = is_absent or math.dist(distractor_center, center) > max(appearance.side, sample.target_side)
    if sample.template_distractor and is_clear_of_target:
        blend_cutout(canvas, sample.template_distractor, distractor_center)
    if synthesizer.draw_bernoulli(config.search_shadows_probability):
        add_shadows(canvas, rng, synthesizer.numpy_rng)
    canvas = apply_camera_effects(canvas, sample.camera._replace(resolution=sample.camera.resolution / scale), rng)
    if synthesizer.draw_bernoulli(config.search_border_probability):
        box = truncate_at_random_border(canvas, box, 0.45, rng)
    if box is None:
        return canvas, ABSENT_BOX
    x, y, width, height = box
    return canvas, (x + (width - size) / 2, y + (height - size) / 2, width, height)


def make_positive_crop(
    synthesizer: SampleSynthesizer, sample: SampleParameters, appearance: Appearance, center: Vector2
) -> tuple[np.ndarray, Box]:
    """Return a canvas with the target at `center`, and its box."""
    config, size = synthesizer.config, synthesizer.crop_spec.search_size
    can_be_displaced = not (sample.target.track.is_sequence or sample.is_thinned)
    if can_be_displaced and synthesizer.draw_bernoulli(config.displacement_probability):
        return displace_target(synthesizer, sample, appearance, center)
    background = sample.backgrounds.choose_region(config.same_background_probability) if sample.is_composited else None
    canvas, box = synthesizer.render_target(sample, appearance, center, size, background, with_distractors=True)
    if synthesizer.draw_bernoulli(config.search_occlusion_probability):
        synthesizer.occlude_target(canvas, sample, box)
    return canvas, box


def make_negative_crop(
    synthesizer: SampleSynthesizer, sample: SampleParameters, appearance: Appearance, center: Vector2
) -> np.ndarray:
    """Return a canvas with what a tracker drifts to when the target is gone: its neighbors, background or shadow."""
    config, size, crop = synthesizer.config, synthesizer.crop_spec.search_size, appearance.crop
    min_distance = crop.side / appearance.side * 1.45 * size  # a crop this far from the target cannot contain it
    offsets = [offset for offset in sample.target.neighbor_offsets if math.hypot(*offset) > min_distance]
    if offsets and synthesizer.draw_bernoulli(config.negative_neighbor_probability):
        offset_x, offset_y = synthesizer.rng.choice(offsets)
        neighbor = crop._replace(center=(crop.center[0] + offset_x, crop.center[1] + offset_y))
        return crop_source_image(appearance._replace(crop=neighbor), center, size)[0]
    if sample.is_composited or synthesizer.draw_bernoulli(config.negative_background_probability):
        region = sample.backgrounds.choose_region(config.negative_same_background_probability)
        canvas = sample.backgrounds.render_region(region, size)
        if sample.shadow:
            cast_shadow(canvas, warp_instance(*appearance), sample_position(synthesizer), sample.shadow)
    else:
        canvas = erase_target(synthesizer, sample, appearance, center)
        if not synthesizer.draw_bernoulli(config.negative_replacement_probability):
            center = sample_position(synthesizer)
    if synthesizer.draw_bernoulli(config.negative_distractors_probability):
        synthesizer.add_distractors(canvas, sample, appearance, target_box=None, first_center=center)
    return canvas


def erase_target(
    synthesizer: SampleSynthesizer, sample: SampleParameters, appearance: Appearance, center: Vector2
) -> np.ndarray:
    """Return a canvas of the source image in which a patch of the adjacent background covers the target."""
    rng, crop = synthesizer.rng, appearance.crop
    canvas, (_, _, width, height) = crop_source_image(appearance, center, synthesizer.crop_spec.search_size)
    angle = rng.uniform(0, 2 * math.pi)
    cos, sin = math.cos(angle), math.sin(angle)
    distance = 1.6 / max(abs(cos), abs(sin))  # in box sizes
    source_center = (crop.center[0] + distance * cos * crop.size[0], crop.center[1] + distance * sin * crop.size[1])
    region = BackgroundRegion(crop.image, source_center, crop.side / appearance.side)
    patch_scale = rng.uniform(1.1, 1.5)
    blend_cutout(canvas, sample.backgrounds.make_patch((width * patch_scale, height * patch_scale), region), center)
    return canvas


def displace_target(
    synthesizer: SampleSynthesizer, sample: SampleParameters, appearance: Appearance, center: Vector2
) -> tuple[np.ndarray, Box]:
    """Move the target a short distance within its source image, where its context would otherwise always locate it."""
    cutout = warp_instance(*appearance)
    width, height = cutout.box[2:]
    angle, distance = synthesizer.rng.uniform(0, 2 * math.pi), synthesizer.rng.uniform(0.4, 1.1)
    old_center = (center[0] + distance * width * math.cos(angle), center[1] + distance * height * math.sin(angle))
    canvas = erase_target(synthesizer, sample, appearance, old_center)
    return canvas, blend_cutout(canvas, cutout, center)


def sample_position(synthesizer: SampleSynthesizer) -> Vector2:
    """Return a position within the matcher's search radius, in crop pixels."""
    rng, size = synthesizer.rng, synthesizer.crop_spec.search_size
    is_large_shift = synthesizer.draw_bernoulli(synthesizer.config.large_shift_probability)
    radius = SEARCH_RADIUS_RATIO * size * (1 if is_large_shift else 1 / 3)
    return size / 2 + rng.uniform(-radius, radius), size / 2 + rng.uniform(-radius, radius)
