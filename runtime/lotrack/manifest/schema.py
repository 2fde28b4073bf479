"""The current manifest format: its records, and how a JSON document is parsed into them."""

from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Tuple

FORMAT_VERSION = 3
MANIFEST_FILENAME = "manifest.json"
BUFFER_ROLES = ("input", "output", "scratch", "state")

Shape = Tuple[int, ...]
JsonObject = Dict[str, Any]


class GraphSpec(NamedTuple):
    """One ONNX file. Its tensors have static shapes and are float32, except the uint8 crop input of an INT8 graph."""

    path: Path
    sha256: str
    inputs: Dict[str, Shape]  # by tensor name
    outputs: Dict[str, Shape]  # by tensor name
    reference_path: Path  # an .npz file with one example of each input and output, by tensor name


class BufferSpec(NamedTuple):
    """Memory that graphs read and write.

    The host writes an `input` buffer and reads an `output` buffer. `scratch` and `state` buffers stay on the device.
    Each target has its own `state` buffers.
    """

    shape: Shape
    role: str  # one of BUFFER_ROLES
    accepts_uint8: bool  # holds integers from 0 to 255, so it may be uploaded as uint8

    @property
    def element_count(self) -> int:
        element_count = 1
        for dimension in self.shape:
            element_count *= dimension
        return element_count


class GraphCall(NamedTuple):
    """One execution of a graph within a program."""

    graph: str
    buffers: Dict[str, str]  # tensor name to buffer name; the two can differ


class ModelManifest(NamedTuple):
    """The parsed manifest of a model directory. Callers must not modify its dictionaries."""

    directory: Path
    architecture: str  # selects the matcher
    graphs: Dict[str, GraphSpec]
    int8_graphs: Dict[str, GraphSpec]  # a CPU may run these instead of the graphs with the same names
    buffers: Dict[str, BufferSpec]
    programs: Dict[str, List[GraphCall]]  # calls that run in sequence; a program has at most one output buffer
    matcher: JsonObject  # overrides of the matcher config, which validates them
    tracking: JsonObject  # overrides of the tracking config, which validates them

    @property
    def path(self) -> Path:
        return self.directory / MANIFEST_FILENAME


def parse_manifest(document: JsonObject, directory: Path) -> ModelManifest:
    """Parse a document of the current format. File names in it are relative to `directory`; no file is read.

    Raises:
        ValueError: A section has the wrong type, or the programs, graphs and buffers are inconsistent.
        LookupError, TypeError, AttributeError: A key is missing, or a nested value has the wrong type.
    """
    graph_entries, hashes = get_section(document, "graphs"), get_section(document, "sha256")
    manifest = ModelManifest(
        directory=directory,
        architecture=str(document["architecture"]),
        graphs={name: _parse_graph(entry, hashes, directory) for name, entry in graph_entries.items()},
        int8_graphs={
            name: _parse_graph({**entry, **entry["int8"]}, hashes, directory)
            for name, entry in graph_entries.items()
            if "int8" in entry
        },
        buffers={name: _parse_buffer(name, entry) for name, entry in get_section(document, "buffers").items()},
        programs={
            name: [GraphCall(**call) for call in calls] for name, calls in get_section(document, "programs").items()
        },
        matcher=get_section(document, "matcher"),
        tracking=get_section(document, "tracking"),
    )
    for program_name, calls in manifest.programs.items():
        for call in calls:
            _validate_call(manifest, program_name, call)
    return manifest


def get_section(document: JsonObject, key: str) -> JsonObject:
    """Return the JSON object `document[key]`. Raises KeyError if it is missing and ValueError if it is no object."""
    section = document[key]
    if not isinstance(section, dict):
        raise ValueError(f"{key!r} must be a JSON object, got {type(section).__name__}")
    return section


def _parse_graph(entry: JsonObject, hashes: JsonObject, directory: Path) -> GraphSpec:
    filename = entry["file"]
    if filename not in hashes:
        raise ValueError(f"'sha256' has no entry for {filename!r}")
    inputs, outputs = ({name: tuple(shape) for name, shape in entry[key].items()} for key in ("inputs", "outputs"))
    return GraphSpec(directory / filename, hashes[filename], inputs, outputs, directory / entry["reference"])


def _parse_buffer(name: str, entry: JsonObject) -> BufferSpec:
    buffer = BufferSpec(tuple(entry["shape"]), entry["role"], entry["accepts_uint8"])
    if buffer.role not in BUFFER_ROLES:
        raise ValueError(f"buffer {name!r} has role {buffer.role!r}, expected one of: {', '.join(BUFFER_ROLES)}")
    if not all(isinstance(dimension, int) and dimension > 0 for dimension in buffer.shape):
        raise ValueError(f"buffer {name!r} has shape {buffer.shape}, expected positive integers")
    return buffer


def _validate_call(manifest: ModelManifest, program_name: str, call: GraphCall) -> None:
    """Check that `call` binds every tensor of its graph to a buffer of the same shape."""
    if call.graph not in manifest.graphs:
        raise ValueError(f"program {program_name!r} calls undefined graph {call.graph!r}")
    graph = manifest.graphs[call.graph]
    for tensor_name, tensor_shape in {**graph.inputs, **graph.outputs}.items():
        tensor_description = f"tensor {tensor_name!r} of graph {call.graph!r}"
        if tensor_name not in call.buffers:
            raise ValueError(f"program {program_name!r} does not bind {tensor_description}")
        buffer_name = call.buffers[tensor_name]
        if buffer_name not in manifest.buffers:
            raise ValueError(f"program {program_name!r} binds {tensor_description} to undefined buffer {buffer_name!r}")
        buffer_shape = manifest.buffers[buffer_name].shape
        if buffer_shape != tensor_shape:
            raise ValueError(
                f"buffer {buffer_name!r} has shape {buffer_shape}, but {tensor_description} has shape {tensor_shape}"
            )
