"""Run a Python program with a proxy for the real TensorRT 8.5 module.

Usage: python tensorrt_proxy.py {8.5,8.2} TENSORRT_LOG {-m MODULE | SCRIPT} [ARGUMENT ...]

The proxy copies TensorRT's messages to TENSORRT_LOG. With 8.2 it also hides the API that is newer than the Jetson
Nano's TensorRT 8.2, so lo-track makes the same calls as on that board. The parser, the builder and the kernels are
still those of 8.5.
"""

import runpy
import sys
import time
from contextlib import suppress
from types import ModuleType

import tensorrt

NEWER_MODULE_ATTRIBUTES = {"MemoryPoolType", "PreviewFeature", "TensorIOMode", "uint8"}
NEWER_CLASS_ATTRIBUTES = {
    "DataType": ["UINT8"],
    "IBuilderConfig": ["get_memory_pool_limit", "set_memory_pool_limit"],
    "ICudaEngine": ["get_tensor_dtype", "get_tensor_mode", "get_tensor_name", "get_tensor_shape", "num_io_tensors"],
    "IExecutionContext": ["execute_async_v3", "get_tensor_address", "set_tensor_address"],
}


def create_logger_base_class(log_file):
    """Return a replacement for `ILogger` whose subclasses also write their messages to `log_file`."""
    start_time = time.monotonic()

    class RecordingLogger(tensorrt.ILogger):
        def __init_subclass__(cls):
            original_log = cls.log

            def log(self, severity, message):
                # The builder emits verbose messages for each of thousands of tactics.
                if severity != tensorrt.ILogger.VERBOSE or "Tactic" not in message:
                    with suppress(OSError, ValueError):  # an exception in this callback would abort the process
                        log_file.write(f"{time.monotonic() - start_time:7.2f} {severity.name} {message[:1000]}\n")
                original_log(self, severity, message)

            cls.log = log

    return RecordingLogger


def create_proxy(api_version, log_file):
    """Return the proxy module. With `api_version` "8.2", TensorRT's classes are modified for the whole process."""
    proxy = ModuleType("tensorrt")
    vars(proxy).update(vars(tensorrt))
    proxy.ILogger = create_logger_base_class(log_file)
    if api_version == "8.2":
        proxy.__version__ += "+api8.2"
        for name in NEWER_MODULE_ATTRIBUTES:
            vars(proxy).pop(name, None)
        # Wrapper objects would change the lifetimes of TensorRT's objects; deleting attributes does not.
        for class_name, names in NEWER_CLASS_ATTRIBUTES.items():
            for name in names:
                if hasattr(getattr(tensorrt, class_name), name):
                    delattr(getattr(tensorrt, class_name), name)
    return proxy


def main():
    if len(sys.argv) < 4 or sys.argv[1] not in ("8.5", "8.2"):
        sys.exit(__doc__)
    api_version, log_path, *command = sys.argv[1:]
    # Left open, because lo-track's exit handlers still call TensorRT.
    log_file = open(log_path, "w", buffering=1, encoding="utf-8", errors="replace")  # noqa: SIM115
    sys.modules["tensorrt"] = create_proxy(api_version, log_file)
    if command[0] == "-m":
        sys.argv = command[1:]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    main()
