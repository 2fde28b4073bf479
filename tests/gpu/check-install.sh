#!/bin/sh
# Run jetson/install.sh with the real pip and packages as an unprivileged user, then `lo-track --check` on the CPU.
# The host needs no GPU, so pycuda is a stub. Run as root, the script switches to the user `nobody`.
# Usage: check-install.sh PYTHON, where PYTHON is the base interpreter of a JetPack's version: 3.6, 3.8 or 3.10.
set -eu
project_root=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

# The interpreter and the checkout may be in a directory that `nobody` cannot read.
cp -a "$("$1" -c 'import sys; print(sys.prefix)')" "$work_directory/python"
mkdir -p "$work_directory/checkout" "$work_directory/stubs/pycuda"
(cd "$project_root" && cp -a bench engines export jetson runtime train LICENSE README.md setup.* "$work_directory/checkout")
echo 'VERSION = (2022, 1)' >"$work_directory/stubs/pycuda/__init__.py"

set --
if [ "$(id -u)" -eq 0 ]; then
    chown -R nobody "$work_directory"
    set -- setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups
fi
cd "$work_directory"
export HOME="$work_directory" PATH="$work_directory/python/bin:/usr/bin:/bin"
export LD_LIBRARY_PATH="$work_directory/python/lib" PYTHONPATH="$work_directory/stubs"
"$@" checkout/jetson/install.sh "$work_directory/venv"
"$@" venv/bin/lo-track --check --backend cpu
