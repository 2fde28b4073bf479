"""`lo-track` as a tracking camera in the MAVLink camera protocol. Requires pymavlink."""

from .component import CameraComponent

__all__ = ["CameraComponent"]
