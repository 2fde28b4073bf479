"""The crop geometry of an architecture, which is all that augmentation knows about a network."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lotrack.geometry import Vector2


class CropSpec(NamedTuple):
    """How an architecture's matcher crops frames, so that training samples can be cropped in the same way.

    Instances are pickled for data loader processes, so the two callables must be picklable.

    Attributes:
        template_size: Side of a template crop, in pixels.
        search_size: Side of a search crop, in pixels.
        stride: Crop pixels per feature cell.
        compute_crop_scale: Maps a target's size in the frame to frame pixels per crop pixel, along x and y.
        compute_template_metadata: Maps a template's box size in crop pixels, and the ratio of the box's side to the
            frame's side, to the extra input that the network takes with that template.
        template_count: Templates per sample. The first is static and the others are dynamic.
        static_only_probability: Fraction of samples in which every dynamic template is a copy of the static one.
        max_frame_gaps: Maximum frame distance from a sequence's search frame to its static and its dynamic templates.
        small_search_trim: Cells removed from each side for the matcher's small search crop; 0 if it has none.
    """

    template_size: int
    search_size: int
    stride: int
    compute_crop_scale: Callable[[Vector2], Vector2]
    compute_template_metadata: Callable[[Vector2, float], np.ndarray]
    template_count: int
    static_only_probability: float
    max_frame_gaps: tuple[int, int]
    small_search_trim: int = 0

    def shrink_search_size(self, cell_count: int) -> CropSpec:
        """Return a copy with `cell_count` cells removed from each side of the search crop."""
        return self._replace(search_size=self.search_size - 2 * cell_count * self.stride)
