"""Child processes (FFmpeg and gst-launch-1.0), and the sockets that carry their raw frames."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from typing import Any, Mapping, Optional, Sequence, Tuple

Process = Any  # subprocess.Popen, which is not generic on Python 3.6

SEND_BUFFER_SIZE = 2 << 20  # bytes
# Arguments: a process group id, and a grace period in seconds. `read` returns when the pipe's writer has died.
WATCHDOG_SCRIPT = 'read -r _; [ "$2" = 0 ] || { kill -s INT -- "-$1" && sleep "$2"; }; kill -s KILL -- "-$1"'


def start_child_process(
    command: Sequence[str], environment: Mapping[str, Optional[str]], **popen_options: Any
) -> Process:
    """Start `command` with the variables in `environment` added to ours. A value of None removes the variable.

    The child runs in a new session, so Ctrl-C does not reach it and the parent can shut it down in order.
    """
    variables = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    return subprocess.Popen(command, env=variables, start_new_session=True, **popen_options)


class Watchdog:
    """Stops a process from `start_child_process` on request, or when this process dies, even by SIGKILL.

    A child that waits for input would otherwise keep its port or camera. The watchdog is a shell that blocks on a pipe.
    PR_SET_PDEATHSIG is unsuitable: it fires when the starting thread exits, and needs `preexec_fn`, which is unsafe
    with threads.

    Args:
        process: The child to stop.
        grace_period: Seconds that the child has to exit after SIGINT, before SIGKILL. With 0 it gets only SIGKILL.
    """

    def __init__(self, process: Process, grace_period: int = 0) -> None:
        self._process = process
        self._grace_period = grace_period
        command = ["/bin/sh", "-c", WATCHDOG_SCRIPT, "watchdog", str(process.pid), str(grace_period)]
        self._shell = start_child_process(
            command, {}, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def stop_process(self) -> None:
        """Stop the child if it is running, and end the watchdog. Any thread may call it, repeatedly."""
        if self._grace_period:
            self._process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._grace_period)
        for process in self._process, self._shell:
            process.kill()
            process.wait()
        self._shell.stdin.close()


def create_frame_sockets() -> Tuple[socket.socket, socket.socket]:
    """Return a connected (reader, writer) pair. Unlike a pipe, it transfers a raw frame in one system call."""
    reader, writer = socket.socketpair()
    writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_SIZE)
    return reader, writer
