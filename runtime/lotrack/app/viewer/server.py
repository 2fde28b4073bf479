"""The viewer's web server, which runs on its own thread.

A client requests each status, so a slow client receives fewer frames and never blocks tracking.
"""

import asyncio
import logging
import re
import secrets
import socket
from time import monotonic
from typing import List, Set

from tornado import httpserver, netutil, web

from ...console import start_thread
from ...errors import InputError
from ...media import Frame, Results
from ..pipeline import Controller, Pipeline
from .handlers import StaticFileHandler, WebSocketHandler
from .status import ResultHistory

DEFAULT_HOST = "127.0.0.1"
MAX_REQUEST_SIZE = 4096  # bytes
# Durations in seconds.
POLL_INTERVAL = 0.01
IDLE_POLL_INTERVAL = 0.05  # without clients
MIN_STATUS_INTERVAL = 1 / 40
MAX_STATUS_INTERVAL = 0.5
FINAL_STATUS_TIMEOUT = 0.5
SHUTDOWN_TIMEOUT = 1.0
IDLE_CONNECTION_TIMEOUT = 30
# The maximum fraction of wall time spent encoding statuses. It is lower when throughput matters.
MAX_DUTY_CYCLE = 0.25
MAX_DUTY_CYCLE_UNPACED = 0.04


class ViewerServer(Controller):
    """Serves the viewer at `url`, which contains a random access token, from construction until `close`.

    `listen_address` is HOST, HOST:PORT, PORT or empty. The defaults are loopback and an ephemeral port.
    """

    def __init__(self, pipeline: Pipeline, listen_address: str) -> None:
        self._pipeline = pipeline
        self._token = secrets.token_hex(12)
        self._history = ResultHistory()
        self._clients: Set[WebSocketHandler] = set()
        self._is_closing = False
        self._sockets = _bind_sockets(listen_address)
        self.url = f"http://{_format_authority(self._sockets[0])}/{self._token}/"
        logging.getLogger("tornado").setLevel(logging.ERROR)  # it logs every rejected request as a warning
        self._thread = start_thread(self._run_event_loop, "viewer")

    def on_frame(self, frame: Frame, results: Results) -> None:
        self._history.add_results(frame, results)

    def close(self) -> None:
        self._is_closing = True
        self._thread.join(SHUTDOWN_TIMEOUT)

    def _run_event_loop(self) -> None:
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        loop.run_until_complete(self._serve_clients())
        loop.set_exception_handler(lambda *_: None)  # do not log the tasks of clients that never closed

    async def _serve_clients(self) -> None:
        handler_arguments = {"pipeline": self._pipeline, "history": self._history, "clients": self._clients}
        application = web.Application(
            [(r"/[^/]*/websocket", WebSocketHandler, handler_arguments), (r"/[^/]*(?:/(.*))?", StaticFileHandler)],
            token=self._token,
            websocket_max_message_size=MAX_REQUEST_SIZE,
        )
        server = httpserver.HTTPServer(
            application, max_body_size=MAX_REQUEST_SIZE, idle_connection_timeout=IDLE_CONNECTION_TIMEOUT
        )
        server.add_sockets(self._sockets)
        while not self._is_closing:
            await asyncio.sleep(self._send_statuses())
        server.stop()
        await self._close_clients()

    def _send_statuses(self) -> float:
        """Send a status to each client that needs one, and return the seconds to sleep before the next call."""
        start_time = monotonic()
        ready_clients = [client for client in self._clients if client.needs_status]
        if not ready_clients:
            return POLL_INTERVAL if self._clients else IDLE_POLL_INTERVAL
        for client in ready_clients:
            client.send_status()
        elapsed = monotonic() - start_time
        interval = max(min(elapsed / self._get_max_duty_cycle(), MAX_STATUS_INTERVAL), MIN_STATUS_INTERVAL)
        return interval - elapsed

    def _get_max_duty_cycle(self) -> float:
        pipeline = self._pipeline
        if pipeline.is_paced or pipeline.is_paused or pipeline.is_waiting_for_target or pipeline.source.is_live:
            return MAX_DUTY_CYCLE
        return MAX_DUTY_CYCLE_UNPACED

    async def _close_clients(self) -> None:
        for client in list(self._clients):
            client.send_status(is_final=True)
        writes = [client.last_write for client in self._clients if client.last_write]
        if writes:
            await asyncio.wait(writes, timeout=FINAL_STATUS_TIMEOUT)
        for client in list(self._clients):
            client.close()
        if writes:
            await asyncio.sleep(2 * POLL_INTERVAL)  # lets the close frames go out


def _bind_sockets(listen_address: str) -> List[socket.socket]:
    host_and_port = ":" + listen_address if listen_address.isdigit() else listen_address
    match = re.fullmatch(r"(\[[^]]+\]|[^:]*)(?::(\d{1,5}))?", host_and_port)
    if not match or int(match.group(2) or 0) > 65535:
        raise InputError(f"--listen must be HOST, HOST:PORT or PORT, not {listen_address!r}")
    host, port = match.group(1).strip("[]") or DEFAULT_HOST, int(match.group(2) or 0)
    try:
        return netutil.bind_sockets(port, host)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {listen_address}: {error}") from error


def _format_authority(listening_socket: socket.socket) -> str:
    """Return the HOST:PORT of a URL for `listening_socket`, with the hostname in place of a wildcard address."""
    host, port = listening_socket.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        return f"{socket.gethostname()}:{port}"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
