"""The `cuda` backend: onnxruntime's CUDA provider, with every tensor bound once.

Only a program's output is copied back to the host.
"""

import sys
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any, Dict, Iterator

import numpy as np
import onnxruntime

from ..errors import LoTrackError
from ..manifest import GraphSpec, ModelManifest
from .base import ExecutionContext, Tensors, format_single_line
from .onnxruntime_base import MemoryLocation, OnnxRuntimeBackend
from .validation import check_tolerance, compute_reference_error

CUDA_PROVIDER = "CUDAExecutionProvider"


@contextmanager
def translate_errors() -> Iterator[None]:
    """Re-raise onnxruntime's exceptions as a one-line `LoTrackError`."""
    try:
        yield
    except LoTrackError:
        raise
    except Exception as error:  # onnxruntime's exceptions have no narrower common base
        raise LoTrackError(f"onnxruntime failed on the GPU: {format_single_line(error)}") from error


class CudaBackend(OnnxRuntimeBackend):
    """Raises an error wherever onnxruntime would silently fall back to the CPU."""

    name = "cuda"
    device_name = "GPU 0"

    def __init__(self, manifest: ModelManifest) -> None:
        if CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise LoTrackError(
                "the installed onnxruntime has no CUDA provider; uninstall it and install onnxruntime-gpu"
            )
        if not hasattr(onnxruntime.OrtValue, "update_inplace"):
            raise LoTrackError(f"onnxruntime-gpu {onnxruntime.__version__} is too old; 1.11 or later is required")
        with translate_errors():
            super().__init__(manifest)
            self.shared_buffers = {
                name: self.allocate_buffer(name) for name, spec in manifest.buffers.items() if spec.role != "state"
            }
        for name, graph in manifest.graphs.items():  # also the warm-up: a graph's first run is slow
            message = check_tolerance(compute_reference_error(graph, partial(self.run_graph, name)))
            if message:
                raise LoTrackError(f"graph {name} failed validation on this GPU: {message}")

    def _create_session(self, graph: GraphSpec) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # errors only
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        # Older releases ignore both options that disable the fallback, and announce the fallback on stdout.
        with redirect_stdout(sys.stderr):
            session = onnxruntime.InferenceSession(graph.path.read_bytes(), options, [CUDA_PROVIDER], enable_fallback=0)
        if CUDA_PROVIDER not in session.get_providers():
            raise LoTrackError(
                "onnxruntime could not initialize CUDA and would run on the CPU; "
                "it requires a GPU, and the CUDA and cuDNN versions that it was built for"
            )
        session.disable_fallback()
        return session

    def allocate_buffer(self, buffer_name: str) -> Any:
        spec = self.manifest.buffers[buffer_name]
        array = np.zeros(spec.shape, np.float32)
        return array if spec.role == "output" else onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", 0)

    def _get_location(self, buffer: Any) -> MemoryLocation:
        return ("cpu", buffer.ctypes.data) if isinstance(buffer, np.ndarray) else ("cuda", buffer.data_ptr())

    def run_graph(self, graph_name: str, inputs: Tensors) -> Tensors:
        with translate_errors():
            return super().run_graph(graph_name, inputs)

    def create_context(self) -> ExecutionContext:
        with translate_errors():
            return CudaContext(self)

    def close(self) -> None:
        self.shared_buffers.clear()
        super().close()


class CudaContext(ExecutionContext):
    """Owns one target's `state` buffers. All other device buffers belong to the backend."""

    def __init__(self, backend: CudaBackend) -> None:
        self._buffers = dict(backend.shared_buffers)
        self._staging_arrays: Dict[str, np.ndarray] = {}  # float32 host copies of the inputs
        for name, spec in backend.manifest.buffers.items():
            if spec.role == "state":
                self._buffers[name] = backend.allocate_buffer(name)
            elif spec.role == "input":
                self._staging_arrays[name] = np.empty(spec.shape, np.float32)
        self._programs = backend.bind_programs(self._buffers)

    def run(self, program: str, **inputs: np.ndarray) -> np.ndarray:
        calls, output = self._programs[program]
        with translate_errors():
            for name, values in inputs.items():
                self._staging_arrays[name].reshape(-1)[:] = values.ravel()
                self._buffers[name].update_inplace(self._staging_arrays[name])
            _, first_binding = calls[0]
            first_binding.synchronize_inputs()  # the uploads are not on the session's stream
            for run_session, binding in calls:
                run_session(binding)
        return output

    def close(self) -> None:
        self._programs.clear()
        self._buffers.clear()
