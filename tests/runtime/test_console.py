"""The argument types, exit statuses and messages that the commands share."""

import argparse
import math
import os
import subprocess
import sys

import pytest

from lotrack import InputError, LoTrackError
from lotrack.console import Parser, add_config_argument, make_range_parser, parse_duration, run_command


@pytest.mark.parametrize(
    "range_arguments, text, expected",
    [
        ((int, 1, 255), "1", 1),
        ((int, 1, 255), "255", 255),
        ((float, 0), "1e-3", 0.001),
        ((int, 0), "9" * 400, 10**400 - 1),
    ],
    ids=["minimum", "maximum", "float", "larger than any float"],
)
def test_number_in_range_is_parsed(range_arguments, text, expected):
    actual = make_range_parser(*range_arguments)(text)
    assert actual == expected and type(actual) is range_arguments[0]


@pytest.mark.parametrize(
    "range_arguments, texts, description",
    [
        ((int, 1, 10**8), ["0", "100000001", "1.5", "x", ""], "an integer from 1 to 100000000"),
        ((float, 0), ["-1", "inf", "nan"], "a number of at least 0"),
        ((float, 0.1, 179, "degrees"), ["0", "180"], "a number from 0.1 to 179 degrees"),
    ],
)
def test_invalid_number_error_names_the_range_and_the_text(range_arguments, texts, description):
    for text in texts:
        with pytest.raises(argparse.ArgumentTypeError) as raised:
            make_range_parser(*range_arguments)(text)
        assert str(raised.value) == f"expected {description}, got {text!r}"


@pytest.mark.parametrize("text, expected", [(".5", 0.5), ("1:30", 90), ("1:00:01.5", 3601.5), ("inf", math.inf)])
def test_duration_is_parsed_as_seconds(text, expected):
    assert parse_duration(text) == expected


def test_config_overrides_accumulate_and_the_last_value_wins():
    parser = Parser()
    add_config_argument(parser.add_argument_group("tracker"))
    assert parser.parse_args(["--set", "a=1", "--set", "b=-0.5", "--set=a=3"]).config == {"a": 3, "b": -0.5}
    assert parser.parse_args([]).config == {}


def test_malformed_config_override_error_shows_the_syntax(capsys):
    parser = Parser(prog="command")
    add_config_argument(parser)
    assert run_command(parser, print, ["--set", "min_hits"]) == 2
    message = capsys.readouterr().err
    assert "KEY=VALUE" in message and "min_hits" in message


@pytest.mark.parametrize(
    "error, expected_status, expected_stderr",
    [
        (InputError("first\nsecond"), 2, "command: first second\n"),
        (LoTrackError("rtsp://me:s3c@127.0.0.1/a: failed"), 1, "command: rtsp://me:***@127.0.0.1/a: failed\n"),
        (OSError("disk full"), 1, "command: disk full\n"),
        (MemoryError(), 1, "command: out of memory\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_exception_becomes_an_exit_status_and_one_line(capsys, error, expected_status, expected_stderr):
    def raise_error(args):
        raise error

    assert run_command(Parser(prog="command"), raise_error, []) == expected_status
    assert capsys.readouterr().err == expected_stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="requires /dev/full")
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"], ids=["full", "closed"])
def test_unwritable_stderr_changes_neither_stdout_nor_the_exit_status(redirection):
    script = "from lotrack.console import print_message; print_message('message'); print('continued')"
    stdout = subprocess.check_output(["sh", "-c", f'"$0" -c "$1" {redirection}', sys.executable, script])
    assert stdout == b"continued\n"
