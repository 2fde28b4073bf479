"""The README's examples run as typed on the files that `lo-track --demo` writes."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lotrack.app.arguments import make_parser
from lotrack.media.synthetic import DEMO_FRAME_COUNT

PROJECT_ROOT = Path(__file__).parents[2]
README = (PROJECT_ROOT / "README.md").read_text(encoding="utf-8")
SHELL_LINES = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)).splitlines()
COMMANDS = [shlex.split(line, comments=True) for line in SHELL_LINES if line.startswith("lo-track ")]


def run_python(directory, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=str(directory), universal_newlines=True)


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("readme")
    run_python(directory, "-m", "lotrack", "--demo")
    return directory


def test_file_example_tracks_the_car(demo_directory):
    (command,) = (command for command in COMMANDS if "://" not in command[1])
    run_python(demo_directory, "-m", "lotrack", *command[1:])
    with (demo_directory / "track.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert ",".join(rows[0]) in README
    assert len(rows) == DEMO_FRAME_COUNT and rows[-1]["state"] == "tracking"
    assert (demo_directory / "annotated.mp4").stat().st_size


def test_live_source_examples_parse():
    """They need a camera, so they are not run."""
    commands = [command for command in COMMANDS if "://" in command[1]]
    assert commands
    for command in commands:
        make_parser().parse_args(command[1:])


def test_python_example_tracks_the_car(demo_directory):
    (code,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    states = [line.split()[0] for line in run_python(demo_directory, "-c", code).splitlines()]
    assert len(states) == DEMO_FRAME_COUNT - 1
    assert states[0] == states[-1] == "tracking" and "lost" in states


@pytest.mark.parametrize("link", sorted(set(re.findall(r"\]\(([^)]+)\)", README))))
def test_link_resolves(link):
    path, _, anchor = link.partition("#")
    assert (PROJECT_ROOT / path).exists()
    if anchor:
        headings = re.findall(r"^#+ (.*)", (PROJECT_ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
