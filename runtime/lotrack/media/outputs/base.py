"""The interface of an output."""

from functools import partial
from typing import Callable

from ..base import Frame, Results


class Output:
    max_queued_frames = 0  # for a live source, if `write` may block; see `IsolatedOutput`

    def write(self, frame: Frame, results: Results) -> None:
        """Write one frame's final results. Called on the tracking thread; neither argument may be modified."""
        raise NotImplementedError

    def prepare_write(self, frame: Frame, results: Results) -> Callable[[], None]:
        """Do the part of `write` that needs the tracking thread, and return the rest, which may block."""
        return partial(self.write, frame, results)

    def reset(self) -> None:
        """Prepare for another `write` after a failed one."""

    def abort(self) -> None:
        """Interrupt, if possible, a `write` or `close` that is blocked on another thread."""

    def close(self) -> None:
        """Flush pending data and release resources."""
