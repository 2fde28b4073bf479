"""Target angles, and the commands in the manuals."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from video_helpers import BOX, make_small_sequence, write_video

from lotrack.app.arguments import make_parser
from lotrack.app.cli import main
from lotrack.camera_model import PinholeCamera
from lotrack.result import Box, Result, State

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
IMAGE = np.zeros((360, 640), np.uint8)


def compute_angles_at(x, y, velocity=(0, 0), camera_model=None, time=0):
    result = Result(Box(x - 5, y - 5, 10, 10), 1, State.TRACKING, velocity)
    return (camera_model or PinholeCamera(90)).compute_angles(IMAGE, time, {0: result})[0]


def test_angles_at_known_positions():
    assert compute_angles_at(320, 180) == (0, 0, 0, 0)
    assert compute_angles_at(640, 180)[:2] == pytest.approx((45, 0))
    corner_pitch = math.degrees(math.asin(180 / math.sqrt(2 * 320**2 + 180**2)))
    assert compute_angles_at(0, 0)[:2] == pytest.approx((-45, corner_pitch))


@given(st.floats(0, 640), st.floats(0, 360), st.floats(-9, 9), st.floats(-9, 9), st.sampled_from([10, 30]))
def test_rates_are_the_time_derivatives_of_the_angles(x, y, vx, vy, rate):
    camera_model = PinholeCamera(90)
    compute_angles_at(x, y, camera_model=camera_model)
    angles = compute_angles_at(x, y, (vx, vy), camera_model, 1 / rate)
    next_angles = compute_angles_at(x + vx / 1000, y + vy / 1000)
    assert angles[2:] == pytest.approx(np.subtract(next_angles[:2], angles[:2]) * 1000 * rate, abs=0.01)


def test_json_rows_have_angles_until_the_target_is_lost(tmp_path):
    sequence = make_small_sequence(45, path=lambda index: (60 + 4 * index, 90) if index < 25 else None)
    path = tmp_path / "rows.jsonl"
    assert main([str(write_video(tmp_path / "clip.mp4", sequence)), "--box", BOX, "--fov", "60", "-o", str(path)]) == 0
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert (rows[0]["yaw"], rows[0]["pitch"]) == pytest.approx((-19.84, 0), abs=0.01)
    assert np.mean([row["yaw_rate"] for row in rows[15:25]]) == pytest.approx(20.4, rel=0.25)
    assert [rows[-1][key] for key in ("state", "yaw", "pitch", "yaw_rate", "pitch_rate")] == ["lost", *[None] * 4]


def test_manual_commands_parse():
    manuals = "".join((DOCS_DIRECTORY / name).read_text(encoding="utf-8") for name in ("mavlink.md", "gimbal.md"))
    commands = re.findall(r"lo-track ((?:csi|flight)\S+ --[^|\n]*)", manuals.replace("\\\n", ""))
    assert len(commands) >= 3 and all(make_parser().parse_args(command.split()).mavlink for command in commands)
