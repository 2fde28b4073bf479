"""Detection of a data set's layout from the files in its directory."""

from pathlib import Path

from lotrack.errors import InputError

from . import images, sequences
from .annotations import Scene

# Glob patterns and their readers. The first pattern that matches selects the reader.
LAYOUTS = (
    ("labels.jsonl", images.read_json_lines),
    ("annotations/instances_*.json", images.read_coco),
    ("sequences", sequences.read_visdrone),
    ("train/list.txt", sequences.read_got10k),
    ("*/gt.txt", sequences.read_mot),
    ("*", sequences.read_sequences),
)


def read_dataset(directory: Path) -> list[Scene]:
    """Read the annotations in `directory`. Every scene and track of the result is non-empty."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    try:
        all_scenes = next((reader(directory) for pattern, reader in LAYOUTS if any(directory.glob(pattern))), ())
        scenes = [tracks for scene in all_scenes if (tracks := [track for track in scene if len(track.annotations)])]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{directory}: cannot read the annotations: {type(error).__name__}: {error}") from error
    if not scenes:
        raise InputError(f"{directory}: no annotated objects in a supported layout (see lo-train --help)")
    return scenes
