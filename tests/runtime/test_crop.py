import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lotrack.image.crop import (
    FILL_VALUE,
    MAX_ASPECT_RATIO,
    compute_cell_centers,
    compute_cell_coverage,
    compute_context_size,
    crop_image,
)

IMAGE = np.random.RandomState(0).randint(0, 255, (60, 80, 3)).astype(np.uint8)


def test_crop_at_unit_scale_is_a_slice_and_a_negative_scale_mirrors_it():
    assert (crop_image(IMAGE, (30, 20), (1, 1), 16) == IMAGE[12:28, 22:38]).all()
    assert (crop_image(IMAGE, (30, 20), (-1, 1), 16) == IMAGE[12:28, 22:38][:, ::-1]).all()


def test_pixels_outside_the_image_have_the_fill_value():
    crop = crop_image(IMAGE, (0, 0), (1, 1), 16)
    assert (crop[:8] == FILL_VALUE).all() and (crop[8:, 8:] == IMAGE[:8, :8]).all()


@given(st.floats(1, 8000), st.floats(1, 8000))
def test_any_target_fits_in_twice_its_context_size(width, height):
    context_width, context_height = compute_context_size(width, height)
    assert max(width / context_width, height / context_height) <= MAX_ASPECT_RATIO**0.5 * 1.01


@given(st.floats(1, 60), st.floats(1, 60))
def test_cell_coverage_sums_to_the_box_area(width, height):
    coverage = compute_cell_coverage(compute_cell_centers(80, 16, 2), width, height)
    assert np.isclose(coverage.sum() * 16**2, width * height, rtol=1e-4)
