"""A strict fake of `tensorrt`. It exposes only the names of the requested version, and computes with onnxruntime."""

import pickle
from collections import namedtuple
from enum import Enum
from functools import lru_cache
from types import ModuleType

import numpy as np
import onnxruntime

NANO_VERSIONS = ("7.1.3.0", "8.0.1.6", "8.2.1.8")
NEWER_VERSIONS = ("8.5.2.2", "8.6.1", "10.3.0", "11.4.0")

DATA_TYPES_BY_ONNX_TYPE = {"tensor(float)": "FLOAT", "tensor(uint8)": "UINT8"}
NUMPY_DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "UINT8": np.uint8}

# Names that only some versions have, as (first version with the name, first version without it).
VERSION_RANGES = {
    "Builder.build_engine": (0, 10),
    "Builder.build_serialized_network": (8, 99),
    "BuilderFlag.FP16": (0, 11),
    "DataType.UINT8": (8.5, 99),
    "IBuilderConfig.get_tactic_sources": (8, 99),
    "IBuilderConfig.max_workspace_size": (0, 10),
    "IBuilderConfig.set_memory_pool_limit": (8.4, 99),
    "IBuilderConfig.set_tactic_sources": (8, 99),
    "ICudaEngine.get_binding_dtype": (0, 10),
    "ICudaEngine.get_binding_name": (0, 10),
    "ICudaEngine.get_binding_shape": (0, 10),
    "ICudaEngine.get_tensor_dtype": (8.5, 99),
    "ICudaEngine.get_tensor_name": (8.5, 99),
    "ICudaEngine.get_tensor_shape": (8.5, 99),
    "ICudaEngine.num_bindings": (0, 10),
    "ICudaEngine.num_io_tensors": (8.5, 99),
    "IExecutionContext.execute_async_v2": (0, 10),
    "IExecutionContext.execute_async_v3": (8.5, 99),
    "IExecutionContext.set_tensor_address": (8.5, 99),
    "ILogger": (8, 99),
    "MemoryPoolType": (8.4, 99),
    "NetworkDefinitionCreationFlag.EXPLICIT_BATCH": (0, 11),
    "NetworkDefinitionCreationFlag.STRONGLY_TYPED": (10, 99),
    "TacticSource": (8, 99),
    "TacticSource.CUBLAS": (0, 11),
    "TacticSource.CUBLAS_LT": (0, 11),
    "TacticSource.CUDNN": (0, 11),
    "TacticSource.EDGE_MASK_CONVOLUTIONS": (8.4, 99),
}

# A serialized engine is a pickled `Plan`. `platform` is (TensorRT version, GPU name), and `tensors` maps each input
# and output name to (shape, `DataType` member name).
Plan = namedtuple("Plan", "platform onnx_model tensors is_fp16 tactic_sources")


class PybindEnum(Enum):
    """Like a pybind11 enum, a member converts with `int` but is not an integer."""

    def __int__(self):
        return self.value


class InjectedFaults:
    """Failures that a test can inject by replacing these attributes."""

    def __init__(self):
        self.get_output_scale = lambda plan: 1  # multiplies an engine's outputs
        self.should_build_fail = lambda plan: False
        self.failing_calls = set()  # names of calls that report failure


@lru_cache(None)
def get_cpu_session(onnx_model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(onnx_model, options, ["CPUExecutionProvider"])


def has_float16_weights(onnx_model):
    import onnx

    weights = onnx.load_from_string(onnx_model).graph.initializer
    return any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in weights)


