"""The Python examples of the manual and the README run as typed on the demo clip, and track the target."""

import itertools
import re
from pathlib import Path

import cv2
import pytest

from lotrack.media.sources.demo import DEMO_CLIP_PATH
from lotrack.media.synthetic import DEMO_FRAME_RATE, generate_demo_frames

REPOSITORY_ROOT = Path(__file__).parents[2]
FRAME_COUNT = 12
EXAMPLES = [
    pytest.param(code, id=f"{page}-{index}")
    for page in ("README.md", "docs/python.md", "docs/configuration.md")
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", (REPOSITORY_ROOT / page).read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_prints_a_tracked_result_per_frame(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    writer = cv2.VideoWriter(DEMO_CLIP_PATH, cv2.VideoWriter_fourcc(*"mp4v"), DEMO_FRAME_RATE, (640, 360))
    for frame, _, _ in itertools.islice(generate_demo_frames(), FRAME_COUNT):
        writer.write(frame)
    writer.release()
    exec(code, {})
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == FRAME_COUNT - 1
    assert all(line.startswith(("Box(", "tracking", "True")) for line in lines)
