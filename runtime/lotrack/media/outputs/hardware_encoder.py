"""Encodes H.264 with a Jetson's hardware encoder, which is accessible only through GStreamer."""

from typing import Optional

import cv2
import numpy as np

from ...errors import LoTrackError
from ..gstreamer import GstLaunchProcess
from ..process import create_frame_sockets

WRITE_TIMEOUT = 5.0  # seconds per frame

# Frames are timestamped on arrival, since timestamps from a frame counter would lag after each dropped frame.
SOURCE_ELEMENTS = (
    "fdsrc fd={descriptor} blocksize=1048576 do-timestamp=true ! "
    "rawvideoparse format=i420 width={width} height={height} framerate={keyframe_interval}/1"
)
ENCODER_ELEMENTS = (
    "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc maxperf-enable=true insert-sps-pps=true "
    "bitrate={bitrate} iframeinterval={keyframe_interval} idrinterval={keyframe_interval}"
)
SINK_ELEMENTS = (
    "rtph264pay pt=96 config-interval=-1 mtu={packet_size} ! udpsink host={host} port={port} sync=false async=false"
)
TRANSPORT_STREAM_SINK_ELEMENTS = "h264parse config-interval=-1 ! mpegtsmux ! fdsink fd={output_descriptor} sync=false"


class HardwareEncoder:
    """Has the interface of `FfmpegEncoder`.

    `parameters` fill the placeholders of the pipeline. `keyframe_interval` is the number of frames in one second.
    The default sink sends RTP. Another may write to `output_descriptor`, which the process inherits.
    """

    def __init__(
        self,
        name: str,
        sink_elements: str = SINK_ELEMENTS,
        output_descriptor: Optional[int] = None,
        **parameters: object,
    ) -> None:
        self._name = name
        child_socket, self._frame_socket = create_frame_sockets()
        with child_socket:
            template = f"{SOURCE_ELEMENTS} ! {ENCODER_ELEMENTS} ! {sink_elements}"
            pipeline = template.format(
                descriptor=child_socket.fileno(), output_descriptor=output_descriptor, **parameters
            )
            pass_fds = [] if output_descriptor is None else [output_descriptor]
            self._process = GstLaunchProcess(pipeline.split(), child_socket, pass_fds=pass_fds)
        self._frame_socket.settimeout(WRITE_TIMEOUT)

    def write(self, image: np.ndarray, time: float) -> None:
        try:
            self._frame_socket.sendall(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420).data.cast("B"))
        except OSError as error:
            raise LoTrackError(f"{self._name}: {self._process.wait_for_error() or 'the encoder stopped'}") from error

    def close(self) -> None:
        self._frame_socket.close()
        self._process.close()
