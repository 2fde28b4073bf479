"""The random draws and the rendering that template crops and search crops share."""

import math
import random
from dataclasses import dataclass

import numpy as np

from lotrack.geometry import Vector2
from lotrack.image.crop import compute_crop_transform, crop_image

from ..config import AugmentationConfig
from ..crop_spec import CropSpec
from ..data.annotations import Box
from ..data.instances import Instance
from ..data.sampler import InstanceSampler
from .background import BackgroundRegion, BackgroundSampler
from .camera import CameraParameters
from .color import recolor_cutout, sample_color_matrix
from .compositing import Cutout, ShadowParameters, blend_cutout, cast_shadow
from .pose import UNMASKED_POSE_STRENGTH, Pose, estimate_rotated_size, make_rigid_pose, thin_mask, warp_instance
from .sample import Appearance, SampleParameters

SIMULATED_FRAME_SIDE = 960  # pixels; the square root of the area of the frame that a sample is assumed to come from


def crop_source_image(appearance: Appearance, center: Vector2, size: int) -> tuple[np.ndarray, Box]:
    """Return a `size` x `size` canvas of the object's own image with the object at `center`, and its box."""
    crop, pose, side = appearance
    angle = UNMASKED_POSE_STRENGTH * pose.angle + pose.quarter_turns * math.pi / 2
    stretch = math.exp(pose.log_stretch)
    width, height = estimate_rotated_size(crop.size, angle)
    mean_scale = math.sqrt(width * height) / side
    crop_scale = (mean_scale / stretch * pose.mirror, mean_scale * stretch)
    transform = compute_crop_transform((0.5, 0.5), crop_scale, size, angle)
    offset_x, offset_y = transform @ (center[0] - 0.5, center[1] - 0.5, 1)
    width, height = width / abs(crop_scale[0]), height / crop_scale[1]
    canvas = crop_image(crop.image, (crop.center[0] - offset_x, crop.center[1] - offset_y), crop_scale, size, angle)
    return canvas, (center[0] - width / 2, center[1] - height / 2, width, height)


