"""Loads a validated engine from the cache, or builds one: in FP16, with a fallback to FP32."""

from contextlib import contextmanager
from typing import Callable, Iterator, Optional, Tuple

from .build_process import build_plan_in_subprocess
from .cache import EngineCache
from .spec import FP16, FP32, PRECISIONS, EngineError, EngineSpec, logger
from .tensorrt_api import Engine, TensorRtApi

Validator = Callable[[Engine], None]


def load_or_build_engine(api: TensorRtApi, cache: EngineCache, spec: EngineSpec, validate_engine: Validator) -> Engine:
    """Return a validated engine for `spec`. The caller closes it.

    `validate_engine` runs an engine and raises `EngineError` if its outputs are incorrect.

    Raises:
        EngineError: Neither precision gives a valid engine, or the cache is not writable.
    """
    engine, _ = _load_cached_engine(api, cache, spec, validate_engine)
    if engine:
        return engine
    with cache.acquire_build_lock():
        # Another process may have built the engine while this one waited for the lock.
        engine, rebuild_reason = _load_cached_engine(api, cache, spec, validate_engine)
        if engine:
            return engine
        rebuild_reason = rebuild_reason or cache.describe_stale_entry(spec)
        if rebuild_reason:
            logger.warning("Rebuilding the cached engine for %s: %s. This can take minutes.", spec.name, rebuild_reason)
        else:
            logger.warning("Building and caching a TensorRT engine for %s. This can take minutes.", spec.name)
        for precision in PRECISIONS:
            cache.delete_plan(spec, precision)
        try:
            return _build_engine(api, cache, spec, FP16, validate_engine)
        except EngineError as error:
            logger.warning("Graph %s failed in FP16: %s. Building it in FP32, which is slower.", spec.name, error)
        try:
            return _build_engine(api, cache, spec, FP32, validate_engine)
        except EngineError as error:
            raise EngineError(f"graph {spec.name} failed in both FP16 and FP32: {error}") from error


def _load_cached_engine(
    api: TensorRtApi, cache: EngineCache, spec: EngineSpec, validate_engine: Validator
) -> Tuple[Optional[Engine], Optional[str]]:
    """Return `(engine, None)` on a hit, `(None, error message)` for an invalid entry, `(None, None)` on a miss."""
    try:
        for precision in PRECISIONS:
            plan = cache.read_plan(spec, precision)
            if plan is not None:
                with _close_on_error(api.load_engine(spec, precision, plan)) as engine:
                    validate_engine(engine)
                return engine, None
    except EngineError as error:
        return None, str(error)
    return None, None


def _build_engine(
    api: TensorRtApi, cache: EngineCache, spec: EngineSpec, precision: str, validate_engine: Validator
) -> Engine:
    """Build an engine, and cache it if it passes validation."""
    plan = build_plan_in_subprocess(api, spec, precision)
    with _close_on_error(api.load_engine(spec, precision, plan)) as engine:
        validate_engine(engine)
        cache.write_plan(spec, precision, plan)
    return engine


@contextmanager
def _close_on_error(engine: Engine) -> Iterator[Engine]:
    try:
        yield engine
    except BaseException:
        engine.close()
        raise
