"""Opens output files without destroying data.

An existing regular file is replaced only on request, and the source's files never are. New files are created
exclusively and then accessed through their descriptor, so a file that another process creates meanwhile is safe too.
"""

import itertools
import os
import stat
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import AbstractSet, Dict, List, Optional, Sequence, Tuple, Union

from ...console import print_message
from ...errors import InputError
from ..base import SourceInfo

STDOUT_PATH = "-"
STDOUT_DESCRIPTOR = 1

FileId = Union[Tuple[int, int], str]  # (device, inode), or the canonical path of a file that does not exist


class OutputFile:
    """An open output. Its content is untouched until `begin_writing`, so a run that fails to start destroys nothing.

    Args:
        path: A path, or `STDOUT_PATH`.
        overwrite: Allow an existing regular file. Devices, pipes and standard output are always allowed.

    Raises:
        FileExistsError: `path` is an existing regular file, and `overwrite` is False.
        InputError: `path` cannot be opened for writing.
    """

    def __init__(self, path: str, overwrite: bool) -> None:
        self.path = path
        self.name = _get_display_name(path)
        self._remove_on_close = False  # True from creating the file until `begin_writing`
        try:
            self.descriptor = os.dup(STDOUT_DESCRIPTOR) if path == STDOUT_PATH else self._open_path(overwrite)
        except FileExistsError:
            raise
        except OSError as error:
            raise InputError(f"{self.name}: cannot write to it: {error.strerror}") from error
        self.is_regular = stat.S_ISREG(os.fstat(self.descriptor).st_mode)

    @property
    def descriptor_path(self) -> str:
        """A path that refers to the open file even if `path` has since been renamed or replaced."""
        return f"/dev/fd/{self.descriptor}"

    def begin_writing(self) -> None:
        """Discard the previous content. Call it before the first write."""
        self._remove_on_close = False
        if self.is_regular and self.path != STDOUT_PATH:
            os.ftruncate(self.descriptor, 0)

    def close(self) -> None:
        """Close the descriptor, and remove the file if this object created it and nothing has been written to it."""
        status = os.fstat(self.descriptor)
        if self._remove_on_close and not status.st_size:
            with suppress(FileNotFoundError):
                if os.path.samestat(status, os.stat(self.path)):
                    os.remove(os.path.realpath(self.path))
        os.close(self.descriptor)

    def _open_path(self, overwrite: bool) -> int:
        try:
            # O_EXCL rejects a dangling symbolic link, so resolve links first.
            create_path = self.path if os.path.exists(self.path) else os.path.realpath(self.path)
            descriptor = os.open(create_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            if not overwrite and os.path.isfile(self.path):
                raise
            descriptor = os.open(self.path, os.O_WRONLY)
            if not overwrite and stat.S_ISREG(os.fstat(descriptor).st_mode):  # replaced since the check above
                os.close(descriptor)
                raise
            return descriptor
        self._remove_on_close = True
        return descriptor


def write_or_roll_back(descriptor: int, data: bytes) -> None:
    """Write all of `data`. If that fails, remove the written part from a regular file, and raise the OSError."""
    written_count = 0
    try:
        while written_count < len(data):
            written_count += os.write(descriptor, data[written_count:])
    except OSError:
        if written_count and stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.ftruncate(descriptor, os.lseek(descriptor, -written_count, os.SEEK_CUR))
        raise


def open_output_files(paths: Sequence[str], source: SourceInfo, overwrite: bool, stack: ExitStack) -> List[OutputFile]:
    """Open each path, to be closed by `stack`. All paths are validated before any file or directory is created.

    Unless `overwrite` is set, an existing regular file is an error. For a live source the next free numbered name is
    used instead, because a service must be able to restart unattended.
    """
    if STDOUT_PATH in paths and sys.__stdout__ is None:  # descriptor 1 may since have been reused
        raise InputError("standard output is closed: use -o FILE to write the rows to a file")
    source_ids = {_get_file_id(os.path.abspath(path)) for path in source.paths if os.path.isfile(path)}
    _validate_distinct_files(paths, source_ids)
    if not overwrite and not source.is_live:
        for path in paths:
            if path != STDOUT_PATH and os.path.isfile(path):
                raise _make_exists_error(path)
    files = []
    for path in paths:
        _create_parent_directories(path, stack)
        try:
            file = OutputFile(path, overwrite)
        except FileExistsError:
            if not source.is_live:
                raise _make_exists_error(path) from None
            file = create_numbered_file(path, reserved_paths=paths)
            print_message(f"{path} already exists; writing to {file.path}")
        stack.callback(file.close)
        files.append(file)
    # On a case-insensitive file system, two names prove to be the same file only after it is created.
    _validate_distinct_files([file.path for file in files], source_ids)
    return files


def _create_parent_directories(path: str, stack: ExitStack) -> None:
    """Create the missing directories of `path`. On exit, `stack` removes those that are still empty."""
    for directory in reversed(Path(path).parents):
        if os.path.lexists(directory):
            continue
        try:
            directory.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"{path}: cannot write to it: directory {directory}: {error.strerror}") from error
        stack.callback(_remove_empty_directory, directory)


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def create_numbered_file(path: str, reserved_paths: Sequence[str]) -> OutputFile:
    """Create the first of NAME-1.EXT, NAME-2.EXT, ... that neither exists nor is in `reserved_paths`."""
    stem, extension = os.path.splitext(path)
    reserved_ids = set(map(_get_file_id, reserved_paths))
    numbers = itertools.count(1)
    file: Optional[OutputFile] = None
    while file is None:
        numbered_path = f"{stem}-{next(numbers)}{extension}"
        if not os.path.lexists(numbered_path) and _get_file_id(numbered_path) not in reserved_ids:
            with suppress(FileExistsError):  # another process was first
                file = OutputFile(numbered_path, overwrite=False)
    return file


def _validate_distinct_files(paths: Sequence[str], source_ids: AbstractSet[FileId]) -> None:
    """Raise if an output is, under any name, one of the source's files or another output."""
    names: Dict[FileId, str] = {}
    for path in paths:
        file_id, name = _get_file_id(path), _get_display_name(path)
        if file_id in source_ids:
            raise InputError(f"{name}: is also the source, and writing would destroy it")
        if file_id in names:
            raise InputError(f"{names[file_id]} and {name} are the same file")
        names[file_id] = name


def _get_file_id(path: str) -> FileId:
    try:
        status = os.fstat(STDOUT_DESCRIPTOR) if path == STDOUT_PATH else os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _get_display_name(path: str) -> str:
    return "standard output" if path == STDOUT_PATH else path


def _make_exists_error(path: str) -> InputError:
    return InputError(f"{path}: already exists; pass --overwrite to replace it")
