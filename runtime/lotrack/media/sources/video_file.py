"""A video file as a source."""

import os
import re
import subprocess
from typing import Iterator, Optional, Sequence, Tuple

from ...console import print_message
from ...errors import InputError
from .. import ffmpeg
from .base import FULL_RANGE, TIME_TOLERANCE, UNSUPPORTED_FRAME_RATE_MESSAGE, Source, TimedImage, TimeRange
from .decoder import DecodeError, FfmpegDecoder

INDEXED_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")  # in other files a seek may overshoot its target
TEXT_SUFFIXES = (".txt", ".nfo", ".asc")  # FFmpeg would render these as video of a terminal
CONTAINERS_WITH_DURATION = ("avi", "flv", "matroska", "mov", "asf")
DESCRIPTOR_PATH_PATTERN = re.compile(r"/dev/stdin|/(?:dev|proc/self)/fd/(\d+)")
ERROR_PROPAGATION_TIME = 2.0  # seconds after which a decode error no longer affects frames
DURATION_TOLERANCE = 0.5  # seconds
FFMPEG_DEFAULT_FRAME_RATE = 25  # for a raw stream that declares none


def resolve_input(path: str) -> Tuple[str, int]:
    """Return FFmpeg's input URL for `path`, and its `stdin` argument.

    A path such as /dev/stdin names a descriptor of this process, so FFmpeg gets that descriptor as its standard input.
    """
    match = DESCRIPTOR_PATH_PATTERN.fullmatch(path)
    if not match:
        return "file:" + path, subprocess.DEVNULL
    descriptor = int(match.group(1) or 0)
    if os.isatty(descriptor):
        raise InputError(f"{path}: is a terminal; pipe a video into it, or give a file name")
    return "file:/dev/stdin" if os.path.isfile(path) else "pipe:0", descriptor  # only `file:` can seek


