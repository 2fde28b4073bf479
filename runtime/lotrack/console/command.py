"""Runs a command, and converts its exceptions to a one-line message and an exit status."""

import argparse
import os
from typing import Callable, NoReturn, Optional, Sequence

from ..errors import InputError, LoTrackError
from .messages import print_message

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as a shell reports it


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `InputError` instead of printing its usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def run_command(parser: Parser, run: Callable[[argparse.Namespace], None], argv: Optional[Sequence[str]]) -> int:
    """Parse `argv` (`sys.argv[1:]` if None), call `run` with the result, and return the exit status."""
    try:
        _reserve_standard_descriptors()
        run(parser.parse_args(argv))
    except (LoTrackError, OSError) as error:
        print_message(f"{parser.prog}: {' '.join(str(error).splitlines())}")
        return EXIT_INVALID_INPUT if isinstance(error, InputError) else EXIT_FAILURE
    except MemoryError:
        print_message(f"{parser.prog}: out of memory")
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return EXIT_SUCCESS


def _reserve_standard_descriptors() -> None:
    """Open the null device on each of descriptors 0 to 2 that is closed.

    Otherwise the next file or socket would get that number, and receive whatever a library prints.
    """
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor <= 2:
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)
