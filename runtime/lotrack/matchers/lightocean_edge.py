"""The matcher of the `lightocean-edge` architecture."""

import math
from functools import lru_cache
from operator import sub
from typing import Dict, Optional, Set

import attr
import numpy as np

from ..backends.base import ExecutionContext
from ..config_schema import MAX_VALUE, define_float, define_frame_count, define_logit
from ..geometry import Vector2
from ..image.crop import compute_cell_centers, compute_cell_coverage, compute_context_size, make_cell_grid
from ..image.cropper import Cropper
from .base import BufferSizes, Candidate, Matcher, MatcherConfig, Response, define_crop_length

MAP_COUNT = 6  # ranking score, logit, x and y offsets in strides, log width and log height in target sizes
MAX_LOG_WEIGHT = 10  # bounds a neighboring cell's weight, so that exp cannot overflow


@attr.s(frozen=True, slots=True, auto_attribs=True, kw_only=True)
class LightOceanEdgeConfig(MatcherConfig):
    target_size_in_crop: int = define_crop_length(None, "Length of one target size in a crop")
    stride: int = define_crop_length(None, "Distance between feature map cells")
    grid_offset: float = define_crop_length(None, "Position of the first cell", -4096, float)
    small_search_size: int = define_crop_length(0, "Side of the small search crop; 0 if the model has none", 0)
    window_penalty: float = define_float(
        7.0, "logits", 0, MAX_VALUE, "Maximum penalty on a cell's score for its distance from the prediction"
    )
    template_update_interval: int = define_frame_count(5, "Interval between template updates; 0 disables them")
    template_update_min_logit: float = define_logit(-0.5, "Minimum logit for a template update")

    def compute_crop_scale(self, size: Vector2) -> Vector2:
        return compute_context_size(size[0], size[1], self.target_size_in_crop)

    def compute_cell_centers(self, crop_size: int) -> np.ndarray:
        return compute_cell_centers(crop_size, self.stride, self.grid_offset)


class FeatureGrid:
    """Lookup tables for the feature map of one crop size. All are indexed by cell, in row-major order."""

    def __init__(self, config: LightOceanEdgeConfig, crop_size: int) -> None:
        cells = make_cell_grid(config.compute_cell_centers(crop_size))
        squared_distances = (cells**2).sum(0) / config.target_size_in_crop**2
        self.positions = cells.T.tolist()  # in crop pixels from the center
        self.window_penalties = (config.window_penalty * squared_distances / (1 + squared_distances)).tolist()
        is_central = squared_distances <= max(config.central_radius**2, squared_distances.min())
        self.central_indices = np.flatnonzero(is_central).tolist()
        # Each cell's 3x3 neighborhood, starting with the cell itself.
        chebyshev_distances = np.abs(cells[:, None] - cells[..., None]).max(0) / config.stride
        self.neighbor_indices = [
            row.argsort(kind="stable")[: (row < 1.5).sum()].tolist() for row in chebyshev_distances
        ]


@lru_cache(8)
def get_feature_grids(config: LightOceanEdgeConfig) -> Dict[int, FeatureGrid]:
    """Return the grids of the search crops by cell count. All targets of a tracker share them."""
    grids = (FeatureGrid(config, size) for size in (config.small_search_size, config.search_size) if size)
    return {len(grid.positions): grid for grid in grids}


