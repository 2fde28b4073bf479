"""The public trackers."""

import math
from functools import partial
from pathlib import Path
from typing import Any, Dict, Iterable, Mapping, NamedTuple, Optional, Tuple, TypeVar, Union

import attr
import numpy as np

from .backends import ExecutionContext, create_backend
from .config_schema import ConfigOverrides, build_config, check_keys, get_field_specs
from .errors import InputError, LoTrackError
from .image.cropper import Cropper
from .image.frame import validate_frame
from .manifest import DEFAULT_MODEL, ModelManifest, load_manifest
from .matchers import MatcherConfig, get_matcher_class
from .matchers.refiner import Refiner, has_refiner
from .result import Box, Result
from .tracking.camera_motion import Thumbnail
from .tracking.config import TrackingConfig
from .tracking.track import Track

Self = TypeVar("Self", bound="BaseTracker")


def validate_box(box: Iterable[float], frame: np.ndarray) -> Box:
    """Return `box` (x, y, width, height) clipped to `frame`. Raises InputError unless a pixel of it remains."""
    frame_height, frame_width = frame.shape[:2]
    try:
        x, y, width, height = (float(value) for value in ([] if isinstance(box, (str, bytes)) else box))
    except (TypeError, ValueError, OverflowError):
        actual = " ".join(repr(box).split())
        raise InputError(f"box must be four numbers, x, y, width and height, not {actual}") from None
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, frame_width), min(y + height, frame_height)
    if not all(map(math.isfinite, (x, y, width, height))):
        reason = "is not finite"
    elif width < 1 or height < 1:
        reason = "must be at least 1 pixel wide and high"
    elif min(right - left, bottom - top) < 1 - 1e-9:
        reason = "lies outside the frame"
    else:
        return Box(float(left), float(top), float(right - left), float(bottom - top))
    raise InputError(f"box {x:g},{y:g},{width:g},{height:g} {reason} (the frame is {frame_width}x{frame_height})")


def resolve_configs(
    manifest: ModelManifest, overrides: Optional[ConfigOverrides] = None
) -> Tuple[TrackingConfig, MatcherConfig]:
    """Apply the manifest's overrides to the defaults, and then the user's `overrides`, whose keys may be of either.

    Raises:
        InputError: A key is unknown or fixed by the model, or a value has the wrong type or is out of range.
    """
    matcher_config = get_matcher_class(manifest).load_config(manifest)
    tracking_config = build_config(TrackingConfig, manifest.tracking, f"{manifest.path}: 'tracking'")
    if overrides is None:
        return tracking_config, matcher_config
    if not isinstance(overrides, Mapping):
        raise InputError(f"config must be a mapping from keys to numbers, not {type(overrides).__name__}")
    tracking_specs, matcher_specs = get_field_specs(TrackingConfig), get_field_specs(type(matcher_config))
    try:
        check_keys(overrides, [*tracking_specs, *matcher_specs])
        tracking_overrides: Dict[str, Any] = {key: value for key, value in overrides.items() if key in tracking_specs}
        matcher_overrides: Dict[str, Any] = {key: value for key, value in overrides.items() if key in matcher_specs}
        for key in matcher_overrides:
            if not matcher_specs[key].is_tunable:
                raise InputError(f"{key} cannot be overridden: the model's graphs determine it")
        return attr.evolve(tracking_config, **tracking_overrides), attr.evolve(matcher_config, **matcher_overrides)
    except InputError as error:
        raise InputError(f"config: {error}") from None


class Target(NamedTuple):
    track: Track
    context: ExecutionContext  # the target's buffers on the device


