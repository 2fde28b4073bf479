"""The counters behind the summary line of a run."""

from time import monotonic
from typing import Optional

from ..media import Results
from ..result import State


class RunStatistics:
    """Counts frames and rows, and measures the frame rate excluding the time spent paused."""

    def __init__(self) -> None:
        self.frame_count = 0
        self._row_count = 0
        self._tracking_row_count = 0
        self._total_latency = 0.0  # seconds
        self._start_time = 0.0
        self._paused_duration = 0.0
        self._active_duration = 0.0  # seconds up to the latest frame

    def start_clock(self) -> None:
        self._start_time = monotonic()

    def record_pause(self, duration: float) -> None:
        self._paused_duration += duration

    def record_frame(self, results: Results, latency: float) -> None:
        self._total_latency += latency * len(results)
        self.frame_count += 1
        self._row_count += len(results)
        self._tracking_row_count += sum(result.state == State.TRACKING for result in results.values())
        self._active_duration = monotonic() - self._start_time - self._paused_duration

    def format_summary(self, dropped_count: Optional[int]) -> str:
        """Return a line such as "240 frames, 95.1 fps, 87% tracked". `dropped_count` is None for a file.

        A live source also gets the mean latency of its rows.
        """
        fields = [
            "1 frame" if self.frame_count == 1 else f"{self.frame_count} frames",
            f"{self.frame_count / max(self._active_duration, 1e-3):.1f} fps",
            f"{100 * self._tracking_row_count // self._row_count}% tracked" if self._row_count else "no target",
        ]
        if dropped_count is not None:
            if self._row_count:
                fields.append(f"{1000 * self._total_latency / self._row_count:.0f} ms latency")
            fields.append(f"{dropped_count} dropped")
        return ", ".join(fields)
