"""Comparison of a graph's outputs with reference outputs."""

from typing import Callable, Iterable, Optional, Tuple

import numpy as np

from ..manifest import GraphSpec
from .base import Tensors

TOLERANCE = 0.02  # relative error; allows for GPUs that also accumulate in FP16, as the Nano's does


def compute_relative_error(pairs: Iterable[Tuple[np.ndarray, np.ndarray]], min_scale: float = 1e-6) -> float:
    """Return the largest `max|actual - expected| / max|expected|` of the `(actual, expected)` pairs.

    The denominator is at least `min_scale`. The result is NaN if any element is NaN.
    """
    errors = [np.abs(actual - expected).max() / np.abs(expected).max(initial=min_scale) for actual, expected in pairs]
    return float(np.max(errors))


def compute_reference_error(graph: GraphSpec, run_graph: Callable[[Tensors], Tensors]) -> float:
    """Return the relative error of `run_graph` on the example in the graph's reference file."""
    with np.load(str(graph.reference_path)) as reference:
        outputs = run_graph({name: reference[name] for name in graph.inputs})
        return compute_relative_error((outputs[name], reference[name]) for name in graph.outputs)


def check_tolerance(relative_error: float) -> Optional[str]:
    """Return an error message if `relative_error` exceeds `TOLERANCE` or is NaN, and None otherwise."""
    if relative_error <= TOLERANCE:
        return None
    return f"relative error {relative_error:.2g} against the reference outputs exceeds the tolerance {TOLERANCE}"
