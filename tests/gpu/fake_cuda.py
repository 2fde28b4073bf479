"""A strict fake of `pycuda.driver`. Operations on a stream execute only when the stream is synchronized."""

import threading
from types import ModuleType

import numpy as np


class ApiViolation(AssertionError):
    """A call that would crash or give a wrong result on a real GPU."""


class Error(Exception):
    """`pycuda.driver.Error`."""


class FakeGpu:
    """The state that the fake libraries share. Tests inspect it, and inject failures through `failing_calls`."""

    def __init__(self, name="NVIDIA Tegra X1"):
        self.name = name
        self.events = []  # (event type, detail), in order
        self.violations = []  # recorded as well as raised, because destructors and cleanup code cannot raise
        self.device_memory = {}  # live allocations as uint8 arrays, by address
        self.pinned_allocations = set()
        self.streams = {}  # pending operations, by stream handle
        self.failing_calls = set()  # names of driver calls that raise `Error`
        self.push_count = 0  # contexts pushed and not yet popped, over all threads
        self._last_address = 1 << 32
        self._thread_state = threading.local()

    @property
    def context_stack(self):
        """The calling thread's stack of CUDA contexts."""
        return self._thread_state.__dict__.setdefault("context_stack", [])

    def check_usage(self, condition, message):
        if not condition:
            self.violations.append(message)
            raise ApiViolation(message)

    def begin_call(self, name):
        """Check that a context is current, and raise the injected failure of the call `name`, if any."""
        self.check_usage(self.context_stack, f"{name} with no context current in this thread")
        if name in self.failing_calls:
            raise Error(f"{name} failed: unspecified launch failure")

    def allocate_address(self):
        self._last_address += 1 << 28
        return self._last_address

    def get_buffer(self, address, byte_count):
        """Return the allocation at `address`, which must have exactly `byte_count` bytes."""
        self.check_usage(type(address) is int and address in self.device_memory, "freed or unknown device memory")
        buffer = self.device_memory[address]
        self.check_usage(buffer.size == byte_count, f"{byte_count} bytes on a buffer of {buffer.size}")
        return buffer

    def enqueue_operation(self, stream_handle, operation):
        self.check_usage(stream_handle in self.streams, "destroyed or unknown stream")
        self.streams[stream_handle].append(operation)

    def check_idle_before_free(self, resource):
        self.check_usage(not any(self.streams.values()), f"{resource} freed before synchronization")

    def pop_events(self):
        """Clear the event log and return its entries."""
        events, self.events = self.events, []
        return events


class PinnedArray(np.ndarray):
    """Page-locked memory. Access during a pending copy, or after it is freed, is a violation."""

    allocation = None

    @property
    def base(self):
        return self.allocation

    def __array_finalize__(self, source):
        self.allocation = getattr(source, "allocation", None)

    def __array_function__(self, function, types, args, kwargs):
        self.allocation._check_access()
        return super().__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        self.allocation.gpu.check_usage(False, "arithmetic on pinned memory, which the Nano's CPU does not cache")

    def __getitem__(self, index):
        self.allocation._check_access()
        return np.asarray(self)[index]


