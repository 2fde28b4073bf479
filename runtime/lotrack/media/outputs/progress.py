"""A progress bar on stderr."""

import select
from typing import Any

from ..base import Frame, Results, SourceInfo
from .base import Output

STDERR_DESCRIPTOR = 2


class ProgressBar(Output):
    """With a live source, it is not drawn while the terminal is stalled, as after Ctrl-S."""

    def __init__(self, source: SourceInfo) -> None:
        self._source = source
        self._bar: Any = None
        self._frame_count = 0

    def write(self, frame: Frame, results: Results) -> None:
        self._frame_count += 1
        if self._source.is_live and not select.select([], [STDERR_DESCRIPTOR], [], 0)[1]:
            return
        if self._bar is None:
            from tqdm import tqdm  # a slow import, deferred until the first row has been written

            self._bar = tqdm(total=self._source.frame_count, unit=" frames", leave=False, dynamic_ncols=True)
        self._bar.update(self._frame_count - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
