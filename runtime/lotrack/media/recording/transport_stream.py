"""Splits an MPEG transport stream with one video stream at its keyframes, where a new file can start."""

from typing import Iterator, NamedTuple, Optional

PACKET_SIZE = 188  # bytes
PAT_PID = 0  # the program association table, which gives the PID of the program map table (PMT)
VIDEO_STREAM_TYPES = (0x01, 0x02, 0x10, 0x1B, 0x24)  # MPEG-1, MPEG-2, MPEG-4, H.264 and H.265


class VideoChunk(NamedTuple):
    stream: object  # identifies the transport stream; a file holds the chunks of only one
    data: bytes  # whole packets
    file_header: Optional[bytes]  # the tables that must precede `data` in a new file; None unless it starts a keyframe


class TransportStreamSplitter:
    """Parses a stream from FFmpeg's or GStreamer's muxer, whose tables each fit in one packet.

    Attributes:
        is_supported: False once the stream proves to have a codec that players cannot read from MPEG-TS, such as MJPEG.
    """

    def __init__(self) -> None:
        self.is_supported = True
        self._remainder = b""
        self._pat_packet = self._pmt_packet = b""
        self._pmt_pid: Optional[int] = None
        self._video_pid: Optional[int] = None

    def split_data(self, data: bytes) -> Iterator[VideoChunk]:
        """Yield the whole packets of `data`, and keep an incomplete last packet for the next call."""
        data = self._remainder + data
        end = len(data) - len(data) % PACKET_SIZE
        self._remainder = data[end:]
        start, file_header = 0, None
        for offset in range(0, end, PACKET_SIZE):
            is_unit_start = data[offset + 1] & 0x40
            if is_unit_start and self._parse_packet(data[offset : offset + PACKET_SIZE]):
                if offset > start:
                    yield VideoChunk(self, data[start:offset], file_header)
                start, file_header = offset, self._pat_packet + self._pmt_packet
        if end > start:
            yield VideoChunk(self, data[start:end], file_header)

    def _parse_packet(self, packet: bytes) -> bool:
        """Record the tables in the first packet of a payload unit, and return True if it starts a keyframe."""
        pid = _read_pid(packet, 1)
        adaptation_size = 1 + packet[4] if packet[3] & 0x20 else 0
        if pid not in (PAT_PID, self._pmt_pid):
            return pid == self._video_pid and adaptation_size > 1 and bool(packet[5] & 0x40)  # random access indicator
        payload = packet[4 + adaptation_size :]
        section = payload[1 + payload[0] :]
        if pid == PAT_PID:
            self._pat_packet, self._pmt_pid = packet, _read_pid(section, 10)
        else:
            stream_entry = section[12 + (int.from_bytes(section[10:12], "big") & 0xFFF) :]
            self.is_supported = stream_entry[0] in VIDEO_STREAM_TYPES
            self._pmt_packet, self._video_pid = packet, _read_pid(stream_entry, 1) if self.is_supported else None
        return False


def _read_pid(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 2], "big") & 0x1FFF
