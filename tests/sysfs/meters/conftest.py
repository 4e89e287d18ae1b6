import types

import pytest

from bofl_sysfs import RealFiles, meters


@pytest.fixture
def files(tmp_path):
    return RealFiles(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """The time by which counters are read. It stands still unless the test moves `now`."""
    clock = types.SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(meters, "time", clock)
    return clock
