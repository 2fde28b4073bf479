"""The `cpu` backend: onnxruntime's CPU provider, with every tensor bound once to a NumPy array."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Callable, Dict, List, Optional, Sequence

import cv2
import numpy as np
import onnxruntime

from ..errors import InputError
from ..manifest import GraphSpec, ModelManifest
from .base import ExecutionContext, T, format_single_line
from .onnxruntime_base import MemoryLocation, OnnxRuntimeBackend

CV_CPU_AVX2 = 11  # OpenCV's feature ID, which its Python module does not export


def is_int8_faster() -> bool:
    """With AVX2, an INT8 convolution takes about half the time of FP32. No other CPU type has been measured."""
    return cv2.checkHardwareSupport(CV_CPU_AVX2)


class CpuBackend(OnnxRuntimeBackend):
    """Parallelizes over targets, because the graphs are too small to gain from intra-op threads.

    Only graph execution is concurrent. A worker holds `python_lock` for everything else; otherwise it would lose the
    GIL, and sleep, at every short OpenCV call.
    """

    name = "cpu"

    def __init__(self, manifest: ModelManifest, thread_count: int) -> None:
        self._thread_count = thread_count
        self._start_executor()
        self.python_lock: Optional[threading.Lock] = None  # set only while `run_jobs` uses several threads
        self.device_name = "1 thread" if thread_count == 1 else f"{thread_count} threads"
        self._int8_graphs = manifest.int8_graphs if is_int8_faster() else {}
        super().__init__(manifest._replace(graphs={**manifest.graphs, **self._int8_graphs}))

    def _start_executor(self) -> None:
        self._executor, self._executor_process_id = ThreadPoolExecutor(self._thread_count, "lotrack"), os.getpid()

    def get_precision(self, graph_name: str) -> str:
        return "INT8" if graph_name in self._int8_graphs else "FP32"

    def _get_dtype(self, buffer_name: str) -> type:
        return np.uint8 if self._int8_graphs and self.manifest.buffers[buffer_name].accepts_uint8 else np.float32

    def _create_session(self, graph: GraphSpec) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal only
        # Without this, onnxruntime dequantizes a tensor once per consumer.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        try:
            return onnxruntime.InferenceSession(graph.path.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions have no narrower common base
            raise InputError(f"{graph.path}: onnxruntime cannot load the graph: {format_single_line(error)}") from error

    def allocate_buffer(self, buffer_name: str) -> np.ndarray:
        return np.zeros(self.manifest.buffers[buffer_name].shape, self._get_dtype(buffer_name))

    def _get_location(self, buffer: np.ndarray) -> MemoryLocation:
        return "cpu", buffer.ctypes.data

    def create_context(self) -> ExecutionContext:
        return CpuContext(self)

    def run_jobs(self, jobs: Sequence[Callable[[], T]]) -> List[T]:
        worker_count = min(len(jobs), self._thread_count)
        if worker_count < 2:
            return super().run_jobs(jobs)
        if self._executor_process_id != os.getpid():  # a forked child has the executor, but not its threads
            self._start_executor()
        pending_jobs = iter(list(enumerate(jobs)))
        self.python_lock = python_lock = threading.Lock()

        def run_pending_jobs() -> Dict[int, T]:
            try:
                python_lock.acquire()
                return {index: job() for index, job in pending_jobs}
            finally:
                with suppress(RuntimeError):  # KeyboardInterrupt may have aborted an `acquire`
                    python_lock.release()

        futures = [self._executor.submit(run_pending_jobs) for _ in range(worker_count - 1)]
        try:
            results = run_pending_jobs()  # the calling thread is a worker too
        finally:
            try:
                wait(futures)
            finally:
                self.python_lock = None
        for future in futures:
            results.update(future.result())
        return [results[index] for index in range(len(jobs))]

    def close(self) -> None:
        self._executor.shutdown()
        super().close()


class CpuContext(ExecutionContext):
    """Owns a copy of every buffer, so contexts can run concurrently."""

    def __init__(self, backend: CpuBackend) -> None:
        buffers = {name: backend.allocate_buffer(name) for name in backend.manifest.buffers}
        self._flat_buffers = {name: buffer.reshape(-1) for name, buffer in buffers.items()}
        self._backend = backend
        self._programs = backend.bind_programs(buffers)

    def run(self, program: str, **inputs: np.ndarray) -> np.ndarray:
        for name, values in inputs.items():
            self._flat_buffers[name][:] = values.ravel()
        calls, output = self._programs[program]
        python_lock = self._backend.python_lock
        if python_lock:
            python_lock.release()
        try:
            for run_session, binding in calls:
                run_session(binding)
        finally:
            if python_lock:
                python_lock.acquire()
        return output

    def close(self) -> None:
        self._programs.clear()
