"""Ends the process if the tracking loop hangs, and implements systemd's readiness and watchdog notifications."""

import os
import socket
import threading
from contextlib import suppress

from ..console import abort_process, start_thread
from .pipeline import Pipeline

HANG_TIMEOUT = 10.0  # seconds
CHECK_COUNT = 10  # per timeout. Counting checks, not elapsed time, tolerates a suspension of the whole process.


def notify_systemd(state: str) -> None:
    """Send `state` as sd_notify(3) does. Does nothing unless systemd has set NOTIFY_SOCKET."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.setblocking(False)
        notify_socket.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


class LoopWatchdog:
    """Monitors `pipeline` from construction until `close`. Only the loop of a live source has a deadline.

    A hang that holds the global interpreter lock also stops this thread, and so is left to systemd's watchdog.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._closed = threading.Event()
        notify_systemd("READY=1")
        start_thread(self._monitor_loop, "watchdog")

    def close(self) -> None:
        self._closed.set()
        notify_systemd("STOPPING=1")

    def _monitor_loop(self) -> None:
        previous_iteration_count, failed_check_count = -1, 0
        while not self._closed.wait(HANG_TIMEOUT / CHECK_COUNT):
            iteration_count = self._pipeline.iteration_count
            if iteration_count != previous_iteration_count or not self._pipeline.source.is_live:
                previous_iteration_count, failed_check_count = iteration_count, 0
                notify_systemd("WATCHDOG=1")
                continue
            failed_check_count += 1
            if failed_check_count == CHECK_COUNT:
                abort_process(f"the tracking loop has not run for {HANG_TIMEOUT:g} s; exiting")
