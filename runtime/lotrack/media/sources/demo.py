"""The synthetic source of `--demo`."""

from typing import Iterator

from ..synthetic import DEMO_FRAME_COUNT, DEMO_FRAME_RATE, generate_demo_frames
from .base import Source, TimedImage

# The outputs of `--demo` without `-o`.
DEMO_VIDEO_PATH = "lo-track-demo.mp4"
DEMO_CLIP_PATH = "lo-track-demo-clean.mp4"  # unannotated, as an input for the examples in the README


class DemoSource(Source):
    """Renders the demo clip, once. `initial_box` is the target's box on the first frame."""

    name = "the demo"
    frame_rate = DEMO_FRAME_RATE
    frame_count = DEMO_FRAME_COUNT

    def __init__(self) -> None:
        self._frames = generate_demo_frames()
        self._first_image, self.initial_box, _ = next(self._frames)

    def read_frames(self) -> Iterator[TimedImage]:
        yield self._first_image, 0.0
        for index, (image, _, _) in enumerate(self._frames, 1):
            yield image, index / self.frame_rate
