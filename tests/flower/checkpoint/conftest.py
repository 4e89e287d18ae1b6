import pytest

from bofl.flower.transports import grid


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(grid, "POLL_SECONDS", 0.002)
