"""Identity verification and box correction, both by the refiner, whose weights the tracker's network does not share."""

from typing import NamedTuple, Optional

import numpy as np

from ..geometry import Vector2, lerp
from ..matchers.base import BoxCorrection, Candidate, Refinement, Refiner
from .config import TrackingConfig


class Verification(NamedTuple):
    """The verdict on one candidate. The defaults are neutral, for a model without a refiner."""

    cost: float = 0.0  # logits, added to the association cost; infinite if the candidate is rejected
    similarity: float = 1.0  # the highest cosine similarity to a view in the gallery
    refinement: Optional[Refinement] = None


class Verifier:
    """Compares candidates with a gallery of the target's views, and carries the box correction between refinements.

    The gallery holds embeddings: the initial view, which is never replaced, and a ring of later ones. Without a
    refiner, every verification is neutral and no box is corrected.

    Attributes:
        allows_template_update: False while the last accepted candidate's identity is doubtful.
    """

    def __init__(
        self, config: TrackingConfig, refiner: Optional[Refiner], frame: np.ndarray, center: Vector2, size: Vector2
    ) -> None:
        self._config = config
        self._refiner = refiner if config.refine_interval else None
        if self._refiner:
            self._gallery = np.tile(self._refiner.init_template(frame, center, size), (config.gallery_size, 1))
        self._view_count = 0
        self._correction = BoxCorrection()
        self._frames_since_verification = 0
        self.allows_template_update = True

    def advance_frame(self) -> None:
        self._frames_since_verification += 1

    def is_due(self) -> bool:
        """Return whether a confident match should be verified on this frame."""
        return self._refiner is not None and self._frames_since_verification >= self._config.refine_interval

    def get_min_cost(self, reference_similarity: float) -> float:
        """Return the lowest cost that `verify_candidate` can give, so that hopeless candidates can skip it."""
        return self._config.identity_weight * (reference_similarity - 1) if self._refiner else 0.0

    def verify_candidate(self, frame: np.ndarray, candidate: Candidate, reference_similarity: float) -> Verification:
        """Run the refiner on `candidate`. The cost is 0 at `reference_similarity`. No state changes."""
        if self._refiner is None:
            return Verification()
        config = self._config
        refinement = self._refiner.refine_box(frame, candidate.center, candidate.size)
        similarity = float(self._gallery.dot(refinement.embedding).max())
        is_plausible = similarity >= config.min_identity_similarity
        cost = config.identity_weight * (reference_similarity - similarity) if is_plausible else float("inf")
        return Verification(cost, similarity, refinement)

    def accept_verification(self, verification: Verification, is_redetection: bool = False) -> None:
        """Update the box correction and the gallery from a candidate that the track has accepted."""
        if verification.refinement is None:
            return
        config, (correction, embedding) = self._config, verification.refinement
        rate = 1 if is_redetection else config.refine_rate
        self._correction = BoxCorrection(
            lerp(self._correction.offset, correction.offset, rate),
            lerp(self._correction.size_ratio, correction.size_ratio, rate),
        )
        self._frames_since_verification = 0
        self.allows_template_update = verification.similarity >= config.min_update_similarity
        if self.allows_template_update and verification.similarity < config.max_gallery_similarity:
            self._gallery[1 + self._view_count % (config.gallery_size - 1)] = embedding
            self._view_count += 1

    def correct_box(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the carried correction applied."""
        (x, y), (width, height), logit = candidate
        (offset_x, offset_y), (width_ratio, height_ratio) = self._correction
        center = x + offset_x * width, y + offset_y * height
        return Candidate(center, (width * width_ratio, height * height_ratio), logit)
