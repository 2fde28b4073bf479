"""The matcher of the `lightocean` architecture: the LightOcean paper's tracker, with Ocean's decoding."""

import math
from typing import Set

import attr
import numpy as np

from ..backends.base import ExecutionContext
from ..config_schema import MAX_VALUE, define_float, define_fraction, define_frame_count
from ..geometry import Vector2
from ..image.crop import compute_cell_centers, make_cell_grid
from ..image.cropper import Cropper
from .base import BufferSizes, Candidate, Matcher, MatcherConfig, Response, define_crop_length

MAP_COUNT = 5


def compute_padded_side(width: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Return the side of a square with the area of a box that is padded by a quarter of its perimeter."""
    padding = (width + height) / 2
    return ((width + padding) * (height + padding)) ** 0.5


@attr.s(frozen=True, slots=True, auto_attribs=True, kw_only=True)
class LightOceanConfig(MatcherConfig):
    stride: int = define_crop_length(None, "Distance between feature map cells")
    grid_offset: float = define_crop_length(None, "Position of the first cell", -4096, float)
    size_penalty: float = define_float(0.062, "factor", 0, MAX_VALUE, "Penalty on a change of size or aspect ratio")
    window_influence: float = define_fraction(0.38, "Weight of the cosine window in a cell's ranking score")
    template_update_interval: int = define_frame_count(150, "Interval between template updates; 0 disables them")
    template_update_min_confidence: float = define_fraction(0.5, "Probability above which the template is updated")
    template_retry_interval: int = define_frame_count(5, "Added to the retry delay after each refused template update")

    def compute_crop_scale(self, size: Vector2) -> Vector2:
        scale = float(compute_padded_side(*np.array(size))) / self.template_size
        return scale, scale

    def compute_cell_centers(self, crop_size: int) -> np.ndarray:
        return compute_cell_centers(crop_size, self.stride, self.grid_offset)


class LightOceanMatcher(Matcher):
    """Decodes a flat output of five maps followed by one confidence logit for the whole crop.

    The maps are a score logit and the distances to the box's left, top, right and bottom, as logarithms of strides.
    """

    CONFIG_CLASS = LightOceanConfig
    _config: LightOceanConfig

    def __init__(self, config: LightOceanConfig, context: ExecutionContext, cropper: Cropper) -> None:
        super().__init__(config, context, cropper)
        self._cells = make_cell_grid(config.compute_cell_centers(config.search_size))
        self._cosine_window = np.prod(np.cos(math.pi * self._cells / config.search_size) ** 2, 0)
        central_radius = max(config.central_radius * config.template_size / 2, config.stride)
        self._central_indices = np.flatnonzero(np.hypot(*self._cells) <= central_radius)
        self._frames_until_update = config.template_update_interval
        self._retry_count = 0

    def init_template(self, frame: np.ndarray, center: Vector2, size: Vector2) -> None:
        self._context.run("init", template_crop=self._crop_template(frame, center, size))

    def update_template(self, frame: np.ndarray, candidate: Candidate) -> None:
        config = self._config
        self._frames_until_update -= 1
        if self._frames_until_update or not config.template_update_interval:
            return
        if candidate.probability > config.template_update_min_confidence:
            crop = self._crop_template(frame, candidate.center, candidate.size)
            self._context.run("update_template", template_crop=crop)
            self._frames_until_update, self._retry_count = config.template_update_interval, 0
        else:
            self._retry_count += 1
            self._frames_until_update = max(self._retry_count * config.template_retry_interval, 1)

    def get_central_candidate(self, response: Response) -> Candidate:
        central_scores = response.maps[self._central_indices]
        return self._decode_cell(response, int(self._central_indices[central_scores.argmax()]))

    @staticmethod
    def _get_required_programs(config: LightOceanConfig) -> Set[str]:
        return {"update_template"}

    @staticmethod
    def _get_buffer_sizes(config: LightOceanConfig) -> BufferSizes:
        cell_count = len(config.compute_cell_centers(config.search_size)) ** 2
        return {"maps": (MAP_COUNT * cell_count + 1, "search_size")}

    def _decode_output(self, response: Response, output: np.ndarray, size: Vector2, apply_window: bool) -> None:
        config, maps = self._config, output[:-1].reshape(MAP_COUNT, -1)
        scores = 0.5 + 0.5 * np.tanh(maps[0] / 2)
        if apply_window:
            distances = config.stride * np.exp(maps[1:])
            width, height = distances[:2] + distances[2:]
            scale_change = compute_padded_side(width, height) / config.template_size
            aspect_ratio_change = width / height * size[1] / size[0]
            changes = np.array((scale_change, aspect_ratio_change))
            penalty = np.exp(-config.size_penalty * (np.maximum(changes, 1 / changes).prod(0) - 1))
            scores = (1 - config.window_influence) * penalty * scores + config.window_influence * self._cosine_window
        response.maps = output.copy()
        response.best_cell_index = int(scores.argmax())
        response.best_candidate = self._decode_cell(response, response.best_cell_index)

    def _read_logit(self, output: np.ndarray, cell_index: int) -> float:
        """The confidence logit applies to the top-scoring cell. Any other cell's is lower by its score difference."""
        return float(output[-1] + output[cell_index] - output[: len(self._cosine_window)].max())

    def _decode_cell(self, response: Response, cell_index: int) -> Candidate:
        log_distances = response.maps[:-1].reshape(MAP_COUNT, -1)[1:, cell_index]
        left, top, right, bottom = (self._config.stride * np.exp(log_distances)).tolist()
        x, y = self._cells[:, cell_index].tolist()
        logit = self._read_logit(response.maps, cell_index)
        return response.make_candidate(
            x + (right - left) / 2, y + (bottom - top) / 2, left + right, top + bottom, logit
        )
