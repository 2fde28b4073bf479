"""Reads text files with one box per line: the ground-truth and result format of tracking data sets and toolkits."""

import math
import re
from pathlib import Path
from typing import List

import numpy as np

from ..errors import InputError

HEADER_PATTERN = re.compile(r"\W*(x|left)\W+(y|top)\W+(w|width)\W+(h|height)\W*", re.IGNORECASE)
COMMENT_PATTERN = re.compile("#(?!N/A)")  # #N/A is a spreadsheet's missing value
MISSING_VALUES = ("", "na", "n/a", "#n/a", "none", "null")


def read_boxes(path: Path) -> np.ndarray:
    """Return a (frame_count, 4) float64 array of x, y, width and height.

    The row of a frame without a target is all NaN. A file marks such a frame with NaN, empty fields or a box of zero
    area. A header, `#` comments, and leading and trailing empty lines are skipped.

    Raises:
        InputError: The file is unreadable, has no boxes, or has an invalid line, which the message names.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    boxes: List[List[float]] = []
    empty_line_number = None  # the first empty line after a box; an error only if another box follows
    for line_number, line in enumerate(lines, 1):
        line = line.replace('"', "").strip()
        if not line:
            if boxes and empty_line_number is None:
                empty_line_number = line_number
            continue
        if COMMENT_PATTERN.match(line) or (not boxes and HEADER_PATTERN.fullmatch(line)):
            continue
        if empty_line_number is not None:
            raise InputError(
                f"{path}, line {empty_line_number} is empty: remove it, or write NaN,NaN,NaN,NaN for no target"
            )
        try:
            boxes.append(_parse_box(line))
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}: {line[:60]!r}") from None
    if not boxes:
        raise InputError(f"{path} contains no boxes")
    return np.array(boxes)


def _split_fields(line: str) -> List[str]:
    """Split a line at its delimiters, and convert decimal commas to points."""
    fields = re.split(r"\s*;\s*|\s+", line)
    has_decimal_commas = ";" in line or (len(fields) == 4 and not re.search(r",\s|\s,", line))
    if not has_decimal_commas:
        return re.split(r"\s*,\s*|\s+", line)
    if re.search(r"(?<!\d)[1-9],\d{3}(?!\d)", line):
        raise ValueError("a comma may separate decimals or thousands here; write numbers as 1234.5")
    return [field.replace(",", ".") for field in fields]


def _parse_box(line: str) -> List[float]:
    fields = _split_fields(line)
    try:
        values = [math.nan if field.lower() in MISSING_VALUES else float(field) for field in fields]
    except ValueError:
        values = []
    if values and all(map(math.isnan, values)):
        return [math.nan] * 4
    if len(values) < 4 or any(fields[4:]) or not all(fields[:4]) or any(map(math.isinf, values)):
        raise ValueError("expected four numbers, x, y, width and height")
    box = values[:4]
    return box if box[2] > 0 and box[3] > 0 and not math.isnan(sum(box)) else [math.nan] * 4
