"""Reports faults and the loss of the target to the pilot."""

from typing import Dict, List, Optional

from pymavlink.dialects.v20 import common as mavlink

from ...result import Result, State
from .parser import Message

MAX_TEXT_LENGTH = 50  # bytes in STATUSTEXT
DEBOUNCE_TIME = 0.5  # seconds that a fault must last before it is announced
RECOVERY_TEXTS = {"camera": "Camera connected", "gimbal": "Gimbal connected"}


def build_status_text(text: str, severity: int = mavlink.MAV_SEVERITY_WARNING) -> Message:
    return mavlink.MAVLink_statustext_message(severity, text.encode("ascii", "replace")[:MAX_TEXT_LENGTH])


class HealthReporter:
    """Announces each fault once when it begins, and once when it ends.

    Attributes:
        system_status: The MAV_STATE for the heartbeat.
    """

    def __init__(self) -> None:
        self.system_status = mavlink.MAV_STATE_STANDBY
        self._start_times: Dict[str, float] = {}  # by fault key
        self._announced_faults: Dict[str, str] = {}

    def repeat_faults(self) -> None:
        """Announce the current faults again, for a ground station that has just connected."""
        self._announced_faults = dict.fromkeys(self._announced_faults, "")

    def update_health(
        self, faults: Dict[str, str], result: Optional[Result], is_recording: bool, now: float
    ) -> List[Message]:
        """Return the STATUSTEXT messages to send. `faults` maps a key to its description."""
        has_target = result is not None and result.state != State.LOST
        nominal_status = mavlink.MAV_STATE_ACTIVE if has_target else mavlink.MAV_STATE_STANDBY
        self.system_status = mavlink.MAV_STATE_CRITICAL if faults else nominal_status
        if result and not has_target:
            faults = {**faults, "target": "Target lost"}
        self._start_times = {key: self._start_times.get(key, now) for key in faults}
        # These two faults also end when the target is removed or recording is disabled, which is no recovery.
        recovery_texts = {
            **RECOVERY_TEXTS,
            "target": "Tracking the target" if has_target else "",
            "recording": "Recording resumed" if is_recording else "",
        }
        messages = []
        for key in [key for key in self._announced_faults if key not in faults]:
            del self._announced_faults[key]
            if recovery_texts.get(key):
                messages.append(build_status_text(recovery_texts[key], mavlink.MAV_SEVERITY_NOTICE))
        for key, text in faults.items():
            if now - self._start_times[key] >= DEBOUNCE_TIME and self._announced_faults.get(key) != text:
                self._announced_faults[key] = text
                messages.append(build_status_text(text))
        return messages
