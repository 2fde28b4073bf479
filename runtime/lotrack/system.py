"""Information about the host: hardware, memory and installed libraries."""

import platform
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Dict, Optional

import cv2
import numpy as np

FILESYSTEM_ROOT = Path("/")  # tests replace it
GST_LAUNCH = "gst-launch-1.0"


def search_system_file(relative_path: str, pattern: str) -> Optional[str]:
    """Return group 1 of the first match of `pattern` in a file, or None if there is no readable file or no match."""
    try:
        match = re.search(pattern, (FILESYSTEM_ROOT / relative_path).read_text("ascii", "replace"), re.MULTILINE)
    except OSError:
        return None
    return match.group(1) if match else None


def is_jetson() -> bool:
    """Return whether the host is a Jetson. This also holds in a container that has no access to the GPU."""
    return "tegra" in platform.release() or (FILESYSTEM_ROOT / "etc/nv_tegra_release").exists()


def has_gpu() -> bool:
    """Return whether the host has an NVIDIA GPU, without loading any NVIDIA library."""
    driver_paths = ("dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1")
    return is_jetson() or any((FILESYSTEM_ROOT / path).exists() for path in driver_paths)


def get_board_name() -> Optional[str]:
    """Return the device tree's model name, such as "NVIDIA Jetson Nano Developer Kit"."""
    return search_system_file("proc/device-tree/model", r"([^\0]+)")


def get_l4t_release() -> Optional[str]:
    """Return the version of Jetson Linux, such as "32.7.1"."""
    major = search_system_file("etc/nv_tegra_release", r"R(\d+)")
    revision = search_system_file("etc/nv_tegra_release", r"REVISION: ([\d.]+)")
    return major and f"{major}.{revision}"


def get_power_mode() -> Optional[str]:
    """Return a Jetson's `nvpmodel` mode, such as "0 (MAXN)"."""
    mode_id = search_system_file("var/lib/nvpmodel/status", r"pmode:0*(\d+)")
    mode_name = mode_id and search_system_file("etc/nvpmodel.conf", rf"^< *POWER_MODEL ID={mode_id} NAME=(\w+)")
    return f"{mode_id} ({mode_name})" if mode_name else mode_id


def read_memory_mb(relative_path: str, field: str) -> Optional[float]:
    """Return `field` of "proc/meminfo" or "proc/self/status" in megabytes (2**20 bytes), or None if it is absent."""
    kilobytes = search_system_file(relative_path, rf"^{field}:\s*(\d+) kB")
    return int(kilobytes) / 1024 if kilobytes else None


def find_distributions(package: str, name_pattern: str) -> Dict[str, str]:
    """Return `{name: version}` of the distributions in the site directory of `package` that match a glob pattern."""
    spec = find_spec(package)
    paths = Path(spec.origin).parents[1].glob(f"{name_pattern}-*.dist-info") if spec and spec.origin else ()
    return dict(sorted(path.stem.partition("-")[::2] for path in paths))


def get_library_versions() -> Dict[str, str]:
    """Return versions by library name. TensorRT and pycuda are listed only if a backend has imported them."""
    has_gstreamer = re.search(r"GStreamer: +YES", cv2.getBuildInformation())  # JetPack's build has it; PyPI's does not
    onnxruntime_versions = find_distributions("onnxruntime", "onnxruntime*")
    versions = {
        "lo-track": find_distributions("lotrack", "lo_track").get("lo_track", "from source"),
        "Python": platform.python_version(),
        "numpy": np.__version__,
        "OpenCV": f"{cv2.__version__}, {'with' if has_gstreamer else 'without'} GStreamer",
        GST_LAUNCH: shutil.which(GST_LAUNCH) or "not installed",
        "onnxruntime": ", ".join(map(" ".join, onnxruntime_versions.items())) or "not installed",
    }
    if sys.modules.get("tensorrt"):
        versions["TensorRT"] = sys.modules["tensorrt"].__version__
    if sys.modules.get("pycuda.driver"):
        cuda_version = ".".join(map(str, sys.modules["pycuda.driver"].get_version()[:2]))
        versions["pycuda"] = f"{sys.modules['pycuda'].VERSION_TEXT}, for CUDA {cuda_version}"
    return versions
