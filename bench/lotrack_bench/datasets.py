"""Dataset layouts on disk: UAV123's, and one directory per sequence as in DTB70 and most other datasets."""

import re
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from lotrack import InputError
from lotrack.media.groundtruth import read_boxes
from lotrack.media.sources.image_directory import IMAGE_SUFFIXES, get_natural_sort_key

from .sequence import Dataset, VideoSequence, is_present

GROUND_TRUTH_FILENAMES = ("groundtruth.txt", "groundtruth_rect.txt")  # in order of precedence
VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv")

# An attribute file has one flag per attribute, in this order.
UAV123_ATTRIBUTES = (
    "Scale variation", "Aspect ratio change", "Low resolution", "Fast motion", "Full occlusion", "Partial occlusion",
    "Out of view", "Background clutter", "Illumination variation", "Viewpoint change", "Camera motion",
    "Similar object",
)  # fmt: skip
DTB70_ATTRIBUTES = (
    "Scale variation", "Aspect ratio variation", "Occlusion", "Deformation", "Fast camera motion", "In-plane rotation",
    "Out-of-plane rotation", "Out of view", "Background clutter", "Similar objects around", "Motion blur",
)  # fmt: skip
ATTRIBUTES_BY_FLAG_COUNT = {len(names): names for names in (UAV123_ATTRIBUTES, DTB70_ATTRIBUTES)}


class FrameRange(NamedTuple):
    """The images of one UAV123 sequence. Frame numbers start at 1, and `last_frame` is inclusive."""

    directory_name: str
    first_frame: int
    last_frame: int


def load_dataset(
    root: Path,
    subset: Optional[str] = None,
    name_patterns: Sequence[str] = (),
    attribute_directory: Optional[Path] = None,
) -> Dataset:
    """Read and validate the ground truth of the sequences under `root`.

    Args:
        root: A dataset directory, or the directory of one sequence.
        subset: The annotation set of UAV123's layout, such as "UAV20L".
        name_patterns: Names or glob patterns of the sequences to load; empty for all.
        attribute_directory: Holds SEQUENCE.txt attribute files; by default, the layout's own directory if it exists.
    """
    if not root.is_dir():
        raise InputError(f"{root}: no such directory")
    root = root.resolve()
    # The published archives unpack to a directory that contains the dataset directory.
    nested_roots = [path.parent for path in _glob_visible(root, "*/data_seq")]
    if len(nested_roots) == 1:
        root = nested_roots[0]
    default_attribute_directory: Optional[Path]
    if (root / "data_seq").is_dir():
        dataset_name = _select_subset(root, subset)
        paths = {path.stem: path for path in _glob_visible(root / "anno" / dataset_name, "*.txt")}
        frame_ranges = _read_frame_ranges(root / "configSeqs.m", dataset_name)
        sequences = [
            _load_uav123_sequence(root, paths[name], frame_ranges.get(name))
            for name in _filter_names(list(paths), name_patterns)
        ]
        default_attribute_directory = root / "anno" / dataset_name / "att"
    elif subset:
        raise InputError(
            f"--set {subset}: expected KEY=VALUE; a subset name needs UAV123's layout, "
            f"but {root} has no data_seq directory"
        )
    else:
        dataset_name, paths = root.name, _find_ground_truth_files(root)
        sequences = [_load_directory_sequence(paths[name]) for name in _filter_names(list(paths), name_patterns)]
        default_attribute_directory = root / "anno" / "att" if "dtb70" in dataset_name.lower() else None
    if not attribute_directory and default_attribute_directory and default_attribute_directory.is_dir():
        attribute_directory = default_attribute_directory
    if attribute_directory:
        sequences = [
            sequence._replace(attributes=_read_attributes(attribute_directory / f"{sequence.name}.txt"))
            for sequence in sequences
        ]
    return Dataset(dataset_name, sequences)


def _glob_visible(directory: Path, pattern: str) -> List[Path]:
    """Return the sorted matches, without the hidden files that archivers and file managers create."""
    return sorted(
        path
        for path in directory.glob(pattern)
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
    )


def _filter_names(names: List[str], patterns: Sequence[str]) -> List[str]:
    selected_names = set()
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(f"--only: no sequence is named {pattern!r}; the first one is {names[0]!r}")
        selected_names.update(matches)
    return [name for name in names if not patterns or name in selected_names]


def _read_ground_truth(path: Path) -> np.ndarray:
    ground_truth = read_boxes(path)
    if not is_present(ground_truth[0]):
        raise InputError(f"{path}: the first frame has no box to initialize a tracker with")
    return ground_truth


def _read_attributes(path: Path) -> Tuple[str, ...]:
    if not path.is_file():
        raise InputError(f"{path}: no such attribute file")
    flags = re.findall(r"[^\s,;]+", path.read_text(encoding="utf-8-sig", errors="replace"))
    if len(flags) not in ATTRIBUTES_BY_FLAG_COUNT or not set(flags) <= {"0", "1"}:
        raise InputError(f"{path}: expected 12 flags (UAV123) or 11 flags (DTB70), each 0 or 1")
    return tuple(name for name, flag in zip(ATTRIBUTES_BY_FLAG_COUNT[len(flags)], flags) if flag == "1")


