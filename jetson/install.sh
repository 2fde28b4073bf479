#!/bin/sh
# Install lo-track on a Jetson, into a virtual environment that uses JetPack's OpenCV and TensorRT and modifies neither.
# Usage: install.sh VENV_DIRECTORY
set -eu
venv=${1:?usage: install.sh VENV_DIRECTORY}
script_directory=$(cd "$(dirname "$0")" && pwd)
export OPENBLAS_CORETYPE=ARMV8 PATH="$PATH:/usr/local/cuda/bin" LC_ALL=C.UTF-8
export PIP_NO_CACHE_DIR=off PIP_DISABLE_PIP_VERSION_CHECK=1  # old pip versions disable the cache on the value "off"

if python3 -c 'import sys; sys.exit(sys.version_info >= (3, 8))'; then
    requirements_file=$script_directory/nano.txt pycuda_requirements="pytools==2022.1.12 pycuda==2022.1"
else
    requirements_file=$script_directory/orin.txt pycuda_requirements="pycuda==2024.1.2"
fi

# Bootstrap pip from its wheel: NVIDIA's images lack Ubuntu's ensurepip package, and JetPack 4's pip is too old for the
# pinned wheels.
python3 -m venv --without-pip --system-site-packages "$venv"
python3 -m pip download -q -d "$venv" pip==21.3.1
python=$venv/bin/python
PYTHONPATH=$venv/pip-21.3.1-py3-none-any.whl "$python" -m pip install -q --ignore-installed "$venv"/pip-21.3.1-*.whl

"$python" -m pip install --no-deps --only-binary :all: -r "$requirements_file"

# Some base images, such as l4t-ml:r32.4.4-py3, have no OpenCV. lo-track does not use OpenCV's GStreamer support, so
# PyPI's build is sufficient. Do not import cv2 to test for it: a CUDA build cannot be imported during `docker build`.
if ! "$python" -c 'import importlib.util, sys; sys.exit(importlib.util.find_spec("cv2") is None)'; then
    "$python" -m pip install --no-deps --only-binary :all: opencv-python-headless==4.5.5.64
fi

# Install source distributions without their dependencies, compiled against the pinned NumPy.
install_from_source() {
    "$python" -m pip install --no-deps --no-build-isolation "$@"
}

# pycuda takes minutes to compile, so keep an existing one if it supports the primary context (2020.1 and later).
if ! "$python" -c 'import pycuda, sys; sys.exit(pycuda.VERSION < (2020, 1))' 2>/dev/null; then
    # shellcheck disable=SC2086
    install_from_source $pycuda_requirements
fi
install_from_source --force-reinstall "$script_directory/.."

# Optional. For an unprivileged user, its setup.py exits with status 1 unless the host's jtop.service is running.
if ! install_from_source jetson-stats==4.3.2 >"$venv/jetson-stats.log" 2>&1; then
    echo "Skipped jetson-stats, which only 'lo-bench energy' requires; see $venv/jetson-stats.log." \
        "To add it, run 'sudo pip3 install jetson-stats==4.3.2', then this script again." >&2
fi
echo "Installed. Next, run: $venv/bin/lo-track --check"
