"""The matcher of the `bobby` architecture: the BOBBY paper's tracker."""

import itertools
import math
from typing import Set, Tuple

import attr
import numpy as np

from ..backends.base import ExecutionContext
from ..config_schema import FieldSpec, define_field, define_fraction, define_frame_count
from ..geometry import Vector2
from ..image.crop import compute_context_size
from ..image.cropper import Cropper
from .base import BufferSizes, Candidate, Matcher, MatcherConfig, Response, define_crop_length

SCENE_SIZE = 320  # the side of the search crop, which the paper calls the scene
EXEMPLAR_COUNT = 4
EXEMPLAR_UPDATE_PROGRAMS = tuple(f"update_exemplar_{index}" for index in range(1, EXEMPLAR_COUNT))
LEVEL_COUNT = 5  # quadtree levels; each has four outputs: top left, top right, bottom left, bottom right
# The anchors of the aspect ratio and scale outputs. A box between two anchors has a weight in each.
LOG_ASPECT_RATIOS = np.log((1 / 8, 1 / 2, 1, 2, 8))  # width / height
LOG_SCALES = np.log((10, 45, 64, 90, 320))  # the square root of the area, in scene pixels
OUTPUT_COUNT = 4 * LEVEL_COUNT + len(LOG_ASPECT_RATIOS) + len(LOG_SCALES) + 1  # the last is the presence probability

QUADRANT_DIRECTIONS = np.array(((-1, -1), (1, -1), (-1, 1), (1, 1)))
QUADRANT_OFFSETS = SCENE_SIZE / 4 / 2 ** np.arange(LEVEL_COUNT)  # per level, from a cell's center to its quadrants'
MAX_PROBABILITY = 1 - 1e-4  # keeps the presence logit finite


def decode_box(outputs: np.ndarray) -> Tuple[float, float, float, float]:
    """Return the expected box in scene pixels: its center relative to the scene's, its width and its height."""
    position = outputs[: 4 * LEVEL_COUNT].reshape(LEVEL_COUNT, 4)
    aspect_ratio, scale = outputs[4 * LEVEL_COUNT : -1].reshape(2, -1)
    position, aspect_ratio, scale = (
        weights / (weights.sum(-1, keepdims=True) + 1e-9) for weights in (position, aspect_ratio, scale)
    )
    x, y = (QUADRANT_OFFSETS @ position @ QUADRANT_DIRECTIONS).tolist()
    side, stretch = math.exp(scale @ LOG_SCALES), math.exp(aspect_ratio @ LOG_ASPECT_RATIOS / 2)
    return x, y, side * stretch, side / stretch


def make_auxiliary_input(size: Vector2, relative_scale: float) -> np.ndarray:
    """Return an exemplar's log aspect ratio and log `relative_scale`, which is sqrt(box area / frame area)."""
    return np.log((size[0] / size[1], relative_scale), dtype=np.float32)


@attr.s(frozen=True, slots=True, auto_attribs=True, kw_only=True)
class BobbyConfig(MatcherConfig):
    template_size: int = define_crop_length(82, "Side of the template crop")
    search_size: int = define_field(
        FieldSpec(int, "crop pixels", SCENE_SIZE, SCENE_SIZE, "Side of the search crop", is_tunable=False), SCENE_SIZE
    )
    target_size_in_crop: int = define_crop_length(SCENE_SIZE // 5, "Length of one target size in a crop")
    template_update_interval: int = define_frame_count(10, "Interval between template updates; 0 disables them")
    template_update_min_confidence: float = define_fraction(0.5, "Probability above which the template is updated")

    def compute_crop_scale(self, size: Vector2) -> Vector2:
        return compute_context_size(size[0], size[1], self.target_size_in_crop)


class BobbyMatcher(Matcher):
    """Keeps the initial exemplar; each new exemplar replaces the oldest of the others.

    The network predicts a single box, so a response's maps are that box, as `decode_box` returns it.
    """

    CONFIG_CLASS = BobbyConfig
    _config: BobbyConfig

    def __init__(self, config: BobbyConfig, context: ExecutionContext, cropper: Cropper) -> None:
        super().__init__(config, context, cropper)
        self._update_programs = itertools.cycle(EXEMPLAR_UPDATE_PROGRAMS)

    def init_template(self, frame: np.ndarray, center: Vector2, size: Vector2) -> None:
        self._encode_exemplar("init", frame, center, size)

    def update_template(self, frame: np.ndarray, candidate: Candidate) -> None:
        config = self._config
        is_confident = candidate.probability > config.template_update_min_confidence
        if self._advance_template_age(config.template_update_interval, is_confident):
            self._encode_exemplar(next(self._update_programs), frame, candidate.center, candidate.size)

    def get_central_candidate(self, response: Response) -> Candidate:
        """If the network's only box is not central, the logit is minus infinity."""
        x, y, width, height = response.maps
        if math.hypot(x, y) <= self._config.central_radius * self._config.target_size_in_crop:
            return response.best_candidate
        return response.make_candidate(0, 0, width, height, -math.inf)

    @staticmethod
    def _get_required_programs(config: BobbyConfig) -> Set[str]:
        return set(EXEMPLAR_UPDATE_PROGRAMS)

    @staticmethod
    def _get_buffer_sizes(config: BobbyConfig) -> BufferSizes:
        return {"auxiliary": (2, None), "outputs": (OUTPUT_COUNT, None)}

    def _decode_output(self, response: Response, output: np.ndarray, size: Vector2, apply_window: bool) -> None:
        response.maps = box = decode_box(output)
        response.best_candidate = response.make_candidate(*box, self._read_logit(output, 0))

    def _read_logit(self, output: np.ndarray, cell_index: int) -> float:
        presence = min(max(float(output[-1]), 1 - MAX_PROBABILITY), MAX_PROBABILITY)
        return math.log(presence / (1 - presence))

    def _encode_exemplar(self, program: str, frame: np.ndarray, center: Vector2, size: Vector2) -> None:
        scale_x, scale_y = self._config.compute_crop_scale(size)
        relative_scale = math.sqrt(size[0] * size[1] / (frame.shape[0] * frame.shape[1]))
        auxiliary = make_auxiliary_input((size[0] / scale_x, size[1] / scale_y), relative_scale)
        self._context.run(program, template_crop=self._crop_template(frame, center, size), auxiliary=auxiliary)
