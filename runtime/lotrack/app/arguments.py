"""The argument parser of `lo-track`."""

import argparse
import math
import re
from typing import Dict, List, Sequence

from .. import __version__
from ..backends import BACKEND_NAMES
from ..config_schema import MAX_VALUE
from ..console import Parser, add_config_argument, make_range_parser, parse_box, parse_duration, parse_numbers
from ..manifest import DEFAULT_MODEL
from ..media.outputs import TEXT_FORMATS
from ..media.sources.demo import DEMO_CLIP_PATH, DEMO_VIDEO_PATH
from .credentials import PASSWORD_VARIABLE
from .frame_history import HISTORY_DURATION
from .selection import Point

MAVLINK_LOST_TIMEOUT = 30.0  # seconds; in flight, a much later re-detection would surprise the pilot


def make_parser() -> Parser:
    parser = Parser(prog="lo-track", description="Track targets in a video or a live stream.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    _add_mode_arguments(parser)
    _add_target_arguments(parser)
    _add_source_arguments(parser)
    _add_output_arguments(parser)
    _add_drone_arguments(parser)
    _add_service_arguments(parser)
    _add_tracker_arguments(parser)
    return parser


def get_config_overrides(args: argparse.Namespace) -> Dict[str, float]:
    """Return the `--set` overrides, with `--lost-timeout` or its default applied."""
    if args.lost_timeout is not None:
        return {**args.config, "lost_timeout": args.lost_timeout}
    return args.config if args.mavlink is None else {"lost_timeout": MAVLINK_LOST_TIMEOUT, **args.config}


def join_negative_coordinates(argv: Sequence[str]) -> List[str]:
    """Rewrite `--box -5,10,20,20` as `--box=-5,10,20,20`, because argparse would parse the value as an option."""
    joined_argv: List[str] = []
    for argument in argv:
        if joined_argv and joined_argv[-1] in ("--box", "--point") and re.match(r"-[\d.]", argument):
            joined_argv[-1] += "=" + argument
        else:
            joined_argv.append(argument)
    return joined_argv


def _parse_point(text: str) -> Point:
    return Point(*parse_numbers(text, "X,Y"))


def _add_mode_arguments(parser: Parser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a video file, - for standard input, an image directory, a USB camera index, csi://0, rtsp://..., "
        "udp://HOST:PORT, or a GStreamer pipeline",
    )
    group.add_argument(
        "--demo",
        action="store_true",
        help=f"track a synthetic clip; without -o, write {DEMO_VIDEO_PATH} and the unannotated {DEMO_CLIP_PATH}",
    )
    group.add_argument(
        "--check", action="store_true", help="test this machine: versions, backend, reference outputs and latency"
    )


def _add_target_arguments(parser: Parser) -> None:
    group = parser.add_argument_group(
        "targets", "Repeat these for several targets. Without them, select targets in a browser or a ground station."
    )
    for flag, parse_selection, metavar, help_text in (
        ("--box", parse_box, "X,Y,W,H", "a target's box on the first frame, in pixels from the top-left corner"),
        ("--point", _parse_point, "X,Y", "a point on a target on the first frame"),
    ):
        group.add_argument(
            flag, type=parse_selection, action="append", default=[], dest="selections", metavar=metavar, help=help_text
        )


def _add_source_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("source")
    group.add_argument(
        "--start",
        type=parse_duration,
        default=0.0,
        metavar="TIME",
        help="start a file at this time: SECONDS or [HOURS:]MINUTES:SECONDS",
    )
    group.add_argument("--end", type=parse_duration, default=math.inf, metavar="TIME", help="stop before this time")
    group.add_argument(
        "--fps",
        type=make_range_parser(float, 0.001, 1000, "frames per second"),
        metavar="RATE",
        help="the frame rate of an image directory (default: 30) or a raw H.264, H.265 or MJPEG stream",
    )
    group.add_argument(
        "--reconnect",
        type=parse_duration,
        default=60.0,
        metavar="TIME",
        help="the timeout for reconnecting to a live source (default: 60; inf retries indefinitely, "
        "and also waits for a camera that is absent at startup)",
    )
    group.add_argument(
        "--password-file",
        metavar="FILE",
        help=f"read the password of rtsp://USER@HOST/PATH from this file (default: the variable {PASSWORD_VARIABLE})",
    )
    group.add_argument(
        "--pace", action="store_const", const=True, help="play a file in real time (default when it is being viewed)"
    )
    group.add_argument(
        "--no-pace", action="store_const", const=False, dest="pace", help="track a file as fast as possible"
    )


def _add_output_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("results")
    group.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        dest="output_paths",
        metavar="FILE",
        help="rows (.csv, .jsonl, MOT-style .txt) or annotated video (.mp4, .mov, .mkv, .webm); "
        "may be repeated; - is standard output, the default",
    )
    group.add_argument(
        "--overwrite",
        action="store_true",
        help="replace existing output files (default: refuse, or for a live source use the next free numbered name)",
    )
    group.add_argument(
        "--format",
        choices=list(TEXT_FORMATS),
        default="csv",
        help="the format of the rows on standard output (default: csv)",
    )
    group.add_argument("--show", action="store_true", help="serve the browser viewer and print its URL")
    group.add_argument(
        "--listen", metavar="HOST[:PORT]", help="the viewer's address (default: 127.0.0.1, on a free port)"
    )


