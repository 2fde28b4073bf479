"""Parses the command line's tracker specifications, and creates the trackers."""

import hashlib
import itertools
import re
from contextlib import closing
from pathlib import Path
from typing import ContextManager, List, NamedTuple, Optional, Sequence, Tuple

import cv2

import lotrack
from lotrack import InputError
from lotrack.config_schema import ConfigOverrides
from lotrack.manifest import DEFAULT_MODEL, compute_sha256, load_manifest

from .base import TrackerAdapter
from .lotrack_adapter import LoTrackAdapter
from .opencv import OPENCV_TRACKERS, OpenCvAdapter

LOTRACK, STORED_RESULTS = "lotrack", "results"  # tracker kinds, besides those of the baselines
SPEC_SYNTAX = "lotrack[:MODEL], nano:DIRECTORY, nano3:DIRECTORY, vit:FILE, csrt, kcf or results:DIRECTORY"
MAX_CONFIG_SUFFIX_LENGTH = 120  # characters; a name is also a directory name, which has at most 255 bytes

# By baseline kind: the substring that identifies each of its ONNX files.
BASELINE_MODEL_ROLES = {
    "nano": ("backbone", "head"),
    "nano3": ("backbone", "head"),
    "vit": ("",),
    "csrt": (),
    "kcf": (),
}

# By component: the config key that disables it when set to 0.
COMPONENT_CONFIG_KEYS = {
    "dynamic-template": "template_update_interval",
    "redetection": "redetection_crops_per_frame",
    "flow": "max_skipped_frames",
}
COMPONENT_GROUPS = {"both": ("dynamic-template", "redetection")}  # the LightOcean paper's ablation
ABLATION_NAMES = (*COMPONENT_CONFIG_KEYS, *COMPONENT_GROUPS)


class TrackerSpec(NamedTuple):
    """A hashable, picklable description of one tracker."""

    name: str  # in reports, and of its result directory
    kind: str
    model: str = ""  # lo-track's model name or directory
    paths: Tuple[Path, ...] = ()  # a baseline's model files, or the directory of stored results
    backend: str = "auto"
    config: Tuple[Tuple[str, float], ...] = ()  # lo-track's config overrides, sorted by key
    thread_count: int = 1

    def open_tracker(self, target_count: int = 1) -> ContextManager[TrackerAdapter]:
        cv2.setNumThreads(self.thread_count)
        tracker: TrackerAdapter
        if self.kind == LOTRACK:
            tracker = LoTrackAdapter(self.model, self.backend, self.thread_count, dict(self.config), target_count)
        elif self.kind in OPENCV_TRACKERS:
            tracker = OpenCvAdapter(self.kind, self.paths)
        else:
            from .nanotrack3 import NanoTrack3Adapter  # imports onnxruntime, which the other trackers may not need

            tracker = NanoTrack3Adapter(self.paths[0], self.paths[1], self.thread_count)
        return closing(tracker)

    def compute_fingerprint(self) -> str:
        """Return a hash of everything that determines this tracker's boxes: its model, config and source code."""
        paths = [*self.paths, *sorted(Path(__file__).parent.glob("*.py"))]
        if self.kind == LOTRACK:
            paths += [load_manifest(self.model).path, *sorted(Path(lotrack.__file__).parent.rglob("*.py"))]
        inputs = (self.kind, self.config, self.thread_count, cv2.__version__, [compute_sha256(path) for path in paths])
        return hashlib.sha256(repr(inputs).encode()).hexdigest()


