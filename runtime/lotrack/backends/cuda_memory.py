"""CUDA resources through pycuda: the primary context, one stream, and memory that is freed in a fixed order."""

import threading
from contextlib import suppress
from functools import lru_cache
from typing import Any, List, Optional, Tuple

import cv2
import numpy as np

from lotrack_engines import Engine, EngineError

from ..errors import LoTrackError
from ..manifest import Shape
from .base import format_single_line

UINT8_TO_FLOAT16_BITS = np.arange(256).astype(np.float16).view(np.uint16)


@lru_cache(None)
def retain_primary_context(driver: Any) -> Tuple[Any, str]:
    """Return GPU 0's primary context, which TensorRT also uses, and the GPU's name. It is retained until exit."""
    driver.init()
    gpu = driver.Device(0)
    return gpu.retain_primary_context(), "{} sm{}{}".format(gpu.name(), *gpu.compute_capability())


class CudaDevice:
    """GPU 0, and the owner of the stream, engines and memory on it.

    Make every CUDA call inside `with device:`, from any thread. The block makes the CUDA context current, and
    re-raises pycuda and engine errors as `LoTrackError`.

    Args:
        driver: The `pycuda.driver` module.
    """

    def __init__(self, driver: Any) -> None:
        if not hasattr(driver.Device, "retain_primary_context"):
            raise LoTrackError("the installed pycuda is too old; 2020.1 or later is required")
        try:
            self._cuda_context, self.name = retain_primary_context(driver)
        except driver.Error as error:
            raise LoTrackError(f"CUDA initialization failed: {error}") from error
        self.driver = driver
        self.is_closed = False
        self.engines: List[Engine] = []
        self.arenas: List[MemoryArena] = []
        self._lock = threading.RLock()  # stops the exit handler from freeing what a background thread is using
        with self:
            self.stream = driver.Stream()

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            if self.is_closed:
                raise LoTrackError("the tensorrt backend is closed")
            self._cuda_context.push()
        except BaseException as error:
            self._unlock_and_translate(error)
            raise

    def __exit__(self, error_type: object, error: Optional[BaseException], traceback: object) -> None:
        try:
            self._cuda_context.pop()
        except self.driver.Error as pop_error:
            error = error or pop_error
        finally:
            self._unlock_and_translate(error)

    def _unlock_and_translate(self, error: Optional[BaseException]) -> None:
        self._lock.release()
        if isinstance(error, EngineError):
            raise LoTrackError(str(error)) from error
        if isinstance(error, self.driver.Error):
            raise LoTrackError(f"CUDA error: {format_single_line(error)}") from error

    def synchronize_before_free(self) -> None:
        """Wait for the stream, ignoring errors: a failed GPU reports its error again, and cleanup must continue."""
        with suppress(self.driver.Error):
            self.stream.synchronize()

    def close(self) -> None:
        """Free the engines, then the memory, then the stream. Idempotent."""
        with suppress(LoTrackError), self:  # already closed, or the CUDA context can no longer be pushed
            self.is_closed = True
            self.synchronize_before_free()
            while self.engines:
                self.engines.pop().close()
            while self.arenas:
                self.arenas[-1].free()
            del self.stream


class MemoryArena:
    """Allocations that are freed together, at the latest when `device` closes."""

    def __init__(self, device: CudaDevice) -> None:
        self.device = device
        self._allocations: List[Any] = []
        device.arenas.append(self)

    def allocate_device_memory(self, shape: Shape, dtype: Any = np.float32) -> int:
        """Return the address of new device memory. It is zero-filled asynchronously on the device's stream."""
        byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self._allocations.append(self.device.driver.mem_alloc(byte_count))
        address = int(self._allocations[-1])
        self.device.driver.memset_d8_async(address, 0, byte_count, self.device.stream)
        return address

    def allocate_pinned_array(self, shape: Shape, dtype: Any) -> np.ndarray:
        """Return an uninitialized array in page-locked host memory. It is invalid after `free`."""
        array: np.ndarray = self.device.driver.pagelocked_empty(shape, dtype)
        self._allocations.append(array.base)
        return array

    def free(self) -> None:
        self.device.synchronize_before_free()
        self.device.arenas.remove(self)
        while self._allocations:
            self._allocations.pop().free()


class InputBuffer:
    """Device memory with a pinned staging array.

    The Nano's CPU does not cache pinned memory, so the staging array is written sequentially and never read.
    """

    def __init__(self, arena: MemoryArena, shape: Shape, dtype: Any) -> None:
        self.address = arena.allocate_device_memory(shape, dtype)
        self._device = arena.device
        self._is_float16 = dtype is np.float16
        self._pinned = arena.allocate_pinned_array((1, int(np.prod(shape))), np.uint16 if self._is_float16 else dtype)

    def enqueue_upload(self, values: np.ndarray) -> None:
        """Convert `values` to the buffer's dtype and start copying them to the device."""
        values = values.reshape(self._pinned.shape)
        if self._is_float16:  # only pixels are float16; a lookup table is several times faster than NumPy's cast
            cv2.LUT(values.astype(np.uint8, copy=False), UINT8_TO_FLOAT16_BITS, self._pinned)
        else:
            np.copyto(self._pinned, values, "unsafe")
        self._device.driver.memcpy_htod_async(self.address, self._pinned, self._device.stream)


class OutputBuffer:
    """Float32 device memory. Call `enqueue_download`, synchronize the stream, then call `read_values`."""

    def __init__(self, arena: MemoryArena, shape: Shape) -> None:
        self.address = arena.allocate_device_memory(shape)
        self._device = arena.device
        self._pinned = arena.allocate_pinned_array(shape, np.float32)
        self._values = np.empty(shape, np.float32)

    def enqueue_download(self) -> None:
        self._device.driver.memcpy_dtoh_async(self._pinned, self.address, self._device.stream)

    def read_values(self) -> np.ndarray:
        """Return the downloaded values in pageable memory. The next call overwrites the array."""
        np.copyto(self._values, self._pinned)
        return self._values
