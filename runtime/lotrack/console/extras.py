"""Error messages for optional dependencies that are not installed."""

import sys
from contextlib import contextmanager
from typing import Iterator

from ..errors import InputError

MIN_PYTHON_VERSIONS = {"train": (3, 14)}  # extras that do not support the Jetson Nano's Python 3.6


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import inside the block to an `InputError` that names the package extra to install."""
    min_version = MIN_PYTHON_VERSIONS.get(extra)
    if min_version and sys.version_info < min_version:
        raise InputError(f"the [{extra}] extra needs Python {min_version[0]}.{min_version[1]} or later")
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed: install lo-track with its [{extra}] extra") from error