def make_fake_pycuda(gpu):
    """Return the modules `pycuda` and `pycuda.driver`."""
    is_initialized = False

    def init(flags=0):
        nonlocal is_initialized
        if "init" in gpu.failing_calls:
            raise Error("cuInit failed: no CUDA-capable device is detected")
        is_initialized = True

    def get_version():
        return 10, 2, 0

    class Context:
        def push(self):
            gpu.context_stack.append(self)
            gpu.push_count += 1

        @staticmethod
        def pop():
            gpu.check_usage(gpu.context_stack, "pop with no context current in this thread")
            gpu.context_stack.pop()
            gpu.push_count -= 1

    class Device:
        def __init__(self, ordinal):
            gpu.check_usage(is_initialized and ordinal == 0, f"no device {ordinal}, or init was not called")

        def name(self):
            return gpu.name

        def compute_capability(self):
            return 5, 3

        def retain_primary_context(self):
            return Context()

    class Stream:
        def __init__(self, flags=0):
            gpu.begin_call("Stream")
            self._handle = gpu.allocate_address()
            gpu.streams[self._handle] = []

        @property
        def handle(self):
            return self._handle

        def synchronize(self):
            operations, gpu.streams[self._handle] = gpu.streams[self._handle], []
            gpu.begin_call("synchronize")
            for operation in operations:
                operation()
            gpu.events.append(("synchronize", None))

        def __del__(self):
            del gpu.streams[self._handle]
            gpu.events.append(("free", "stream"))

    class DeviceAllocation:
        def __init__(self, size):
            self._address = gpu.allocate_address()
            self._context = gpu.context_stack[-1]
            gpu.device_memory[self._address] = np.full(size, 255, np.uint8)  # NaN in every float type

        def __int__(self):
            return self._address

        def free(self):
            gpu.check_usage(gpu.context_stack[-1:] == [self._context], "device memory freed outside its context")
            gpu.check_idle_before_free("device memory")
            gpu.check_usage(gpu.device_memory.pop(self._address, None) is not None, "device memory freed twice")
            gpu.events.append(("free", "device"))

        def __del__(self):
            if gpu.device_memory.pop(self._address, None) is not None:
                gpu.violations.append("device memory freed by the garbage collector")

    class PagelockedHostAllocation:
        def __init__(self):
            self.gpu, self.last_copy = gpu, None
            gpu.pinned_allocations.add(self)

        def _check_access(self):
            gpu.check_usage(self in gpu.pinned_allocations, "freed pinned memory")
            is_copy_pending = any(self.last_copy in operations for operations in gpu.streams.values())
            gpu.check_usage(not is_copy_pending, "pinned memory used before synchronization")

        def free(self):
            gpu.begin_call("free")
            gpu.check_idle_before_free("pinned memory")
            self._check_access()
            gpu.pinned_allocations.remove(self)
            gpu.events.append(("free", "pinned"))

    def mem_alloc(size):
        gpu.begin_call("mem_alloc")
        gpu.check_usage(type(size) is int and size > 0, f"size must be a positive Python int, not {size!r}")
        gpu.events.append(("allocate", size))
        return DeviceAllocation(size)

    def pagelocked_empty(shape, dtype, order="C", mem_flags=0):
        gpu.begin_call("pagelocked_empty")
        array = np.empty(shape, dtype, order).view(PinnedArray)
        array.allocation = PagelockedHostAllocation()
        gpu.events.append(("allocate", array.nbytes))
        return array

    def memset_d8_async(dest, data, size, stream=None):
        gpu.begin_call("memset_d8_async")
        gpu.enqueue_operation(stream.handle, lambda: gpu.get_buffer(dest, size).fill(data))

    def enqueue_copy(direction, host_array, address, stream, operation):
        gpu.begin_call(direction)
        is_pinned = isinstance(host_array, PinnedArray) and host_array.flags.c_contiguous
        gpu.check_usage(is_pinned, "asynchronous copy of pageable memory")
        host_array.allocation._check_access()
        gpu.get_buffer(address, host_array.nbytes)
        host_array.allocation.last_copy = operation
        gpu.enqueue_operation(stream.handle, operation)
        gpu.events.append((direction, host_array.nbytes))

    def memcpy_htod_async(dest, src, stream=None):
        host_bytes = np.asarray(src).reshape(-1).view(np.uint8)
        snapshot = host_bytes.copy()

        def copy_to_device():
            gpu.check_usage(np.array_equal(host_bytes, snapshot), "pinned memory written before synchronization")
            gpu.get_buffer(dest, host_bytes.size)[:] = host_bytes

        enqueue_copy("upload", src, dest, stream, copy_to_device)

    def memcpy_dtoh_async(dest, src, stream=None):
        host_bytes = np.asarray(dest).reshape(-1).view(np.uint8)
        enqueue_copy("download", dest, src, stream, lambda: np.copyto(host_bytes, gpu.get_buffer(src, host_bytes.size)))
        host_bytes.fill(255)  # an early read that bypasses the checks of `PinnedArray` returns NaN

    package, driver = ModuleType("pycuda"), ModuleType("pycuda.driver")
    package.VERSION_TEXT, package.driver = "fake", driver
    functions = (init, get_version, mem_alloc, pagelocked_empty, memset_d8_async, memcpy_htod_async, memcpy_dtoh_async)
    for member in (*functions, Error, Context, Device, Stream, DeviceAllocation, PagelockedHostAllocation):
        setattr(driver, member.__name__, member)
    return package, driver
