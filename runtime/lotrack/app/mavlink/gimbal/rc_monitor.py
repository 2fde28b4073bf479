"""Detects the pilot's RC input to an ArduPilot gimbal.

ArduPilot does not report that input as a change of control, and every MAVLink setpoint overrides it.
"""

from typing import Dict, List, Optional

from pymavlink.dialects.v20 import common as mavlink

from ..parser import Message

OPTION_PARAMETERS = {f"RC{channel}_OPTION": channel for channel in range(1, 17)}
RETRACT_OPTION = 27  # RETRACT_MOUNT1
GIMBAL_OPTIONS = (RETRACT_OPTION, 212, 213, 214)  # and MOUNT1_ROLL, MOUNT1_PITCH, MOUNT1_YAW
DEAD_ZONE = 30  # microseconds of pulse width
SWITCH_HIGH_THRESHOLD = 1800  # microseconds


class RcMonitor:
    """Finds the gimbal's RC channels from the autopilot's parameters, and compares them with a baseline."""

    def __init__(self) -> None:
        self._options: Dict[int, float] = {}  # by channel number
        self._pulse_widths: Optional[Dict[int, int]] = None  # of the gimbal's channels, by channel number
        self._baseline: Dict[int, int] = {}

    @property
    def is_ready(self) -> bool:
        return self._pulse_widths is not None

    def get_missing_parameters(self) -> List[str]:
        return [name for name, channel in OPTION_PARAMETERS.items() if channel not in self._options]

    def handle_message(self, message: Message) -> None:
        message_id = message.get_msgId()
        if message_id == mavlink.MAVLINK_MSG_ID_PARAM_VALUE and message.param_id in OPTION_PARAMETERS:
            self._options[OPTION_PARAMETERS[message.param_id]] = message.param_value
        elif message_id == mavlink.MAVLINK_MSG_ID_RC_CHANNELS and len(self._options) == len(OPTION_PARAMETERS):
            channels = [channel for channel, option in self._options.items() if option in GIMBAL_OPTIONS]
            self._pulse_widths = {
                channel: getattr(message, f"chan{channel}_raw") for channel in channels if channel <= message.chancount
            }
            self._baseline = {**self._pulse_widths, **self._baseline}

    def reset_baseline(self) -> None:
        self._baseline = dict(self._pulse_widths or {})

    def get_requested_mode(self) -> Optional[int]:
        """Return the MAV_MOUNT_MODE that the pilot requests, or None if there was no input since `reset_baseline`."""
        pulse_widths = (self._pulse_widths or {}).items()
        high_channels = [channel for channel, width in pulse_widths if width > SWITCH_HIGH_THRESHOLD]
        if any(self._options[channel] == RETRACT_OPTION for channel in high_channels):
            return int(mavlink.MAV_MOUNT_MODE_RETRACT)
        if any(abs(width - self._baseline[channel]) > DEAD_ZONE for channel, width in pulse_widths):
            return int(mavlink.MAV_MOUNT_MODE_RC_TARGETING)
        return None
