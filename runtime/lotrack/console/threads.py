"""Background threads whose failure ends the process, so that a supervisor can restart it."""

import os
import threading
import traceback
from typing import Callable, NoReturn

from .command import EXIT_FAILURE
from .messages import flush_messages, print_message


def start_thread(target: Callable[[], object], name: str) -> threading.Thread:
    """Start a daemon thread. If `target` raises, the process exits with status 1."""

    def run_target() -> None:
        try:
            target()
        except Exception:
            abort_process(f"{traceback.format_exc()}the {name} thread failed; exiting")

    thread = threading.Thread(target=run_target, name=name, daemon=True)
    thread.start()
    return thread


def abort_process(message: str) -> NoReturn:
    """Print `message` and exit with status 1, from any thread. There is no cleanup, which could hang."""
    try:
        print_message(message)
        flush_messages()
    finally:
        os._exit(EXIT_FAILURE)
