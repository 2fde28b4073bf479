"""Locating a model directory, reading its manifest and verifying its files."""

import hashlib
import json
from pathlib import Path
from typing import Dict, List, Union

from ..errors import InputError
from .migrations import SUPPORTED_FORMATS, migrate_document
from .schema import MANIFEST_FILENAME, JsonObject, ModelManifest, parse_manifest

DEFAULT_MODEL = "lightocean-edge"
SHIPPED_MODELS_DIRECTORY = Path(__file__).parents[1] / "models"


def load_manifest(model: Union[str, Path] = DEFAULT_MODEL) -> ModelManifest:
    """Read a model's manifest, migrate it to the current format, and verify the hashes of the model's files.

    Args:
        model: The name of a shipped model, or the path of a model directory. A `str` is tried as a name first.

    Raises:
        InputError: The model does not exist, its format is unsupported, or a file is missing or corrupt.
    """
    directory = _resolve_model_directory(model)
    manifest_path = directory / MANIFEST_FILENAME
    try:
        document = _read_document(manifest_path)
        manifest = parse_manifest(document, directory)
        _verify_hashes(directory, document["sha256"])
    except InputError:  # a subclass of ValueError
        raise
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; the model directory is incomplete") from error
    except KeyError as error:
        raise InputError(f"{manifest_path} is invalid: missing key {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{manifest_path} is invalid: {error}") from error
    return manifest


def list_shipped_models() -> List[str]:
    return sorted(path.parent.name for path in SHIPPED_MODELS_DIRECTORY.glob(f"*/{MANIFEST_FILENAME}"))


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _resolve_model_directory(model: Union[str, Path]) -> Path:
    shipped_models = list_shipped_models()
    directory = SHIPPED_MODELS_DIRECTORY / model if model in shipped_models else Path(model)
    if not directory.is_dir():
        raise InputError(f"no model {str(model)!r}: expected a model directory or one of: {', '.join(shipped_models)}")
    return directory


def _read_document(manifest_path: Path) -> JsonObject:
    """Return the JSON document of a manifest in the current format."""
    try:
        document = json.loads(manifest_path.read_bytes())  # given bytes, json accepts a byte order mark
    except ValueError as error:
        raise InputError(f"{manifest_path} is corrupt: invalid JSON: {error}") from error
    if document["format"] not in SUPPORTED_FORMATS:
        raise InputError(
            f"{manifest_path} has format {document['format']!r}, "
            f"but this release reads formats {SUPPORTED_FORMATS[0]} to {SUPPORTED_FORMATS[-1]}"
        )
    return migrate_document(document)


def _verify_hashes(directory: Path, expected_hashes: Dict[str, str]) -> None:
    for filename, expected_hash in expected_hashes.items():
        if compute_sha256(directory / filename) != expected_hash:
            raise InputError(f"{directory / filename} is corrupt: its SHA-256 differs from that in {MANIFEST_FILENAME}")
