"""Writers of results: text rows, annotated video, an RTP stream and a progress bar."""

import os
from contextlib import ExitStack
from typing import List, Optional, Sequence

from ...camera_model import PinholeCamera
from ...errors import InputError
from ..base import SourceInfo
from .base import Output
from .files import STDOUT_PATH, open_output_files
from .isolation import IsolatedOutput
from .text import TEXT_FORMATS, TextWriter
from .video import VIDEO_FORMATS, VideoWriter

__all__ = ["STDOUT_PATH", "TEXT_FORMATS", "Output", "open_outputs"]


def open_outputs(
    paths: Sequence[str],
    stdout_format: str,
    source: SourceInfo,
    stack: ExitStack,
    camera_model: Optional[PinholeCamera] = None,
    overwrite: bool = False,
    unannotated_paths: Sequence[str] = (),
    ignore_broken_pipe: bool = False,
) -> List[Output]:
    """Return a writer for each path, in the format that its extension names.

    Args:
        paths: Output files, or `STDOUT_PATH`.
        stdout_format: The key in `TEXT_FORMATS` for standard output.
        source: The source of the frames. Its files are never written.
        stack: Closes the writers and their files.
        camera_model: Adds angles to the formats that have fields for them.
        overwrite: Replace existing files. Otherwise they are an error, or for a live source get a numbered name.
        unannotated_paths: Further video files, which get the frames without annotations.
        ignore_broken_pipe: With a live source, continue when the reader of a pipe exits.
    """
    all_paths = [*paths, *unannotated_paths]
    format_names = [stdout_format if path == STDOUT_PATH else _get_format_name(path) for path in all_paths]
    files = open_output_files(all_paths, source, overwrite, stack)
    outputs: List[Output] = []
    for path, file, format_name in zip(all_paths, files, format_names):
        if format_name in TEXT_FORMATS:
            writer: Output = TextWriter(file, TEXT_FORMATS[format_name], source, camera_model)
        else:
            writer = VideoWriter(file, format_name, source, annotate=path not in unannotated_paths)
        outputs.append(IsolatedOutput(file.name, writer, source, ignore_broken_pipe))
        stack.callback(outputs[-1].close)
    return outputs


def _get_format_name(path: str) -> str:
    format_name = os.path.splitext(path)[1][1:].lower()
    known_names = [*TEXT_FORMATS, *VIDEO_FORMATS]
    if format_name not in known_names:
        raise InputError(f"{path}: an output's extension must be one of .{', .'.join(known_names)}")
    return format_name
