"""The files of a recording. Every call may block on the disk, so only the recorder's own thread makes them."""

import errno
import itertools
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Tuple

from ..outputs.files import write_or_roll_back


class StorageUsage(NamedTuple):
    """The sizes of a file system, in bytes."""

    total: int
    used: int
    free: int


def measure_storage(directory: Path) -> StorageUsage:
    """Create `directory` if it is missing, and return the usage of its file system."""
    directory.mkdir(parents=True, exist_ok=True)
    return StorageUsage(*shutil.disk_usage(str(directory)))


class Segment:
    """A new pair of files, TIME.ts and TIME.jsonl. If either name is taken, they are TIME-1.ts and TIME-1.jsonl, ...

    Attributes:
        stream: The transport stream that the video comes from.
        start_time: On the monotonic clock.
    """

    def __init__(self, directory: Path, stream: object) -> None:
        self.stream = stream
        self.start_time = time.monotonic()
        self._video_file, self._row_file = _create_files(directory, time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()))
        with suppress(OSError):  # not every file system can sync a directory
            _sync_directory(directory)

    def write_video(self, data: bytes) -> None:
        write_or_roll_back(self._video_file.fileno(), data)

    def write_rows(self, data: bytes) -> None:
        write_or_roll_back(self._row_file.fileno(), data)

    def sync_files(self) -> None:
        """Flush both files to the disk. Raises OSError if the video has been deleted, since writes still succeed."""
        for file in self._video_file, self._row_file:
            os.fsync(file.fileno())
        if not os.fstat(self._video_file.fileno()).st_nlink:
            raise OSError(errno.ENOENT, "the file was deleted")

    def close(self) -> None:
        """Close the files. If nothing could be written to them, remove them, since each retry would leave a pair."""
        files = self._video_file, self._row_file
        with self._video_file, self._row_file:
            if any(os.fstat(file.fileno()).st_size for file in files):
                self.sync_files()
                return
            for file in files:
                if os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
                    os.remove(file.name)


def _create_files(directory: Path, timestamp: str) -> Tuple[BinaryIO, BinaryIO]:
    numbered_stems = (f"{timestamp}-{number}" for number in itertools.count(1))
    stems = itertools.chain([timestamp], numbered_stems)
    while True:
        stem = next(stems)
        video_path, row_path = directory / f"{stem}.ts", directory / f"{stem}.jsonl"
        if os.path.lexists(video_path) or os.path.lexists(row_path):
            continue
        with suppress(FileExistsError), ExitStack() as stack:  # another process may be first
            files = stack.enter_context(open(video_path, "xb", 0)), stack.enter_context(open(row_path, "xb", 0))
            stack.pop_all()
            return files


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
