"""Every tunable number of the tracking loop. A manifest overrides them under `tracking`, a user with `config=`.

Units: a "logit" is the log-odds that a box is on the target; costs are in logits too. A "target size" is the unit of
`compute_context_size`. A "frame" is the source's typical frame interval.
"""

from typing import Any

import attr

from ..config_schema import (
    MAX_VALUE,
    ValidatedConfig,
    define_float,
    define_fraction,
    define_frame_count,
    define_int,
    define_logit,
)
from ..frame_clock import DEFAULT_MAX_INTERVAL, DEFAULT_WINDOW_LENGTH

MIN_POSITIVE = 0.001  # the lower bound of divisors and of arguments of logarithms


def define_weight(default: float, description: str) -> Any:
    return define_float(default, "factor", 0, MAX_VALUE, description)


def define_scale(default: float, description: str) -> Any:
    return define_float(default, "factor", 0.1, 10, description)


def define_distance(default: float, description: str, minimum: float = 0) -> Any:
    return define_float(default, "target sizes", minimum, 1000, description)


def define_log_ratio(default: float, description: str) -> Any:
    return define_float(default, "log ratio", MIN_POSITIVE, 10, description)


def define_similarity(default: float, description: str) -> Any:
    return define_float(default, "cosine", -1, 1, description)


def define_probability(default: float, description: str) -> Any:
    return define_float(default, "probability", MIN_POSITIVE, 1, description)


