"""Parses the log of a decoding FFmpeg process: the input's header, one record per frame, and errors."""

import re
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Union

from ..base import DEFAULT_FRAME_RATE
from ..ffmpeg import strip_log_prefix

STREAMING_CONTAINERS = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc", "flv")  # these may start between keyframes
RAW_STREAM_FORMATS = ("h264", "hevc", "mjpeg", "jpeg_pipe")  # no container, and so no timestamps

FRAME_PATTERN = re.compile(
    r"n: *\d+ pts: *(-?\d+|NOPTS) pts_time:.*? fmt:(\w+) .*?\bs:(\d+)x(\d+) i:(\w) iskey:(\d)"  # from showinfo
)
DURATION_PATTERN = re.compile(r"\[info\] +Duration: (\d+):(\d+):([\d.]+)(?:, start: ([\d.]+))?")
CONTAINER_PATTERN = re.compile(r"\[info\] Input #0, (\w+)")
VIDEO_STREAM_PATTERN = re.compile(r"\[info\] +Stream #0:(\d+).*: Video: ")
STREAM_MAPPING_PATTERN = re.compile(r"\[info\] +Stream #0:(\d+) -> ")
FRAME_SIZE_PATTERN = re.compile(r", (\d+)x(\d+)")
FRAME_RATE_PATTERN = re.compile(r"([\d.]+) (?:fps|tbr)")
FILTER_RATE_PATTERN = re.compile(r"config in time_base: \S+ frame_rate: ([1-9]\d*)/([1-9]\d*)")  # from showinfo
ERROR_PATTERN = re.compile(
    r"\[(error|fatal)\] |\[warning\] .*[Cc]orrupt|concealing \d+ DC|partial file|ended prematurely"
)
# Errors that intact recordings cause: vendor-specific data, open GOPs and repeated timestamps.
BENIGN_ERROR_PATTERN = re.compile(r"APP fields|SEI|mmco: unref|[Mm]issing reference picture, default|monotonic")
UNTERMINATED_JPEG_PATTERN = re.compile(r"overread \d|EOI missing")
TRUNCATION_PATTERN = re.compile(r"partial file|ended prematurely|[Pp]acket corrupt|corrupt input packet")
CORRUPT_PACKET_PATTERN = re.compile(r"Packet corrupt \(stream = \d+, dts = (-?\d+|NOPTS)\)")
MPEG_TS_TICKS_PER_SECOND = 90000


class FrameInfo(NamedTuple):
    time: Optional[float]  # seconds; None if the frame has no timestamp
    pixel_format: str
    width: int
    height: int
    is_interlaced: bool
    is_keyframe: bool


class VideoStreamInfo(NamedTuple):
    pixel_count: int  # per frame; 0 if unknown
    frame_rate: float


class LogError(NamedTuple):
    message: str
    is_expected_at_start: bool  # True if it indicates no damage when it precedes the first frame
    packet_time: Optional[float] = None  # seconds; the demuxer reads ahead, so this may be far beyond the last frame


LogEvent = Union[FrameInfo, LogError]