def make_fake_tensorrt(version, gpu, faults):
    """Return the `tensorrt` module of `version`, running on the `FakeGpu` `gpu`."""
    release = float(".".join(version.split(".")[:2]))
    module = ModuleType("tensorrt")
    module.__version__ = version
    loggers, live_object_ids = [], set()

    def is_available(name):
        first_release, end_release = VERSION_RANGES.get(name, (0, 99))
        return first_release <= release < end_release

    def export_class(cls):
        """Add `cls` to the module, without the members that this version lacks."""
        for name in [name for name in vars(cls) if not is_available(f"{cls.__name__}.{name}")]:
            delattr(cls, name)
        if is_available(cls.__name__):
            setattr(module, cls.__name__, cls)
        return cls

    def export_enum(enum_name, **members):
        available_members = {name: value for name, value in members.items() if is_available(f"{enum_name}.{name}")}
        return export_class(PybindEnum(enum_name, available_members))

    DataType = export_enum("DataType", FLOAT=0, HALF=1, INT8=2, INT32=3, UINT8=5)
    BuilderFlag = export_enum("BuilderFlag", FP16=0, DEBUG=2)
    MemoryPoolType = export_enum("MemoryPoolType", WORKSPACE=0)
    TacticSource = export_enum(
        "TacticSource", CUBLAS=0, CUBLAS_LT=1, CUDNN=2, EDGE_MASK_CONVOLUTIONS=3 if release < 11 else 0
    )
    export_enum("NetworkDefinitionCreationFlag", EXPLICIT_BATCH=0, STRONGLY_TYPED=1 if release < 11 else 0)
    Severity = PybindEnum("Severity", {"ERROR": 1, "WARNING": 2})

    def report_failure(message, return_value=None, severity=Severity.ERROR):
        loggers[0].log(Severity.WARNING, "an irrelevant warning")
        loggers[0].log(severity, message)
        return return_value

    class StrictObject:
        """Setting an undeclared public attribute is a violation."""

        def __setattr__(self, name, value):
            gpu.check_usage(name.startswith("_") or hasattr(type(self), name), f"{type(self).__name__} has no {name}")
            super().__setattr__(name, value)

    class TrackedObject(StrictObject):
        """Must be destroyed with a context current, with the stream idle, and before its parent."""

        def _register(self, parent=None):
            self._id, self._parent_id = object(), parent and parent._id
            live_object_ids.add(self._id)

        def __del__(self):
            if hasattr(self, "_id"):
                live_object_ids.remove(self._id)
                gpu.events.append(("free", type(self).__name__))
                if (
                    not gpu.context_stack
                    or any(gpu.streams.values())
                    or self._parent_id not in {None, *live_object_ids}
                ):
                    gpu.violations.append(f"{type(self).__name__} destroyed out of order, or with no context")

    @export_class
    class ILogger:
        pass

    @export_class
    class Logger(ILogger):
        ERROR, WARNING = Severity

        def __init__(self, min_severity=Severity.WARNING):
            pass

        def log(self, severity, msg):
            pass

    def begin_construction(class_name, logger):
        gpu.begin_call(class_name)
        loggers.append(logger)
        gpu.check_usage(isinstance(logger, ILogger) and logger is loggers[0], "logger is not the process's one ILogger")
        if class_name in faults.failing_calls:
            severity = Severity.WARNING if release == 8.5 else Severity.ERROR
            report_failure("CUDA initialization failure with error: 35", severity=severity)
            raise TypeError("pybind11::init(): factory function returned nullptr")

    @export_class
    class ITensor(StrictObject):
        def __init__(self, node_arg):
            self._name, self._shape = node_arg.name, node_arg.shape
            self._dtype = DataType[DATA_TYPES_BY_ONNX_TYPE[node_arg.type]]

        def _set_dtype(self, dtype):
            gpu.check_usage(dtype in (DataType.FLOAT, DataType.HALF), f"a layer cannot read {dtype}")
            self._dtype = dtype

        name = property(lambda self: self._name)
        dtype = property(lambda self: self._dtype, _set_dtype if release < 11 else None)

    @export_class
    class INetworkDefinition(TrackedObject):
        num_inputs = property(lambda self: len(self._inputs))

        def get_input(self, index):
            return self._inputs[index]

    @export_class
    class ParserError:
        def desc(self):
            return "Failed to parse\nthe ONNX model"

    @export_class
    class OnnxParser(TrackedObject):
        num_errors = 1

        def __init__(self, network, logger):
            begin_construction("OnnxParser", logger)
            self._register(network)
            self._network, network._parser_id = network, self._id

        def parse(self, model, path=None):
            if "parse" in faults.failing_calls:
                return False
            session, network = get_cpu_session(model), self._network
            network._onnx_model = model
            network._inputs = [ITensor(node_arg) for node_arg in session.get_inputs()]
            network._outputs = [ITensor(node_arg) for node_arg in session.get_outputs()]
            return True

        def get_error(self, index):
            return ParserError()

    @export_class
    class IBuilderConfig(StrictObject):
        _is_fp16 = False
        _workspace_size = 0 if release < 8.4 else 1 << 32
        _tactic_mask = sum(1 << int(source) for source in TacticSource if release < 10 or "EDGE" in source.name)

        max_workspace_size = property(None, lambda self, size: setattr(self, "_workspace_size", size))

        def set_flag(self, flag):
            self._is_fp16 |= BuilderFlag(flag).name == "FP16"

        def set_memory_pool_limit(self, pool, pool_size):
            gpu.check_usage(pool is MemoryPoolType.WORKSPACE, f"{pool!r} is not a MemoryPoolType")
            self._workspace_size = pool_size

        def get_tactic_sources(self):
            return self._tactic_mask

        def set_tactic_sources(self, tactic_sources):
            self._tactic_mask = tactic_sources
            return True

    def build_plan(network, config):
        gpu.begin_call("build")
        gpu.check_usage(network._parser_id in live_object_ids, "the parser, which owns the weights, was destroyed")
        gpu.check_usage(config._workspace_size, "the workspace size is 0")
        tensors = {tensor._name: (tensor._shape, tensor._dtype.name) for tensor in network._outputs + network._inputs}
        has_fp16_tensor = any(data_type == "HALF" for _, data_type in tensors.values())
        gpu.check_usage(config._is_fp16 or not has_fp16_tensor, "a HALF input without the FP16 flag")
        plan = Plan(
            platform=(version, gpu.name),
            onnx_model=network._onnx_model,
            tensors=dict(sorted(tensors.items())),  # TensorRT does not guarantee the graph's order
            is_fp16=config._is_fp16 if release < 11 else has_float16_weights(network._onnx_model),
            tactic_sources={source.name for source in TacticSource if config._tactic_mask >> int(source) & 1},
        )
        gpu.events.append(("build", plan))
        return report_failure("Could not find any implementation for node") if faults.should_build_fail(plan) else plan

    @export_class
    class Builder(TrackedObject):
        def __init__(self, logger):
            begin_construction("Builder", logger)
            self._register()

        def create_network(self, flags=0):
            gpu.check_usage(flags == 1 or (release >= 10 and flags == 0), "the ONNX parser requires EXPLICIT_BATCH")
            network = INetworkDefinition()
            network._register(self)
            return network

        def create_builder_config(self):
            return IBuilderConfig()

        def build_engine(self, network, config):
            plan = build_plan(network, config)
            return plan and ICudaEngine(plan, self)

        def build_serialized_network(self, network, config):
            plan = build_plan(network, config)
            return plan and memoryview(pickle.dumps(plan))

    @export_class
    class Runtime(TrackedObject):
        def __init__(self, logger):
            begin_construction("Runtime", logger)
            self._register()

        def deserialize_cuda_engine(self, serialized_engine):
            gpu.begin_call("deserialize_cuda_engine")
            plan = pickle.loads(serialized_engine)  # crashes on a corrupt plan, as TensorRT can
            if plan.platform != (version, gpu.name):
                return report_failure("Version tag mismatch")
            return ICudaEngine(plan, self)

    @export_class
    class ICudaEngine(TrackedObject):
        def __init__(self, plan, parent):
            self._register(parent)
            self._plan = plan

        num_bindings = num_io_tensors = property(lambda self: len(self._plan.tensors))

        def serialize(self):
            return memoryview(pickle.dumps(self._plan))

        def get_binding_name(self, index):
            return list(self._plan.tensors)[index]

        def get_binding_shape(self, index):
            shape, _ = list(self._plan.tensors.values())[index]
            return shape

        def get_binding_dtype(self, index):
            _, data_type = list(self._plan.tensors.values())[index]
            return DataType[data_type]

        get_tensor_name = get_binding_name

        def get_tensor_shape(self, name):
            shape, _ = self._plan.tensors[name]
            return shape

        def get_tensor_dtype(self, name):
            _, data_type = self._plan.tensors[name]
            return DataType[data_type]

        def create_execution_context(self):
            gpu.begin_call("create_execution_context")
            if "create_execution_context" in faults.failing_calls:
                return report_failure("out of memory")
            return IExecutionContext(self)

    @export_class
    class IExecutionContext(TrackedObject):
        def __init__(self, engine):
            self._register(engine)
            self._plan, self._addresses = engine._plan, {}

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return name in self._plan.tensors and "set_tensor_address" not in faults.failing_calls

        def execute_async_v2(self, bindings, stream_handle, input_consumed=None):
            is_valid = type(bindings) is list and len(bindings) == len(self._plan.tensors)
            gpu.check_usage(is_valid, "bindings must be a list with one address per tensor")
            return enqueue_inference(self._plan, dict(zip(self._plan.tensors, bindings)), stream_handle)

        def execute_async_v3(self, stream_handle):
            return enqueue_inference(self._plan, dict(self._addresses), stream_handle)

    def enqueue_inference(plan, addresses, stream_handle):
        def get_tensor_view(name):
            shape, data_type = plan.tensors[name]
            dtype = np.dtype(NUMPY_DTYPES[data_type])
            return gpu.get_buffer(addresses[name], int(np.prod(shape)) * dtype.itemsize).view(dtype).reshape(shape)

        def run_inference():
            session = get_cpu_session(plan.onnx_model)
            inputs = {
                node_arg.name: get_tensor_view(node_arg.name).astype(
                    NUMPY_DTYPES[DATA_TYPES_BY_ONNX_TYPE[node_arg.type]]
                )
                for node_arg in session.get_inputs()
            }
            for output, values in zip(session.get_outputs(), session.run(None, inputs)):
                get_tensor_view(output.name)[:] = values * faults.get_output_scale(plan)

        gpu.begin_call("enqueue")
        if "enqueue" in faults.failing_calls:
            return report_failure("Cuda Runtime (invalid resource handle)", False)
        gpu.enqueue_operation(stream_handle, run_inference)
        gpu.events.append(("enqueue", None))
        return True

    return module