def read_packet_end_times(path: str, selection_options: Sequence[str]) -> Iterator[float]:
    """Yield the end time, in seconds, of each packet that FFmpeg's output options select. Nothing is decoded."""
    url, stdin = resolve_input(path)
    output_options = [*selection_options, "-c", "copy", "-f", "framecrc", "pipe:1"]
    time_bases = {}
    with ffmpeg.start_process(["-i", url], output_options, "quiet", stdin=stdin, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            fields = re.findall(rb"-?\d+", line)
            if line.startswith(b"#tb"):
                stream_index, numerator, denominator = map(int, fields[:3])
                time_bases[stream_index] = numerator / denominator
            elif not line.startswith(b"#"):
                stream_index, dts, pts, duration = map(int, fields[:4])
                yield (max(dts, pts) + duration) * time_bases[stream_index]


def measure_stored_duration(path: str) -> float:
    """Return the end time, in seconds, of the last video, audio or subtitle packet."""
    return max(read_packet_end_times(path, ["-map", "0:v", "-map", "0:a?", "-map", "0:s?"]), default=0.0)


def has_multiple_frames(path: str, stream_index: int) -> bool:
    return len(list(read_packet_end_times(path, ["-map", f"0:{stream_index}", "-frames:v", "2"]))) > 1


class VideoFileSource(Source):
    """The frames of a file within `time_range`. A damaged file yields all decodable frames, then raises.

    `frame_rate` overrides the rate of a raw stream. It is an error for a file that has timestamps.
    """

    def __init__(self, path: str, time_range: TimeRange = FULL_RANGE, frame_rate: Optional[float] = None) -> None:
        if path.lower().endswith(TEXT_SUFFIXES):
            raise InputError(f"{path}: is text, not video")
        self.name, self.paths = path, [path]
        self._path = os.path.abspath(path)
        self._time_range = time_range
        self._frame_rate_override = frame_rate
        # Seek at least a second early, so that the rounding of timestamps cannot skip the first frame.
        self._seek_time = max(int(time_range.start) - 1, 0) if path.lower().endswith(INDEXED_SUFFIXES) else 0
        self._decoder = self._start_decoder()

    def read_frames(self) -> Iterator[TimedImage]:
        try:
            yield from self._read_time_range()
        except InputError as error:
            if self._decoder.log.container == "mov" and not os.path.isfile(self._path):
                raise InputError(f"{error}; an MP4 or MOV file on a pipe must have its index first") from error
            raise

    def close(self) -> None:
        self._decoder.close()

    def _read_time_range(self) -> Iterator[TimedImage]:
        start, end = self._time_range
        has_frames, time = False, float(self._seek_time)
        for index, (image, decoder_time) in enumerate(self._decode_frames()):
            if index == 0:
                self.frame_rate = self._select_frame_rate()
            # The timestamps that FFmpeg 4.2 generates for a raw stream are uneven, and may start below 0.
            time = index / self.frame_rate if self._decoder.log.is_raw_stream else decoder_time + self._seek_time
            if time >= end - TIME_TOLERANCE:
                break
            if time < start - TIME_TOLERANCE:
                continue
            if not has_frames:
                has_frames = True
                duration = self._decoder.log.duration
                self.frame_count = round((min(duration, end) - time) * self.frame_rate) if duration else None
            yield image, time
        else:
            self._detect_truncation(time)
        self._raise_first_decode_error(time)
        if not has_frames and self._time_range != FULL_RANGE:
            duration = self._decoder.log.duration
            duration_note = f" (its duration is {duration:g} s)" if duration else ""
            raise InputError(f"{self.name}: no frames between --start and --end{duration_note}")

    def _raise_first_decode_error(self, last_frame_time: float) -> None:
        """Raise the earliest error that affects the time range, if there is one."""
        start, end = self._time_range
        time_scale = self._decoder.frame_rate / self.frame_rate  # 1 unless the frame rate is overridden
        for error in sorted(self._decoder.decode_errors, key=lambda error: error.time):
            time = min(error.time * time_scale + self._seek_time, last_frame_time)
            if min(start - ERROR_PROPAGATION_TIME, last_frame_time) <= time < end - TIME_TOLERANCE:
                raise InputError(f"{self.name}: damaged or truncated after {time:.1f} s: {error.message}")

    def _start_decoder(self, filters: Sequence[str] = (), stream_index: Optional[int] = None) -> FfmpegDecoder:
        url, stdin = resolve_input(self._path)
        seek_options = ["-ss", str(self._seek_time)] if self._seek_time else []
        return FfmpegDecoder(self.name, [*seek_options, "-i", url], filters, stdin, stream_index)

    def _select_frame_rate(self) -> float:
        """Call it after the first frame, when the file's format is known."""
        decoder = self._decoder
        if self._frame_rate_override and not decoder.log.is_raw_stream:
            raise InputError(f"{self.name}: {UNSUPPORTED_FRAME_RATE_MESSAGE}")
        if self._frame_rate_override:
            return self._frame_rate_override
        # FFmpeg does not distinguish its default from a declared rate of the same value.
        if decoder.log.is_raw_stream and decoder.frame_rate == FFMPEG_DEFAULT_FRAME_RATE:
            print_message(f"{self.name}: has no timestamps; assuming {decoder.frame_rate:g} fps (see --fps)")
        return decoder.frame_rate

    def _detect_truncation(self, last_frame_time: float) -> None:
        """Record an error if the file is shorter than it declares, which is the only symptom of some damage."""
        decoder, log = self._decoder, self._decoder.log
        if log.container not in CONTAINERS_WITH_DURATION or not os.path.isfile(self._path):
            return
        min_end_time = (log.duration or 0) - log.start_time - DURATION_TOLERANCE - 1 / decoder.frame_rate
        # An intact file's last frame is also early if the audio is longer, or if that frame has a long duration.
        if last_frame_time < min_end_time and measure_stored_duration(self._path) < min_end_time:
            message = f"its declared duration is {log.duration:g} s"
            decoder.decode_errors.append(DecodeError(last_frame_time - self._seek_time, message))

    def _decode_frames(self) -> Iterator[TimedImage]:
        """Yield all frames. A regular file's decoder restarts if the first frame shows that it needs other options."""
        frames = self._decoder.read_frames()
        first_frame = next(frames, None)
        if os.path.isfile(self._path):
            stream_index = self._find_replacement_stream()
            if stream_index is not None:
                frames = self._restart_decoder([], stream_index)
                first_frame = next(frames, None)
            # The deinterlacer is not always on, because it loses a frame wherever the format changes.
            if self._decoder.is_interlaced:
                frames = self._restart_decoder(["yadif=deint=interlaced"], stream_index)
                first_frame = next(frames, None)
        if first_frame:
            yield first_frame
            yield from frames

    def _restart_decoder(self, filters: Sequence[str], stream_index: Optional[int]) -> Iterator[TimedImage]:
        self._decoder.close()
        self._decoder = self._start_decoder(filters, stream_index)
        return self._decoder.read_frames()

    def _find_replacement_stream(self) -> Optional[int]:
        """If FFmpeg selected a single-frame stream, such as a thumbnail, return the largest stream with more frames."""
        streams, selected_index = self._decoder.log.video_streams, self._decoder.log.stream_index
        other_indices = sorted(streams.keys() - {selected_index}, key=lambda index: -streams[index].pixel_count)
        if selected_index is None or not other_indices or has_multiple_frames(self._path, selected_index):
            return None
        return next((index for index in other_indices if has_multiple_frames(self._path, index)), None)
