"""Create or repair the virtual environment of `make demo`, `make test` and `make lint`.

Runs on any Python 3.6 or later, with the standard library only. The environment gets the version in .python-version:
an installed interpreter if there is one, and otherwise one that uv downloads.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT_ROOT = Path(__file__).resolve().parents[1]
INSTALL_ARGUMENTS = {
    "runtime": ["-e", "."],
    "dev": ["-r", "requirements-dev.txt", "-e", ".[bench,mavlink,train]"],
}
DEPENDENCY_FILES = ("setup.py", "requirements-dev.txt")
# What venv and uv may have created before they write pyvenv.cfg.
PARTIAL_VENV_ENTRIES = {".gitignore", ".lock", "CACHEDIR.TAG", "bin", "include", "lib", "lib64"}


class BootstrapError(Exception):
    """An error that is reported in one line."""


def run_command(*command):
    """Run `command` in the project root, and return whether it succeeded."""
    return subprocess.run([str(part) for part in command], cwd=str(PROJECT_ROOT)).returncode == 0


def get_python_version(python, required_module="sys"):
    """Return "MAJOR.MINOR", or None if `python` does not run (such as an inactive pyenv shim) or lacks the module."""
    code = f"import sys, {required_module}; print('%d.%d' % sys.version_info[:2])"
    try:
        process = subprocess.run([str(python), "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    return process.stdout.decode().strip() if process.returncode == 0 else None


def remove_venv(venv_directory):
    """Delete a complete or partial virtual environment. Refuse any other directory."""
    if not venv_directory.exists():
        return
    names = set(os.listdir(str(venv_directory)))
    # A prefix such as ~/.local also has bin and lib, but a partial environment has no files in them yet.
    is_partial = names <= PARTIAL_VENV_ENTRIES and all(
        path.parent == venv_directory or (path.name.startswith("python") and path.is_symlink())
        for path in venv_directory.rglob("*")
        if not path.is_dir()
    )
    if "pyvenv.cfg" not in names and not is_partial:
        raise BootstrapError(f"{venv_directory} is not a virtual environment: remove it, or set VENV to another path")
    shutil.rmtree(str(venv_directory))


def install_uv(directory):
    """Install uv into `directory` with pip, and return its path, or None if that fails."""
    if get_python_version(sys.executable, "pip"):
        is_installed = run_command(sys.executable, "-m", "pip", "install", "-q", "--target", directory, "uv")
    else:
        is_installed = run_command(sys.executable, "-m", "venv", directory) and run_command(
            directory / "bin/python", "-m", "pip", "install", "-q", "uv"
        )
    return directory / "bin/uv" if is_installed else None


def create_venv(venv_directory, version, candidates):
    """Create the environment with the first of `candidates` that has `version` and ensurepip, or else with uv."""
    for python in candidates:
        if get_python_version(python, "ensurepip") == version:  # Debian packages ensurepip separately
            if not run_command(python, "-m", "venv", venv_directory):
                raise BootstrapError(f"{python} -m venv {venv_directory} failed")
            return
    print(f"bootstrap: no Python {version} with venv is on PATH; getting it with uv", file=sys.stderr)
    with TemporaryDirectory() as temporary_directory:
        uv = shutil.which("uv") or install_uv(Path(temporary_directory))
        if not uv or not run_command(uv, "venv", "-q", "--seed", "--python", version, venv_directory):
            remove_venv(venv_directory)
            raise BootstrapError(
                f"could not get Python {version} with uv: install it, then run make again, "
                f"with PYTHON=/path/to/python{version} if it is not on PATH"
            )


def install_packages(venv_directory, profile):
    """Install the packages of `profile`, unless a stamp shows a completed installation from the same files."""
    contents = b"".join((PROJECT_ROOT / name).read_bytes() for name in DEPENDENCY_FILES)
    digest = hashlib.sha256(contents + os.fsencode(str(PROJECT_ROOT))).hexdigest()
    stamp_path = venv_directory / f"{profile}.stamp"
    if stamp_path.exists() and stamp_path.read_text() == digest:
        return
    print(f"bootstrap: installing the {profile} packages into {venv_directory}", file=sys.stderr)
    python, uv, arguments = venv_directory / "bin/python", shutil.which("uv"), INSTALL_ARGUMENTS[profile]
    # uv is faster, but it ignores pip's configuration, such as a package mirror, so pip is the fallback.
    is_installed = uv and run_command(uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, *arguments)
    if not is_installed and not run_command(python, "-m", "pip", "install", "-q", *arguments):
        raise BootstrapError(f"installing the {profile} packages failed; run make again to retry")
    stamp_path.write_text(digest)


def bootstrap_venv(venv_directory, profile, python=None):
    """Make `venv_directory` a working environment with `profile` installed. `python` overrides .python-version."""
    if python:
        version, candidates = get_python_version(python), [python]
        if not version:
            raise BootstrapError(f"PYTHON={python} does not run")
    else:
        version = (PROJECT_ROOT / ".python-version").read_text().strip()
        candidates = [f"python{version}", sys.executable]
    has_config = (venv_directory / "pyvenv.cfg").exists()
    if not has_config or get_python_version(venv_directory / "bin/python", "pip.__main__") != version:
        if venv_directory.exists():
            remove_venv(venv_directory)
            print(f"bootstrap: replacing {venv_directory}, which had no working Python {version}", file=sys.stderr)
        create_venv(venv_directory, version, candidates)
    install_packages(venv_directory, profile)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=sorted(INSTALL_ARGUMENTS))
    parser.add_argument("--venv", type=Path, default=".venv", help="the environment's directory")
    parser.add_argument("--python", help="an interpreter to use instead of the version in .python-version")
    args = parser.parse_args(argv)
    try:
        bootstrap_venv(args.venv.resolve(), args.profile, args.python)
    except (BootstrapError, OSError) as error:
        print(f"bootstrap: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