@attr.s(frozen=True, slots=True, auto_attribs=True, kw_only=True)
class TrackingConfig(ValidatedConfig):
    """Construction raises InputError if a value has the wrong type or is out of range."""

    # State transitions
    max_cost_tracking: float = define_logit(6.0, "Maximum association cost on the frame after a tracked one")
    max_cost_coasting: float = define_logit(1.5, "Maximum association cost while coasting")
    max_cost_redetection: float = define_logit(2.5, "Maximum cost of a re-detection at `reference_clutter`")
    min_logit: float = define_logit(-2.5, "Logit below which a candidate is never reported")
    min_hits: int = define_frame_count(2, "Consecutive frames that confirm a re-detection, not counting the first")
    max_coasting_frames: int = define_frame_count(6, "Missed frames after which the state becomes `lost`")
    lost_timeout: float = define_float(
        0.0, "seconds", 0, MAX_VALUE, "Time in `lost` after which the search stops for good; 0 searches indefinitely"
    )
    default_frame_rate: float = define_float(30.0, "frames per second", 0.1, 1000, "Assumed when frames have no `time`")
    confident_logit_margin: float = define_logit(2.0, "A confident match is less than this below the baseline logit")
    confident_max_distance: float = define_distance(0.35, "A confident match is closer than this to the prediction")
    min_retry_distance: float = define_distance(0.6, "Camera motion above which a search is repeated at the new center")
    retry_scale: float = define_scale(2.0, "Enlargement of the second search after a weak or off-center match")

    # Association cost
    color_weight: float = define_weight(6.0, "Logits per unit of color similarity")
    reference_similarity: float = define_fraction(0.7, "Color similarity that neither raises nor lowers the cost")
    distance_weight: float = define_weight(1.1, "Logits per unit of log(1 + normalized distance)")
    first_miss_distance_factor: float = define_weight(2.0, "Multiplies the distance cost on the first missed frame")
    size_weight: float = define_weight(1.7, "Logits per unit of log size change")
    size_weight_decay_frames: int = define_frame_count(20, "Missed frames after which the size cost is halved", 1)
    baseline_init: float = define_logit(3.0, "Initial baseline logit")
    baseline_max: float = define_logit(5.0, "Cap on the logits that are averaged into the baseline")
    baseline_ema_rate: float = define_fraction(0.1, "Weight of each tracked frame in the baseline")
    search_duration_weight: float = define_weight(0.3, "Re-detection cost per unit of log(1 + missed frames / 10)")

    # Refiner and identity verification; a model without a refiner ignores these
    refine_interval: int = define_frame_count(12, "Interval between refinements of confident matches; 0 disables all")
    refine_rate: float = define_fraction(0.65, "Weight of each refinement in the carried box correction")
    identity_weight: float = define_weight(8.0, "Logits per unit of embedding similarity")
    tracking_similarity: float = define_similarity(0.6, "Similarity that adds no cost while tracking or coasting")
    redetection_similarity: float = define_similarity(0.55, "The same for a re-detection, whose views are older")
    min_identity_similarity: float = define_similarity(0.35, "Similarity below which a candidate is never accepted")
    min_update_similarity: float = define_similarity(0.5, "Minimum similarity for template and gallery updates")
    max_gallery_similarity: float = define_similarity(0.88, "Similarity from which a view is too redundant to store")
    gallery_size: int = define_int(12, "views", 2, 1000, "Capacity of the gallery, including the initial view")

    # Clutter: the mean probability of the candidates since the last tracked frame
    clutter_weight: float = define_weight(1.0, "Reduction of `max_cost_redetection` per unit of log clutter")
    reference_clutter: float = define_probability(0.165, "Clutter at which `max_cost_redetection` applies unchanged")
    min_clutter: float = define_probability(0.02, "Lower bound on the clutter estimate")
    clutter_init: float = define_probability(0.1, "Prior clutter estimate")
    clutter_init_samples: int = define_int(5, "candidates", 0, MAX_VALUE, "Weight of the prior clutter estimate")
    clutter_max_samples: int = define_int(200, "candidates", 1, MAX_VALUE, "Length of the clutter moving average")

    # Confidence
    confidence_bias: float = define_logit(1.1, "Constant term of the reported confidence")
    confidence_verification_weight: float = define_weight(0.6, "Weight of the verification logit in the confidence")
    confidence_candidate_weight: float = define_weight(0.05, "Weight of the candidate's logit in the confidence")

    # Motion model
    velocity_gain: float = define_fraction(0.8, "Fraction of the velocity that is applied to predict the next frame")
    velocity_update_rate: float = define_fraction(0.5, "Weight of the latest displacement in the prediction velocity")
    velocity_gap_update_rate: float = define_fraction(0.9, "The same after a gap of `velocity_gap_frames` or more")
    velocity_gap_frames: int = define_frame_count(2, "Gap from which `velocity_gap_update_rate` applies")
    reported_velocity_rate: float = define_fraction(0.25, "Weight of the latest displacement in the reported velocity")
    velocity_decay: float = define_fraction(0.97, "Fraction of the velocity that remains after each missed frame")
    max_acceleration: float = define_distance(0.5, "Change of velocity per frame that is attributed to the camera")
    position_deadband: float = define_distance(0.03, "Smaller moves are suppressed, to remove jitter", MIN_POSITIVE)
    uncertainty_init: float = define_distance(0.2, "Position uncertainty before the first missed frame", MIN_POSITIVE)
    uncertainty_growth: float = define_distance(0.1, "Growth of the position uncertainty per missed frame")
    uncertainty_max: float = define_distance(1.0, "Cap on the position uncertainty", MIN_POSITIVE)
    size_update_rate: float = define_fraction(0.26, "Rate at which the size used for cropping follows a candidate's")
    size_deadband: float = define_log_ratio(0.1, "Typical persistent size error; smaller changes are followed slowly")
    max_size_change: float = define_log_ratio(0.35, "Cap on one size change; more is usually a neighbor or a shadow")
    reported_size_rate: float = define_fraction(0.75, "Rate at which the reported size follows a candidate's")
    reported_size_deadband: float = define_log_ratio(0.03, "Smaller changes of the reported size are suppressed")
    max_reported_size_change: float = define_log_ratio(1.0, "Cap on one change of the reported size")
    weak_candidate_logit: float = define_logit(-3.5, "Logit above which a rejected candidate corrects the prediction")
    weak_position_rate: float = define_fraction(0.8, "Weight of a weak candidate in the predicted position")
    weak_velocity_rate: float = define_fraction(0.3, "Its weight in the velocity, multiplied by its probability")
    weak_size_rate: float = define_fraction(0.5, "Its weight against the last observed size")

    # Camera motion and frame timing
    thumbnail_width: int = define_int(96, "pixels", 8, 1024, "Width of the thumbnail for phase correlation")
    thumbnail_height: int = define_int(60, "pixels", 8, 1024, "Its height; both defaults need no FFT padding")
    min_peak_response: float = define_fraction(0.25, "Phase correlation response below which the shift is unknown")
    max_pan_ratio: float = define_fraction(0.08, "Shift per frame width above which the camera has left the target")
    max_frame_interval: float = define_float(
        DEFAULT_MAX_INTERVAL, "frames", 1, 1000, "Cap on the interval that is extrapolated over"
    )
    frame_interval_window: int = define_frame_count(
        DEFAULT_WINDOW_LENGTH, "Intervals whose median is the typical frame interval", 1
    )
    intensity_range_rate: float = define_fraction(0.05, "Rate at which the 16-bit intensity range adapts per frame")

    # Re-detection
    redetection_crops_per_frame: int = define_int(
        2, "crops", 0, MAX_VALUE, "Search budget while the target is missed; 0 disables re-detection"
    )
    redetection_backoff_frames: int = define_frame_count(100, "Missed frames after which the budget drops by one crop")
    local_search_interval: int = define_frame_count(3, "Interval between searches at a lost target's prediction", 1)
    proposal_cost_margin: float = define_logit(1.0, "Extra cost allowed to a proposal, which is usually off-center")
    scan_scale_medium: float = define_scale(1.4, "Size searched for in four of seven scan crops, relative to the last")
    scan_scale_large: float = define_scale(3.0, "The same for one of seven")
    scan_scale_small: float = define_scale(0.42, "The same for two of seven")
    scan_plan_length: int = define_int(7, "crops", 1, 1000, "Crops that are planned from one priority map")
    scan_coverage: float = define_float(0.85, "fraction", 0.1, 1, "Part of the search radius that is marked as scanned")
    priority_map_width: int = define_int(128, "cells", 8, 1024, "Width of the priority map")
    priority_map_height: int = define_int(72, "cells", 8, 1024, "Height of the priority map")
    priority_recovery_rate: float = define_fraction(0.1, "Priority that every region gains per plan, without a cap")
    uniform_prior: float = define_fraction(0.1, "Prior of the farthest region, against 1 at a predicted position")
    prior_radius_scale: float = define_scale(2.0, "Radius of the position prior, in search radii")
    prior_radius_frame_ratio: float = define_fraction(0.05, "Added to that radius, relative to the frame width")
    blob_kernel_ratio: float = define_fraction(0.6, "Side of the blob filter's center, relative to the target's")
    max_blob_kernel_size: int = define_int(24, "cells", 1, 1024, "Cap on that side")
    min_blob_score: float = define_fraction(0.02, "Added to every blob score, so that no region has zero priority")

    # Drift correction
    verification_interval: int = define_frame_count(10, "Confident frames between checks of the initial template", 1)
    verification_ema_rate: float = define_fraction(0.4, "Weight of each check in the verification logit")
    verification_init: float = define_logit(2.5, "Initial verification logit")
    verification_max: float = define_logit(4.0, "Cap on the logits that are averaged into the verification logit")
    verified_size_min_logit: float = define_logit(2.5, "Verification logit above which the size is kept for scans")
    drift_logit_threshold: float = define_logit(0.5, "Verification logit below which a better match is searched for")
    drift_scan_interval: int = define_frame_count(3, "Confident frames between those searches", 1)
    min_reinit_logit: float = define_logit(1.5, "Logit that a match must exceed to replace a drifted track")
    reinit_logit_margin: float = define_logit(2.5, "Margin by which it must exceed the verification logit")
    min_reinit_distance: float = define_distance(1.0, "Distance from the track that it must exceed")
    max_area_ratio: float = define_weight(2.5, "Track area per match area above which any distance is accepted")
    min_reinit_similarity: float = define_fraction(0.6, "Similarity to the initial colors that it must exceed")
    reinit_extra_hits: int = define_frame_count(1, "Confirmations that it needs in addition to `min_hits`")

    # Color model
    color_update_interval: int = define_frame_count(10, "Confident frames between color model updates", 1)
    color_update_rate: float = define_fraction(0.3, "Weight of each update in the adaptive histogram")
    color_bins: int = define_int(12, "bins", 2, 32, "Histogram bins per channel")
    color_patch_size: int = define_int(32, "pixels", 8, 256, "Side of the sampled patch, which spans twice the box")
    color_foreground_radius: float = define_float(1.05, "box radii", 0.5, 2, "Radius of the foreground ellipse")
    color_background_radius: float = define_float(1.25, "box radii", 0.5, 1.7, "Start of the background border")
    color_background_weight: float = define_weight(2.0, "Suppression of colors that also occur around the box")
    color_frame_weight: float = define_weight(8.0, "Suppression of the frame's common colors in a back-projection")
    color_regularization: float = define_float(0.002, "fraction", 1e-06, 1, "Added to a back-projection's denominator")

    # Patch tracker
    max_skipped_frames: int = define_frame_count(1, "Consecutive frames tracked without the network; 0 disables that")
    patch_size: int = define_int(16, "pixels", 4, 128, "Side of the box in a patch")
    patch_search_radius: int = define_int(4, "pixels", 1, 64, "Displacement that is searched, in patch pixels")
    patch_max_match_error: float = define_weight(0.5, "Maximum RMS error of a match, over the standard deviation")
    patch_max_template_error: float = define_weight(0.8, "The same between two network results, which are noisier")
    patch_cooldown_frames: int = define_frame_count(2, "Network results that are ignored after a patch has changed")
