"""Schedules the camera's periodic messages. All intervals and times are in seconds."""

import math
from typing import Dict, List

from .messages import HEARTBEAT_ID, TRACKING_STATUS_ID

DEFAULT_INTERVALS: Dict[int, float] = {HEARTBEAT_ID: 1.0, TRACKING_STATUS_ID: 0.1}
MIN_INTERVAL, MAX_INTERVAL = 0.01, 2000.0
DEFAULT_INTERVAL = 0.0  # the argument of `set_interval` that restores a message's default
DISABLED_INTERVAL = math.inf


class MessageScheduler:
    """Keeps the interval and next send time of each message ID.

    Unless an interval was requested for it, the tracking status is sent only while there is a target, and once more
    when the target is removed.
    """

    def __init__(self) -> None:
        self._requested_intervals: Dict[int, float] = {}
        self._next_send_times: Dict[int, float] = {}  # a message without an entry is due immediately
        self._had_target = False

    def set_interval(self, message_id: int, interval: float) -> None:
        """As in MAV_CMD_SET_MESSAGE_INTERVAL, 0 restores the default and a negative `interval` disables the message."""
        self._next_send_times.pop(message_id, None)
        self._requested_intervals.pop(message_id, None)
        if interval < 0:
            self._requested_intervals[message_id] = DISABLED_INTERVAL
        elif interval != DEFAULT_INTERVAL:
            self._requested_intervals[message_id] = min(max(interval, MIN_INTERVAL), MAX_INTERVAL)

    def get_interval(self, message_id: int) -> float:
        return self._requested_intervals.get(message_id, DEFAULT_INTERVALS.get(message_id, DISABLED_INTERVAL))

    def pop_due_messages(self, now: float, has_target: bool) -> List[int]:
        """Return the IDs of the messages that are due at the monotonic time `now`, and reschedule them."""
        intervals = {**DEFAULT_INTERVALS, **self._requested_intervals}
        if has_target != self._had_target:
            self._had_target = has_target
            self._next_send_times.pop(TRACKING_STATUS_ID, None)
        elif not has_target and TRACKING_STATUS_ID not in self._requested_intervals:
            intervals[TRACKING_STATUS_ID] = DISABLED_INTERVAL
        due_ids = []
        for message_id, interval in intervals.items():
            send_time = self._next_send_times.get(message_id, now)
            if interval != DISABLED_INTERVAL and send_time <= now:
                due_ids.append(message_id)
                # Keep a steady rate, but do not send a burst to make up for missed intervals.
                self._next_send_times[message_id] = (send_time if send_time + interval > now else now) + interval
        return due_ids
