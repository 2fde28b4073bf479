"""Graceful shutdown on SIGINT, SIGTERM and SIGHUP."""

import os
import signal
import threading
from contextlib import contextmanager
from types import FrameType
from typing import Any, Dict, Iterator, Optional

MAX_DEFERRAL = 2.0  # seconds; bounds the shutdown time when a write blocks on a stalled reader


class SignalExit(SystemExit):
    """Exits with status 128 + `signal_number`, as a shell reports a process that the signal terminated."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


class SignalHandler:
    """A context manager inside which a termination signal raises `SignalExit` on the main thread."""

    def __init__(self) -> None:
        self._previous_handlers: Dict[int, Any] = {}
        self._is_deferring = False
        self._pending_signal: Optional[int] = None
        self._deferral_timer: Optional[threading.Timer] = None

    def __enter__(self) -> "SignalHandler":
        signal_numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, SIGHUP must stay ignored
            signal_numbers.append(signal.SIGHUP)
        self._previous_handlers = {number: signal.signal(number, self._handle_signal) for number in signal_numbers}
        return self

    def __exit__(self, *exception_info: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Postpone `SignalExit` until the end of the block, a second signal, or `MAX_DEFERRAL` seconds."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
            if self._deferral_timer:
                self._deferral_timer.cancel()
        if self._pending_signal:
            raise SignalExit(self._pending_signal)

    def _handle_signal(self, signal_number: int, stack_frame: Optional[FrameType]) -> None:
        if not self._is_deferring or self._pending_signal:
            raise SignalExit(signal_number)
        self._pending_signal = signal_number
        self._deferral_timer = threading.Timer(MAX_DEFERRAL, os.kill, (os.getpid(), signal_number))
        self._deferral_timer.start()
