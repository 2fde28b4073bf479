"""Streams annotated video to a ground station as RTP H.264."""

import threading
from contextlib import suppress
from time import monotonic
from typing import Any, Dict, Optional, Tuple, Union

import cv2
import numpy as np

from ...console import print_message, start_thread
from ...errors import InputError, LoTrackError
from ...result import Box
from .. import gstreamer
from ..base import Frame, Results, SourceInfo
from ..url import format_url_host, parse_stream_url
from .annotate import annotate_frame
from .base import Output
from .encoder import FfmpegEncoder
from .hardware_encoder import HardwareEncoder

Encoder = Union[FfmpegEncoder, HardwareEncoder]

MAX_STREAM_SIDE = 1280  # pixels
PACKET_SIZE = 1200  # bytes; leaves room in the MTU for a tunnel's headers
RETRY_INTERVAL = 1.0  # seconds
CLOSE_TIMEOUT = 2.0  # seconds
STABLE_FRAME_COUNT = 60  # an encoder that has accepted this many frames is considered to work

# Each keyframe repeats the parameter sets, so that a receiver can join at any time.
SOFTWARE_ENCODER_OPTIONS = (
    "-c:v libx264 -preset ultrafast -tune zerolatency -threads 1 "
    "-b:v {bitrate} -maxrate {bitrate} -bufsize {buffer_size} "
    "-x264-params fps={frame_rate}:keyint={keyframe_interval}:repeat-headers=1 "
    "-f rtp -payload_type 96 -rtpflags skip_rtcp udp://{host}:{port}?pkt_size={packet_size}"
)


def compute_stream_size(width: int, height: int) -> Tuple[int, int]:
    """Return the stream's (width, height). The width is a multiple of 8, because GStreamer pads other rows."""
    scale = min(MAX_STREAM_SIDE / max(width, height), 1)
    return 8 * max(round(width * scale / 8), 2), 2 * max(round(height * scale / 2), 8)


def render_stream_image(frame: Frame, results: Results, size: Tuple[int, int]) -> np.ndarray:
    """Resize a frame and its boxes to `size`, as (width, height), and annotate it."""
    box_scales = np.tile(np.divide(size, frame.image.shape[1::-1]), 2)
    image = frame.image if (box_scales == 1).all() else cv2.resize(frame.image, size)
    scaled_results = {
        target_id: result._replace(box=Box(*(box_scales * result.box).tolist()))
        for target_id, result in results.items()
    }
    return annotate_frame(image, scaled_results)


def resolve_destination(text: str) -> Tuple[str, int]:
    """Return the IP address and port of udp://HOST:PORT."""
    url = None
    with suppress(InputError):
        url = parse_stream_url(text.strip())
    if not (url and url.scheme == "udp" and url.host and url.port) or url.path.strip("/"):
        raise InputError(f"--stream: expected udp://HOST:PORT, got {text!r}")
    return url.resolve_host(), url.port


class RtpWriter(Output):
    """Encodes the newest frame on a background thread. A slow encoder drops frames, and never blocks `write`.

    Attributes:
        bitrate: Bits per second.
        is_enabled: Frames are discarded while it is False. Any thread may set it.
        frame_size: The stream's (width, height); None until the first frame.
    """

    def __init__(self, url: str, bitrate: int, source: SourceInfo) -> None:
        self._name = url
        self._host, self.port = resolve_destination(url)
        self.bitrate = bitrate
        self.is_enabled = True
        self.frame_size: Optional[Tuple[int, int]] = None
        self._source = source
        self._uses_hardware = gstreamer.has_hardware_codecs()
        self._encoder: Optional[Encoder] = None
        self._sent_count = 0  # since the encoder started
        self._submitted_count = 0
        self._total_sent_count = 0
        self._retry_time = 0.0  # on the monotonic clock
        self._is_failing = False
        self._pending: Optional[Tuple[Frame, Results]] = None
        self._condition = threading.Condition()
        self._is_closed = False
        self._thread = start_thread(self._send_pending_frames, "stream")

    def write(self, frame: Frame, results: Results) -> None:
        if self.is_enabled:
            with self._condition:
                self._pending = frame, results
                self._submitted_count += 1
                self._condition.notify()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join(CLOSE_TIMEOUT)
        dropped_count = self._submitted_count - self._total_sent_count
        if dropped_count and self._source.is_live:
            print_message(f"{self._name}: {dropped_count} frames dropped")

    def _send_pending_frames(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending or self._is_closed)
                pending, self._pending = self._pending, None
            if not pending:
                break
            try:
                if monotonic() >= self._retry_time:
                    self._send_frame(*pending)
            except (LoTrackError, OSError) as error:
                self._handle_encoder_error(error)
        self._close_encoder()

    def _send_frame(self, frame: Frame, results: Results) -> None:
        self.frame_size = self.frame_size or compute_stream_size(*frame.image.shape[1::-1])
        self._encoder = self._encoder or self._open_encoder(*self.frame_size)
        self._encoder.write(render_stream_image(frame, results, self.frame_size), frame.time)
        self._sent_count += 1
        self._total_sent_count += 1
        if self._is_failing and self._sent_count == STABLE_FRAME_COUNT:
            print_message(f"{self._name}: streaming again")
            self._is_failing = False

    def _open_encoder(self, width: int, height: int) -> Encoder:
        frame_rate = self._source.frame_rate
        parameters: Dict[str, Any] = {
            "bitrate": self.bitrate,
            "keyframe_interval": max(round(frame_rate), 1),
            "port": self.port,
            "packet_size": PACKET_SIZE,
        }
        if self._uses_hardware:
            return HardwareEncoder(self._name, width=width, height=height, host=self._host, **parameters)
        options = SOFTWARE_ENCODER_OPTIONS.format(
            frame_rate=frame_rate, buffer_size=self.bitrate // 4, host=format_url_host(self._host), **parameters
        )
        return FfmpegEncoder(self._name, options.split(), low_latency=True)

    def _handle_encoder_error(self, error: Exception) -> None:
        """Schedule a new encoder. FFmpeg exits when the network is down, and an Orin Nano has no hardware encoder."""
        self._close_encoder()
        if self._uses_hardware and self._sent_count < STABLE_FRAME_COUNT:
            print_message(f"{error}; retrying without the hardware encoder")
            self._uses_hardware = False
        else:
            if not self._is_failing:
                print_message(f"{error}; restarting the encoder")
            self._retry_time, self._is_failing = monotonic() + RETRY_INTERVAL, True
        self._sent_count = 0

    def _close_encoder(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            with suppress(LoTrackError):
                encoder.close()
