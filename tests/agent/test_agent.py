"""The daemon's life: it starts or says why not, and leaves the board as it found it."""

import signal

import pytest

import bofl
from rigs import command


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_agent_told_to_stop_puts_the_clocks_back(agent, tree, number):
    with bofl.Round(batches=5, deadline=60):
        agent.process.send_signal(number)
        assert agent.process.wait() == 0
        assert tree.untouched
        assert not agent.socket.exists()


@pytest.mark.parametrize("by", ["restore", "restart"])
def test_what_a_killed_agent_left_is_put_back(agent, start_agent, tree, by):
    with bofl.Round(batches=5, deadline=60):
        agent.stop()
    assert tree.at_top
    if by == "restore":
        assert "restored" in command("bofl-agent", "restore", *agent.options).stdout
    else:
        start_agent("--root", tree.root)
    assert tree.untouched


def test_only_one_agent_is_admitted(agent, tree, short_dir):
    elsewhere = ["--socket", short_dir / "other.sock", "--state-dir", short_dir / "other"]
    with bofl.Round(batches=5, deadline=60):
        for options in (["--root", tree.root, *elsewhere], ["--emulate", "tx2"], ["restore", *agent.options]):
            second = command("bofl-agent", *options, timeout=60)
            assert (second.returncode, "another agent" in second.stderr) == (1, True)
        assert tree.at_top
    assert agent.status()["pid"] == agent.process.pid


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--emulate", "pi"], "choose from agx-orin"),
        (["--emulate", "tx2:bert"], "choose from lstm"),
        (["--emulate", "tx2:missing.json"], "cannot read missing.json"),
        (["--emulate", "tx2", "--window", "0.1"], "from 1 to 3600"),
        (["--root", "missing"], "is not a folder"),
    ],
)
def test_an_agent_that_cannot_start_says_why(options, message):
    result = command("bofl-agent", *options, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_a_restore_with_a_missing_root_says_so_and_makes_nothing_there(tmp_path):
    result = command("bofl-agent", "restore", "--root", tmp_path / "no/board", "--state-dir", tmp_path)
    assert (result.returncode, "is not a folder" in result.stderr, (tmp_path / "no").exists()) == (1, True, False)
