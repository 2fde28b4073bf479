"""Options that apply to a group of clips or data sets, which is selected by a prefix of their names."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lotrack.errors import InputError


def find_prefix(name: str, prefixes: Iterable[str]) -> str | None:
    """Return the longest of `prefixes` that `name` starts with."""
    return max(filter(name.startswith, prefixes), key=len, default=None)


def get_group_value[Value](name: str, values: Mapping[str, Value], default: Value) -> Value:
    prefix = find_prefix(name, values)
    return default if prefix is None else values[prefix]


def apply_shares(weights: np.ndarray, names: Sequence[str], shares: Mapping[str, float]) -> np.ndarray:
    """Return `weights`, scaled so that each group's sum is its share. A name in no group gets 0."""
    prefixes = np.array([find_prefix(name, shares) for name in names], object)
    scaled_weights = np.zeros(len(weights))
    for prefix, share in shares.items():
        is_member = prefixes == prefix
        if not weights[is_member].any():
            raise InputError(f"the share of {prefix!r} applies to no usable track")
        scaled_weights[is_member] = weights[is_member] * (share / weights[is_member].sum())
    if not scaled_weights.any():
        raise InputError("at least one share must be positive")
    return scaled_weights
