"""Scans the whole frame for the target, a bounded number of crops per frame, and confirms what it finds."""

import itertools
from typing import Callable, Dict, Iterable, List, NamedTuple, Optional

import cv2
import numpy as np

from ..geometry import Vector2, add_scaled, scale_vector
from ..matchers.base import Candidate, Matcher, Response
from .color_model import ColorModel
from .config import TrackingConfig


class ScanRegion(NamedTuple):
    center: Vector2
    target_size: Vector2


class Redetector:
    """Scans first where the colors match, where the target is predicted, and where it has not scanned recently.

    The best result becomes the tentative candidate, which is searched for again, centered, on each later frame.
    With `use_initial_template`, the dynamic template and the adaptive colors are ignored.
    """

    def __init__(
        self, config: TrackingConfig, matcher: Matcher, color_model: ColorModel, use_initial_template: bool
    ) -> None:
        self._config, self._matcher, self._color_model = config, matcher, color_model
        self._use_initial_template = use_initial_template
        # A search detects a target of about 0.5 to 2 times the expected size, so the defaults cover 0.2 to 5 times.
        medium, large, small = config.scan_scale_medium, config.scan_scale_large, config.scan_scale_small
        self._scales = itertools.cycle((medium, large, medium, small, medium, medium, small))
        self._map_size = config.priority_map_width, config.priority_map_height
        # By scale. Zeroed where a crop is planned, and grows without a cap, so that every region is scanned eventually.
        self._staleness_maps = {scale: np.ones(self._map_size[::-1], np.float32) for scale in {medium, large, small}}
        self._pending_regions: List[ScanRegion] = []
        self.tentative_candidate: Optional[Candidate] = None
        self._hit_count = 0

    def scan_regions(
        self, frame: np.ndarray, likely_centers: Iterable[Vector2], size: Vector2, crop_budget: int
    ) -> List[Candidate]:
        """Search the next planned regions for a target of `size`. Planning takes about one crop's time and budget."""
        if crop_budget <= 0:
            return []
        if not self._pending_regions:
            self._pending_regions = self._plan_regions(frame, likely_centers, size)
            crop_budget -= 1
        regions, self._pending_regions = self._pending_regions[:crop_budget], self._pending_regions[crop_budget:]
        return [
            self._matcher.search_target(
                frame, center, target_size, apply_window=False, use_initial_template=self._use_initial_template
            ).best_candidate
            for center, target_size in regions
        ]

    def propose_candidate(self, candidates: Iterable[Candidate], min_logit: float) -> None:
        """Make the best of `candidates` the tentative one, if there is none yet and it reaches `min_logit`."""
        best = max(candidates, key=lambda candidate: candidate.logit, default=None)
        if best and best.logit >= min_logit and not self.tentative_candidate:
            self.tentative_candidate = best

    def confirm_candidate(
        self, frame: np.ndarray, camera_shift: Vector2, is_hit: Callable[[Response], bool], min_hits: int
    ) -> Optional[Response]:
        """Search for the tentative candidate again, and discard it unless `is_hit` accepts the response.

        Returns:
            The response if that makes `min_hits` consecutive hits, otherwise None.
        """
        assert self.tentative_candidate
        center, size = add_scaled(self.tentative_candidate.center, camera_shift), self.tentative_candidate.size
        response = self._matcher.search_target(frame, center, size, use_initial_template=self._use_initial_template)
        if not is_hit(response):
            self.tentative_candidate, self._hit_count = None, 0
            return None
        self.tentative_candidate = response.best_candidate
        self._hit_count += 1
        return response if self._hit_count >= min_hits else None

    def _plan_regions(self, frame: np.ndarray, likely_centers: Iterable[Vector2], size: Vector2) -> List[ScanRegion]:
        """Greedily select the maxima of the priority map: blob score x position prior x staleness."""
        config = self._config
        cells_per_pixel = np.divide(self._map_size, frame.shape[1::-1])
        back_projection = self._color_model.compute_back_projection(frame, self._map_size, self._use_initial_template)
        prior_radius = config.prior_radius_scale * max(self._matcher.compute_search_radius(size))
        prior_radius += config.prior_radius_frame_ratio * frame.shape[1]
        priors = [self._compute_position_prior(center, prior_radius, cells_per_pixel) for center in likely_centers]
        position_prior = np.max(priors, 0) + config.uniform_prior
        for staleness in self._staleness_maps.values():
            staleness += np.float32(config.priority_recovery_rate)

        priority_maps: Dict[float, np.ndarray] = {}  # by scale
        regions = []
        for scale in itertools.islice(self._scales, config.scan_plan_length):
            target_size, staleness = scale_vector(size, scale), self._staleness_maps[scale]
            if scale not in priority_maps:
                blob_scores = self._compute_blob_scores(back_projection, cells_per_pixel * target_size)
                priority_maps[scale] = blob_scores * position_prior * staleness
            peak = np.add(cv2.minMaxLoc(priority_maps[scale])[3], 0.5)
            covered_radius = config.scan_coverage * cells_per_pixel * self._matcher.compute_search_radius(target_size)
            left, top = np.maximum(peak - covered_radius, 0).astype(int)
            right, bottom = np.ceil(peak + covered_radius).astype(int)
            staleness[top:bottom, left:right] = priority_maps[scale][top:bottom, left:right] = 0
            x, y = (peak / cells_per_pixel).tolist()
            regions.append(ScanRegion((x, y), target_size))
        return regions

    def _compute_position_prior(self, center: Vector2, radius: float, cells_per_pixel: np.ndarray) -> np.ndarray:
        """Return a separable Cauchy kernel that is 1 at `center` and 0.5 at `radius` pixels along either axis."""
        prior_x, prior_y = (
            1 / (1 + ((np.arange(self._map_size[axis]) / cells_per_pixel[axis] - center[axis]) / radius) ** 2)
            for axis in (0, 1)
        )
        return np.outer(prior_y.astype(np.float32), prior_x.astype(np.float32))

    def _compute_blob_scores(self, back_projection: np.ndarray, size_in_cells: np.ndarray) -> np.ndarray:
        """Return the center-surround response to blobs of this size."""
        config = self._config
        center_kernel = np.clip(config.blob_kernel_ratio * size_in_cells, 1, config.max_blob_kernel_size).astype(int)
        center_mean, surround_mean = (
            cv2.blur(back_projection, tuple(kernel.tolist())) for kernel in (center_kernel, 3 * center_kernel + 2)
        )
        return np.maximum(center_mean - surround_mean, 0) + np.float32(config.min_blob_score)