@dataclass(frozen=True)
class SampleSynthesizer:
    """Draws and renders the samples of one batch. Its only mutable state is that of its two random generators."""

    crop_spec: CropSpec
    config: AugmentationConfig
    rng: random.Random
    numpy_rng: np.random.Generator

    def draw_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def jitter_pose(self, pose: Pose, strength: float) -> Pose:
        return pose.add_jitter(strength, self.rng, self.numpy_rng)

    def choose_early_item[T](self, items: tuple[T, ...]) -> T:
        """Return a random item, with a bias toward the start of `items`."""
        return items[int(len(items) * self.rng.random() ** 2)]

    def draw_sample(self, sampler: InstanceSampler) -> SampleParameters:
        """Draw a target and the parameters that all its crops share."""
        rng, config = self.rng, self.config
        target = sampler.sample_instance(rng)
        crop, is_sequence = target.crops[0], target.track.is_sequence
        is_small = 3 * crop.side < min(crop.image.shape[:2])
        is_composited = self.draw_bernoulli(self._get_composite_probability(target, is_small))
        can_be_thinned = is_composited and crop.has_mask and not is_sequence
        is_thinned = can_be_thinned and self.draw_bernoulli(config.thin_mask_probability)
        if is_thinned:
            target = target._replace(crops=[thin_mask(crop, rng)])
        color_matrix, contrast = sample_color_matrix(config, rng), rng.uniform(*config.contrast_range)

        # The crop of a tiny target is upscaled, and the target fills less of it.
        side_in_frame = self._draw_side_in_frame()
        stretch = math.sqrt(crop.size[0] / crop.size[1])
        crop_scale = self.crop_spec.compute_crop_scale((side_in_frame * stretch, side_in_frame / stretch))
        target_side = side_in_frame / math.sqrt(math.prod(crop_scale))
        resolution = side_in_frame / target_side if crop.side > side_in_frame else 1.0

        # Users draw boxes with different margins, and only the template shows the network which one applies.
        padding_std = config.masked_box_padding_std if crop.has_mask else config.box_padding_std
        padding_x, padding_y = (1.0 if is_sequence else 1 + abs(rng.gauss(0, padding_std)) for _ in range(2))

        initial_pose, current_pose = self._draw_poses(is_sequence, is_small)
        shadow = ShadowParameters((rng.uniform(-1.2, 1.2), rng.uniform(-0.9, 0.5)), rng.uniform(0.35, 0.85))
        has_shadow = crop.has_mask and self.draw_bernoulli(config.cast_shadow_probability)
        return SampleParameters(
            target=target,
            similar_instances=sampler.find_similar_instances(target),
            is_composited=is_composited,
            is_thinned=is_thinned,
            target_side=target_side,
            box_padding=(padding_x, padding_y),
            frame_fraction=side_in_frame / SIMULATED_FRAME_SIDE,
            initial_pose=initial_pose,
            current_pose=current_pose,
            camera=CameraParameters(color_matrix, contrast, resolution, config.motion_blur_probability),
            shadow=shadow if has_shadow else None,
            backgrounds=BackgroundSampler(sampler.instances_by_scene, target, self.crop_spec.search_size, config, rng),
        )

    def render_target(
        self,
        sample: SampleParameters,
        appearance: Appearance,
        center: Vector2,
        size: int,
        background: BackgroundRegion | None,
        with_distractors: bool,
    ) -> tuple[np.ndarray, Box]:
        """Return a `size` x `size` canvas with the target at `center`, and the target's padded box.

        The target is composited on `background`, or shown in its source image if that is None.
        """
        appearance = appearance._replace(side=appearance.side / math.sqrt(math.prod(sample.box_padding)))
        if background is None:
            canvas, box = crop_source_image(appearance, center, size)
            if with_distractors and self.draw_bernoulli(self.config.source_image_distractor_probability):
                self.add_distractors(canvas, sample, appearance, box)
        else:
            canvas = sample.backgrounds.render_region(background, size)
            box = self._composite_target(canvas, sample, appearance, center, with_distractors)
        x, y, width, height = box
        padded_width, padded_height = width * sample.box_padding[0], height * sample.box_padding[1]
        return canvas, (x + (width - padded_width) / 2, y + (height - padded_height) / 2, padded_width, padded_height)

    def add_distractors(
        self,
        canvas: np.ndarray,
        sample: SampleParameters,
        appearance: Appearance,
        target_box: Box | None,
        first_center: Vector2 | None = None,
        is_behind_target: bool = False,
    ) -> None:
        """Blend up to three distractors, which also add seams that do not belong to the target.

        Args:
            canvas: Modified in place.
            sample: The sample that the canvas belongs to.
            appearance: The target's, which the distractors resemble in pose and size.
            target_box: Distractors that would hide most of this box are skipped. None if the target is absent.
            first_center: The position of the first distractor; random if None.
            is_behind_target: Whether the target will be blended afterward, so that distractors may be closer to it.
        """
        rng, config = self.rng, self.config
        for index in range(rng.choice((0, 1, 1, 2, 3))):
            if index == 0 and first_center:
                center = first_center
            else:
                center = (rng.uniform(0, len(canvas)), rng.uniform(0, len(canvas)))
            if target_box:
                x, y, width, height = target_box
                if self.draw_bernoulli(config.near_target_distractor_probability):
                    center = (x + width * rng.uniform(-1, 2), y + height * rng.uniform(-0.5, 1.5))
                distance = max(abs(center[0] - x - width / 2) / width, abs(center[1] - y - height / 2) / height)
                if distance < (0.5 if is_behind_target else 0.9):
                    continue
            # An identical object, as in a herd, is indistinguishable from the target, but must not merge into its box.
            can_be_identical = is_behind_target and appearance.crop.has_mask
            is_identical = can_be_identical and self.draw_bernoulli(config.identical_distractor_probability)
            pose = self.jitter_pose(appearance.pose, 0.8)
            jittered = Appearance(appearance.crop, pose, appearance.side * math.exp(rng.gauss(0, 0.15)))
            cutout = warp_instance(*jittered) if is_identical else self.make_distractor(sample, jittered)
            if sample.shadow:
                cast_shadow(canvas, cutout, center, sample.shadow)
            blend_cutout(canvas, cutout, center)

    def make_distractor(self, sample: SampleParameters, appearance: Appearance) -> Cutout:
        """Return a recolored copy of the target, a background patch or a similar instance."""
        crop, pose, side = appearance
        config, variate = self.config, self.rng.random()
        if variate < config.recolored_distractor_probability:
            recolored = recolor_cutout(warp_instance(crop, pose, side), self.rng)
            if recolored:
                return recolored
        if variate > 1 - config.patch_distractor_probability and not crop.has_mask:
            scale = side / crop.side
            return sample.backgrounds.make_patch((crop.size[0] * scale, crop.size[1] * scale))
        if not sample.similar_instances:
            return sample.backgrounds.make_patch((side, side))
        return warp_instance(self.choose_early_item(sample.similar_instances).crops[0], pose, side)

    def occlude_target(self, canvas: np.ndarray, sample: SampleParameters, box: Box) -> None:
        """Hide up to about half of `box` behind a wide patch, a thin patch (a pole) or a similar instance."""
        rng, (x, y, width, height) = self.rng, box
        variate, offset = rng.random(), rng.choice((-1, 1)) * rng.uniform(0.55, 0.85)
        if variate < 0.65:
            is_wide = variate < 0.45
            patch_size, patch_offset = ((1.0, 1.6), (offset, 0.0)) if is_wide else ((0.2, 2.5), (offset / 3, 0.0))
            if rng.choice((False, True)):
                patch_size, patch_offset = patch_size[::-1], patch_offset[::-1]
            sample.backgrounds.occlude_box(canvas, box, patch_size, patch_offset)
        elif sample.similar_instances:
            occluder = rng.choice(sample.similar_instances).crops[0]
            cutout = warp_instance(occluder, sample.initial_pose, math.sqrt(width * height) * rng.uniform(0.6, 1))
            blend_cutout(canvas, cutout, (x + width * (0.5 + offset * 1.1), y + height * rng.uniform(0.2, 1)))

    def _get_composite_probability(self, target: Instance, is_small: bool) -> float:
        config = self.config
        if target.track.is_sequence:
            return config.sequence_composite_probability
        extra_probability = config.masked_composite_extra_probability if target.crops[0].has_mask else 0
        if is_small:
            return config.small_instance_composite_probability + extra_probability
        return config.large_instance_composite_probability + extra_probability

    def _draw_side_in_frame(self) -> float:
        if self.draw_bernoulli(self.config.tiny_target_probability):
            return math.exp(self.rng.uniform(*map(math.log, self.config.tiny_target_side_range)))
        return self.rng.uniform(*self.config.target_side_range)

    def _draw_poses(self, is_sequence: bool, is_small: bool) -> tuple[Pose, Pose]:
        """Return the initial and the current pose."""
        rng, config = self.rng, self.config
        mirror = rng.choice((-1, 1))
        quarter_turns = rng.randrange(4) if self.draw_bernoulli(config.initial_rotation_probability) else 0
        initial_pose = self.jitter_pose(make_rigid_pose(mirror, quarter_turns), 0.4)
        pose = self.jitter_pose(initial_pose, 0.4 if is_sequence else rng.uniform(*config.pose_change_range))
        if self.draw_bernoulli(config.mirror_probability):
            pose = pose._replace(mirror=-pose.mirror)
        is_small_still = is_small and not is_sequence
        probability = config.small_instance_rotation_probability if is_small_still else config.rotation_probability
        if self.draw_bernoulli(probability):
            pose = pose._replace(quarter_turns=pose.quarter_turns + rng.choice((-1, 1, 2)))
        return initial_pose, pose

    def _composite_target(
        self,
        canvas: np.ndarray,
        sample: SampleParameters,
        appearance: Appearance,
        center: Vector2,
        with_distractors: bool,
    ) -> Box:
        """Blend the target over its shadow and over the adjacent object or distractors, and return its box."""
        cutout = warp_instance(*appearance)
        width, height = cutout.box[2:]
        if adjacent := sample.adjacent_object:
            offset_x, offset_y = (value + self.rng.gauss(0, 0.08) for value in adjacent.offset)
            adjacent_center = (center[0] + offset_x * width, center[1] + offset_y * height)
            blend_cutout(canvas, warp_instance(adjacent.crop, adjacent.pose, appearance.side), adjacent_center)
        elif with_distractors:
            target_box = (center[0] - width / 2, center[1] - height / 2, width, height)
            self.add_distractors(canvas, sample, appearance, target_box, is_behind_target=True)
        if sample.shadow:
            cast_shadow(canvas, cutout, center, sample.shadow)
        return blend_cutout(canvas, cutout, center, opacity=min(self.rng.uniform(0.75, 1.5), 1))
