#!/bin/sh
# Check that a Jetson's pinned wheels exist for aarch64, are mutually compatible, and have no unpinned dependency.
# Usage: resolve-pins.sh PYTHON REQUIREMENTS_FILE PYTHON_VERSION
# For PYTHON_VERSION 3.6, PYTHON must be 3.6 too, because pip evaluates environment markers for its own interpreter.
set -eu
python=$1 requirements_file=$2 python_version=$3
download_directory=$(mktemp -d)
trap 'rm -rf "$download_directory"' EXIT
extra_platform=$([ "$python_version" = 3.6 ] || echo --platform=manylinux_2_27_aarch64)
"$python" -m pip download -q --only-binary :all: --platform=manylinux2014_aarch64 ${extra_platform:+"$extra_platform"} \
    --python-version "$python_version" -d "$download_directory" -r "$requirements_file"
if [ "$(find "$download_directory" -name '*.whl' | wc -l)" -ne "$(grep -c == "$requirements_file")" ]; then
    echo "$requirements_file does not pin all of these wheels:" "$(ls "$download_directory")" >&2
    exit 1
fi
