"""A fake of onnxruntime-gpu: the real CPU build, on host memory that is registered as "cuda" device memory."""

from types import SimpleNamespace

import numpy as np
import onnxruntime

CUDA_PROVIDER, CPU_PROVIDER = "CUDAExecutionProvider", "CPUExecutionProvider"


def make_fake_onnxruntime(gpu, faults):
    pending_uploads = []

    class OrtValue:
        @staticmethod
        def ortvalue_from_numpy(numpy_obj, device_type="cpu", device_id=0):
            gpu.check_usage((device_type, device_id) == ("cuda", 0), f"allocation on {device_type}:{device_id}")
            value = OrtValue()
            value._array = numpy_obj.copy()
            gpu.device_memory[value.data_ptr()] = value._array.reshape(-1).view(np.uint8)
            gpu.events.append(("allocate", numpy_obj.nbytes))
            return value

        def data_ptr(self):
            return self._array.ctypes.data

        def update_inplace(self, np_arr):
            gpu.check_usage(np_arr.dtype == np.float32 and np_arr.shape == self._array.shape, "wrong shape or dtype")
            self._array[:] = np_arr
            pending_uploads.append(self.data_ptr())
            gpu.events.append(("upload", np_arr.nbytes))

        def __del__(self):
            del gpu.device_memory[self.data_ptr()]

    class IOBinding:
        def __init__(self, cpu_binding):
            self._cpu_binding = cpu_binding
            self._device_buffers, self._host_buffers = [], []  # (address, byte count)

        def _record_buffer(self, device_type, shape, address):
            buffers = self._device_buffers if device_type == "cuda" else self._host_buffers
            buffers.append((address, 4 * int(np.prod(shape))))

        def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
            gpu.check_usage(device_type == "cuda", "a host input is copied only once, when it is bound")
            self._record_buffer(device_type, shape, buffer_ptr)
            self._cpu_binding.bind_input(name, "cpu", 0, element_type, shape, buffer_ptr)

        def bind_output(self, name, device_type="cpu", device_id=0, element_type=None, shape=None, buffer_ptr=None):
            self._record_buffer(device_type, shape, buffer_ptr)
            self._cpu_binding.bind_output(name, "cpu", 0, element_type, shape, buffer_ptr)

        def synchronize_inputs(self):
            pending_uploads.clear()

    class InferenceSession:
        def __init__(self, path_or_bytes, sess_options=None, providers=None, provider_options=None, **kwargs):
            gpu.check_usage(providers == [CUDA_PROVIDER], f"providers is {providers}")
            is_fallback_disabled = sess_options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
            gpu.check_usage(is_fallback_disabled, "the CPU fallback is enabled")
            if "provider" in faults.failing_calls:
                print("EP Error: falling back to", [CPU_PROVIDER])
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self._cpu_session = onnxruntime.InferenceSession(path_or_bytes, options, [CPU_PROVIDER])
            self._is_fallback_enabled = True

        def get_providers(self):
            return [CPU_PROVIDER] if "provider" in faults.failing_calls else [CUDA_PROVIDER, CPU_PROVIDER]

        def disable_fallback(self):
            self._is_fallback_enabled = False

        def io_binding(self):
            return IOBinding(self._cpu_session.io_binding())

        def run(self, output_names, input_feed, run_options=None):
            gpu.check_usage(not self._is_fallback_enabled, "a failed run would fall back to the CPU")
            return [
                values * faults.get_output_scale(None) for values in self._cpu_session.run(output_names, input_feed)
            ]

        def run_with_iobinding(self, iobinding, run_options=None):
            if "enqueue" in faults.failing_calls:
                raise RuntimeError("Error in execution:\nCUDA failure 700")
            gpu.check_usage(not pending_uploads, "run before synchronize_inputs")
            for address, byte_count in iobinding._device_buffers:
                gpu.get_buffer(address, byte_count)
            self._cpu_session.run_with_iobinding(iobinding._cpu_binding)
            gpu.events += [("enqueue", None), *(("download", byte_count) for _, byte_count in iobinding._host_buffers)]

    def get_available_providers():
        return [CUDA_PROVIDER, CPU_PROVIDER]

    return SimpleNamespace(
        InferenceSession=InferenceSession,
        IOBinding=IOBinding,
        OrtValue=OrtValue,
        SessionOptions=onnxruntime.SessionOptions,
        get_available_providers=get_available_providers,
    )
