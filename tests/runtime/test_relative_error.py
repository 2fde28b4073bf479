"""The relative error that the backends and the exporter validate graphs with."""

import numpy as np
import pytest

from lotrack.backends.validation import TOLERANCE, check_tolerance, compute_relative_error


def test_each_pair_is_scaled_by_its_own_maximum():
    pairs = [(np.array([1.0, -101]), np.array([0.0, -100])), (np.array([0.6]), np.array([0.5]))]
    assert compute_relative_error(pairs) == pytest.approx(0.2)
    assert compute_relative_error(pairs, min_scale=1.0) == pytest.approx(0.1)


def test_all_zero_outputs_have_zero_error():
    assert compute_relative_error([(np.zeros(3), np.zeros(3))]) == 0


@pytest.mark.parametrize("nan_index", [0, 1])
def test_nan_in_any_pair_is_out_of_tolerance(nan_index):
    pairs = [(np.array([np.nan if index == nan_index else 1.0]), np.ones(1)) for index in range(2)]
    assert "relative error nan" in check_tolerance(compute_relative_error(pairs))


def test_tolerance_is_inclusive():
    assert check_tolerance(TOLERANCE) is None
    assert check_tolerance(1.01 * TOLERANCE)
