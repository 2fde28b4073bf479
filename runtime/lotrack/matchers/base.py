"""The interface between a track and a network: `Matcher`, and the `Response` and `Candidate` that it returns."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Dict, NamedTuple, Optional, Set, Tuple, Type

import attr
import numpy as np

from ..backends.base import ExecutionContext
from ..config_schema import FieldSpec, ValidatedConfig, build_config, define_field, define_float
from ..errors import InputError
from ..geometry import Vector2
from ..image.cropper import Cropper
from ..manifest import ModelManifest
from . import refiner
from .refiner import BoxCorrection as BoxCorrection
from .refiner import Refinement as Refinement
from .refiner import Refiner as Refiner

COMMON_PROGRAMS = frozenset(("init", "search", "search_initial", "verify"))
SEARCH_RADIUS_RATIO = 0.4  # a target is detected up to this fraction of a search crop's side from its center
MAX_CROP_SIZE = 4096  # crop pixels

# By buffer name: the expected element count, and the config key that determines it (None if the architecture does).
BufferSizes = Dict[str, Tuple[int, Optional[str]]]


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def define_crop_length(default: Any, description: str, minimum: int = 1, number_type: type = int) -> Any:
    """Return a config field for a length that the model's graphs determine, so that users cannot override it."""
    return define_field(FieldSpec(number_type, "crop pixels", minimum, MAX_CROP_SIZE, description, False), default)


@attr.s(frozen=True, slots=True, auto_attribs=True, kw_only=True)
class MatcherConfig(ValidatedConfig):
    """The settings that every architecture has."""

    template_size: int = define_crop_length(None, "Side of the template crop")
    search_size: int = define_crop_length(None, "Side of the search crop")
    central_radius: float = define_float(
        0.45, "target sizes", 0, 100, "Maximum distance of the central candidate from the search center"
    )

    def compute_crop_scale(self, size: Vector2) -> Vector2:
        """Return the frame pixels per crop pixel, along x and y, for a target of `size` frame pixels."""
        raise NotImplementedError


class Candidate(NamedTuple):
    """A box that may be the target, in frame pixels."""

    center: Vector2
    size: Vector2
    logit: float  # the log-odds that the box is on the target

    @property
    def probability(self) -> float:
        return sigmoid(self.logit)


class Response:
    """The result of one search. It owns its maps, so later calls to the matcher do not change it.

    Attributes:
        best_candidate: The highest-ranked box.
        best_cell_index: The index of its cell in `maps`.
        maps: A copy of the network's output, in a layout that only the matcher interprets.
        center: The search crop's center, in frame pixels.
        crop_scale: Frame pixels per crop pixel.
        verify_program: The program that scores this crop against the initial template.
        verification_logit: The cached result of `Matcher.verify_candidate`, or None.
    """

    __slots__ = (
        "best_candidate",
        "best_cell_index",
        "center",
        "crop_scale",
        "maps",
        "verification_logit",
        "verify_program",
    )

    best_candidate: Candidate
    maps: Any

    def __init__(self, center: Vector2, crop_scale: Vector2, verify_program: str) -> None:
        """Record the crop. The matcher then decodes the network's output into the other attributes."""
        self.center, self.crop_scale, self.verify_program = center, crop_scale, verify_program
        self.best_cell_index = 0
        self.verification_logit: Optional[float] = None

    def make_candidate(self, x: float, y: float, width: float, height: float, logit: float) -> Candidate:
        """Convert a box in crop pixels, with its center (x, y) relative to the crop's, to frame pixels."""
        (center_x, center_y), (scale_x, scale_y) = self.center, self.crop_scale
        return Candidate((center_x + x * scale_x, center_y + y * scale_y), (width * scale_x, height * scale_y), logit)


