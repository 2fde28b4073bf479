"""Frame validation and pixel format conversion."""

import cv2
import numpy as np

from ..errors import InputError

MAX_FRAME_SIDE = 8192  # pixels
MIN_INTENSITY_RANGE = 16  # 16-bit levels; limits the gain that is applied to a flat image


def validate_frame(frame: object) -> np.ndarray:
    """Return `frame` as an array that OpenCV reads without copying: (height, width), or with 3 or 4 channels.

    Raises:
        InputError: The type, dtype or shape is not supported.
    """
    if not isinstance(frame, np.ndarray):
        raise InputError(f"frame must be a numpy array, not {type(frame).__name__}")
    if frame.dtype != np.uint8 and frame.dtype != np.uint16:
        raise InputError(f"frame must have dtype uint8 or uint16, not {frame.dtype}")
    shape = frame.shape
    if not frame.size or not (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))):
        raise InputError(f"frame must be height x width, with 1, 3 or 4 channels, not of shape {shape}")
    if shape[0] > MAX_FRAME_SIDE or shape[1] > MAX_FRAME_SIDE:
        raise InputError(f"frame size {shape[1]}x{shape[0]} is too large: the limit is {MAX_FRAME_SIDE} pixels a side")
    if frame.strides[0] < 0 or not frame[0].flags.c_contiguous:  # OpenCV would copy it for every crop
        frame = np.ascontiguousarray(frame)
    return frame[..., 0] if shape[2:] == (1,) else frame


def to_bgr(image: np.ndarray) -> np.ndarray:
    """Convert a grayscale or BGRx image to BGR with the same dtype. A BGR image is returned without a copy."""
    if image.ndim == 2:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    return image if image.shape[2] == 3 else cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)


def to_display_bgr(image: np.ndarray) -> np.ndarray:
    """Convert to 8-bit BGR, stretching the contrast of a 16-bit image. An 8-bit BGR image is not copied."""
    if image.dtype != np.uint8:
        stride = max(1, min(image.shape[:2]) // 100)
        low, high = np.percentile(image[::stride, ::stride], (0.1, 99.9))
        gain = 235 / max(float(high - low), MIN_INTENSITY_RANGE)
        image = cv2.addWeighted(image, gain, image, 0, 10 - float(low) * gain, dtype=cv2.CV_8U)
    return to_bgr(image)
