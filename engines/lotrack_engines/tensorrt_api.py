"""Every TensorRT call, and therefore every difference between TensorRT versions 7.1 to 11.

Throughout this module, `trt` is the imported `tensorrt` module, and a plan is a serialized engine.
"""

from collections import deque
from functools import lru_cache
from typing import Any, Deque, Dict, List, Optional, Tuple

import numpy as np

from .spec import FP16, EngineError, EngineSpec, logger

MAX_WORKSPACE_BYTES = 256 << 20  # per layer; before TensorRT 8.4 the default is 0
NUMPY_DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "UINT8": np.uint8}  # by `trt.DataType` member

# Tactic sources to exclude on each build attempt. On a Nano, cuDNN uses about 240 MB of memory and cuBLAS 160 MB.
EXCLUDED_TACTIC_SOURCES = (("CUDNN", "CUBLAS", "CUBLAS_LT"), ("CUDNN",), ())

MAX_LOGGED_ERRORS = 2  # TensorRT's first errors name the cause; later ones are consequences

TensorDescriptions = Dict[str, Tuple[Tuple[int, ...], Any]]  # name: (shape, `trt.DataType`), in binding order

_logged_errors: List[str] = []
_last_warning: Deque[str] = deque(maxlen=1)


def _make_error(message: str) -> EngineError:
    """Return an error with `message` followed by the errors that TensorRT has logged, and clear those."""
    details = " ".join("; ".join(_logged_errors).split())
    _logged_errors.clear()
    return EngineError(f"{message} ({details})" if details else message)


@lru_cache(None)
def _get_tensorrt_logger(trt: Any) -> Any:
    """Return the one logger that TensorRT requires for the life of the process.

    It collects errors for `_make_error`, because the built-in logger would print them among the results.
    """
    if not hasattr(trt.Builder, "build_serialized_network"):  # TensorRT 7 cannot call a logger written in Python
        return trt.Logger(trt.Logger.ERROR)

    class ErrorCollector(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) == int(trt.Logger.WARNING):
                _last_warning.append(message)
            elif int(severity) <= int(trt.Logger.ERROR) and len(_logged_errors) < MAX_LOGGED_ERRORS:
                _logged_errors.append(message)

    return ErrorCollector()


def _create_root_object(trt: Any, root_class: Any) -> Any:
    """Instantiate `root_class`, which is `trt.Builder` or `trt.Runtime`."""
    _last_warning.clear()
    try:
        return root_class(_get_tensorrt_logger(trt))
    except TypeError as error:  # pybind11's error for a null pointer, for example when the driver is too old
        if not _logged_errors:  # TensorRT 8.5 logs a CUDA initialization failure as a warning
            _logged_errors.extend(_last_warning)
        raise _make_error(f"TensorRT {trt.__version__} cannot use this GPU") from error


def _describe_io_tensors(engine: Any) -> TensorDescriptions:
    """Use the name-based API of TensorRT 8.5 and later."""
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    return {name: (tuple(engine.get_tensor_shape(name)), engine.get_tensor_dtype(name)) for name in names}


def _describe_bindings(engine: Any) -> TensorDescriptions:
    """Use the index-based API, which TensorRT 10 removed."""
    return {
        engine.get_binding_name(index): (tuple(engine.get_binding_shape(index)), engine.get_binding_dtype(index))
        for index in range(engine.num_bindings)
    }


class Engine:
    """A deserialized engine and its TensorRT execution context.

    Attributes:
        name: The graph's name.
        precision: "FP16" or "FP32".
        dtypes: The NumPy dtype of each input and output, by tensor name, in binding order.
    """

    def __init__(self, trt: Any, spec: EngineSpec, precision: str, plan: bytes) -> None:
        self.name = spec.name
        self.precision = precision
        self.dtypes: Dict[str, Any] = {}
        self._current_bindings: Optional[List[int]] = None
        # Never assign these three to local variables: a traceback would keep them alive after `close`.
        self._runtime: Any = _create_root_object(trt, trt.Runtime)
        self._engine: Any = self._runtime.deserialize_cuda_engine(plan)
        self._context: Any = None if self._engine is None else self._engine.create_execution_context()
        self._binds_by_name = hasattr(self._context, "execute_async_v3")  # TensorRT 8.5 and later
        try:
            if self._context is None:
                raise _make_error("TensorRT cannot load the engine")
            self.dtypes = self._read_dtypes(trt, spec)
        except EngineError:
            self.close()
            raise

    def _read_dtypes(self, trt: Any, spec: EngineSpec) -> Dict[str, Any]:
        """Return the tensors' NumPy dtypes, after checking their names, shapes and dtypes against `spec`."""
        tensors = _describe_io_tensors(self._engine) if self._binds_by_name else _describe_bindings(self._engine)
        shapes = {name: shape for name, (shape, _) in tensors.items()}
        if shapes != spec.shapes:
            raise EngineError(f"the engine's tensors {shapes} do not match the graph's {spec.shapes}")
        supported_dtypes = {
            int(getattr(trt.DataType, name)): dtype
            for name, dtype in NUMPY_DTYPES.items()
            if hasattr(trt.DataType, name)
        }
        dtypes = {}
        for name, (_, data_type) in tensors.items():
            dtypes[name] = supported_dtypes.get(int(data_type))
            if not (dtypes[name] is np.float32 or (dtypes[name] and name in spec.pixel_inputs)):
                raise EngineError(f"the engine's tensor {name!r} has the unsupported type {data_type}")
        return dtypes

    def make_bindings(self, addresses: Dict[str, int]) -> List[int]:
        """Convert device addresses by tensor name to the list that `enqueue` takes."""
        return [addresses[name] for name in self.dtypes]

    def enqueue(self, bindings: List[int], stream_handle: int) -> None:
        """Start one asynchronous run. Reusing the same unmodified `bindings` list skips rebinding the tensors."""
        if self._binds_by_name:
            if bindings is not self._current_bindings:
                self._current_bindings = None
                if not all(map(self._context.set_tensor_address, self.dtypes, bindings)):
                    raise _make_error(f"TensorRT rejected the tensor addresses of {self.name}")
                self._current_bindings = bindings
            is_enqueued = self._context.execute_async_v3(stream_handle)
        else:
            is_enqueued = self._context.execute_async_v2(bindings, stream_handle)
        if not is_enqueued:
            raise _make_error(f"TensorRT could not run {self.name}")

    def close(self) -> None:
        """Destroy the TensorRT objects by dropping their last references, children before parents."""
        self._context = None
        self._engine = None
        self._runtime = None


