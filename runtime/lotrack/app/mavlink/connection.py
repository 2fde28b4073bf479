"""A UDP, TCP or serial connection that reconnects automatically. Addresses are in pymavlink's syntax."""

import os
import re
import select
import socket
import termios
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from pymavlink import mavutil

from ...console import print_message
from ...errors import InputError

NETWORK_ADDRESS_PATTERN = re.compile(r"(?:(udp|udpin|udpout|udpbcast|tcp|tcpin):)?([\w.-]*):(\d{1,5})")
SERIAL_ADDRESS_PATTERN = re.compile(r"([^,]+)(?:,\s*([1-9]\d{2,6}))?")
CONNECTION_ERRORS = (OSError, ValueError, termios.error)
DEFAULT_BAUD_RATE = 115200
RETRY_INTERVAL = 1.0  # seconds
PEER_TIMEOUT = 10  # seconds after which an unresponsive peer counts as disconnected
# Limits for one `read` call, so that parsing a flood of input never holds the GIL for long.
MAX_RECEIVE_CALLS = 64
READ_SIZE = 4096  # bytes


class Connection:
    """A file-like byte stream. After an I/O error it reconnects, and discards writes until then.

    Only the constructor raises: InputError, if `address` is invalid or cannot be opened. pymavlink prints its own
    errors, so the caller must redirect `sys.stdout` while a connection is open.

    Attributes:
        dropped_count: The number of messages that a serial or TCP link did not accept because its buffer was full.
    """

    def __init__(self, address: str) -> None:
        self.address = address.strip()
        self.dropped_count = 0
        self._unsent_bytes = b""  # the rest of a partly written message
        self._transport: Any = None  # a pymavlink `mavfile` while connected
        self._next_retry_time = 0.0
        self._is_disconnected = False
        try:
            self._parse_address()
            # A TCP server may start later, and connecting may block for minutes. A USB device may appear later.
            if self._scheme != "tcp" and (self._scheme != "serial" or os.path.exists(self._endpoint)):
                self._open_transport()
        except CONNECTION_ERRORS as error:
            raise InputError(f"--mavlink {self.address}: {_describe_error(error)}") from error

    def read(self) -> bytes:
        """Return the bytes that have arrived, if any. Blocks only to connect."""
        data = b""
        try:
            if not self._transport and monotonic() >= self._next_retry_time:
                self._open_transport()
            for _ in range(MAX_RECEIVE_CALLS if self._transport else 0):
                chunk = self._receive_chunk()
                data += chunk
                if not chunk or len(data) >= READ_SIZE:
                    break
        except CONNECTION_ERRORS as error:
            self._schedule_reconnection(error)
        if data and self._is_disconnected:
            print_message(f"{self.address}: connected")
            self._is_disconnected = False
        return data

    def write(self, packet: bytes) -> None:
        """Send or drop `packet`. Never blocks."""
        if not self._transport:
            return
        if self._scheme.startswith("udp"):
            self._transport.write(packet)
        elif self._transport.port:
            try:
                self._write_stream(packet)
            except CONNECTION_ERRORS as error:
                self._schedule_reconnection(error)

    def close(self) -> None:
        self._close_transport()
        if self.dropped_count:
            print_message(f"{self.address}: {self.dropped_count} messages were dropped")

    def _write_stream(self, packet: bytes) -> None:
        """Write to the nonblocking descriptor: pyserial waits for a full buffer, and pymavlink hides TCP errors."""
        self._flush_stream()
        if not self._unsent_bytes:
            self._unsent_bytes = bytes(packet)
            self._flush_stream()
            return
        if not self.dropped_count:
            print_message(f"{self.address}: the link is stalled; dropping messages until it recovers")
        self.dropped_count += 1

    def _flush_stream(self) -> None:
        if self._unsent_bytes:
            with suppress(BlockingIOError):
                self._unsent_bytes = self._unsent_bytes[os.write(self._transport.port.fileno(), self._unsent_bytes) :]

    def _schedule_reconnection(self, error: Exception) -> None:
        if self._scheme == "tcpin" and self._transport and self._transport.port:
            self._close_client()
            return
        self._close_transport()
        if not self._is_disconnected:
            print_message(f"{self.address}: {_describe_error(error)}; reconnecting")
        self._next_retry_time = monotonic() + RETRY_INTERVAL
        self._is_disconnected = True

    def _close_client(self) -> None:
        self._transport.port.close()
        self._transport.port, self._unsent_bytes = None, b""  # makes pymavlink accept the next client

    def _close_transport(self) -> None:
        transport, self._transport, self._unsent_bytes = self._transport, None, b""
        if transport:
            with suppress(*CONNECTION_ERRORS):
                transport.close()

    def _parse_address(self) -> None:
        """Validate the address before pymavlink sees it: pymavlink reads, or even executes, a regular file."""
        network_match = NETWORK_ADDRESS_PATTERN.fullmatch(self.address)
        serial_match = SERIAL_ADDRESS_PATTERN.fullmatch(self.address)
        if network_match and 0 < int(network_match.group(3)) < 65536:
            scheme, host, port = network_match.groups()
            self._scheme, self._endpoint = scheme or "udp", f"{socket.gethostbyname(host)}:{port}"
        elif serial_match and _is_serial_port(Path(serial_match.group(1))):
            device_path, baud_rate = serial_match.groups()
            self._scheme, self._endpoint, self._baud_rate = "serial", device_path, int(baud_rate or DEFAULT_BAUD_RATE)
        elif serial_match and os.path.isabs(self.address):
            raise InputError("no such serial port")
        else:
            raise InputError("expected udpin:, udpout:, udpbcast:, tcp: or tcpin: and HOST:PORT, or DEVICE,BAUD")

    def _open_transport(self) -> None:
        if self._scheme == "serial":
            self._transport = mavutil.mavserial(self._endpoint, self._baud_rate)
            return
        self._transport = mavutil.mavlink_connection(
            f"{self._scheme}:{self._endpoint}", retries=0, udp_timeout=PEER_TIMEOUT
        )
        # A broken radio link delivers neither FIN nor RST, so only a timeout detects it.
        if self._scheme.startswith("tcp") and hasattr(socket, "TCP_USER_TIMEOUT"):
            tcp_socket = self._transport.port or self._transport.listen
            tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * PEER_TIMEOUT)

    def _receive_chunk(self) -> bytes:
        # pymavlink returns no data for both an idle and a closed TCP socket; only a closed one is readable.
        peer_socket = self._transport.port
        is_readable = self._scheme.startswith("tcp") and peer_socket and select.select([peer_socket], [], [], 0)[0]
        chunk = self._transport.recv(READ_SIZE) or b""
        if is_readable and not chunk:
            if self._scheme == "tcp":
                raise ConnectionError("connection closed by peer")
            self._close_client()
        return chunk


def _is_serial_port(path: Path) -> bool:
    """Return True for a character device, and for a path under /dev that does not exist yet."""
    return path.is_char_device() or (Path("/dev") in path.parents and not path.exists())


def _describe_error(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
