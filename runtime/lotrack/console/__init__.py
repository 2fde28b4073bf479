"""Argument types, exit statuses and stderr messages, shared by all four commands."""

from .arguments import add_config_argument, make_range_parser, parse_box, parse_duration, parse_numbers
from .command import EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_INVALID_INPUT, EXIT_SUCCESS, Parser, run_command
from .extras import require_extra
from .messages import print_in_background, print_message, redact_credentials
from .threads import abort_process, start_thread

__all__ = [
    "EXIT_FAILURE",
    "EXIT_INTERRUPTED",
    "EXIT_INVALID_INPUT",
    "EXIT_SUCCESS",
    "Parser",
    "abort_process",
    "add_config_argument",
    "make_range_parser",
    "parse_box",
    "parse_duration",
    "parse_numbers",
    "print_in_background",
    "print_message",
    "redact_credentials",
    "require_extra",
    "run_command",
    "start_thread",
]
