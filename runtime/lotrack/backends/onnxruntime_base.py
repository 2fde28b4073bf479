"""The base class of the two onnxruntime backends."""

from abc import abstractmethod
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

import numpy as np

from ..manifest import GraphCall, GraphSpec, ModelManifest
from .base import EMPTY_OUTPUT, Backend, Tensors

MemoryLocation = Tuple[str, int]  # (onnxruntime device type, address on that device)
BoundCall = Tuple[Callable[[Any], None], Any]  # (a session's `run_with_iobinding`, its `IOBinding`)


class BoundProgram(NamedTuple):
    """A program whose tensors are bound to fixed buffers."""

    calls: List[BoundCall]
    output: np.ndarray


class OnnxRuntimeBackend(Backend):
    """A backend with one `InferenceSession` per graph."""

    def __init__(self, manifest: ModelManifest) -> None:
        super().__init__(manifest)
        self._sessions = {name: self._create_session(graph) for name, graph in manifest.graphs.items()}

    @abstractmethod
    def _create_session(self, graph: GraphSpec) -> Any:
        """Load `graph` into an `InferenceSession`."""

    @abstractmethod
    def allocate_buffer(self, buffer_name: str) -> Any:
        """Allocate a zero-filled buffer. One with role `output` is always a NumPy array."""

    @abstractmethod
    def _get_location(self, buffer: Any) -> MemoryLocation:
        """Return the location of a buffer from `allocate_buffer`."""

    def _get_dtype(self, buffer_name: str) -> type:
        return np.float32

    def bind_programs(self, buffers: Dict[str, Any]) -> Dict[str, BoundProgram]:
        """Bind every program to `buffers` by address. The caller must keep the buffers alive."""
        programs = {}
        for name, calls in self.manifest.programs.items():
            output_name = self.get_output_buffer_name(name)
            output = EMPTY_OUTPUT if output_name is None else buffers[output_name]
            programs[name] = BoundProgram([self._bind_call(call, buffers) for call in calls], output)
        return programs

    def _bind_call(self, call: GraphCall, buffers: Dict[str, Any]) -> BoundCall:
        session, graph = self._sessions[call.graph], self.manifest.graphs[call.graph]
        binding = session.io_binding()
        for bind_tensor, shapes in ((binding.bind_input, graph.inputs), (binding.bind_output, graph.outputs)):
            for tensor_name, shape in shapes.items():
                buffer_name = call.buffers[tensor_name]
                device_type, address = self._get_location(buffers[buffer_name])
                bind_tensor(tensor_name, device_type, 0, self._get_dtype(buffer_name), shape, address)
        return session.run_with_iobinding, binding

    def run_graph(self, graph_name: str, inputs: Tensors) -> Tensors:
        output_names = list(self.manifest.graphs[graph_name].outputs)
        return dict(zip(output_names, self._sessions[graph_name].run(output_names, inputs)))

    def close(self) -> None:
        self._sessions.clear()