class Matcher(ABC):
    """The appearance model of one target. Each subclass defines its crops, its decoding and its template update.

    Centers and sizes are in frame pixels.
    """

    CONFIG_CLASS: ClassVar[Type[MatcherConfig]]

    def __init__(self, config: Any, context: ExecutionContext, cropper: Cropper) -> None:
        """`config` is an instance of `CONFIG_CLASS`. The caller owns `context` and closes it."""
        self._config = config
        self._context, self._cropper = context, cropper
        self._template_age = 0  # tracked frames since the dynamic template was replaced
        self._last_response: Optional[Response] = None

    @classmethod
    def load_config(cls, manifest: ModelManifest) -> MatcherConfig:
        """Return the manifest's matcher config. Raises InputError if its programs or buffers do not match that."""
        config = build_config(cls.CONFIG_CLASS, manifest.matcher, f"{manifest.path}: 'matcher'")
        required_programs = COMMON_PROGRAMS | cls._get_required_programs(config)
        buffer_sizes: BufferSizes = {
            "template_crop": (3 * config.template_size**2, "template_size"),
            "search_crop": (3 * config.search_size**2, "search_size"),
            **cls._get_buffer_sizes(config),
        }
        if refiner.has_refiner(manifest):
            required_programs |= refiner.PROGRAMS
            buffer_sizes.update({name: (count, None) for name, count in refiner.BUFFER_ELEMENT_COUNTS.items()})
        missing_programs = sorted(required_programs - set(manifest.programs))
        if missing_programs:
            raise InputError(f"{manifest.path}: 'programs' is missing {', '.join(missing_programs)}")
        for name, (expected_count, key) in buffer_sizes.items():
            if name not in manifest.buffers:
                raise InputError(f"{manifest.path}: 'buffers' is missing {name}")
            actual_count = manifest.buffers[name].element_count
            if actual_count != expected_count:
                cause = f"{key}={getattr(config, key)}" if key else f"architecture {manifest.architecture!r}"
                if key and not name.endswith("_crop"):  # a feature map, whose size also depends on the cell grid
                    cause += " with this stride and grid_offset"
                raise InputError(
                    f"{manifest.path}: buffer {name!r} has {actual_count} elements, "
                    f"but {cause} requires {expected_count}"
                )
        return config

    @abstractmethod
    def init_template(self, frame: np.ndarray, center: Vector2, size: Vector2) -> None:
        """Set the initial template, and the dynamic one, from the target's first box."""

    @abstractmethod
    def update_template(self, frame: np.ndarray, candidate: Candidate) -> None:
        """Count a tracked frame, and replace the dynamic template with `candidate` if an update is due."""

    def search_target(
        self,
        frame: np.ndarray,
        center: Vector2,
        size: Vector2,
        apply_window: bool = True,
        use_initial_template: bool = False,
    ) -> Response:
        """Search around `center` for a target of approximately `size`.

        Args:
            apply_window: Penalize cells by their distance from `center`.
            use_initial_template: Ignore the dynamic template.
        """
        crop_scale = self._config.compute_crop_scale(size)
        crop = self._cropper.crop_region(frame, center, crop_scale, self._config.search_size)
        output = self._context.run("search_initial" if use_initial_template else "search", search_crop=crop)[0]
        self._last_response = response = Response(center, crop_scale, "verify")
        self._decode_output(response, output, size, apply_window)
        return response

    def search_small_crop(self, frame: np.ndarray, center: Vector2, size: Vector2) -> Optional[Response]:
        """Run a faster `search_target` on a smaller region. Returns None if the model has no graph for that."""
        return None

    @abstractmethod
    def get_central_candidate(self, response: Response) -> Candidate:
        """Return the best candidate within `central_radius` of the search center, however low its logit."""

    def verify_candidate(self, response: Response) -> float:
        """Score `response.best_candidate` against the initial template only.

        Reuses the search inputs that are still on the device, so it does not crop the frame again. Those inputs are in
        buffers that targets share: call this within the same `Track.update` as the search.

        Returns:
            The logit that the candidate is the target; 0 corresponds to probability 0.5.

        Raises:
            RuntimeError: A later search has overwritten those inputs.
        """
        if response.verification_logit is None:
            if response is not self._last_response:
                raise RuntimeError("response is stale: another search ran before verify_candidate")
            output = self._context.run(response.verify_program)[0]
            response.verification_logit = self._read_logit(output, response.best_cell_index)
        return response.verification_logit

    def compute_search_radius(self, size: Vector2) -> Vector2:
        """Return how far from the search center, along x and y, a target of `size` is detected."""
        scale_x, scale_y = self._config.compute_crop_scale(size)
        radius = SEARCH_RADIUS_RATIO * self._config.search_size
        return radius * scale_x, radius * scale_y

    @staticmethod
    @abstractmethod
    def _get_required_programs(config: Any) -> Set[str]:
        """Return the programs that the matcher runs, other than `COMMON_PROGRAMS`."""

    @staticmethod
    @abstractmethod
    def _get_buffer_sizes(config: Any) -> BufferSizes:
        """Return the buffers that the matcher writes or reads, other than the template and search crops."""

    @abstractmethod
    def _decode_output(self, response: Response, output: np.ndarray, size: Vector2, apply_window: bool) -> None:
        """Set the maps, best cell and best candidate of `response`. The backend owns `output`, so copy it."""

    @abstractmethod
    def _read_logit(self, output: np.ndarray, cell_index: int) -> float:
        """Return the logit of one cell of a search or verification output."""

    def _advance_template_age(self, update_interval: int, is_confident: bool) -> bool:
        """Count a tracked frame. Returns true, and restarts the count, if the dynamic template should be replaced."""
        self._template_age += 1
        if is_confident and 0 < update_interval <= self._template_age:
            self._template_age = 0
            return True
        return False

    def _crop_template(self, frame: np.ndarray, center: Vector2, size: Vector2) -> np.ndarray:
        config = self._config
        return self._cropper.crop_region(frame, center, config.compute_crop_scale(size), config.template_size)
