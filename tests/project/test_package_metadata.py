import importlib
import runpy
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

import lotrack

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture
def metadata(monkeypatch):
    """The keyword arguments that setup.py passes to `setup`."""
    arguments = {}
    monkeypatch.setattr("setuptools.setup", arguments.update)
    monkeypatch.chdir(PROJECT_ROOT)
    runpy.run_path("setup.py")
    return arguments


def test_version_is_that_of_the_package(metadata):
    assert metadata["version"] == lotrack.__version__


def test_supported_pythons_range_from_the_nano_to_the_version_file(metadata):
    major, minor = map(int, (PROJECT_ROOT / ".python-version").read_text().split("."))
    versions = ["3.5.10", "3.6.9", f"{major}.{minor}.9", f"{major}.{minor + 1}.0"]
    assert list(SpecifierSet(metadata["python_requires"]).filter(versions)) == versions[1:3]


def test_entry_points_exist(metadata):
    for entry_point in metadata["entry_points"]["console_scripts"]:
        module_name, function_name = entry_point.split(" = ")[1].split(":")
        assert callable(getattr(importlib.import_module(module_name), function_name))


def test_every_file_of_a_package_is_distributed(metadata):
    for package, directory in metadata["package_dir"].items():
        root = Path(directory)
        patterns = metadata["package_data"][""] + metadata["package_data"].get(package, [])
        data_paths = {path for pattern in patterns for path in root.glob(pattern)}
        for path in root.rglob("[!.]*"):
            if path.suffix == ".py":
                assert ".".join(path.parent.relative_to(root.parent).parts) in metadata["packages"], path
            elif path.is_file() and path.suffix != ".pyc":
                assert path in data_paths
