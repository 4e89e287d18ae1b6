"""What the launcher starts again, replaces and gives up. The processes are real, and stand in for Flower's."""

import contextlib
import os
import re
import signal
import threading
import time

import pytest

from bofl.testbed.launch import recovery
from bofl.testbed.launch.deployment import Deployment
from bofl.testbed.launch.job import Board, Commands, Job
from bofl.testbed.launch.links import LinkWatch
from bofl.testbed.processes import ProcessError, Processes
from bofl.testbed.signals import stops_held_back

LISTENS = """python -S -c "
import os, socket, time
with socket.create_server(('127.0.0.1', int(os.environ['COLEXT_SERVER_ADDRESS'][10:])), backlog=4096):
    while not os.path.exists('done'):
        time.sleep(0.05)
" """
WORKS = "echo partition $COLEXT_CLIENT_ID; exec sleep 600"


class Rig:
    """Stands in for the collector. `script` is a generator, which takes a step whenever the supervisor has looked."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch, self.events, self.collapsed = folder, scratch, [], {}
        self.figures = {"settings": {"deadline": "auto"}, "outcome": None, "by_round": []}

    def run(self, script, server=LISTENS, client=WORKS, boards=2, **keys):
        boards = [Board(emulate="tx2", name=f"b{one}") for one in range(boards)] if type(boards) is int else boards
        job = Job(app=str(self.folder), commands=Commands(server=server, client=client), boards=boards, **keys)
        with Processes(self.folder / "job", {}) as self.processes:
            self.deployment = Deployment(job, "job", self.processes, self.scratch, lambda *_: "", print)
            self._script = script()
            recovery.Supervisor(self.deployment, self, print).run(self.deployment.prepare())

    def runs(self, name):
        """Wait until a client has begun, and return the number that it prints."""
        while name not in self.processes.running or not (found := re.search(rb"(\d+)\n", self.processes.log_of(name))):
            yield
        return int(found[1])

    def kill(self, name):
        """Kill a process, and wait for what the supervisor makes of that."""
        os.killpg(self.processes.running[name].pid, signal.SIGKILL)
        yield from self.next_event()

    def next_event(self):
        count = len(self.events)
        while len(self.events) == count:
            yield

    def end_rounds(self, count):
        first = len(self.figures["by_round"]) + 1
        rows = ({"round": one, "seconds": 0.1, "chosen": 2, "lost": 0} for one in range(first, first + count))
        self.figures["by_round"] += rows

    def finish(self):
        self.figures["outcome"] = "ended"
        (self.folder / "done").touch()

    def poll(self):
        with contextlib.suppress(StopIteration):
            next(self._script)
        return self.figures

    def after_server(self):
        return self.figures

    def collapsed_links(self):
        found, self.collapsed = self.collapsed, {}
        return found

    def board_ready(self, node):
        pass

    def event(self, what, text, node=None):
        self.events.append(text)


@pytest.fixture
def rig(tmp_path, short_dir):
    return Rig(tmp_path, short_dir)


def test_what_dies_is_started_again_and_a_standby_takes_the_partition_of_what_keeps_dying(rig):
    def script():
        yield from rig.runs("node-1")
        yield from rig.kill("agent-0")
        for rounds in (2, 1, 0):  # a whole round between two deaths clears the count
            yield from rig.runs("node-1")
            yield from rig.kill("node-1")
            yield from rig.next_event() if rounds else ()
            rig.end_rounds(rounds)
        assert (yield from rig.runs("node-2")) == 1
        rig.collapsed = {1: "it crawls"}
        assert (yield from rig.runs("node-3")) == 1
        assert rig.processes.running["node-2"].poll() is not None
        assert rig.processes.running["node-0"].poll() is None
        rig.finish()

    rig.run(script, restarts=1, standby=[Board(emulate="nano", name=name) for name in ("s", "t")])
    assert rig.events == [
        "The agent of node-0 (b0) was killed by signal 9, and is started again.",
        *["node-1 (b1) was killed by signal 9, and is started again.", "node-1 (b1) runs again."] * 2,
        "node-1 (b1) was killed by signal 9. node-2 (s) takes its place, with partition 1.",
        "The link of node-2 (s) has collapsed: it crawls. node-3 (t) takes its place, with partition 1.",
    ]
    assert (rig.folder / "job/node-0.log").read_text() == "partition 0\n"


def test_a_server_that_keeps_being_killed_is_given_up_after_its_restarts(rig):
    def script():
        while True:
            yield from rig.runs("node-0")
            node = rig.processes.running["node-0"]
            yield from rig.kill("server")
            while rig.processes.running["node-0"] is node:
                yield

    with pytest.raises(ProcessError, match="server was killed by signal 9, and restarts is 2"):
        rig.run(script, boards=1, restarts=2)
    assert (rig.folder / "job/node-0.log").read_text() == "partition 0\n" * 3


@pytest.mark.parametrize(
    ("server", "client", "log", "tries"),
    [
        ("echo it broke; exit 3", WORKS, "server", 2),
        ("echo Traceback: it broke; exit 1", WORKS, "server", 1),
        (LISTENS, "echo it broke; exit 3", "node-0", 2),
    ],
    ids=["server", "server before any round", "client"],
)
def test_an_app_that_fails_in_the_same_way_gives_its_own_error_at_once(rig, server, client, log, tries):
    with pytest.raises(ProcessError, match=rf"(?s){log} ended with status \d.*it broke"):
        rig.run(lambda: iter(()), server, client, boards=1, restarts=50)
    assert (rig.folder / f"job/{log}.log").read_text().count("it broke") == tries


def test_a_job_goes_on_without_a_node_until_its_strategy_waits_for_that_one(rig, monkeypatch):
    def script():
        yield from rig.runs("node-1")
        rig.end_rounds(1)
        rig.figures["last_step"] = "configure_train"  # the others are training
        yield from rig.kill("node-1")
        yield from range(5)
        rig.events.append("the round has ended")
        rig.figures["last_step"] = "aggregate_train"

    monkeypatch.setattr(recovery, "STALL_SECONDS", 0.0)
    with pytest.raises(ProcessError, match=r"its strategy needs node-1 \(b1\)"):
        rig.run(script, restarts=0)
    assert rig.events == ["node-1 (b1) was killed by signal 9. The job goes on without it.", "the round has ended"]


def test_a_real_board_that_was_cut_off_comes_back_to_its_files(rig, sshd, tmp_path, monkeypatch):
    def script():
        yield from rig.runs("node-0")
        rig.end_rounds(1)
        (tmp_path / "user.pub").rename(tmp_path / "away")
        yield from rig.kill("node-0")
        while (tmp_path / "sshd.log").read_text().count("[preauth]") < 2:  # more than `restarts`
            yield
        (tmp_path / "away").rename(tmp_path / "user.pub")
        yield from rig.next_event()
        assert (yield from rig.runs("node-0")) == 2
        rig.finish()

    monkeypatch.setattr(recovery, "RETRY_SECONDS", 0.0)
    (app := tmp_path / "app").mkdir()
    (app / "starts").touch()
    rig.folder = app
    rig.run(script, client="echo >> starts; wc -l < starts; exec sleep 600", boards=[Board(**sshd)], restarts=1)


@pytest.mark.parametrize(
    ("transfers", "collapsed"),
    [([2, 2, 40, 40], True), ([2, 40, 2, 40], False), ([40, 40, 60, 60], False), ([0.1, 0.1, 5, 5], False)],
    ids=["collapsed", "hiccups", "always slow", "still quick"],
)
def test_a_link_is_judged_against_its_own_past(transfers, collapsed):
    watch, row = LinkWatch(), {"node": "17", "client": 3, "outcome": "used", "deadline": None}
    for round_, seconds in enumerate(transfers):  # longer training is no fault of the link
        found = watch.add_round([{**row, "seconds": 100 * round_ + seconds, "handler_seconds": 100 * round_}])
    assert found == ({3: "a round's transfers took 40 s, not 2.0 s"} if collapsed else {})
    assert watch.add_round([{**row, "seconds": 900, "handler_seconds": 1}]) == {} or not collapsed, "it is said once"


@pytest.mark.parametrize(
    ("handler_seconds", "other", "collapsed"),
    [(None, "used", True), (8, "used", True), (12, "used", False), (None, "missing", False)],
    ids=["silent", "in time", "slow training", "all are late"],
)
def test_a_link_has_collapsed_if_one_nodes_updates_stop_coming_for_no_other_cause(handler_seconds, other, collapsed):
    watch, used = LinkWatch(), {"outcome": "used", "seconds": 9, "handler_seconds": 8, "deadline": 10}
    lost = {**used, "outcome": "missing", "seconds": None, "handler_seconds": handler_seconds}
    found = [
        watch.add_round([{**own, "node": "17", "client": 3}, {**own, "node": "18", "client": 4, "outcome": outcome}])
        for own, outcome in [(used, "used")] + [(lost, other)] * 3
    ]
    assert found == [{}, {}, {}, {3: "3 updates in a row did not arrive in time"} if collapsed else {}]


def test_a_second_ctrl_c_waits_for_the_outermost_clean_up_whatever_threads_there_are():
    def clean_up():
        with stops_held_back():
            with stops_held_back():
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.05)
            done.append(True)

    done, threads_may_end = [], threading.Event()
    threading.Thread(target=threads_may_end.wait, daemon=True).start()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            clean_up()
    finally:
        signal.signal(signal.SIGTERM, earlier)
        threads_may_end.set()
    assert done