class BaseTracker:
    """One loaded model and its targets. Not thread-safe: use it from one thread at a time.

    Args:
        model: The name of a shipped model, or the path of a model directory.
        backend: "auto", "tensorrt", "cuda" or "cpu".
        threads: The number of targets that the CPU backend updates concurrently.
        config: Overrides of the tracking and matcher settings, by key; see docs/configuration.md.
    """

    def __init__(
        self,
        model: Union[str, Path] = DEFAULT_MODEL,
        backend: str = "auto",
        threads: Optional[int] = None,
        config: Optional[ConfigOverrides] = None,
    ) -> None:
        manifest = load_manifest(model)
        self._matcher_class = get_matcher_class(manifest)
        self._has_refiner = has_refiner(manifest)
        self._tracking_config, self._matcher_config = resolve_configs(manifest, config)
        self._backend = create_backend(backend, manifest, threads)
        self._targets: Dict[int, Target] = {}
        self._is_closed = False

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._backend.name

    def close(self) -> None:
        """Free the model and the device memory."""
        for target_id in list(self._targets):
            self._remove_target(target_id)
        self._backend.close()
        self._is_closed = True

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _validate_input(self, frame: np.ndarray, time: Optional[float]) -> np.ndarray:
        if self._is_closed:
            raise LoTrackError("the tracker is closed")
        if time is not None and not math.isfinite(time):
            raise InputError(f"time must be a finite number of seconds, not {time}")
        return validate_frame(frame)

    def _validate_time_order(self, time: Optional[float]) -> None:
        if time is not None:
            for target in self._targets.values():
                previous_time = target.track.get_time()
                if previous_time is not None and time < previous_time:
                    raise InputError(f"time must be at least the previous frame's, {previous_time} s, not {time}")

    def _init_target(self, target_id: int, frame: np.ndarray, box: Iterable[float], time: Optional[float]) -> None:
        """Create or reinitialize a target. Invalid arguments leave an existing target unchanged."""
        frame = self._validate_input(frame, time)
        clipped_box = validate_box(box, frame)
        existing = self._targets.get(target_id)
        context = existing.context if existing else self._backend.create_context()
        cropper = Cropper()
        matcher = self._matcher_class(self._matcher_config, context, cropper)
        refiner = Refiner(context, cropper) if self._has_refiner else None
        track = Track(self._tracking_config, matcher, refiner, cropper, frame, clipped_box, time)
        self._targets[target_id] = Target(track, context)

    def _remove_target(self, target_id: int) -> None:
        self._targets.pop(target_id).context.close()


class Tracker(BaseTracker):
    """Tracks one target. See `BaseTracker` for the constructor's arguments.

    A frame is a NumPy array in OpenCV's channel order: BGR, BGRx or grayscale, 8 or 16 bits. The tracker neither keeps
    nor modifies it. `time` is its timestamp in seconds; with it, prediction accounts for dropped frames.
    """

    def init(self, frame: np.ndarray, box: Iterable[float], time: Optional[float] = None) -> None:
        """Initialize the target from its box: x, y, width, height. Calling it again reinitializes the target."""
        self._init_target(0, frame, box, time)

    def update(self, frame: np.ndarray, time: Optional[float] = None) -> Result:
        """Locate the target in the next frame."""
        frame = self._validate_input(frame, time)
        if not self._targets:
            raise LoTrackError("call init(frame, box) before update")
        self._validate_time_order(time)
        return self._targets[0].track.update(frame, Thumbnail(self._tracking_config, frame), time)


class MultiTracker(BaseTracker):
    """Tracks several targets, each exactly as a `Tracker` would."""

    _next_target_id = 0

    def add(self, frame: np.ndarray, box: Iterable[float], time: Optional[float] = None) -> int:
        """Initialize a target and return its id. Ids count from 0 and are never reused."""
        target_id = self._next_target_id
        self._init_target(target_id, frame, box, time)
        self._next_target_id += 1
        return target_id

    def correct(self, target: int, frame: np.ndarray, box: Iterable[float], time: Optional[float] = None) -> None:
        """Reinitialize `target` from a new box. If the box continues the track, the velocity is kept."""
        self._check_target_id(target)
        previous_track = self._targets[target].track
        self._init_target(target, frame, box, time)
        self._targets[target].track.inherit_velocity(previous_track)

    def remove(self, target: int) -> None:
        """Stop tracking the target with id `target`, and free its buffers."""
        self._check_target_id(target)
        self._remove_target(target)

    def update(self, frame: np.ndarray, time: Optional[float] = None) -> Dict[int, Result]:
        """Locate every target in the next frame. Returns the results by target id."""
        frame = self._validate_input(frame, time)
        self._validate_time_order(time)
        thumbnail = Thumbnail(self._tracking_config, frame)
        jobs = [partial(target.track.update, frame, thumbnail, time) for target in self._targets.values()]
        return dict(zip(self._targets, self._backend.run_jobs(jobs)))

    def _check_target_id(self, target_id: int) -> None:
        if target_id not in self._targets:
            raise InputError(f"no target with id {target_id!r}")
