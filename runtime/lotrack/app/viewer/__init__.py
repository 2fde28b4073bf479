"""The browser viewer, in which a user selects, corrects and watches targets."""

from .server import ViewerServer

__all__ = ["ViewerServer"]
