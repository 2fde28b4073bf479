import gc

import pytest
from harness import JETPACK_4_6_TENSORRT, GpuHarness

from lotrack import system


@pytest.fixture
def install_fake_gpu(monkeypatch, tmp_path, without_int8):
    """Return a factory of `GpuHarness`. At teardown, every harness must be free of leaks and API violations."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    harnesses = []

    def install(*args, **kwargs):
        harnesses.append(GpuHarness(monkeypatch, *args, **kwargs))
        return harnesses[-1]

    yield install
    if any(harness.gpu.device_memory for harness in harnesses):
        gc.collect()
    for harness in harnesses:
        harness.assert_clean()


@pytest.fixture
def fake_nano(install_fake_gpu):
    return install_fake_gpu(JETPACK_4_6_TENSORRT)


@pytest.fixture
def write_system_files(monkeypatch, tmp_path):
    """Give `lotrack.system` an empty root directory, and return a function that writes `{path: text}` into it."""
    root = tmp_path / "root"
    monkeypatch.setattr(system, "FILESYSTEM_ROOT", root)
    monkeypatch.setattr("platform.release", lambda: "6.1.0")

    def write_files(files):
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)

    return write_files
