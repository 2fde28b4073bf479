"""Matchers: one per network architecture, selected by a manifest's `architecture`."""

from typing import Dict, Type

from ..errors import InputError
from ..manifest import ModelManifest
from .base import Candidate, Matcher, MatcherConfig, Response
from .bobby import BobbyMatcher
from .lightocean import LightOceanMatcher
from .lightocean_edge import LightOceanEdgeMatcher

__all__ = ["MATCHERS", "Candidate", "Matcher", "MatcherConfig", "Response", "get_matcher_class"]

MATCHERS: Dict[str, Type[Matcher]] = {
    "lightocean-edge": LightOceanEdgeMatcher,
    "lightocean-large": LightOceanEdgeMatcher,
    "lightocean": LightOceanMatcher,
    "bobby": BobbyMatcher,
}


def get_matcher_class(manifest: ModelManifest) -> Type[Matcher]:
    if manifest.architecture not in MATCHERS:
        raise InputError(
            f"{manifest.path}: unknown architecture {manifest.architecture!r}; expected one of: {', '.join(MATCHERS)}"
        )
    return MATCHERS[manifest.architecture]
