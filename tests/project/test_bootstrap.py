"""tools/bootstrap.py, on a project without dependencies, with fake installers and no network."""

import importlib.util
import shlex
import sys
import venv
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]
CURRENT_VERSION = "{}.{}".format(*sys.version_info)


@pytest.fixture
def bootstrap(tmp_path, monkeypatch):
    """The script as a module, with `tmp_path` as the project root and `tmp_path / "bin"` as PATH."""
    spec = importlib.util.spec_from_file_location("bootstrap", PROJECT_ROOT / "tools/bootstrap.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.PROJECT_ROOT = tmp_path
    for name in module.DEPENDENCY_FILES:
        (tmp_path / name).touch()
    (tmp_path / ".python-version").write_text(f"{CURRENT_VERSION}\n")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path)
    return module


@pytest.fixture
def commands(bootstrap):
    """Record the script's commands. `-m venv` creates an environment with an empty pip; the rest only succeed."""
    recorded = []

    def run_fake_command(*command):
        recorded.append(shlex.join(map(str, command)))
        if command[1:3] == ("-m", "venv"):
            create_venv(command[3])
        return True

    bootstrap.run_command = run_fake_command
    return recorded


def create_venv(directory, has_pip=True):
    venv.create(directory, symlinks=True)
    if has_pip:
        (site_packages,) = directory.glob("lib/*/site-packages")
        (site_packages / "pip").mkdir()
        (site_packages / "pip/__main__.py").touch()


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_packages_are_installed_once_until_a_dependency_file_changes(bootstrap, commands, tmp_path):
    assert bootstrap.main(["runtime"]) == bootstrap.main(["runtime"]) == 0
    assert len(commands) == 2 and commands[1].endswith("-m pip install -q -e .")
    (tmp_path / "setup.py").write_text("# changed")
    assert bootstrap.main(["runtime"]) == 0
    assert commands[2:] == [commands[1]]


@pytest.mark.parametrize("damage", ["empty", "no config", "no pip", "dangling python", "other version"])
def test_broken_venv_is_replaced(bootstrap, commands, tmp_path, damage):
    directory = tmp_path / ".venv"
    if damage in ("empty", "no config"):
        (directory / ("lib/site-packages" if damage == "no config" else "")).mkdir(parents=True)
    else:
        create_venv(directory, has_pip=damage != "no pip")
    if damage in ("dangling python", "other version"):
        (directory / "bin/python").unlink()
        (directory / "bin/python").symlink_to(tmp_path / "other-python")
    if damage == "other version":
        write_script(tmp_path / "other-python", "echo 3.99")
    assert bootstrap.main(["runtime"]) == 0
    assert "-m venv" in commands[0] and (directory / "runtime.stamp").exists()


@pytest.mark.parametrize("filename", ["notes.txt", "bin/tool"])
def test_directory_that_is_not_a_venv_is_kept(bootstrap, commands, tmp_path, capsys, filename):
    path = tmp_path / "documents" / filename
    path.parent.mkdir(parents=True)
    path.touch()
    assert bootstrap.main(["runtime", "--venv", "documents"]) == 1
    assert path.exists() and not commands
    assert "is not a virtual environment" in capsys.readouterr().err


def test_failed_installation_is_retried(bootstrap, commands, tmp_path):
    create_venv(tmp_path / ".venv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bootstrap, "run_command", lambda *command: False)
        assert bootstrap.main(["dev"]) == 1
    assert bootstrap.main(["dev"]) == 0
    assert len(commands) == 1 and "requirements-dev.txt" in commands[0]


def test_pip_is_the_fallback_when_uv_cannot_install(bootstrap, tmp_path):
    create_venv(tmp_path / ".venv")
    write_script(tmp_path / "bin/uv", ": > uv-was-run; exit 1")
    assert bootstrap.main(["runtime"]) == 0
    assert (tmp_path / "uv-was-run").exists()


def test_uv_is_installed_and_provides_a_missing_python_version(bootstrap, commands, tmp_path):
    (tmp_path / ".python-version").write_text("3.99\n")
    write_script(tmp_path / "bin/python3.99", "exit 127")  # an inactive pyenv shim
    bootstrap.create_venv(tmp_path / ".venv", "3.99", ["python3.99", sys.executable])
    assert commands[-2].endswith(" uv") and "pip install" in commands[-2]
    assert "/bin/uv venv -q --seed --python 3.99 " in commands[-1]


def test_failed_python_download_leaves_no_venv(bootstrap, tmp_path, capsys):
    (tmp_path / ".python-version").write_text("3.99\n")
    write_script(tmp_path / "bin/uv", "/bin/mkdir -p .venv/bin; exit 2")
    assert bootstrap.main(["runtime"]) == 1
    assert "could not get Python 3.99" in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / ".venv").exists()


def test_python_option_overrides_the_version_file(bootstrap, commands, tmp_path, capsys):
    (tmp_path / ".python-version").write_text("3.99\n")
    assert bootstrap.main(["runtime", "--python", sys.executable]) == 0
    assert commands[0].startswith(shlex.join([sys.executable, "-m", "venv"]))
    assert bootstrap.main(["runtime", "--python", "no-such-python"]) == 1
    assert "PYTHON=no-such-python does not run" in capsys.readouterr().err
