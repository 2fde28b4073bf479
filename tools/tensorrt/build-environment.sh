#!/usr/bin/env bash
# Build a relocatable directory with Python 3.8, TensorRT 8.5.3.1, pycuda 2022.1 and lo-track's dependencies.
# Requires x86-64 Linux, micromamba, gcc and g++, but no GPU and no CUDA toolkit.
set -euo pipefail

if [[ $# -ne 1 || -e $1 ]]; then
    echo "usage: $0 OUTPUT_DIRECTORY (which must not exist yet)" >&2
    exit 2
fi
output_directory=$(realpath -m "$1")
script_directory=$(dirname "$(realpath "$0")")
python=$output_directory/bin/python
site_packages=$output_directory/lib/python3.8/site-packages
build_directory=$(mktemp -d)
trap 'rm -rf "$build_directory"' EXIT
export PYTHONNOUSERSITE=1
unset PYTHONPATH PYTHONHOME

install_packages() {
    # Copy, because hard links would let remove_unused_files modify micromamba's package cache.
    micromamba create -q -y --always-copy -p "$output_directory" -c conda-forge python=3.8 pip
    "$python" -m pip install -q --no-compile --no-deps --only-binary :all: -r "$script_directory/requirements.txt"
}

# The stub libcuda.so is used for linking only. It stays outside output_directory, so it cannot shadow the driver.
build_pycuda() {
    local cuda_root=$build_directory/cuda/targets/x86_64-linux
    micromamba create -q -y --no-deps -p "$build_directory/cuda" -c conda-forge \
        cuda-driver-dev_linux-64=12.9 cuda-profiler-api=12.9
    "$python" -m pip download -q --no-deps --no-build-isolation -d "$build_directory" pycuda==2022.1
    tar -xf "$build_directory/pycuda-2022.1.tar.gz" -C "$build_directory"
    cat >"$build_directory/pycuda-2022.1/siteconf.py" <<END
CUDA_ROOT = "$cuda_root"
CUDA_INC_DIR = ["$site_packages/nvidia/cuda_runtime/include", "$cuda_root/include"]
CUDADRV_LIB_DIR = ["$cuda_root/lib/stubs"]
CUDA_ENABLE_CURAND = False
CXXFLAGS = ["-O1", "-g0", "-w"]
END
    "$python" -m pip install -q --no-compile --no-deps --no-build-isolation "$build_directory/pycuda-2022.1"
}

# libnvinfer_plugin is the only library that links to cuDNN and cuBLAS (over 1 GB); libnvinfer loads them on demand.
# The models use no plugins, and lo-track's first build attempt excludes both tactic sources.
replace_plugin_library() {
    rm "$site_packages/tensorrt/libnvinfer_plugin.so.8"
    echo '_Bool initLibNvInferPlugins(void *logger, const char *prefix) { return 1; }' |
        gcc -x c -shared -fPIC -Wl,-soname,libnvinfer_plugin.so.8 -o "$site_packages/tensorrt/libnvinfer_plugin.so.8" -
}

remove_unused_files() {
    cd "$site_packages"
    rm -rf pip{,-*} setuptools{,-*} wheel{,-*} pkg_resources _distutils_hack distutils-precedence.pth \
        cv2/data/*.xml imageio_ffmpeg/binaries/ffmpeg-* nvidia/cuda_runtime/{include,lib/libOpenCL*} \
        onnx/{backend,test} onnxruntime/{capi/libonnxruntime.so.*,quantization,tools,transformers}
    find . -type d -name tests -prune -exec rm -rf {} +
    cd "$output_directory"
    rm -rf compiler_compat conda-meta include man share ssl x86_64-* \
        lib/{*.a,cmake,itcl*,libpython*,libsqlite*,libtcl*,libtk*,pkgconfig,sqlite*,tcl*,tdbc*,terminfo,thread*,tk*} \
        lib/python3.8/{config-*,ensurepip,idlelib,lib2to3,pydoc_data,sqlite3,test,tkinter,turtledemo} \
        lib/python3.8/lib-dynload/{_sqlite3,_tkinter}.*
    find bin -mindepth 1 ! -name python ! -name python3.8 -delete
    find . -type d -name __pycache__ -prune -exec rm -rf {} +
    strip bin/python3.8 "$site_packages"/pycuda/*.so
}

install_packages
build_pycuda
replace_plugin_library
remove_unused_files
"$python" -B -c 'import cv2, onnx, onnxruntime, tensorrt; print("Installed TensorRT", tensorrt.__version__)'