class LightOceanEdgeMatcher(Matcher):
    """Matches against the static and the dynamic template together.

    A response's maps are `MAP_COUNT` lists with one value per cell. For so few cells, lists are faster than NumPy.
    """

    CONFIG_CLASS = LightOceanEdgeConfig
    _config: LightOceanEdgeConfig

    def __init__(self, config: LightOceanEdgeConfig, context: ExecutionContext, cropper: Cropper) -> None:
        super().__init__(config, context, cropper)
        self._grids = get_feature_grids(config)
        self._template_cell_centers = config.compute_cell_centers(config.template_size)
        side = len(self._template_cell_centers)
        # The network's input stacks the box masks of the two templates.
        self._masks = np.empty((2, side, side), np.float32)
        self._static_mask, self._dynamic_mask = self._masks

    def init_template(self, frame: np.ndarray, center: Vector2, size: Vector2) -> None:
        self._static_mask[:] = self._dynamic_mask[:] = self._compute_mask(size)
        self._context.run("init", template_crop=self._crop_template(frame, center, size), masks=self._masks)

    def update_template(self, frame: np.ndarray, candidate: Candidate) -> None:
        config = self._config
        is_confident = candidate.logit >= config.template_update_min_logit
        if self._advance_template_age(config.template_update_interval, is_confident):
            self._dynamic_mask[:] = self._compute_mask(candidate.size)
            crop = self._crop_template(frame, candidate.center, candidate.size)
            self._context.run("update_template", template_crop=crop, masks=self._masks)

    def search_small_crop(self, frame: np.ndarray, center: Vector2, size: Vector2) -> Optional[Response]:
        config = self._config
        if not config.small_search_size:
            return None
        crop_scale = config.compute_crop_scale(size)
        crop = self._cropper.crop_region(frame, center, crop_scale, config.small_search_size)
        output = self._context.run("search_small", small_search_crop=crop)[0]
        self._last_response = response = Response(center, crop_scale, "verify_small")
        self._decode_output(response, output, size, apply_window=True)
        return response

    def get_central_candidate(self, response: Response) -> Candidate:
        scores = response.maps[0]
        grid = self._grids[len(scores)]
        return self._decode_cell(response, grid, max(grid.central_indices, key=scores.__getitem__))

    @staticmethod
    def _get_required_programs(config: LightOceanEdgeConfig) -> Set[str]:
        return {"update_template", "search_small", "verify_small"} if config.small_search_size else {"update_template"}

    @staticmethod
    def _get_buffer_sizes(config: LightOceanEdgeConfig) -> BufferSizes:
        def count_cells(crop_size: int) -> int:
            return len(config.compute_cell_centers(crop_size)) ** 2

        sizes: BufferSizes = {
            "masks": (2 * count_cells(config.template_size), "template_size"),
            "maps": (MAP_COUNT * count_cells(config.search_size), "search_size"),
        }
        if config.small_search_size:
            sizes["small_search_crop"] = (3 * config.small_search_size**2, "small_search_size")
            sizes["small_search_maps"] = (MAP_COUNT * count_cells(config.small_search_size), "small_search_size")
        return sizes

    def _decode_output(self, response: Response, output: np.ndarray, size: Vector2, apply_window: bool) -> None:
        response.maps = maps = output.tolist()
        scores = maps[0]
        grid = self._grids[len(scores)]
        if apply_window:
            scores = list(map(sub, scores, grid.window_penalties))
        response.best_cell_index = cell_index = scores.index(max(scores))
        response.best_candidate = self._decode_cell(response, grid, cell_index)

    def _read_logit(self, output: np.ndarray, cell_index: int) -> float:
        return float(output[1, cell_index])

    def _decode_cell(self, response: Response, grid: FeatureGrid, cell_index: int) -> Candidate:
        """Average a cell's box, weighted by score, with those of the neighbors that predict the same center."""
        stride, target_size = self._config.stride, self._config.target_size_in_crop
        positions, tolerance = grid.positions, stride / 2
        scores, logits, offsets_x, offsets_y, log_widths, log_heights = response.maps
        cell_x = positions[cell_index][0] + stride * offsets_x[cell_index]
        cell_y = positions[cell_index][1] + stride * offsets_y[cell_index]
        cell_score = scores[cell_index]
        weight_sum = x_sum = y_sum = log_width_sum = log_height_sum = 0.0
        for index in grid.neighbor_indices[cell_index]:
            x, y = positions[index]
            x += stride * offsets_x[index]
            y += stride * offsets_y[index]
            if abs(x - cell_x) < tolerance and abs(y - cell_y) < tolerance:
                weight = math.exp(min(scores[index] - cell_score, MAX_LOG_WEIGHT))
                weight_sum += weight
                x_sum += weight * x
                y_sum += weight * y
                log_width_sum += weight * log_widths[index]
                log_height_sum += weight * log_heights[index]
        if not weight_sum > 0:  # the maps contain NaN or infinity
            return response.make_candidate(0, 0, target_size, target_size, -math.inf)
        width = target_size * math.exp(log_width_sum / weight_sum)
        height = target_size * math.exp(log_height_sum / weight_sum)
        return response.make_candidate(x_sum / weight_sum, y_sum / weight_sum, width, height, logits[cell_index])

    def _compute_mask(self, size: Vector2) -> np.ndarray:
        """Return the fraction of each template cell that a box of `size` frame pixels covers."""
        scale_x, scale_y = self._config.compute_crop_scale(size)
        return compute_cell_coverage(self._template_cell_centers, size[0] / scale_x, size[1] / scale_y)
