"""Training never suffers."""

import ast
import importlib
import inspect
import logging
import re
import signal
import subprocess
import sys
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bofl
from benchmarks.agents import wait_for
from bofl import protocol
from bofl.hook import link
from rigs import REPOSITORY, python


def train(wrap, after_step=lambda step: None):
    """Shuffling, dropout and forked workers all draw on the random state."""
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(320, 1, 4, 4), torch.randint(3, (320,)))
    loader = wrap(DataLoader(data, batch_size=8, shuffle=True, num_workers=1))
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 3))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        batches, noise = iter(loader), torch.randn(())
        for step, (x, y) in enumerate(batches, epoch * len(loader)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x + noise), y).backward()
            optimizer.step()
            after_step(step)
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return weights + torch.get_rng_state().numpy().tobytes(), getattr(loader, "report", None)


def test_weights_are_bit_for_bit_the_same_with_the_agent_without_it_and_with_it_killed(emulated_agent):
    def wrap(loader):
        return bofl.paced(loader, epochs=3, deadline=60)

    plain, _ = train(lambda loader: loader)
    paced, report = train(wrap)
    assert (report.paced, report.batches, report.task) == (True, 120, "tests weights=323 batch=8x1x4x4")
    assert len(report.settings) > 1
    killed, report = train(wrap, lambda step: step == 60 and emulated_agent.stop())
    assert (report.paced, report.batches, report.joules, report.met) == (False, 120, None, True)
    assert "went away" in report.reason
    absent, report = train(wrap)
    assert "no agent" in report.reason
    assert plain == paced == killed == absent


def test_training_goes_on_past_a_hung_agent(agent):
    with bofl.Round(batches=100, deadline=60) as pace:
        agent.process.send_signal(signal.SIGSTOP)
        for _ in range(100):
            pace.step()
    assert (pace.report.batches, pace.report.paced) == (100, False)
    assert "did not answer" in pace.report.reason


@pytest.mark.parametrize("expected", [True, False])
def test_a_missing_agent_is_mentioned_once_and_only_where_one_was_expected(expected, monkeypatch, caplog, short_dir):
    monkeypatch.setattr(link, "_on_a_jetson", lambda: False)
    if not expected:
        monkeypatch.delenv("BOFL_SOCKET")
        monkeypatch.setattr(protocol, "DEFAULT_SOCKET", str(short_dir / "nowhere/agent.sock"))
    for _ in range(2):
        list(bofl.paced([1], deadline=1))
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * expected


@pytest.fixture
def events(monkeypatch):
    """What the hook sends."""
    seen, tell = [], protocol.Connection.tell
    monkeypatch.setattr(protocol.Connection, "tell", lambda self, kind, **f: seen.append(kind) or tell(self, kind, **f))
    return seen


@pytest.mark.parametrize("board", ["agent", "emulated_agent"])
@pytest.mark.parametrize(("epochs", "batches"), [(1, 150), (50, 3)])
def test_reports_come_at_most_about_ten_times_a_second_however_short_the_steps(request, board, events, epochs, batches):
    request.getfixturevalue(board)
    events.clear()
    loader = bofl.paced(range(batches), epochs=epochs, deadline=60)
    for _ in range(epochs):
        for _ in loader:
            time.sleep(0.005)
    opening_and_closing = 8
    assert len(events) < 12 * loader.report.seconds + opening_and_closing


@pytest.mark.parametrize("epochs", [1, 1500])
def test_reading_the_report_at_every_step_does_not_end_the_pacing(agent, epochs):
    loader = bofl.paced(range(3000 // epochs), epochs=epochs, deadline=600)
    seen = []
    for _ in range(epochs):
        seen += [loader.report.batches for _ in loader]
        assert loader.report.paced
    assert seen == list(range(1, 3001))


def test_a_count_that_changes_at_every_step_does_not_end_the_pacing(agent):
    with bofl.Round(deadline=600) as pace:
        for done in range(1, 3001):
            pace.step(total=done + 1)
    assert (pace.report.paced, pace.report.batches) == (True, 3000)


def test_the_emulator_makes_any_loop_take_its_workloads_time_and_energy(emulated_agent):
    loader = bofl.paced(range(150), deadline=60, policy="max")
    list(loader)
    assert loader.report.seconds >= 0.98 * 150 * 0.02
    assert loader.report.joules == pytest.approx(150 * 0.02 * 24, rel=0.1)


def test_the_hook_imports_only_the_standard_library():
    code = "import sys; old = set(sys.modules); import bofl; bofl.paced, bofl.flower; print(*set(sys.modules) - old)"
    assert {name.partition(".")[0] for name in python("-c", code).split()} - sys.stdlib_module_names == {"bofl"}


def test_the_hook_is_written_in_python_3_8():
    modules = "bofl.cli, bofl.coreset, bofl.flower, bofl.telemetry.recorder, bofl.hook.loader, bofl.trainers.callback"
    modules += ", bofl.testbed.launch.remote"
    for name in python("-c", f"import sys, {modules}; print(*sys.modules)").split():
        if name.startswith("bofl"):
            assert ast.parse(inspect.getsource(importlib.import_module(name)), feature_version=(3, 8)).body


def test_the_plain_example_is_paced(emulated_agent):
    output = python(REPOSITORY / "examples/plain_pytorch.py", "--rounds", 1, "--epochs", 2, stdin=subprocess.DEVNULL)
    assert re.fullmatch(
        r"round 1: loss .*, 114 minibatches in .* of 45.0 s, \d+ J for the board, .*% saved .*; exploration\n", output
    )
    assert emulated_agent.status()["tasks"][0]["name"] == "plain_pytorch weights=4810 batch=32"


@pytest.mark.parametrize("closes", [False, True])
def test_a_signals_handler_may_use_the_loader_in_the_middle_of_an_exchange(agent, tree, monkeypatch, caplog, closes):
    loader, tell = bofl.paced(range(9), deadline=60), protocol.Connection.tell

    def interrupted(connection, kind, **fields):
        tell(connection, kind, **fields)
        if kind == "progress":
            print(loader.report)
            if closes:
                loader.close()

    monkeypatch.setattr(protocol.Connection, "tell", interrupted)
    assert (list(loader), loader.report.paced, caplog.messages) == (list(range(9)), not closes, [])
    wait_for(lambda: tree.untouched)