class FfmpegLogParser:
    """The attributes come from the input's header, and are set before the first `FrameInfo` is yielded.

    Attributes:
        container: FFmpeg's name for the input format.
        frame_rate: Nominal frames per second.
        duration: The declared duration in seconds, or None.
        start_time: The first timestamp in seconds, which some containers include in `duration`.
        video_streams: By stream index, without cover art.
        stream_index: The stream that is being decoded.
    """

    def __init__(self, is_seeking: bool) -> None:
        self.container = ""
        self.frame_rate = DEFAULT_FRAME_RATE
        self.duration: Optional[float] = None
        self.start_time = 0.0
        self.video_streams: Dict[int, VideoStreamInfo] = {}
        self.stream_index: Optional[int] = None
        self._is_seeking = is_seeking
        self._is_decoding = False  # until then the log quotes the file's metadata, which may contain any text
        self._allows_unterminated_jpegs = False
        self._has_timed_error = False

    @property
    def is_raw_stream(self) -> bool:
        return self.container in RAW_STREAM_FORMATS

    def parse_lines(self, lines: Iterable[str]) -> Iterator[LogEvent]:
        deferred_lines: List[str] = []  # corrupt packets found by probing, which cannot be timed without the header
        for line in lines:
            if not self._is_decoding and line.startswith("[info]"):
                self._is_decoding = line.startswith("[info] Stream mapping:")
                self._parse_header_line(line)
                if self._is_decoding:
                    yield from map(self._parse_error, deferred_lines)
                continue
            if not self._is_decoding and CORRUPT_PACKET_PATTERN.search(line):
                deferred_lines.append(line)
                continue
            self._parse_decoder_setup_line(line)
            frame_match = FRAME_PATTERN.search(line) if self._is_decoding else None
            if frame_match:
                pts, pixel_format, width, height, scan_type, keyframe_flag = frame_match.groups()
                time = None if pts == "NOPTS" else int(pts) / 1e6
                yield FrameInfo(time, pixel_format, int(width), int(height), scan_type != "P", keyframe_flag == "1")
            if self._is_error(line):  # FFmpeg's threads may log a frame and an error on the same line
                yield self._parse_error(line)

    def _parse_error(self, line: str) -> LogError:
        packet_match = CORRUPT_PACKET_PATTERN.search(line) if self.container == "mpegts" else None
        packet_time = None
        if packet_match and packet_match.group(1) != "NOPTS":
            packet_time = int(packet_match.group(1)) / MPEG_TS_TICKS_PER_SECOND - self.start_time
            self._has_timed_error = True
        may_lack_keyframe = not self._is_decoding or self._is_seeking or self.container in STREAMING_CONTAINERS
        return LogError(strip_log_prefix(line), may_lack_keyframe and not TRUNCATION_PATTERN.search(line), packet_time)

    def _is_error(self, line: str) -> bool:
        if self._has_timed_error and "corrupt input packet" in line:  # repeats "Packet corrupt", without its time
            return False
        if UNTERMINATED_JPEG_PATTERN.search(line):
            # Some cameras write every frame like this. Then the first frame, which FFmpeg probes, shows it too.
            self._allows_unterminated_jpegs |= not self._is_decoding
            return not self._allows_unterminated_jpegs
        return bool(ERROR_PATTERN.search(line)) and not BENIGN_ERROR_PATTERN.search(line)

    def _parse_header_line(self, line: str) -> None:
        container_match = CONTAINER_PATTERN.match(line)
        if container_match:
            self.container = container_match.group(1)
        duration_match = DURATION_PATTERN.match(line)
        if duration_match:
            hours, minutes, seconds, start_time = duration_match.groups()
            self.duration = 3600 * float(hours) + 60 * float(minutes) + float(seconds)
            self.start_time = float(start_time or 0)
        stream_match = VIDEO_STREAM_PATTERN.match(line)
        if stream_match and "attached pic" not in line:
            size_match, rate_match = FRAME_SIZE_PATTERN.search(line), FRAME_RATE_PATTERN.search(line)
            pixel_count = int(size_match.group(1)) * int(size_match.group(2)) if size_match else 0
            frame_rate = float(rate_match.group(1) if rate_match else 0) or DEFAULT_FRAME_RATE
            self.video_streams[int(stream_match.group(1))] = VideoStreamInfo(pixel_count, frame_rate)

    def _parse_decoder_setup_line(self, line: str) -> None:
        mapping_match = STREAM_MAPPING_PATTERN.match(line) if self.stream_index is None else None
        if mapping_match:
            self.stream_index = int(mapping_match.group(1))
            if self.stream_index in self.video_streams:
                self.frame_rate = self.video_streams[self.stream_index].frame_rate
        # The header of a raw stream may show the demuxer's default rate, and not the one that the codec declares.
        rate_match = FILTER_RATE_PATTERN.search(line) if self.is_raw_stream else None
        if rate_match:
            self.frame_rate = int(rate_match.group(1)) / int(rate_match.group(2))
