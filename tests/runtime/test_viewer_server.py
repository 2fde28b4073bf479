"""The viewer's server, tested without a browser."""

import asyncio
import json
import pty
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.websocket import websocket_connect
from video_helpers import (
    BOX,
    LO_TRACK,
    get_row_box,
    is_on_target,
    make_small_sequence,
    parse_csv_rows,
    start_process,
    start_viewer,
    write_video,
)

SEQUENCE = make_small_sequence(30)


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("viewer") / "clip.mp4", SEQUENCE)


@pytest.fixture
def run_async():
    """A function that calls an asynchronous function with arguments, and blocks for its result."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    async def call_with_timeout(function, *args):
        return await asyncio.wait_for(function(*args), 30)

    yield lambda *args: loop.run_until_complete(call_with_timeout(*args))
    asyncio.set_event_loop(None)
    loop.close()


def test_server_listens_on_loopback_and_requires_the_token(video_path, run_async):
    with start_viewer(video_path) as process:
        url = urlsplit(process.page_url)
        token = url.path.strip("/")

        def get_http_status(path):
            connection = HTTPConnection(url.netloc)
            connection.request("GET", path)
            return connection.getresponse().status

        assert url.hostname == "127.0.0.1" and len(token) >= 24
        expected_statuses = {"/": 200, "/viewer.js": 200, "": 302, "/server.py": 404}
        assert {path: get_http_status(f"/{token}{path}") for path in expected_statuses} == expected_statuses
        assert {get_http_status(path) for path in ("/", "/viewer.js", "/websocket", f"/{token[:-1]}/")} == {403}
        cross_origin_request = HTTPRequest(process.websocket_url, headers={"Origin": "http://127.0.0.1:1"})
        for request in (process.websocket_url.replace(token, "0" * 24), cross_origin_request):
            with pytest.raises(HTTPClientError, match="403"):
                run_async(websocket_connect, request)


def test_invalid_commands_get_errors_and_a_stalled_client_does_not_block_tracking(video_path, run_async):
    with start_viewer(video_path) as process:
        client = run_async(websocket_connect, process.websocket_url)
        run_async(client.write_message, "next")
        assert b'"is_waiting_for_target": true' in run_async(client.read_message)
        select_command = {"type": "select_target", "frame_index": 0}
        for command, expected_error in [
            ([], "invalid viewer command"),
            ({**select_command, "coordinates": [float("nan"), 1]}, "invalid viewer command"),
            ({**select_command, "coordinates": [5, 5, 5, 50]}, "at least 1 pixel"),
            ({"type": "remove_target", "target_id": 3}, "no target"),
        ]:
            run_async(client.write_message, json.dumps(command))
            assert expected_error in run_async(client.read_message)
        run_async(client.write_message, json.dumps({**select_command, "coordinates": [80, 101, 40, 79]}))
        rows = parse_csv_rows(process.stdout.read())
        assert process.wait() == 0 and len(process.stderr.readlines()) == 1
        client.close()
    assert get_row_box(rows[0]) == [40, 79, 40, 22] and is_on_target(rows, SEQUENCE)


def test_terminal_run_without_a_target_prints_the_url_and_waits(video_path):
    controller_fd, terminal_fd = pty.openpty()
    with open(controller_fd, newline="\n") as terminal_output, open(terminal_fd, "w") as terminal, start_process(
        [*LO_TRACK, video_path], stderr=terminal
    ) as process:
        assert "Choose the target at http://127.0.0.1:" in terminal_output.readline() and process.poll() is None


def test_run_with_a_box_does_not_wait_for_a_client(video_path):
    with start_viewer(video_path, "--box", BOX) as process:
        assert is_on_target(parse_csv_rows(process.stdout.read()), SEQUENCE)


def test_termination_before_a_selection_preserves_existing_outputs(video_path, tmp_path):
    (tmp_path / "old.csv").write_text("previous results")
    with start_viewer(video_path, "-o", tmp_path / "old.csv", "-o", tmp_path / "new.mp4", "--overwrite") as process:
        process.terminate()
        assert process.wait(30) == 143
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous results"]
