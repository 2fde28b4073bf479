import math

import numpy as np
import pytest

from lotrack.geometry import compute_iou


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "box_a, box_b, expected",
    [
        ((0, 0, 4, 2), (0, 0, 4, 2), 1),
        ((0, 0, 4, 2), (2, 0, 4, 2), 1 / 3),
        ((0, 0, 4, 2), (9, 9, 4, 2), 0),
        ((0, 0, 0, 0), (0, 0, 0, 0), 0),
        ((0, 0, 4, 2), (math.nan,) * 4, 0),
    ],
)
def test_iou_of_two_boxes(box_a, box_b, expected):
    assert compute_iou(box_a, box_b) == expected


def test_iou_broadcasts_to_a_pairwise_matrix():
    boxes = np.array(((0, 0, 4, 2), (0, 0, 2, 2)))
    assert compute_iou(boxes, boxes[:, None]).tolist() == [[1, 0.5], [0.5, 1]]
