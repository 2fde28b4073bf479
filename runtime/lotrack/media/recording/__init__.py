"""`--record`: unannotated MPEG-TS video and JSON Lines rows, in segments."""

from .recorder import Recorder
from .storage import StorageUsage

__all__ = ["Recorder", "StorageUsage"]