def parse_tracker_specs(
    texts: Sequence[str],
    backends: Sequence[str] = ("auto",),
    ablations: Sequence[str] = (),
    config: Optional[ConfigOverrides] = None,
    thread_count: int = 1,
) -> List[TrackerSpec]:
    """Return one spec per `[NAME=]KIND[:PATH]` in `texts`; for lo-track, one per backend and ablation.

    `config` applies to every lo-track spec and is appended to its name, so that runs with different overrides share
    neither a result directory nor a row of a report.
    """
    config = config or {}
    component_sets = [(), *(COMPONENT_GROUPS.get(ablation, (ablation,)) for ablation in ablations)]
    specs = []
    for spec in (_parse_spec(text)._replace(thread_count=thread_count) for text in texts):
        if spec.kind != LOTRACK:
            specs.append(spec)
            continue
        for backend, components in itertools.product(backends, component_sets):
            name_parts = [spec.name, backend if len(backends) > 1 else "", _format_config_suffix(config)]
            name_parts += [f"no-{component}" for component in components]
            overrides = {**config, **{COMPONENT_CONFIG_KEYS[component]: 0 for component in components}}
            name = "_".join(filter(None, name_parts))
            specs.append(spec._replace(name=name, backend=backend, config=tuple(sorted(overrides.items()))))
    if (ablations or config) and all(spec.kind != LOTRACK for spec in specs):
        raise InputError(f"{'--without' if ablations else '--set KEY=VALUE'} applies only to lo-track: add -t lotrack")
    lowercase_names = [spec.name.lower() for spec in specs]
    for spec in specs:
        if lowercase_names.count(spec.name.lower()) > 1:
            raise InputError(f"two trackers are named {spec.name}: rename one, as in -t NAME={spec.kind}")
    return specs


def _format_config_suffix(config: ConfigOverrides) -> str:
    """Return "KEY=VALUE_KEY=VALUE" sorted by key, or a hash of that text if it is too long. 3 and 3.0 are equal."""
    suffix = "_".join(re.sub(r"\.0$", "", f"{key}={value}") for key, value in sorted(config.items()))
    if len(suffix) > MAX_CONFIG_SUFFIX_LENGTH:
        return f"config-{hashlib.sha256(ascii(suffix).encode()).hexdigest()[:12]}"
    return suffix


def _parse_spec(text: str) -> TrackerSpec:
    prefix, _, location = text.partition(":")
    name, _, kind = prefix.rpartition("=")
    kind = "nano" if kind.lower() == "nano2" else kind.lower()
    path = Path(location).expanduser()  # a shell does not expand a ~ that follows the colon
    if kind == LOTRACK:
        model = str(path) if location.startswith("~") else location or DEFAULT_MODEL
        spec = TrackerSpec(load_manifest(model).directory.resolve().name, kind, model)
    elif kind == STORED_RESULTS and location:
        if not path.is_dir():
            raise InputError(f"{path}: no such result directory")
        spec = TrackerSpec(path.resolve().name, kind, paths=(path,))
    elif kind in BASELINE_MODEL_ROLES and bool(location) == bool(BASELINE_MODEL_ROLES[kind]):
        spec = TrackerSpec(
            kind, kind, paths=_find_model_files(location, BASELINE_MODEL_ROLES[kind]) if location else ()
        )
    else:
        raise InputError(f"unknown tracker {text!r}: expected {SPEC_SYNTAX}")
    # The name must be a safe directory name that cannot collide with a report file.
    return spec._replace(name=re.sub(r"[^\w@+=.-]|^\.|\.(?=(html|json)$)", "_", name or spec.name))


def _find_model_files(location: str, roles: Sequence[str]) -> Tuple[Path, ...]:
    """Return one ONNX file per role, from a directory or from a comma-separated list of paths."""
    directory = Path(location).expanduser()
    if directory.is_dir():
        paths = [path for role in roles for path in directory.glob("[!.]*.onnx") if role in path.name.lower()]
    else:
        paths = [Path(part).expanduser() for part in location.rsplit(",", len(roles) - 1)]
    if len(paths) != len(roles) or not all(path.is_file() for path in paths):
        expected = " and ".join(f"one *{role}*.onnx" if role else "one .onnx" for role in roles)
        raise InputError(f"{location}: expected a directory with {expected} file, or comma-separated file paths")
    return tuple(paths)
