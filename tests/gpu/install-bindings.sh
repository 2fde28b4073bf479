#!/bin/sh
# Install the real TensorRT bindings and pycuda's source in build/bindings, for test_fakes.py.
# Requires x86-64 Linux and gcc.
# Usage: install-bindings.sh PYTHON, where PYTHON is 3.10: JetPack 6's version, which all of these bindings support.
set -eu
output_directory=$(dirname "$0")/../../build/bindings
"$1" -m venv --clear "$output_directory"
python=$output_directory/bin/python
"$python" -m pip install -q numpy wheel

for package in tensorrt-bindings==8.6.1 tensorrt-cu12-bindings==10.3.0 tensorrt-cu13-bindings==11.4.0.106; do
    directory=$output_directory/${package#*==}
    "$python" -m pip install -q --no-deps --upgrade --target "$directory" "$package"
    # Stubs of TensorRT's shared libraries are sufficient to import a binding and read its signatures.
    binding=$directory/tensorrt_bindings/tensorrt.so
    nm -D --undefined-only "$binding" |
        awk '$1 == "U" && $2 !~ /@|^_?Py/ {print "void " $2 "(void) {}"}' >"$directory/stubs.c"
    for library in $(readelf -d "$binding" | grep -oE 'libnv[a-z_]+\.so[.0-9]*'); do
        gcc -shared -fPIC -o "$directory/$library" "$directory/stubs.c"
    done
done
"$python" -m pip download -q --no-deps --no-build-isolation -d "$output_directory" pycuda==2022.1
