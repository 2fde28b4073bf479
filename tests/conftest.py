import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def without_int8(monkeypatch):
    """Make the CPU backend run the floating-point graphs, as a GPU backend does."""
    monkeypatch.setattr("lotrack.backends.cpu.is_int8_faster", lambda: False)
