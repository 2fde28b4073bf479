"""The batches of a joint run: samples from real video, followed by samples synthesized from still images."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..packed.photometric import apply_photometric, render_osd_sprites
from .replay_buffer import ReplayBuffer
from .samples import JointBatch, Samples, augment_samples
from .video_sampler import VideoParameters, draw_video_parameters, render_crops, render_samples
from .video_tracks import VideoTracks

BATCHES_PER_DRAW = 16  # drawing video parameters launches hundreds of small kernels, so one draw serves several batches
SYNTHESIZED_STRENGTH = 0.35  # of the photometric augmentation, since synthesis has already recolored these samples

type Compiler = Callable[[Any], Any]  # `torch.compile`, or the identity


def generate_batches(
    tracks: VideoTracks | None,
    video_count: int,
    replay_buffer: ReplayBuffer | None,
    synthesized_count: int,
    device: torch.device,
    compile_function: Compiler,
) -> Iterator[JointBatch]:
    """Yield batches forever. A source is None if its sample count is 0."""
    sprites = render_osd_sprites().to(device)
    render, photometric = compile_function(render_crops), compile_function(apply_photometric)
    strengths = torch.tensor([1.0] * video_count + [SYNTHESIZED_STRENGTH] * synthesized_count, device=device)
    is_tiny = torch.zeros_like(strengths, dtype=torch.bool)
    pending_parameters: list[tuple[torch.Tensor, ...]] = []
    while True:
        parts = []
        if tracks:
            if not pending_parameters:
                drawn = draw_video_parameters(tracks, BATCHES_PER_DRAW * video_count)
                pending_parameters = list(zip(*(values.chunk(BATCHES_PER_DRAW) for values in drawn), strict=True))
            parameters = VideoParameters(*pending_parameters.pop())
            is_tiny[:video_count] = parameters.is_tiny
            parts.append(render_samples(tracks, parameters, render))
        if replay_buffer:
            parts.append(replay_buffer.draw_samples(synthesized_count))
        samples = Samples(*map(torch.cat, zip(*parts, strict=True)))
        yield augment_samples(samples, strengths, is_tiny, lambda crops, values: photometric(crops, sprites, values))
