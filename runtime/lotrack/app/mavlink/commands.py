"""Parses MAVLink commands, and translates the tracking commands into actions on a pipeline."""

from typing import Callable, List, NamedTuple, Optional, Sequence, Tuple

from pymavlink.dialects.v20 import common as mavlink

from ...errors import InputError
from ..pipeline import Pipeline
from ..selection import Point, make_box_from_corners
from .parser import Message

TRACK_POINT = mavlink.MAV_CMD_CAMERA_TRACK_POINT
TRACK_RECTANGLE = mavlink.MAV_CMD_CAMERA_TRACK_RECTANGLE
STOP_TRACKING = mavlink.MAV_CMD_CAMERA_STOP_TRACKING
TRACKING_COMMANDS = (TRACK_POINT, TRACK_RECTANGLE, STOP_TRACKING)
CAMERA_ID_PARAMETER_INDEX = {TRACK_POINT: 3, TRACK_RECTANGLE: 4, STOP_TRACKING: 0}
MIN_POINT_RADIUS = 8  # pixels; half the side of the fallback square around a point

FrameSize = Tuple[int, int]  # width and height in pixels
TrackingAction = Callable[[], object]


class Command(NamedTuple):
    """The common fields of COMMAND_LONG and COMMAND_INT."""

    command_id: int
    parameters: Tuple[float, ...]  # param1 to param5
    sender: Tuple[int, int]  # system ID and component ID
    is_broadcast: bool
    is_retransmission: bool  # the sender has not received an acknowledgment

    def is_retransmission_of(self, other: Optional["Command"]) -> bool:
        return (
            self.is_retransmission
            and other is not None
            and (self.command_id, self.sender) == (other.command_id, other.sender)
            and repr(self.parameters) == repr(other.parameters)  # unused parameters may be NaN, and NaN != NaN
        )


def parse_command(message: Message, system_id: int, component_id: int) -> Optional[Command]:
    """Convert a COMMAND_LONG or COMMAND_INT. Returns None if it is addressed to another system or component."""
    if message.target_system not in (0, system_id) or message.target_component not in (0, component_id):
        return None
    is_command_long = message.get_msgId() == mavlink.MAVLINK_MSG_ID_COMMAND_LONG
    param5 = message.param5 if is_command_long else message.x
    parameters = (message.param1, message.param2, message.param3, message.param4, param5)
    is_broadcast = message.target_component == 0
    if is_broadcast and message.command in TRACKING_COMMANDS:
        camera_id = parameters[CAMERA_ID_PARAMETER_INDEX[message.command]]
        if 0 < camera_id < 256 and camera_id != component_id:
            return None
    sender = message.get_srcSystem(), message.get_srcComponent()
    return Command(message.command, parameters, sender, is_broadcast, is_command_long and message.confirmation > 0)


def make_tracking_action(
    command: Command, pipeline: Pipeline, frame_size: FrameSize, receive_time: float
) -> TrackingAction:
    """Return the function for `Pipeline.submit_command` that carries out one of `TRACKING_COMMANDS`.

    `receive_time` is the monotonic time at which `command` arrived, which determines the frame that the pilot saw.

    Raises:
        InputError: The coordinates are invalid. Errors that only the tracker can detect are raised by the action.
    """
    if command.command_id == STOP_TRACKING:
        return lambda: _remove_targets(pipeline)
    if command.command_id == TRACK_RECTANGLE:
        box = make_box_from_corners(*_convert_to_pixels(command.parameters[:4], frame_size))
        if min(box.w, box.h) < 1:
            raise InputError(f"the rectangle must be at least 1x1 pixel, not {box.w:g}x{box.h:g}")
        return lambda: pipeline.select_delayed_target(box, receive_time)
    x, y, normalized_radius = command.parameters[:3]
    if not (0 <= x <= 1 and 0 <= y <= 1):
        raise InputError(f"the point's coordinates must be from 0 to 1, not {x:g},{y:g}")
    point = Point(*_convert_to_pixels((x, y), frame_size))
    radius = max(normalized_radius * frame_size[0] if 0 < normalized_radius <= 1 else 0, MIN_POINT_RADIUS)
    return lambda: _select_point(pipeline, point, radius, frame_size, receive_time)


def _convert_to_pixels(coordinates: Sequence[float], frame_size: FrameSize) -> List[float]:
    """Clip and scale normalized x, y, x, y, ... A drag may overshoot the frame, but not by more than its size."""
    if not all(-1 <= coordinate <= 2 for coordinate in coordinates):
        raise InputError(f"normalized coordinates must be from -1 to 2, not {tuple(coordinates)}")
    return [min(max(coordinate, 0), 1) * frame_size[index % 2] for index, coordinate in enumerate(coordinates)]


def _select_point(pipeline: Pipeline, point: Point, radius: float, frame_size: FrameSize, receive_time: float) -> int:
    """Select the object at `point`. `radius` is only a fallback, because ground stations send a constant."""
    try:
        return pipeline.select_delayed_target(point, receive_time)
    except InputError:
        (x, y), (width, height) = point, frame_size
        corners = max(x - radius, 0), max(y - radius, 0), min(x + radius, width), min(y + radius, height)
        return pipeline.select_delayed_target(make_box_from_corners(*corners), receive_time)


def _remove_targets(pipeline: Pipeline) -> None:
    for target_id in pipeline.results:
        pipeline.remove_target(target_id)
