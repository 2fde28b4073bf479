"""The trainable networks, by architecture name."""

from .base import TrackerNetwork
from .bobby import Bobby
from .lightocean import LightOcean
from .lightocean_edge import LightOceanEdge
from .lightocean_large import LightOceanLarge

__all__ = ["ARCHITECTURES", "Bobby", "LightOcean", "LightOceanEdge", "LightOceanLarge", "TrackerNetwork"]

ARCHITECTURES: dict[str, type[TrackerNetwork]] = {
    "lightocean-edge": LightOceanEdge,
    "lightocean-large": LightOceanLarge,
    "lightocean": LightOcean,
    "bobby": Bobby,
}
