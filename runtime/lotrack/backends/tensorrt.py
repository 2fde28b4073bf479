"""The `tensorrt` backend: TensorRT engines on pycuda buffers.

Running a program enqueues its uploads, its engines and one download, and then synchronizes the stream once.
"""

import weakref
from functools import partial
from importlib import import_module
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from lotrack_engines import (
    Engine,
    EngineCache,
    EngineError,
    EngineSpec,
    TensorRtApi,
    get_default_cache_directory,
    load_or_build_engine,
)

from ..errors import LoTrackError
from ..manifest import ModelManifest
from .base import EMPTY_OUTPUT, Backend, ExecutionContext, Tensors
from .cuda_memory import CudaDevice, InputBuffer, MemoryArena, OutputBuffer
from .validation import check_tolerance, compute_reference_error


def make_engine_spec(manifest: ModelManifest, graph_name: str) -> EngineSpec:
    """Describe a graph for the engine builder. An input holds pixels if every buffer bound to it accepts uint8."""
    graph = manifest.graphs[graph_name]
    calls = [call for program in manifest.programs.values() for call in program if call.graph == graph_name]
    pixel_inputs = frozenset(
        tensor_name
        for tensor_name in graph.inputs
        if calls and all(manifest.buffers[call.buffers[tensor_name]].accepts_uint8 for call in calls)
    )
    return EngineSpec(graph_name, graph.path, graph.sha256, {**graph.inputs, **graph.outputs}, pixel_inputs)


class EngineProgram(NamedTuple):
    """A program whose tensors are bound to fixed device addresses."""

    calls: List[Tuple[Engine, List[int]]]  # (engine, bindings)
    output: Optional[OutputBuffer]


