"""Extracts heartbeats, commands and selected telemetry from a MAVLink byte stream, and skips all other messages.

pymavlink's stream parser decodes all of an autopilot's telemetry and allocates an object for each invalid byte, in
Python, which takes CPU time from tracking. It also discards the messages that follow a false start marker.
"""

import re
from typing import Any, Iterator, Pattern, Sequence

from pymavlink.dialects.v20 import common as mavlink

Message = Any  # a pymavlink message, which has no type annotations

COMMAND_MESSAGE_IDS = (mavlink.MAVLINK_MSG_ID_COMMAND_INT, mavlink.MAVLINK_MSG_ID_COMMAND_LONG)
CAMERA_MESSAGE_IDS = (mavlink.MAVLINK_MSG_ID_HEARTBEAT, *COMMAND_MESSAGE_IDS)
MAX_PAYLOAD_LENGTH = 0x40  # bytes, as in `compile_header_pattern`
CHECKSUM_LENGTH = 2
MAX_MESSAGE_LENGTH = mavlink.HEADER_LEN_V2 + MAX_PAYLOAD_LENGTH + CHECKSUM_LENGTH + mavlink.MAVLINK_SIGNATURE_BLOCK_LEN


def compile_header_pattern(message_ids: Sequence[int]) -> Pattern[bytes]:
    """Match the MAVLink 2 headers of `message_ids`, and the MAVLink 1 headers of `CAMERA_MESSAGE_IDS`."""
    encoded_ids = b"|".join(re.escape(message_id.to_bytes(3, "little")) for message_id in message_ids)
    version_2_header = rb"\xfd[\x01-\x40][\x00\x01]....(?:" + encoded_ids + b")"
    return re.compile(version_2_header + rb"|\xfe[\x09\x21\x23]...[\x00\x4b\x4c]", re.DOTALL)


class MessageParser:
    """An incremental parser: a message may be split across calls to `parse_bytes`."""

    def __init__(self, telemetry_ids: Sequence[int] = ()) -> None:
        self._header_pattern = compile_header_pattern((*CAMERA_MESSAGE_IDS, *telemetry_ids))
        self._decoder = mavlink.MAVLink(None)
        self._buffer = b""  # trailing bytes that may be the start of a message

    def parse_bytes(self, data: bytes) -> Iterator[Message]:
        """Yield the messages that `data` completes. The caller must exhaust the iterator."""
        if not data:
            return
        data = self._buffer + data
        consumed_length = 0
        header = self._header_pattern.search(data)
        while header:
            start = header.start()
            payload_length = data[start + 1]
            end = header.end() + payload_length + CHECKSUM_LENGTH
            is_signed = data[start] == mavlink.PROTOCOL_MARKER_V2 and data[start + 2]
            if is_signed:
                end += mavlink.MAVLINK_SIGNATURE_BLOCK_LEN
            try:
                message = self._decoder.decode(bytearray(data[start:end]))
            except mavlink.MAVError:  # corrupt or incomplete
                end = start + 1
            else:
                consumed_length = end
                yield message
            header = self._header_pattern.search(data, end)
        self._buffer = data[max(consumed_length, len(data) - MAX_MESSAGE_LENGTH) :]
