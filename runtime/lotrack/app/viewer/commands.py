"""Parses the viewer's JSON commands into actions on a pipeline.

A command is an object with a "type" and these further fields:

    select_target: coordinates (x, y or x0, y0, x1, y1, in frame pixels), frame_index, target_id (null for a new target)
    remove_target: target_id
    set_paused, set_paced: value (boolean)
"""

import json
import math
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Mapping, Union

from ...errors import InputError
from ...media import Frame
from ..pipeline import Pipeline
from ..selection import Point, Selection, make_box_from_corners


def parse_command(
    message: Union[str, bytes], pipeline: Pipeline, sent_frames: Mapping[int, Frame]
) -> Callable[[], object]:
    """Return the function for `Pipeline.submit_command` that carries out `message`.

    `sent_frames` holds the frames that the client may be displaying, by index.

    Raises:
        InputError: The message is malformed, or refers to a frame that is not in `sent_frames`.
    """
    with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
        fields = json.loads(message)
        command_type = fields["type"]
        if command_type == "select_target":
            selection = _parse_selection(fields["coordinates"])
            target_id = None if fields.get("target_id") is None else int(fields["target_id"])
            return partial(pipeline.select_target, selection, target_id, sent_frames[fields["frame_index"]])
        if command_type == "remove_target":
            return partial(pipeline.remove_target, int(fields["target_id"]))
        if command_type == "set_paused":
            return partial(setattr, pipeline, "is_paused", bool(fields["value"]))
        if command_type == "set_paced":
            return partial(setattr, pipeline, "is_paced", bool(fields["value"]))
    raise InputError("invalid viewer command; reload the page")


def _parse_selection(coordinates: Any) -> Selection:
    """Convert the point of a click, or the two corners of a drag in either order."""
    values = [float(value) for value in coordinates]
    if len(values) not in (2, 4) or not all(map(math.isfinite, values)):
        raise ValueError(f"coordinates must be 2 or 4 finite numbers, not {values}")
    return Point(*values) if len(values) == 2 else make_box_from_corners(*values)
