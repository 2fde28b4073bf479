import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lotrack import InputError
from lotrack.media.groundtruth import read_boxes

EXPECTED_BOXES = [[10, 20.5, 30, 40], [np.nan] * 4, [-3, 2, 1000, 4]]


def read_boxes_from_text(directory, text):
    path = directory / "groundtruth.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_boxes(path)


@pytest.mark.parametrize(
    "text",
    [
        "10,20.5,30,40\nNaN,NaN,NaN,NaN\n-3,2,1000,4\n",
        "\ufeff10,20.5,30,40\r\nnan,nan,nan,nan\r\n-3,2,1e3,4\r\n\r\n\r\n",
        "10\t20.5\t30\t40\r0\t0\t0\t0\r-3\t2\t1000\t4",
        "\n  10   20.5 30 40 \nnan\n-3 2 1000 4",
        "10, 20.5, 30, 40\n-1, -1, -1, -1\n-3 ,2 ,1000 ,4",
        "x;y;width;height\n10;20,5;30;40\n;;;\n-3;2;1000;4",
        "10\t20,5\t30\t40\n#N/A\t#N/A\t#N/A\t#N/A\n-3\t2\t1000\t4",
        '# a car\n"x","y","w","h"\n"10","20.5","30","40"\n,,,\n-3,2,1000,4,',
        "10,20.5,30,40\n5,NaN,5,5\n-3,2,1000,4",
    ],
)
def test_delimiters_headers_and_missing_values_are_accepted(tmp_path, text):
    np.testing.assert_array_equal(read_boxes_from_text(tmp_path, text), EXPECTED_BOXES)


@pytest.mark.parametrize(
    "text, expected_message",
    [
        ("1,2,3,4\n1,2,3\n", "line 2: expected four"),
        ("1,2,3,4\n1,,3,4\n", "line 2: expected four"),
        ("1,2,3,4,5,6,7,8\n", "line 1: expected four"),
        ("x1,y1,x2,y2\n1,2,3,4\n", "line 1: expected four"),
        ("1,2,inf,4\n", "line 1: expected four"),
        ("1,2,3,4\n\n1,2,3,4\n", "line 2 is empty"),
        ("1,234\t2\t3\t4\n", "decimals or thousands"),
        ("\n", "no boxes"),
        ("1,2,3,4".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_boxes_from_text(tmp_path, text)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_boxes(tmp_path / "none.txt")


@given(
    st.lists(st.tuples(*[st.floats(-1e4, 1e4)] * 2, *[st.floats(0.01, 1e4)] * 2), min_size=1, max_size=5),
    st.sampled_from([",", ", ", "\t", " ", ";"]),
)
def test_boxes_round_trip(tmp_path, boxes, separator):
    text = "\n".join(separator.join(map(repr, box)) for box in boxes)
    np.testing.assert_array_equal(read_boxes_from_text(tmp_path, text), boxes)
