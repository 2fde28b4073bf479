"""Messages on stderr, with credentials redacted."""

import os
import re
import sys
import threading
from collections import deque
from contextlib import contextmanager, suppress
from typing import Deque, Iterator, Optional

# Group 1 is kept, and the rest of the match is the credential.
CREDENTIAL_PATTERNS = (
    re.compile(r"(://[^:/\s]*:)(?:(?!://).)*(?=@)"),  # user:password@host
    re.compile(
        r"(?!(?-i:KEY=VALUE))"  # the placeholder of --set is not a credential
        r"""((?:pass\w*|pwd?|token|key|secret|auth)\s*=\s*)(?:"[^"]*"|'[^']*'|[^&\s]*)""",
        re.IGNORECASE,
    ),
)
ERASE_LINE = "\r\x1b[K"
MAX_QUEUED_MESSAGES = 100
FLUSH_TIMEOUT = 1.0  # seconds


class BackgroundLog:
    """Writes to a descriptor on its own thread. Messages that overflow the queue or fail are counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: Deque[bytes] = deque()  # includes the message that is being written
        self._condition = threading.Condition()
        self._dropped_count = 0
        threading.Thread(target=self._write_messages, name="log", daemon=True).start()

    def submit_message(self, data: bytes) -> None:
        with self._condition:
            if len(self._queue) < MAX_QUEUED_MESSAGES:
                self._queue.append(data)
                self._condition.notify_all()
            else:
                self._dropped_count += 1

    def flush(self) -> bool:
        """Return True if the queue empties within `FLUSH_TIMEOUT`."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._queue, FLUSH_TIMEOUT)

    def _write_messages(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue)
                data, dropped_count = self._queue[0], self._dropped_count
            try:
                _write_all(
                    self._descriptor, (b"%d messages dropped\n" % dropped_count if dropped_count else b"") + data
                )
                count_change = -dropped_count
            except OSError:
                count_change = 1
            with self._condition:
                self._dropped_count += count_change
                self._queue.popleft()
                self._condition.notify_all()


_background_log: Optional[BackgroundLog] = None


@contextmanager
def print_in_background() -> Iterator[None]:
    """Make `print_message` non-blocking in this block. If stderr is stalled at its end, it stays non-blocking."""
    global _background_log
    if sys.stderr is sys.__stderr__ and sys.stderr is not None:
        _background_log = _background_log or BackgroundLog(sys.stderr.fileno())
    try:
        yield
    finally:
        if flush_messages():
            _background_log = None


def flush_messages() -> bool:
    """Wait for the messages of `print_in_background`, and return False on a timeout."""
    log = _background_log
    return log is None or log.flush()


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def redact_credentials(text: str) -> str:
    """Replace passwords and tokens in URLs, query strings and GStreamer properties with `***`."""
    for pattern in CREDENTIAL_PATTERNS:
        text = pattern.sub(r"\1***", text)
    return text


def print_message(message: str) -> None:
    """Print `message` to stderr, with credentials redacted. On a terminal it overwrites the progress bar.

    The message is discarded if stderr is closed or cannot be written: a logging failure must not end a thread.
    """
    stream = sys.stderr
    if stream is None:
        return
    with suppress(OSError, ValueError):
        line = (ERASE_LINE if stream.isatty() else "") + redact_credentials(message) + "\n"
        is_redirected = stream is not sys.__stderr__
        if is_redirected:
            print(line, end="", file=stream, flush=True)
            return
        # Bypass the buffer: text left in it by a failed write would change the exit status to 120 at shutdown.
        data, log = line.encode(stream.encoding, "backslashreplace"), _background_log
        if log:
            log.submit_message(data)
            return
        stream.flush()
        _write_all(stream.fileno(), data)
