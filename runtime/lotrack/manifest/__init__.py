"""Model directories: ONNX graphs, their reference tensors, and the manifest that describes them to the runtime."""

from .loader import DEFAULT_MODEL, SHIPPED_MODELS_DIRECTORY, compute_sha256, list_shipped_models, load_manifest
from .schema import FORMAT_VERSION, MANIFEST_FILENAME, BufferSpec, GraphCall, GraphSpec, ModelManifest, Shape

__all__ = [
    "DEFAULT_MODEL",
    "FORMAT_VERSION",
    "MANIFEST_FILENAME",
    "SHIPPED_MODELS_DIRECTORY",
    "BufferSpec",
    "GraphCall",
    "GraphSpec",
    "ModelManifest",
    "Shape",
    "compute_sha256",
    "list_shipped_models",
    "load_manifest",
]
