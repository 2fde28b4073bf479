"""The `tensorrt` backend on the real pycuda and real device memory. Only TensorRT is a fake."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_cuda import FakeGpu
from fake_tensorrt import InjectedFaults, make_fake_tensorrt
from harness import JETPACK_4_6_TENSORRT, TENSORRT_VERSIONS, load_demo_sequence, run_tracker

from lotrack import LoTrackError, Tracker
from lotrack.backends.cuda_memory import CudaDevice, MemoryArena
from lotrack_engines import TensorRtApi

driver = pytest.importorskip("pycuda.driver", reason="requires a GPU and pycuda")
try:
    driver.init()
except driver.Error:
    pytest.skip("requires a GPU", allow_module_level=True)


class PycudaGpu(FakeGpu):
    """Runs the fake engines on the CPU, on copies of real device buffers."""

    @property
    def context_stack(self):
        context = driver.Context.get_current()
        return [context] if context else []

    def get_buffer(self, address, byte_count):
        self.check_usage(driver.mem_get_address_range(address) == (address, byte_count), "not an entire allocation")
        return self.device_memory.setdefault(address, driver.from_device(address, byte_count, np.uint8))

    def enqueue_operation(self, stream_handle, operation):
        operation()  # its copies use the default stream, which synchronizes with the backend's stream
        while self.device_memory:
            driver.memcpy_htod(*self.device_memory.popitem())


@pytest.fixture(params=sorted({JETPACK_4_6_TENSORRT, TENSORRT_VERSIONS[-2]}))
def fake_tensorrt(request, monkeypatch, tmp_path, without_int8):
    gpu = PycudaGpu()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorrt", make_fake_tensorrt(request.param, gpu, InjectedFaults()))
    monkeypatch.setattr("lotrack_engines.loader.build_plan_in_subprocess", TensorRtApi.build_plan)
    yield
    assert not gpu.violations and not gpu.context_stack


def test_demo_results_match_cpu_backend(fake_tensorrt):
    assert run_tracker(load_demo_sequence(), "tensorrt") == run_tracker(load_demo_sequence(), "cpu")


def test_tracker_can_move_between_threads(fake_tensorrt):
    sequence = load_demo_sequence(12)
    with ThreadPoolExecutor(1) as executor:
        tracker = executor.submit(Tracker, backend="tensorrt").result()
    with tracker, ThreadPoolExecutor(3) as executor:
        executor.submit(tracker.init, *sequence[0]).result()
        results = [executor.submit(tracker.update, frame).result() for frame, _ in sequence[1:]]
    assert results == run_tracker(sequence, "cpu")


def test_out_of_memory_is_one_line_and_close_frees_earlier_allocations():
    device, other_device = CudaDevice(driver), CudaDevice(driver)
    with pytest.raises(LoTrackError, match=r"\ACUDA error: .*out of memory\Z"), device:
        arena = MemoryArena(device)
        address = arena.allocate_device_memory((1 << 22,))
        arena.allocate_device_memory((1 << 40,))
    device.close()
    with pytest.raises(LoTrackError, match="cuMemGetAddressRange"), other_device:
        driver.mem_get_address_range(address)
    other_device.close()
