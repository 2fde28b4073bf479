"""A USB camera as a source."""

import os
from time import monotonic
from typing import Iterator

import cv2

from ...errors import InputError, LoTrackError
from .base import Source, TimedImage


class UsbCameraSource(Source):
    """Frames are timestamped on arrival. It needs no timeout of its own, since OpenCV's reads have one."""

    is_live = True

    def __init__(self, device_index: int) -> None:
        self.name = f"camera {device_index}"
        self._device_index = device_index
        self._is_closed = False

    def read_frames(self) -> Iterator[TimedImage]:
        is_linux = os.path.isdir("/sys/class")
        device_path = f"/dev/video{self._device_index}"
        if is_linux and not os.access(device_path, os.R_OK | os.W_OK):
            raise InputError(f"{self.name}: {device_path} does not exist, or this user is not in its group")
        capture = cv2.VideoCapture(self._device_index, cv2.CAP_V4L2 if is_linux else cv2.CAP_ANY)
        try:
            self.frame_rate = max(capture.get(cv2.CAP_PROP_FPS), 0) or self.frame_rate
            while not self._is_closed:
                success, image = capture.read()
                if not success:
                    raise LoTrackError(f"{self.name}: cannot read a frame; it may be unplugged or in use")
                yield image, monotonic()
        finally:
            capture.release()

    def close(self) -> None:
        self._is_closed = True
