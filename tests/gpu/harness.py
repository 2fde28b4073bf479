"""Installs the fake GPU libraries, and provides the frames that the tests track."""

import sys
from functools import lru_cache
from itertools import islice

import numpy as np
from fake_cuda import FakeGpu, make_fake_pycuda
from fake_onnxruntime import make_fake_onnxruntime
from fake_tensorrt import NANO_VERSIONS, NEWER_VERSIONS, InjectedFaults, make_fake_tensorrt

from lotrack import Tracker
from lotrack.media.synthetic import generate_demo_frames
from lotrack_engines import TensorRtApi

# Every JetPack with a TensorRT newer than the Nano's has Python 3.8 or later.
TENSORRT_VERSIONS = NANO_VERSIONS if sys.version_info < (3, 8) else NANO_VERSIONS + NEWER_VERSIONS
JETPACK_4_6_TENSORRT = NANO_VERSIONS[-1]


class GpuHarness:
    """Installs fakes of pycuda and TensorRT, or of onnxruntime-gpu if `tensorrt_version` is None.

    Unless `build_in_subprocess` is true, engines are built in the test's process, where the fakes record the builds.
    """

    def __init__(self, monkeypatch, tensorrt_version, gpu_name="NVIDIA Tegra X1", build_in_subprocess=False):
        self.gpu = FakeGpu(gpu_name)
        self.faults = InjectedFaults()
        self.tensorrt_version = tensorrt_version
        self.backend_name = "tensorrt" if tensorrt_version else "cuda"
        if tensorrt_version:
            package, driver = make_fake_pycuda(self.gpu)
            monkeypatch.setitem(sys.modules, "pycuda", package)
            monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
            monkeypatch.setitem(sys.modules, "tensorrt", make_fake_tensorrt(tensorrt_version, self.gpu, self.faults))
            if not build_in_subprocess:
                monkeypatch.setattr("lotrack_engines.loader.build_plan_in_subprocess", TensorRtApi.build_plan)
        else:
            monkeypatch.setattr("lotrack.backends.cuda.onnxruntime", make_fake_onnxruntime(self.gpu, self.faults))

    def pop_built_plans(self):
        """Clear the GPU's event log, and return the plans of the builds in it."""
        return [plan for event_type, plan in self.gpu.pop_events() if event_type == "build"]

    def assert_clean(self):
        """Assert that there was no API violation, and that no resource is still allocated."""
        gpu = self.gpu
        assert not (gpu.violations or gpu.device_memory or gpu.pinned_allocations or gpu.streams or gpu.push_count)


@lru_cache(None)
def load_demo_sequence(frame_count=None):
    """Return the first `frame_count` frames of the demo clip, or all of them, as `(frame, box)` pairs."""
    return [(frame, box) for frame, box, _ in islice(generate_demo_frames(), frame_count)]


def run_tracker(sequence, backend_name, **tracker_options):
    """Initialize a tracker on the first `(frame, box)` pair, and return its results on the other frames."""
    with Tracker(backend=backend_name, **tracker_options) as tracker:
        tracker.init(*sequence[0])
        return [tracker.update(frame) for frame, _ in sequence[1:]]


def stack_boxes(results):
    return np.array([result.box for result in results])