class TensorRtApi:
    """Builds plans and loads engines with any supported version of the `tensorrt` module."""

    def __init__(self, trt: Any) -> None:
        self._trt = trt
        self.module_name: str = trt.__name__
        self.version: str = trt.__version__

    def load_engine(self, spec: EngineSpec, precision: str, plan: bytes) -> Engine:
        """Deserialize `plan`. The caller closes the engine."""
        _logged_errors.clear()
        return Engine(self._trt, spec, precision, plan)

    def build_plan(self, spec: EngineSpec, precision: str) -> bytes:
        """Build a plan. Its pixel inputs are uint8 from TensorRT 8.5 on; before that, their type is `precision`."""
        trt = self._trt
        use_fp16 = precision == FP16
        supports_uint8 = hasattr(trt.DataType, "UINT8")  # TensorRT 8.5 and later
        is_strongly_typed = not hasattr(trt.BuilderFlag, "FP16")  # TensorRT 11 takes the precision from the graph
        onnx_model = spec.path.read_bytes()
        if supports_uint8:
            from . import onnx_transforms

            if use_fp16 and is_strongly_typed:
                onnx_model = onnx_transforms.convert_to_float16(onnx_model)
            onnx_model = onnx_transforms.convert_inputs_to_uint8(onnx_model, spec.pixel_inputs)
        _logged_errors.clear()
        builder = _create_root_object(trt, trt.Builder)
        explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
        network = builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))
        parser = trt.OnnxParser(network, _get_tensorrt_logger(trt))  # owns the weights until the build ends
        config = builder.create_builder_config()
        try:
            if not parser.parse(onnx_model):
                _logged_errors.extend(parser.get_error(index).desc() for index in range(parser.num_errors))
                raise _make_error("TensorRT cannot parse the graph")
            if use_fp16 and not supports_uint8:
                for index in range(network.num_inputs):
                    if network.get_input(index).name in spec.pixel_inputs:
                        network.get_input(index).dtype = trt.DataType.HALF
            if use_fp16 and not is_strongly_typed:
                config.set_flag(trt.BuilderFlag.FP16)
            if hasattr(config, "set_memory_pool_limit"):  # TensorRT 8.4 and later
                config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, MAX_WORKSPACE_BYTES)
            else:
                config.max_workspace_size = MAX_WORKSPACE_BYTES
            if hasattr(builder, "build_serialized_network"):  # TensorRT 8.0 and later
                plan = self._build_with_fewest_tactic_sources(spec, builder, network, config)
            else:
                engine = builder.build_engine(network, config)
                plan = None if engine is None else engine.serialize()
                del engine
            if plan is None:
                raise _make_error("TensorRT cannot build the engine")
            return bytes(plan)
        finally:
            del config, parser, network, builder  # in this order, while the CUDA context is current

    def _build_with_fewest_tactic_sources(self, spec: EngineSpec, builder: Any, network: Any, config: Any) -> Any:
        """Return the plan of the first attempt in `EXCLUDED_TACTIC_SOURCES` that succeeds, or None."""
        sources = self._trt.TacticSource
        default_mask = config.get_tactic_sources()
        unique_masks = dict.fromkeys(
            default_mask & ~sum(1 << int(getattr(sources, name)) for name in excluded if hasattr(sources, name))
            for excluded in EXCLUDED_TACTIC_SOURCES
        )
        for attempt_index, mask in enumerate(unique_masks):
            if attempt_index:
                logger.warning("Retrying the build of %s with more cuBLAS and cuDNN tactics enabled.", spec.name)
                _logged_errors.clear()
            if config.set_tactic_sources(mask):
                plan = builder.build_serialized_network(network, config)
                if plan is not None:
                    return plan
        return None
