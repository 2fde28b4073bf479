"""Parses and resolves rtsp:// and udp:// URLs."""

import re
import socket
from typing import NamedTuple, Optional
from urllib.parse import quote, unquote

from ..errors import InputError

# The credentials extend to the last @, because users type passwords without percent-encoding.
URL_PATTERN = re.compile(r"(\w+)://(?:(.*)@)?(\[[^]]+\]|[^:/?]*)(?::(\d{1,5}))?([/?].*)?", re.DOTALL)
MAX_PORT = 65535


class StreamUrl(NamedTuple):
    scheme: str  # lowercase
    credentials: Optional[str]  # USER or USER:PASSWORD, as typed
    host: str  # without the brackets of an IPv6 address
    port: Optional[int]
    path: str  # including the query

    def resolve_host(self) -> str:
        """Return the host's IP address, preferring IPv4."""
        try:
            addresses = socket.getaddrinfo(self.host or "0.0.0.0", None)
        except (OSError, UnicodeError):
            raise InputError(f"cannot resolve host name {self.host!r}") from None
        _, _, _, _, socket_address = min(addresses, key=lambda address: address[0])
        return str(socket_address[0])

    def format_resolved(self) -> str:
        """Return the URL with percent-encoded credentials and an IP address.

        FFmpeg's static 4.2 build crashes when it resolves a host name.
        """
        user_info = ""
        if self.credentials:
            user_info = ":".join(quote(unquote(field), safe="") for field in self.credentials.split(":", 1)) + "@"
        port = f":{self.port}" if self.port else ""
        return f"{self.scheme}://{user_info}{format_url_host(self.resolve_host())}{port}{self.path}"


def format_url_host(ip_address: str) -> str:
    """Return an IP address as it appears in a URL: in brackets if it is IPv6."""
    return f"[{ip_address}]" if ":" in ip_address else ip_address


def parse_stream_url(text: str) -> StreamUrl:
    """Parse a URL. udp:// requires a port, and other schemes require a host."""
    match = URL_PATTERN.fullmatch(text)
    if match:
        scheme, credentials, host, port, path = match.groups()
        url = StreamUrl(scheme.lower(), credentials, host.strip("[]"), int(port) if port else None, path or "")
        if (url.port if url.scheme == "udp" else url.host) and (url.port or 0) <= MAX_PORT:
            return url
    # A malformed URL is not quoted, since redaction might not find its password.
    raise InputError("invalid stream URL: expected rtsp://HOST[:PORT]/PATH or udp://HOST:PORT")
