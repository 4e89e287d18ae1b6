"""The agent as it runs on a board: at /sys and /run, in mounts of its own, with its state on a disk that stalls."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bofl
from benchmarks.agents import wait_for
from bofl import protocol
from rigs import needs, put

pytestmark = needs(
    os.geteuid() == 0 and Path("/dev/loop-control").exists() and shutil.which("mkfs.ext4"), "root and loop devices"
)
GPU_MIN = "/sys/class/devfreq/17000000.gpu/min_freq"
MOUNTS = """
cd "$1" && truncate -s 16M disk.img && mkfs.ext4 -q disk.img && mkdir disk && mount -o loop disk.img disk &&
mount -t overlay -o "lowerdir=$1/etc:/etc" overlay /etc && mount -t tmpfs -o mode=755 none /run &&
mount --bind "$2/sys" /sys && echo mounted && read -r _
"""


class Board:
    def __init__(self, folder, pid, cleanup):
        self._folder, self._cleanup, self._enter = folder, cleanup, ["nsenter", "--target", str(pid), "--mount"]
        self.state = Path(f"/proc/{pid}/root{folder}/disk/state")
        self._agent = [*self._enter, sys.executable, "-m", "bofl_agent", "--config=/dev/null"]
        self._agent += [f"--state-dir={folder}/disk/state", f"--socket={protocol.socket_path()}"]

    def start_agent(self):
        def answers():
            assert agent.poll() is None
            with contextlib.suppress(protocol.AgentError):
                return protocol.ask_once(protocol.socket_path(), "status")

        agent = self._cleanup.enter_context(subprocess.Popen(self._agent))
        self._cleanup.callback(agent.kill)
        wait_for(answers)
        return agent

    def restore(self):
        return subprocess.check_output([*self._agent, "restore"], text=True, timeout=60)

    @contextlib.contextmanager
    def disk_stalled(self):
        """Every write to it waits, as on an SD card at its worst."""
        subprocess.run([*self._enter, "fsfreeze", "--freeze", self._folder / "disk"], check=True)
        try:
            yield
        finally:
            subprocess.run([*self._enter, "fsfreeze", "--unfreeze", self._folder / "disk"], check=True)


@pytest.fixture
def board(short_dir, tree):
    put(short_dir, "/etc/bofl", **{"board.toml": 'title = "Test board"\ntotal_rails = ["VDD_IN"]'})
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", MOUNTS, "sh", short_dir, tree.root]
    with contextlib.ExitStack() as cleanup:
        holder = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"mounted\n"
        yield Board(short_dir, holder.pid, cleanup)


def test_rounds_start_pause_resume_and_end_while_the_disk_stalls(board, tree):
    board.start_agent()
    with board.disk_stalled(), contextlib.closing(protocol.Connection(protocol.socket_path())) as agent:
        for _ in range(2):
            agent.ask("begin", task="t", batches=9, seconds=600, passes=3, hurry=False)
            for done in (3, 6):
                assert tree.at_top
                agent.ask("pause", done=done, seconds_ago=0, broken=True)
                assert tree.untouched
                agent.ask("resume")
            assert (agent.ask("end", done=9)["paced"], tree.untouched) == (True, True)
    wait_for(lambda: list(board.state.glob("profiles/*/*.json")))


@pytest.mark.parametrize("by", ["restore", "restart"])
def test_the_settings_come_back_though_nothing_reached_the_disk_before_the_kill(board, tree, by):
    agent = board.start_agent()
    with contextlib.ExitStack() as round_:
        with board.disk_stalled():
            round_.enter_context(bofl.Round(batches=5, deadline=600))
            agent.kill()
        agent.wait()
    assert tree.at_top
    board.restore() if by == "restore" else board.start_agent()
    assert tree.untouched


@pytest.mark.parametrize("by", ["restore", "restart"])
def test_what_the_first_release_left_in_the_state_folder_is_put_back(board, tree, by):
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    board.state.mkdir(mode=0o700)
    saved = {"version": 1, "boot_id": boot_id, "mode": None, "settings": {GPU_MIN: 306_000_000}}
    (board.state / "saved-settings.json").write_text(json.dumps(saved))
    (board.state / "written.json").write_text(json.dumps({GPU_MIN: [306_000_000, 1_020_000_000]}))
    tree.path(GPU_MIN).write_text("1020000000\n")
    board.restore() if by == "restore" else board.start_agent()
    assert (tree.untouched, (board.state / "saved-settings.json").exists()) == (True, False)
