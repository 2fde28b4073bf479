"""Stress tests on edited sequences. Each protocol is a `lo-bench` subcommand."""

from .base import Protocol, measure_protocols
from .gone import GoneProtocol
from .robustness import PERTURBATION_PROTOCOLS, UNPERTURBED_PROTOCOL
from .vanish import VanishProtocol

__all__ = [
    "PERTURBATION_PROTOCOLS",
    "UNPERTURBED_PROTOCOL",
    "GoneProtocol",
    "Protocol",
    "VanishProtocol",
    "measure_protocols",
]
