"""Each MAVLink transport, with disconnections and corrupt input."""

import os
import pty
import random
import socket
import subprocess
import tty
from types import SimpleNamespace

import pytest
from ground_station import (
    LEFT_CAR,
    STATUS_ID,
    STATUS_TYPE,
    GroundStation,
    bind_socket,
    connect_over_udp,
    find_free_port,
    get_port,
    is_on_car,
    render_scene,
    start_camera,
)
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import common as mavlink
from video_helpers import LOOPBACK, parse_csv_rows, wait_until

from lotrack.app.cli import main
from lotrack.app.mavlink import messages
from lotrack.app.mavlink.connection import Connection
from lotrack.app.mavlink.parser import MessageParser
from lotrack.media import Frame
from lotrack.result import Box, Result, State


def assert_station_sees_target(descriptor, is_first_station):
    """The first station selects a target, which must still be tracked when a later station connects."""
    station = GroundStation(descriptor)
    station.wait_for_message("HEARTBEAT")
    station.join_vehicle()
    if is_first_station:
        station.select_car(LEFT_CAR)
    assert is_on_car(station.wait_for_message(STATUS_TYPE), LEFT_CAR)


def test_tcp_client_reconnects_to_a_server_that_starts_late_and_restarts(video_path, tmp_path):
    port, rows_path = find_free_port(socket.SOCK_STREAM), tmp_path / "rows"
    with rows_path.open("w") as output, start_camera(video_path, f"tcp:{LOOPBACK}:{port}", stdout=output) as process:
        assert "reconnecting" in process.stderr.readline()
        for is_first_station in (True, False):
            with bind_socket(socket.SOCK_STREAM, port) as server:
                server.listen(1)
                server.settimeout(30)
                with server.accept()[0] as endpoint:
                    assert_station_sees_target(endpoint.fileno(), is_first_station)
            size = rows_path.stat().st_size
            wait_until(lambda size=size: rows_path.stat().st_size > size + 100)
    # Parsing fails if pymavlink has printed among the rows.
    frame_indices = [int(row["frame"]) for row in parse_csv_rows(rows_path.read_text())]
    assert frame_indices == list(range(frame_indices[0], frame_indices[-1] + 1))