class TensorRtBackend(Backend):
    """Loads or builds one engine per graph, and validates each against its reference outputs."""

    name = "tensorrt"

    def __init__(self, manifest: ModelManifest) -> None:
        super().__init__(manifest)
        api = TensorRtApi(import_module("tensorrt"))
        self.device = device = CudaDevice(import_module("pycuda.driver"))
        self.device_name = device.name
        self._finalizer = weakref.finalize(self, device.close)  # also runs at exit, before CUDA is unloaded
        self._engines: Dict[str, Engine] = {}
        # By buffer name, then by dtype: engines of different precisions can take one buffer in different dtypes.
        self.input_buffers: Dict[str, Dict[Any, InputBuffer]] = {}
        self._output_buffers: Dict[str, OutputBuffer] = {}
        self._shared_addresses: Dict[str, int] = {}  # of the `output` and `scratch` buffers
        try:
            with device:
                cache = EngineCache(get_default_cache_directory(), api.version, device.name)
                for name in manifest.graphs:
                    spec = make_engine_spec(manifest, name)
                    self._engines[name] = load_or_build_engine(api, cache, spec, self._validate_engine)
                    device.engines.append(self._engines[name])
                self._allocate_shared_buffers(MemoryArena(device))
                device.stream.synchronize()
        except BaseException:
            self.close()
            raise

    def _allocate_shared_buffers(self, arena: MemoryArena) -> None:
        for name, spec in self.manifest.buffers.items():
            if spec.role == "input":
                dtypes = {
                    self._engines[call.graph].dtypes[tensor_name]
                    for program in self.manifest.programs.values()
                    for call in program
                    for tensor_name, buffer_name in call.buffers.items()
                    if buffer_name == name
                }
                self.input_buffers[name] = {dtype: InputBuffer(arena, spec.shape, dtype) for dtype in dtypes}
            elif spec.role == "output":
                self._output_buffers[name] = OutputBuffer(arena, spec.shape)
                self._shared_addresses[name] = self._output_buffers[name].address
            elif spec.role == "scratch":
                self._shared_addresses[name] = arena.allocate_device_memory(spec.shape)

    def bind_program(self, program: str, state_addresses: Dict[str, int]) -> EngineProgram:
        """Bind `program` to the shared buffers and to one target's `state` buffers, given by name."""
        buffer_addresses = {**self._shared_addresses, **state_addresses}
        calls = []
        for call in self.manifest.programs[program]:
            engine = self._engines[call.graph]
            tensor_addresses = {}
            for tensor_name, buffer_name in call.buffers.items():
                if buffer_name in self.input_buffers:
                    tensor_addresses[tensor_name] = self.input_buffers[buffer_name][engine.dtypes[tensor_name]].address
                else:
                    tensor_addresses[tensor_name] = buffer_addresses[buffer_name]
            calls.append((engine, engine.make_bindings(tensor_addresses)))
        output_name = self.get_output_buffer_name(program)
        return EngineProgram(calls, None if output_name is None else self._output_buffers[output_name])

    def _validate_engine(self, engine: Engine) -> None:
        """Raise `EngineError` if `engine` is out of tolerance. Also the warm-up: an engine's first run is slow."""
        graph = self.manifest.graphs[engine.name]
        message = check_tolerance(compute_reference_error(graph, partial(self._run_engine, engine)))
        if message:
            raise EngineError(message)

    def _run_engine(self, engine: Engine, inputs: Tensors) -> Tensors:
        """Run `engine` once on temporary buffers."""
        graph = self.manifest.graphs[engine.name]
        arena = MemoryArena(self.device)
        try:
            input_buffers = {
                name: InputBuffer(arena, shape, engine.dtypes[name]) for name, shape in graph.inputs.items()
            }
            output_buffers = {name: OutputBuffer(arena, shape) for name, shape in graph.outputs.items()}
            for name, input_buffer in input_buffers.items():
                input_buffer.enqueue_upload(inputs[name])
            addresses = {name: (input_buffers.get(name) or output_buffers[name]).address for name in engine.dtypes}
            engine.enqueue(engine.make_bindings(addresses), self.device.stream.handle)
            for output_buffer in output_buffers.values():
                output_buffer.enqueue_download()
            self.device.stream.synchronize()
            return {name: output_buffer.read_values() for name, output_buffer in output_buffers.items()}
        finally:
            arena.free()

    def run_graph(self, graph_name: str, inputs: Tensors) -> Tensors:
        with self.device:
            return self._run_engine(self._engines[graph_name], inputs)

    def get_precision(self, graph_name: str) -> str:
        return self._engines[graph_name].precision

    def create_context(self) -> ExecutionContext:
        with self.device:
            return TensorRtContext(self)

    def close(self) -> None:
        self._finalizer()


class TensorRtContext(ExecutionContext):
    """Owns one target's `state` buffers. All other buffers belong to the backend."""

    def __init__(self, backend: TensorRtBackend) -> None:
        self._backend = backend
        self._device = backend.device
        self._arena = MemoryArena(backend.device)
        state_addresses = {
            name: self._arena.allocate_device_memory(spec.shape)
            for name, spec in backend.manifest.buffers.items()
            if spec.role == "state"
        }
        self._programs = {name: backend.bind_program(name, state_addresses) for name in backend.manifest.programs}
        self._device.stream.synchronize()

    def run(self, program: str, **inputs: np.ndarray) -> np.ndarray:
        device = self._device
        with device:
            if not self._programs:
                raise LoTrackError(f"cannot run program {program!r}: the execution context is closed")
            calls, output = self._programs[program]
            try:
                for name, values in inputs.items():
                    for input_buffer in self._backend.input_buffers[name].values():
                        input_buffer.enqueue_upload(values)
                stream_handle = device.stream.handle
                for engine, bindings in calls:
                    engine.enqueue(bindings, stream_handle)
                if output:
                    output.enqueue_download()
            finally:
                device.stream.synchronize()
            return output.read_values() if output else EMPTY_OUTPUT

    def close(self) -> None:
        if self._programs and not self._device.is_closed:
            with self._device:
                self._programs.clear()
                self._arena.free()
