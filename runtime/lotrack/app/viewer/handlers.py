"""The viewer's HTTP and WebSocket request handlers. They run on the server thread."""

import asyncio
import hmac
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Optional, Set, Tuple, Union

from tornado import web, websocket

from ...errors import InputError
from ...media import Frame, Results
from ..pipeline import Pipeline
from .commands import parse_command
from .status import ResultHistory, encode_status

STATIC_DIRECTORY = Path(__file__).with_name("static")
CONTENT_TYPES = {"index.html": "text/html", "viewer.css": "text/css", "viewer.js": "text/javascript"}
CONTENT_SECURITY_POLICY = "default-src 'self'; connect-src 'self' ws: wss:; img-src data:; frame-ancestors 'none'"
MAX_SENT_FRAMES = 2  # the frame that the client displays, and the one in transit


class TokenAuthHandler(web.RequestHandler):
    """Responds with 403 unless the first path segment is the application's `token` setting."""

    def prepare(self) -> None:
        request_token = (self.request.path + "/").split("/")[1]
        if not hmac.compare_digest(request_token.encode(), self.settings["token"].encode()):
            raise web.HTTPError(403)


class StaticFileHandler(TokenAuthHandler):
    """Serves only the files in `CONTENT_TYPES`."""

    def get(self, filename: Optional[str]) -> None:
        if filename is None:  # the page's relative URLs require a trailing slash after the token
            self.redirect(f"/{self.settings['token']}/")
            return
        filename = filename or "index.html"
        if filename not in CONTENT_TYPES:
            raise web.HTTPError(404)
        self.set_header("Content-Type", CONTENT_TYPES[filename] + "; charset=utf-8")
        self.set_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        self.set_header("Referrer-Policy", "no-referrer")
        self.write((STATIC_DIRECTORY / filename).read_bytes())


class WebSocketHandler(TokenAuthHandler, websocket.WebSocketHandler):
    """One connected client.

    The client sends "next" to request each status, and commands as JSON. The server sends statuses as binary messages
    and errors as text messages.
    """

    def initialize(self, pipeline: Pipeline, history: ResultHistory, clients: Set["WebSocketHandler"]) -> None:
        self.last_write: "Optional[asyncio.Future[None]]" = None
        self._pipeline = pipeline
        self._history = history
        self._clients = clients
        self._has_requested_status = False
        self._last_sent_update: Optional[Tuple[Frame, Results]] = None
        self._sent_frames: "OrderedDict[int, Frame]" = OrderedDict()

    def open(self, *args: str, **kwargs: str) -> None:
        self.set_nodelay(True)
        self._clients.add(self)

    def on_close(self) -> None:
        self._clients.discard(self)

    async def on_message(self, message: Union[str, bytes]) -> None:
        if message == "next":
            self._has_requested_status = True
            return
        try:
            command = parse_command(message, self._pipeline, self._sent_frames)
            await asyncio.wrap_future(self._pipeline.submit_command(command))
        except InputError as error:
            self._send_message(str(error))

    @property
    def needs_status(self) -> bool:
        """True if the client has requested a status, the last write is complete, and there is a newer update."""
        is_writable = self.last_write is None or self.last_write.done()
        return self._has_requested_status and is_writable and self._last_sent_update is not self._history.latest

    def send_status(self, is_final: bool = False) -> None:
        """Send the latest frame and results, if there are any."""
        self._last_sent_update = self._history.latest
        if not self._last_sent_update:
            return
        frame, results = self._last_sent_update
        last_sent_index = max(self._sent_frames, default=-1)
        status = encode_status(self._pipeline, frame, results, self._history.copy_entries(), last_sent_index, is_final)
        self._has_requested_status = False
        self._sent_frames[frame.index] = frame
        if len(self._sent_frames) > MAX_SENT_FRAMES:
            self._sent_frames.popitem(last=False)
        self._send_message(status)

    def _send_message(self, message: Union[str, bytes]) -> None:
        with suppress(websocket.WebSocketClosedError):
            self.last_write = self.write_message(message, binary=isinstance(message, bytes))
            # Retrieve the exception, so that asyncio does not log a client that disconnects during the write.
            self.last_write.add_done_callback(lambda future: future.cancelled() or future.exception())
