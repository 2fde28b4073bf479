"""Backends run a model's graphs on a device. Only the selected backend's module is imported."""

import logging
from typing import Optional

from .. import system
from ..errors import InputError, LoTrackError
from ..manifest import ModelManifest
from .base import Backend, ExecutionContext, format_single_line

__all__ = ["BACKEND_NAMES", "Backend", "ExecutionContext", "create_backend"]

AUTO_PRIORITY = ("tensorrt", "cuda", "cpu")
BACKEND_NAMES = ("auto", *AUTO_PRIORITY)
MAX_THREADS = 256


def create_backend(name: str, manifest: ModelManifest, threads: Optional[int]) -> Backend:
    """Load the graphs of `manifest` on a backend. The caller closes the backend.

    Args:
        name: One of `BACKEND_NAMES`. Only "auto" falls back to another backend; the others start or raise.
        manifest: The model to load.
        threads: The number of targets that the CPU backend processes concurrently. None means 1.

    Raises:
        InputError: An argument is invalid, or the backend's Python package is not installed.
        LoTrackError: The backend failed to start.
    """
    if name not in BACKEND_NAMES:
        raise InputError(f"unknown backend {name!r}: choose one of: {', '.join(BACKEND_NAMES)}")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        raise InputError(f"threads must be an integer from 1 to {MAX_THREADS}, not {threads!r}")
    if name == "auto":
        return _select_backend(manifest, threads or 1)
    return _create_named_backend(name, manifest, threads or 1)


def _select_backend(manifest: ModelManifest, thread_count: int) -> Backend:
    """Return the first backend in `AUTO_PRIORITY` that starts, and log why the earlier ones failed."""
    if not system.has_gpu():
        backend = _create_named_backend("cpu", manifest, thread_count)
        backend.selection_reason = "this machine has no NVIDIA GPU"
        return backend
    errors = []
    for name in AUTO_PRIORITY:
        try:
            backend = _create_named_backend(name, manifest, thread_count)
        except LoTrackError as error:
            errors.append(error)
            continue
        backend.selection_reason = "; ".join(map(str, errors)) or "the default on an NVIDIA GPU"
        if errors:
            logging.getLogger("lotrack").warning("Using the %s backend: %s.", name, backend.selection_reason)
        return backend
    raise type(errors[-1])("; ".join(map(str, errors)))


def _create_named_backend(name: str, manifest: ModelManifest, thread_count: int) -> Backend:
    try:
        if name == "tensorrt":
            from .tensorrt import TensorRtBackend

            return TensorRtBackend(manifest)
        if name == "cuda":
            from .cuda import CudaBackend

            return CudaBackend(manifest)
        from .cpu import CpuBackend

        return CpuBackend(manifest, thread_count)
    except ModuleNotFoundError as error:
        raise InputError(f"backend {name} requires {error.name}, which is not installed") from error
    except InputError:
        raise
    except (LoTrackError, ImportError, OSError) as error:  # ImportError, OSError: a shared library is missing
        raise LoTrackError(f"backend {name} cannot start: {format_single_line(error)}") from error
