"""Copying and editing model directories."""

import json
import shutil
from contextlib import contextmanager

import pytest

from lotrack import InputError, Tracker
from lotrack.manifest import MANIFEST_FILENAME


def copy_model_directory(source_directory, parent_directory):
    """Return a copy whose name has a space and a non-ASCII character."""
    directory = parent_directory / "my modèle"
    shutil.copytree(str(source_directory), str(directory))
    return directory


def read_document(directory):
    return json.loads((directory / MANIFEST_FILENAME).read_text())


@contextmanager
def edit_document(directory):
    """Yield the JSON document of the manifest in `directory`, and write it back afterwards."""
    document = read_document(directory)
    yield document
    (directory / MANIFEST_FILENAME).write_text(json.dumps(document))


def get_error_message(model):
    """Return the one-line message with which `Tracker` rejects `model`."""
    with pytest.raises(InputError) as exception_info:
        Tracker(model, "cpu")
    message = str(exception_info.value)
    assert "\n" not in message
    return message