def _add_drone_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("drone")
    group.add_argument(
        "--mavlink",
        metavar="ADDRESS",
        help="act as a MAVLink tracking camera on udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT, tcpin:HOST:PORT "
        "or DEVICE,BAUD",
    )
    group.add_argument(
        "--system-id",
        type=make_range_parser(int, 1, 255),
        metavar="ID",
        help="the vehicle's system ID (default: that of the first autopilot heartbeat)",
    )
    group.add_argument(
        "--camera-id",
        type=make_range_parser(int, 100, 105),
        default=100,
        metavar="ID",
        help="the camera's component ID (default: 100)",
    )
    group.add_argument("--stream", metavar="udp://HOST:PORT", help="send the annotated video there, as RTP H.264")
    group.add_argument(
        "--bitrate",
        type=make_range_parser(float, 0.05, 50, "Mbit/s"),
        default=2.0,
        metavar="MBIT/S",
        help="the bitrate of --stream (default: 2)",
    )
    group.add_argument(
        "--fov",
        type=make_range_parser(float, 0.1, 179, "degrees"),
        metavar="DEGREES",
        help="the horizontal field of view; adds angles to JSON Lines and MAVLink",
    )
    group.add_argument(
        "--zoom-camera-id",
        type=make_range_parser(int, 1, 255),
        metavar="ID",
        help="update --fov from the CAMERA_FOV_STATUS of this MAVLink component",
    )
    group.add_argument(
        "--gimbal",
        action="store_true",
        help="move the autopilot's gimbal to keep the target centered; requires --mavlink and --fov",
    )
    group.add_argument(
        "--gimbal-max-rate",
        type=make_range_parser(float, 1, 180, "degrees per second"),
        default=60.0,
        metavar="DEG/S",
        help="the rate limit of --gimbal (default: 60)",
    )


def _add_service_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("onboard service")
    group.add_argument(
        "--record", metavar="DIRECTORY", help="record unannotated video and JSON Lines there, in segments named by time"
    )
    group.add_argument(
        "--min-free-space",
        type=make_range_parser(int, 1, unit="MB"),
        default=500,
        metavar="MB",
        help="stop recording while the disk has less free space (default: 500)",
    )
    group.add_argument(
        "--video-delay",
        type=make_range_parser(float, 0, HISTORY_DURATION, "seconds"),
        default=0.25,
        metavar="SECONDS",
        help="the age of the frame on which a ground station's selection was made (default: 0.25)",
    )


def _add_tracker_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("tracker")
    group.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME|DIR",
        help=f"a shipped model or a model directory (default: {DEFAULT_MODEL})",
    )
    group.add_argument("--backend", default="auto", choices=BACKEND_NAMES, help="the inference backend (default: auto)")
    group.add_argument(
        "--threads", type=int, metavar="N", help="the number of targets to track in parallel on the CPU (default: 1)"
    )
    group.add_argument(
        "--lost-timeout",
        type=make_range_parser(float, 0, MAX_VALUE, "seconds"),
        metavar="SECONDS",
        help="stop searching for a target that has been lost this long; 0 searches indefinitely "
        f"(default: {MAVLINK_LOST_TIMEOUT:g} with --mavlink, otherwise 0)",
    )
    add_config_argument(group)
