"""The on-disk engine cache. A file holds the SHA-256 digest of a plan (a serialized engine), then the plan."""

import hashlib
import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, NamedTuple, Optional

from .spec import EngineError, EngineSpec, logger

DIGEST_SIZE = hashlib.sha256().digest_size


def get_default_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "lo-track" / "engines"


class CacheKey(NamedTuple):
    """The fields of a cache file's name that precede the precision. They are joined with "+"."""

    graph_name: str
    graph_hash: str
    tensorrt_version: str
    gpu_name: str


class EngineCache:
    """The engines in `directory` for one TensorRT version and one GPU model."""

    def __init__(self, directory: Path, tensorrt_version: str, gpu_name: str) -> None:
        self.directory = directory
        self._tensorrt_version = tensorrt_version
        self._gpu_name = gpu_name

    def _make_key(self, spec: EngineSpec) -> CacheKey:
        fields = (spec.name, spec.sha256[:16], self._tensorrt_version, self._gpu_name)
        return CacheKey(*(re.sub(r"[^\w.]+", "-", field) for field in fields))

    def get_path(self, spec: EngineSpec, precision: str) -> Path:
        return self.directory / "+".join([*self._make_key(spec), f"{precision}.engine"])

    def read_plan(self, spec: EngineSpec, precision: str) -> Optional[bytes]:
        """Return the cached plan, or None on a cache miss.

        Raises:
            EngineError: The file is unreadable or corrupt. A corrupt plan can crash TensorRT, so it is never returned.
        """
        try:
            contents = self.get_path(spec, precision).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise EngineError(f"the file cannot be read: {error.strerror}") from error
        digest, plan = contents[:DIGEST_SIZE], contents[DIGEST_SIZE:]
        if hashlib.sha256(plan).digest() != digest:
            raise EngineError("the file is truncated or corrupt")
        return plan

    def describe_stale_entry(self, spec: EngineSpec) -> Optional[str]:
        """Return why the closest cached engine named `spec.name` does not match, or None if there is none."""
        expected = self._make_key(spec)
        paths = self.directory.glob(f"{expected.graph_name}+*+*+*+*.engine")
        keys = [CacheKey(*path.name.split("+")[: len(expected)]) for path in paths]
        if not keys:
            return None
        closest = max(
            keys,
            key=lambda key: (key.graph_hash == expected.graph_hash, key.tensorrt_version == expected.tensorrt_version),
        )
        if closest.graph_hash != expected.graph_hash:
            return "it was built from a different model"
        return f"it was built by TensorRT {closest.tensorrt_version} on {closest.gpu_name}"

    @contextmanager
    def acquire_build_lock(self) -> Iterator[None]:
        """Exclude other processes. Concurrent builds distort each other's tactic timings, or run out of memory."""
        import fcntl  # unavailable on Windows, where this package must still be importable

        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with (self.directory / "lock").open("a") as lock_file:
                try:
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    logger.warning("Waiting for another process that is building TensorRT engines.")
                    fcntl.flock(lock_file, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise EngineError(
                f"cannot write engines to {self.directory}: {error.strerror}; set XDG_CACHE_HOME to another directory"
            ) from error

    def write_plan(self, spec: EngineSpec, precision: str, plan: bytes) -> None:
        """Store `plan` atomically, even across a power failure. The caller holds the build lock."""
        temporary_path = self.directory / "engine.tmp"
        with temporary_path.open("wb") as file:
            file.write(hashlib.sha256(plan).digest() + plan)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(self.get_path(spec, precision))

    def delete_plan(self, spec: EngineSpec, precision: str) -> None:
        path = self.get_path(spec, precision)
        if path.exists():
            path.unlink()
