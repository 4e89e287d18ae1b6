import gc
import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

from benchmarks.agents import Agent, write_tree
from benchmarks.collector.rig import Collector
from bofl.hook import link
from bofl.tables import write_table
from bofl_sysfs.emulator import emulate
from rigs import formula_table, read_tree

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")


@pytest.fixture
def short_dir():
    """A socket's path may have only about a hundred characters."""
    with tempfile.TemporaryDirectory(prefix="bofl-test-") as folder:
        yield Path(folder)


@pytest.fixture(autouse=True)
def _never_the_real_agent(monkeypatch, short_dir):
    monkeypatch.setenv("BOFL_SOCKET", str(short_dir / "agent.sock"))
    monkeypatch.setenv("BOFL_SPOOLS", str(short_dir / "spools"))
    monkeypatch.setenv("BOFL_DATABASE", str(short_dir / "collector.db"))
    monkeypatch.delenv("BOFL_COLLECTOR", raising=False)


@pytest.fixture
def start_agent(short_dir):
    agents = []

    def start(*options, **more):
        agents.append(Agent(short_dir, *options, **more))
        return agents[-1]

    yield start
    for agent in agents:
        agent.stop()
        assert "Traceback" not in agent.log.read_text(), agent.log.read_text()


@pytest.fixture
def start_collector(short_dir):
    collectors = []

    def start(*options):
        collectors.append(Collector(short_dir, *options))
        return collectors[-1]

    yield start
    for collector in collectors:
        collector.stop()
        assert "Traceback" not in collector.log.read_text(), collector.log.read_text()


@pytest.fixture
def collector(start_collector):
    return start_collector()


@pytest.fixture(scope="session")
def _chromium():
    from browser_rigs import Browser  # selenium is not installed beside every Flower that the tests run with

    browser = Browser()
    with browser.driver:
        yield browser


@pytest.fixture
def browser(_chromium):
    """One Chromium serves all tests, since it takes seconds to start."""
    yield _chromium
    _chromium.driver.get("about:blank")
    _chromium.errors()


@pytest.fixture
def quick_table(tmp_path):
    """A small grid with minibatches of 20 ms at top clocks."""
    write_table(tmp_path / "quick.json", formula_table(every=4, scale=0.02 / 0.1805))
    return tmp_path / "quick.json"


@pytest.fixture
def emulated_agent(start_agent, quick_table):
    return start_agent("--emulate", f"agx-xavier:{quick_table}", "--window", 1)


class Tree:
    """An Orin Nano as plain files, whose every change a test can see."""

    def __init__(self, root):
        self.root = write_tree(emulate("orin-nano"), root)
        self.path("/sys/kernel/debug/bpmp/debug/clk/emc/rate").write_text("2133000000\n")
        self.first = read_tree(root)

    def path(self, name):
        return self.root / name.lstrip("/")

    @property
    def untouched(self):
        return read_tree(self.root) == self.first

    @property
    def at_top(self):
        return self.path("/sys/class/devfreq/17000000.gpu/min_freq").read_text() == "1020000000\n"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "board")


@pytest.fixture
def agent(start_agent, tree):
    return start_agent("--root", tree.root, "--window", 1)


@pytest.fixture
def warnings_of_bofl(monkeypatch, caplog):
    """Gives what the hook has logged, as if nothing had been before this test."""
    gc.collect()  # loaders of earlier tests
    monkeypatch.setattr(link, "_warned", set())
    caplog.clear()
    return lambda: [record.getMessage() for record in caplog.records if record.name == "bofl"]


@pytest.fixture
def served(short_dir):
    """An Orin Nano behind FUSE, whose reads and writes a test can spoil."""
    from benchmarks.faults.fuse import FuseBoard

    fuse = FuseBoard(emulate("orin-nano"), short_dir / "board")
    yield fuse
    fuse.close()
