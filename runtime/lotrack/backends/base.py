"""The interface that every backend implements."""

from abc import ABC, abstractmethod
from typing import Callable, Dict, List, Optional, Sequence, TypeVar

import numpy as np

from ..manifest import ModelManifest

Tensors = Dict[str, np.ndarray]  # by tensor name
T = TypeVar("T")

EMPTY_OUTPUT = np.empty(0, np.float32)


def format_single_line(error: BaseException) -> str:
    """Return the message of a third-party library's `error` with its line breaks removed."""
    return " ".join(str(error).split())


class ExecutionContext(ABC):
    """One target's `state` buffers, bound to the graphs that all targets share."""

    @abstractmethod
    def run(self, program: str, **inputs: np.ndarray) -> np.ndarray:
        """Copy `inputs` to their buffers, run a program, and wait for it to finish.

        Args:
            program: A key of the manifest's `programs`.
            **inputs: Arrays by buffer name, each with as many elements as its buffer. Crops are uint8.

        Returns:
            The program's output buffer as float32 in pageable host memory, or an empty array if it has none.
            The backend owns the array: the next `run` on any of its contexts may overwrite it.
        """

    @abstractmethod
    def close(self) -> None:
        """Free this target's buffers."""


class Backend(ABC):
    """A model's graphs, loaded once, and the buffers that its targets share. Use it from one thread at a time."""

    name: str
    device_name: str  # human-readable, for reports
    selection_reason = "requested by name"

    def __init__(self, manifest: ModelManifest) -> None:
        self.manifest = manifest

    @abstractmethod
    def create_context(self) -> ExecutionContext:
        """Allocate one target's buffers. The caller closes the context."""

    @abstractmethod
    def run_graph(self, graph_name: str, inputs: Tensors) -> Tensors:
        """Run one graph for validation, on tensors like those of its reference file. No context is modified."""

    @abstractmethod
    def close(self) -> None:
        """Free all resources. Idempotent."""

    def run_jobs(self, jobs: Sequence[Callable[[], T]]) -> List[T]:
        """Return the results of `jobs` in order. They may run concurrently, so each must use its own context."""
        return [job() for job in jobs]

    def get_precision(self, graph_name: str) -> str:
        """Return "FP32", "FP16" or "INT8"."""
        return "FP32"

    def get_output_buffer_name(self, program: str) -> Optional[str]:
        """Return the name of the buffer with role `output` that `program` writes, if any."""
        names = (name for call in self.manifest.programs[program] for name in call.buffers.values())
        return next((name for name in names if self.manifest.buffers[name].role == "output"), None)
