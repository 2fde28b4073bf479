"""Runs the `lo-track` examples in the manual."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import cv2
import pytest
from video_helpers import LO_TRACK, make_small_sequence

from lotrack.app.arguments import make_parser

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
COMMAND_LINE_PAGE = (DOCS_DIRECTORY / "command-line.md").read_text(encoding="utf-8")
MANUAL = COMMAND_LINE_PAGE + (DOCS_DIRECTORY / "sources.md").read_text(encoding="utf-8")
EXAMPLES = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).splitlines()


def run_example(example, working_directory):
    script = f'lo-track() {{ {" ".join(map(shlex.quote, LO_TRACK))} "$@"; }}; set -o pipefail; {example}'
    process = subprocess.run(
        ["bash", "-c", script], cwd=str(working_directory), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert process.returncode == 0 and b"% tracked" in process.stderr, process.stderr


def find_flags(text):
    return set(re.findall(r"--[a-z][a-z-]+", text))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """The inputs of the examples: the files that `--demo` writes, and an image directory."""
    directory = tmp_path_factory.mktemp("manual")
    run_example("lo-track --demo", directory)
    (directory / "frames").mkdir()
    for index, (image, _) in enumerate(make_small_sequence()):
        cv2.imwrite(str(directory / "frames" / f"{index}.jpg"), image)
    return directory


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_runs_as_typed(input_directory, tmp_path, example):
    working_directory = tmp_path / "example"
    shutil.copytree(str(input_directory), str(working_directory))
    run_example(example, working_directory)
    assert all((working_directory / filename).stat().st_size for filename in re.findall(r"-o (\S+)", example))


def test_every_documented_flag_exists():
    assert find_flags(MANUAL) <= find_flags(make_parser().format_help())


def test_every_flag_is_documented():
    assert find_flags(make_parser().format_usage()) <= find_flags(COMMAND_LINE_PAGE)