def _find_ground_truth_files(root: Path) -> Dict[str, Path]:
    """Return the ground-truth path by sequence name."""
    for prefix in ("", "*/"):
        paths = {
            path.parent.name: path
            for filename in reversed(GROUND_TRUTH_FILENAMES)
            for path in _glob_visible(root, prefix + filename)
        }
        if paths:
            return dict(sorted(paths.items()))
    filenames = " or ".join(GROUND_TRUTH_FILENAMES)
    raise InputError(f"{root} contains no sequences: expected directories with {filenames}, or UAV123's data_seq")


def _list_images(directory: Path) -> List[Path]:
    paths = (path for path in _glob_visible(directory, "*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(paths, key=get_natural_sort_key)


def _load_directory_sequence(ground_truth_path: Path) -> VideoSequence:
    directory, ground_truth = ground_truth_path.parent, _read_ground_truth(ground_truth_path)
    entries = _glob_visible(directory, "*")
    video_paths = [path for path in entries if path.suffix.lower() in VIDEO_SUFFIXES]
    images_by_directory = {path: _list_images(path) for path in (directory, *entries) if path.is_dir()}
    # An image directory must match the ground truth's length, so that a thumbnail is not mistaken for the sequence.
    matching_directories = [path for path, images in images_by_directory.items() if len(images) == len(ground_truth)]
    candidates = matching_directories or video_paths
    source_paths = [path for path in candidates if path.stem in ("img", "video")] or candidates
    if len(source_paths) > 1:
        names = ", ".join(path.name for path in source_paths)
        raise InputError(f"{directory}: ambiguous frame source ({names}); rename the correct one to img or video")
    if not source_paths:
        image_count = max(map(len, images_by_directory.values()))
        raise InputError(
            f"{directory} has no video and {image_count} images, "
            f"but {ground_truth_path.name} has {len(ground_truth)} boxes"
        )
    (source_path,) = source_paths
    return VideoSequence(directory.name, ground_truth, source_path, tuple(images_by_directory.get(source_path, ())))


def _select_subset(root: Path, subset: Optional[str]) -> str:
    names = sorted({path.parent.name for path in _glob_visible(root, "anno/*/*.txt")})
    for name in names:  # UAV123 sorts before UAV20L, so it is the default
        if subset is None or name.lower() == subset.lower().replace("@", "_"):
            return name
    raise InputError(f"{root / 'anno'} has no {subset or 'annotated'} subset; it has: {', '.join(names) or 'none'}")


def _read_frame_ranges(config_path: Path, subset: str) -> Dict[str, FrameRange]:
    """Parse each sequence's frame range from the MATLAB file that ships with UAV123."""
    source = config_path.read_text(encoding="utf-8", errors="replace") if config_path.is_file() else ""
    source = re.sub(r"%.*", "", source)
    cell_array = re.search(rf"\bseq{re.escape(subset)}\s*=\s*{{(.*?)}}", source, re.DOTALL | re.IGNORECASE)
    entry_pattern = r"'name',\s*'([^']+)',\s*'path',[^']*'([^']+)'\]?,\s*'startFrame',\s*(\d+),\s*'endFrame',\s*(\d+)"
    return {
        name: FrameRange(PureWindowsPath(path).name, int(first_frame), int(last_frame))
        for name, path, first_frame, last_frame in re.findall(entry_pattern, cell_array.group(1) if cell_array else "")
    }


def _load_uav123_sequence(root: Path, ground_truth_path: Path, frame_range: Optional[FrameRange]) -> VideoSequence:
    name, subset = ground_truth_path.stem, ground_truth_path.parent.name
    ground_truth = _read_ground_truth(ground_truth_path)
    directory_name, first_frame, last_frame = frame_range or FrameRange(name, 1, len(ground_truth))
    directory = root / "data_seq" / ("UAV123" if subset == "UAV20L" else subset) / directory_name
    filenames = {path.name for path in directory.glob("*.jpg")}
    if not frame_range and (not filenames or f"{last_frame + 1:06d}.jpg" in filenames):
        raise InputError(f"{root / 'configSeqs.m'}, which ships with the dataset, must give the frame range of {name}")
    if last_frame - first_frame + 1 != len(ground_truth):
        raise InputError(
            f"{ground_truth_path} has {len(ground_truth)} boxes, "
            f"but configSeqs.m gives frames {first_frame} to {last_frame}"
        )
    image_paths = tuple(directory / f"{number:06d}.jpg" for number in range(first_frame, last_frame + 1))
    for path in image_paths:
        if path.name not in filenames:
            raise InputError(f"{path} is missing; it is a frame of {name}")
    return VideoSequence(name, ground_truth, directory, image_paths)
