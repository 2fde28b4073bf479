"""Builds TensorRT engines from ONNX graphs and caches them. The caller keeps a CUDA context current in every call."""

from .cache import EngineCache, get_default_cache_directory
from .loader import load_or_build_engine
from .spec import EngineError, EngineSpec
from .tensorrt_api import Engine, TensorRtApi

__all__ = [
    "Engine",
    "EngineCache",
    "EngineError",
    "EngineSpec",
    "TensorRtApi",
    "get_default_cache_directory",
    "load_or_build_engine",
]