@pytest.mark.parametrize("scheme, socket_type", [("tcpin", socket.SOCK_STREAM), ("udpin", socket.SOCK_DGRAM)])
def test_listener_accepts_successive_clients(video_path, scheme, socket_type):
    port = find_free_port(socket_type)
    address = f"{scheme}:{LOOPBACK}:{port}"
    with start_camera(video_path, address, "--box", "60,49,40,22", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        for is_first_station in (True, False):
            with bind_socket(socket_type) as endpoint:
                endpoint.connect((LOOPBACK, port))
                GroundStation(endpoint.fileno()).send_heartbeats()
                assert_station_sees_target(endpoint.fileno(), is_first_station)


def test_serial_port_is_reopened_after_a_disconnection(video_path, tmp_path):
    device_path = tmp_path / "usb-0:1.0"

    def create_serial_port():
        controller_fd, terminal_fd = pty.openpty()
        tty.setraw(terminal_fd)
        device_path.symlink_to(os.ttyname(terminal_fd))
        return controller_fd, terminal_fd

    descriptors = create_serial_port()
    with start_camera(video_path, f"{device_path},921600"):
        for is_first_station in (True, False):
            assert_station_sees_target(descriptors[0], is_first_station)
            device_path.unlink()
            for descriptor in descriptors:
                os.close(descriptor)
            descriptors = create_serial_port() if is_first_station else ()


def test_stalled_serial_port_drops_whole_messages_and_reports_once(capfd):
    controller_fd, terminal_fd = pty.openpty()
    tty.setraw(terminal_fd)
    connection = Connection(os.ttyname(terminal_fd))
    sender = mavlink.MAVLink(connection)
    while connection.dropped_count < 100:
        sender.statustext_send(0, b"stalled" * 7)
    receiver, texts = mavlink.MAVLink(None), []
    while "recovered" not in texts:  # the receiver raises on a truncated message
        texts += [message.text for message in receiver.parse_buffer(os.read(controller_fd, 65536)) or []]
        sender.statustext_send(0, b"recovered")
    connection.close()
    os.close(controller_fd)
    os.close(terminal_fd)
    stall_line, summary_line = capfd.readouterr().err.splitlines()
    assert "stalled" in stall_line and f"{connection.dropped_count} messages were dropped" in summary_line


def test_absent_serial_port_is_retried_and_reported_once(capfd, monkeypatch):
    monkeypatch.setattr("lotrack.app.mavlink.connection.RETRY_INTERVAL", 0)
    connection = Connection("/dev/lo-track-test/absent,57600")
    for _ in range(3):
        assert connection.read() == b""
        connection.write(b"discarded")
    assert capfd.readouterr().err.count("reconnecting") == 1


def test_random_bytes_do_not_interrupt_tracking(video_path):
    rng = random.Random(1)
    with connect_over_udp(video_path) as station:
        station.select_car(LEFT_CAR)
        for _ in range(40):
            station.write(bytes(rng.choice([0xFD, 0xFE, 0x21, 76, 0, rng.randrange(256)]) for _ in range(500)))
        station.write(b"\xfd\xff\0")
        assert is_on_car(station.request_message(STATUS_TYPE), LEFT_CAR)


@given(st.lists(st.tuples(st.binary(max_size=40), st.integers(0, 43)), max_size=6), st.integers(1, 200))
def test_parser_finds_every_valid_message_among_noise_and_truncated_messages(corruptions, chunk_size):
    sender, data = mavlink.MAVLink(None, 255, 190), b""
    for index, (noise, truncated_length) in enumerate(corruptions):
        truncated_packet, valid_packet = (
            sender.command_long_encode(1, 1, command_id, 1, *[0.5] * 7).pack(sender) for command_id in (999, index)
        )
        data += noise + truncated_packet[:truncated_length] + valid_packet
    parser = MessageParser()
    command_ids = [
        message.command
        for offset in range(0, len(data), chunk_size)
        for message in parser.parse_bytes(data[offset : offset + chunk_size])
    ]
    assert command_ids == list(range(len(corruptions)))


def test_status_is_idle_while_a_live_source_stalls(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(messages, "monotonic", lambda: now[0])
    pipeline = SimpleNamespace(source=SimpleNamespace(is_live=True, frame_rate=30))
    builder = messages.MessageBuilder(pipeline, None, None, None)

    def get_tracking_status(monotonic_time, index, state):
        now[0] = monotonic_time
        result = Result(Box(1, 1, 9, 9), 0.9, state, (0, 0))
        builder.update_snapshot(Frame(index, index / 30, render_scene(), arrival_time=2 * index), {0: result})
        return builder.build_messages(STATUS_ID)[0].tracking_status

    assert get_tracking_status(0, 0, State.TRACKING) == 1  # active
    assert get_tracking_status(1, 0, State.TRACKING) == 0  # idle: no new frame for a second
    assert get_tracking_status(2, 1, State.COASTING) == 9  # active and coasting


@pytest.mark.parametrize(
    "option, value, expected_message",
    [
        ("--mavlink", "", "expected udpin"),
        ("--mavlink", "14550", "expected udpin"),
        ("--mavlink", "udp://127.0.0.1:14550", "expected udpin"),
        ("--mavlink", "udpin:127.0.0.1:99999", "expected udpin"),
        ("--mavlink", __file__, "no such serial port"),
        ("--stream", "127.0.0.1:5600", "udp://HOST:PORT"),
        ("--stream", "udp://127.0.0.1:5600?ttl=1", "udp://HOST:PORT"),
        ("--fov", "180", "0.1 to 179 degrees"),
        ("--fov", "nan", "0.1 to 179 degrees"),
        ("--camera-id", "1", "100 to 105"),
        ("--gimbal", "--fov=60", "--gimbal requires --mavlink and --fov"),
        ("--gimbal", "--mavlink=udpin:127.0.0.1:14540", "--gimbal requires --mavlink and --fov"),
        ("--gimbal-max-rate", "0", "1 to 180 degrees per second"),
    ],
)
def test_invalid_option_prints_one_line(video_path, capfd, option, value, expected_message):
    assert main([str(video_path), "--box", "60,49,40,22", option, value]) == 2
    stdout, stderr = capfd.readouterr()
    assert expected_message in stderr and stderr.count("\n") == 1 and not stdout


def test_port_in_use_is_reported(video_path, capfd):
    with bind_socket() as bound_socket:
        assert main([str(video_path), "--mavlink", f"udpin:{LOOPBACK}:{get_port(bound_socket)}"]) == 2
    assert "in use" in capfd.readouterr().err


def test_no_network_socket_is_created_by_default(video_path, monkeypatch):
    families, original_init = [], socket.socket.__init__

    def record_family(self, family=socket.AF_INET, *args, **kwargs):
        families.append(family)
        original_init(self, family, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "__init__", record_family)
    assert main([str(video_path), "--box", "60,49,40,22", "--end", "0.3", "--fov", "60"]) == 0
    assert set(families) == {socket.AF_UNIX}
