"""Encodes the frames of a source that cannot be copied, as H.264 in MPEG-TS."""

import os
from contextlib import suppress
from typing import Callable, Union

import cv2
import numpy as np

from ...console import print_message
from ...errors import LoTrackError
from ...image import to_display_bgr
from .. import gstreamer
from ..base import Frame, SourceInfo
from ..outputs.encoder import FfmpegEncoder
from ..outputs.hardware_encoder import TRANSPORT_STREAM_SINK_ELEMENTS, HardwareEncoder

SOFTWARE_ENCODER_OPTIONS = (
    "-c:v libx264 -preset ultrafast -tune zerolatency -crf 20 -x264-params fps={frame_rate}:keyint={keyframe_interval} "
    "-muxdelay 0 -f mpegts pipe:{descriptor}"
)
HARDWARE_BITS_PER_PIXEL = 0.3  # 8.3 Mbit/s for 1280x720 at 30 fps
STABLE_FRAME_COUNT = 60  # a hardware encoder that has accepted this many frames is considered to work


class RecordingEncoder:
    """Starts an encoder process when needed. `open_pipe` returns a new descriptor for each process to write to."""

    def __init__(self, name: str, source: SourceInfo, open_pipe: Callable[[], int]) -> None:
        self._name = name
        self._source = source
        self._open_pipe = open_pipe
        self._uses_hardware = gstreamer.has_hardware_codecs()
        self._encoder: Union[FfmpegEncoder, HardwareEncoder, None] = None
        self._frame_count = 0  # since the process started

    def encode_frame(self, frame: Frame) -> None:
        """Raises LoTrackError or OSError if the encoder fails. The next call starts a new one."""
        image = to_display_bgr(frame.image)
        height, width = image.shape[:2]
        # Padding, unlike scaling, keeps the rows' coordinates valid. GStreamer needs a width that is a multiple of 8.
        padding = -height % 2, -width % (8 if self._uses_hardware else 2)
        if any(padding):
            image = cv2.copyMakeBorder(image, 0, padding[0], 0, padding[1], cv2.BORDER_REPLICATE)
        try:
            self._encoder = self._encoder or self._start_process(image)
            self._encoder.write(image, frame.time)
            self._frame_count += 1
        except (LoTrackError, OSError) as error:
            has_no_hardware = self._uses_hardware and self._frame_count < STABLE_FRAME_COUNT  # as on an Orin Nano
            self.stop_process()
            if not has_no_hardware:
                raise
            print_message(f"{error}; retrying without the hardware encoder")
            self._uses_hardware = False
            self.encode_frame(frame)

    def stop_process(self) -> None:
        encoder, self._encoder, self._frame_count = self._encoder, None, 0
        if encoder:
            with suppress(LoTrackError):
                encoder.close()

    def _start_process(self, image: np.ndarray) -> Union[FfmpegEncoder, HardwareEncoder]:
        frame_rate = self._source.frame_rate
        keyframe_interval = max(round(frame_rate), 1)
        height, width = image.shape[:2]
        descriptor = self._open_pipe()
        try:
            if self._uses_hardware:
                return HardwareEncoder(
                    self._name,
                    TRANSPORT_STREAM_SINK_ELEMENTS,
                    descriptor,
                    width=width,
                    height=height,
                    keyframe_interval=keyframe_interval,
                    bitrate=round(HARDWARE_BITS_PER_PIXEL * width * height * frame_rate),
                )
            options = SOFTWARE_ENCODER_OPTIONS.format(
                frame_rate=frame_rate, keyframe_interval=keyframe_interval, descriptor=descriptor
            )
            return FfmpegEncoder(self._name, options.split(), low_latency=True, pass_fds=[descriptor])
        finally:
            os.close(descriptor)
