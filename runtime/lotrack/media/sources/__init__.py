"""Frame sources. `open_source` imports only the module that it needs, which shortens startup."""

import os
import re
from typing import Optional

from ...errors import InputError
from ..base import DEFAULT_FRAME_RATE
from .base import FULL_RANGE, UNSUPPORTED_FRAME_RATE_MESSAGE, Source, TimeRange
from .reader import FrameReader
from .reconnect import ReconnectingSource

__all__ = ["FrameReader", "Source", "TimeRange", "open_source"]

USB_CAMERA_PATTERN = re.compile(r"(?:/dev/video)?(\d{1,3})")
CSI_CAMERA_PATTERN = re.compile(r"csi://(\d)")
# An element name followed by `!` or by properties and `!`. A file name such as "hello!.mp4" does not match.
PIPELINE_PATTERN = re.compile(r"\s*\w+(\s*!\s|\s+[\w-]+=.*!|\s*!\w+[^.]*$)", re.DOTALL)


def open_source(
    location: str,
    time_range: TimeRange = FULL_RANGE,
    frame_rate: Optional[float] = None,
    reconnect_timeout: float = 0.0,
) -> Source:
    """Open a source, which the caller must close. A file starts decoding at once; a live source connects when read.

    Args:
        location: A path, `-` for stdin, a USB camera's index, a csi://, rtsp:// or udp:// URL, or a GStreamer pipeline.
        time_range: The frames to read from a file or an image directory.
        frame_rate: Frames per second of an image directory, or of a raw H.264, H.265 or MJPEG stream.
        reconnect_timeout: Seconds without a frame after which a failed live source is no longer reconnected.
    """
    if location == "-":
        location = "/dev/stdin"
    if os.path.isdir(location):
        from .image_directory import ImageDirectorySource

        return ImageDirectorySource(location, time_range, frame_rate or DEFAULT_FRAME_RATE)
    usb_match = USB_CAMERA_PATTERN.fullmatch(location)
    if os.path.isfile(location) or (os.path.exists(location) and not usb_match):
        from .video_file import VideoFileSource

        return VideoFileSource(location, time_range, frame_rate)
    if usb_match:
        source = _open_usb_camera(int(usb_match.group(1)), reconnect_timeout)
    elif re.match(r"\w+://", location):
        source = _open_url(location, reconnect_timeout)
    elif PIPELINE_PATTERN.match(location):
        source = _open_pipeline(location, reconnect_timeout)
    else:
        raise InputError(f"{location}: no such file or directory")
    if frame_rate:
        raise InputError(f"{source.name}: {UNSUPPORTED_FRAME_RATE_MESSAGE}")
    if time_range != FULL_RANGE:
        raise InputError("--start and --end apply only to video files and image directories")
    return source


def _open_usb_camera(device_index: int, reconnect_timeout: float) -> Source:
    from .usb import UsbCameraSource

    return ReconnectingSource(f"camera {device_index}", lambda: UsbCameraSource(device_index), reconnect_timeout)


def _open_url(url: str, reconnect_timeout: float) -> Source:
    from ..gstreamer import make_csi_pipeline
    from .gstreamer import GstreamerSource
    from .network import NetworkSource

    csi_match = CSI_CAMERA_PATTERN.fullmatch(url)
    if csi_match:
        pipeline = make_csi_pipeline(int(csi_match.group(1)))
        return ReconnectingSource(url, lambda: GstreamerSource(url, pipeline), reconnect_timeout)
    if not url.lower().startswith(("rtsp://", "udp://")):
        raise InputError(f"{url}: a URL must be csi://NUMBER, or start with rtsp:// or udp://")
    network_source = NetworkSource(url)  # reused, so that it keeps its choice of decoder
    return ReconnectingSource(url, lambda: network_source, reconnect_timeout)


def _open_pipeline(pipeline: str, reconnect_timeout: float) -> Source:
    from ..gstreamer import split_pipeline
    from .gstreamer import GstreamerSource

    name = "the pipeline"
    source = ReconnectingSource(name, lambda: GstreamerSource(name, pipeline), reconnect_timeout)
    # Any property value may be an input file, which outputs must not overwrite.
    properties = [argument for argument in split_pipeline(pipeline) if "=" in argument]
    source.paths = [re.sub(r"^[\w-]+=(file://)?", "", assignment) for assignment in properties]
    return source
