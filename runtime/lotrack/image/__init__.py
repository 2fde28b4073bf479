"""Frame validation, pixel formats and cropping."""

from .frame import MAX_FRAME_SIDE, to_bgr, to_display_bgr, validate_frame

__all__ = ["MAX_FRAME_SIDE", "to_bgr", "to_display_bgr", "validate_frame"]
