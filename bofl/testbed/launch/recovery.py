"""Keeps a job going: starts again what has died, puts standby boards in, and gives up on what keeps failing."""

import concurrent.futures
import dataclasses
import json
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import lost_rounds
from bofl.testbed.launch.deployment import PROBES_AT_ONCE, Deployment, Node
from bofl.testbed.launch.server import SERVER, Ending, SuperLink
from bofl.testbed.processes import LOG_END_BYTES, START_SECONDS, ProcessError
from bofl.testbed.store import Row
from bofl_sysfs.storage import write_atomically

PIDS = "pids.json"  # in a job's folder
WATCH_SECONDS = 0.2
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 5.0, 30.0  # between tries to reach a board; the pause grows by the first
HEARTBEAT_SECONDS = 60.0  # between looks for SuperNodes that hang. Flower takes as long to miss one
# A server that has sent nothing for this long, and for two of its longest rounds, waits for a node that is not there.
STALL_SECONDS, STALL_SECONDS_IF_AWAY = 30.0, 900.0  # the second gives a board that is cut off the time to reboot


class Reports(Protocol):
    """What a `Supervisor` asks of the collector, and tells it."""

    def poll(self) -> Row:
        """The job's figures, as `views.job` gave them within the last second or so."""

    def after_server(self) -> Row:
        """The figures with all the records of a server that has ended. They are empty if the collector is away."""

    def collapsed_links(self) -> dict[int, str]:
        """By partition, what shows that its node's link has collapsed."""

    def board_ready(self, node: Node) -> None:
        """A board is about to take part for the first time."""

    def event(self, what: str, text: str, node: Node | None = None) -> None:
        """Show and record what has happened."""


@dataclasses.dataclass
class _Failures:
    """One process's failures in a row, with no whole round between any two."""

    count: int = 0
    last: Ending | None = None
    at_round: int = 0

    def add(self, ending: Ending, round_: int, most: int) -> bool:
        """Returns whether it is worth another try. It is not after two like failures of its own."""
        if round_ > self.at_round + 1:  # the round in which it failed does not count
            self.count, self.last = 0, None
        again = ending.how == "failed" and ending == self.last
        self.count, self.last, self.at_round = self.count + 1, ending, round_
        return self.count <= most and not again


@dataclasses.dataclass
class _Watch:
    """Where a node stands. It goes from waiting for `start_at`, through a `probe` if it is real, to `started_at`."""

    start_at: float = 0.0
    probe: concurrent.futures.Future[TestbedError | None] | None = None
    probed: bool = False  # since its last start, so the board's ports are free
    started_at: float | None = None
    ever_started: bool = False
    lost: Exception | None = None  # why it is away, until it has connected again
    given_up: bool = False


def checkpoint_in_words(round_: int) -> str:
    return f"the checkpoint of round {round_}" if round_ else "the beginning"


class Supervisor:
    """Runs a deployment until its job has ended. Raises ProcessError or TestbedError once the job cannot go on."""

    def __init__(self, deployment: Deployment, reports: Reports, say: Callable[[str], None]) -> None:
        self._deployment, self._reports, self._say = deployment, reports, say
        self._processes, self._server, self._most = deployment.processes, deployment.server, deployment.job.restarts
        self._watches = {node: _Watch(probed=True) for node in deployment.nodes}
        self._failures = defaultdict[str, _Failures](_Failures)  # by process
        self._probes = concurrent.futures.ThreadPoolExecutor(PROBES_AT_ONCE)
        self._restarts, self._last_failure = 0, tuple[object, ...]()  # of the server
        self._heartbeats_at = 0.0
        self._news: tuple[object, float] = (
            None,
            0.0,
        )  # the server's latest step and round, and when they were first seen
        self._pids: dict[str, int] = {}

    def run(self, unusable: dict[Node, TestbedError]) -> None:
        """`unusable` is from `Deployment.prepare`. Without a standby board for each, the job does not begin."""
        for node in unusable:
            self._watches[node].given_up = True
        for node, error in unusable.items():
            if node.partition is None:
                self._say(f"{node} cannot stand by: {error}")
            elif not self._replace(node, f"{error}."):
                raise error
        try:
            for node in (one for one in self._deployment.nodes if not one.real):
                self._deployment.start_agent(node)
            while self._start_again(self._serve()):
                pass
        finally:
            self._probes.shutdown(wait=False, cancel_futures=True)
            self._server.stop_rounds()
            self._processes.log_path(SERVER).with_name(PIDS).unlink(missing_ok=True)

    @property
    def losses(self) -> list[Exception]:
        """Why each node that is away is, with the end of its log."""
        return [watch.lost for watch in self._watches.values() if watch.lost]

    # The server.

    def _serve(self) -> Ending:
        """Run the server once, with its nodes."""
        self._wait_for_agents()
        name, began_at, listens = self._deployment.start_server(), time.monotonic(), False
        self._heartbeats_at, self._news = began_at + HEARTBEAT_SECONDS, (None, began_at)
        while True:
            figures = self._tick()
            # Nodes end when their server does, so they are looked at first, and judged only if it still runs.
            ended = {node: ending for node in self._started() if (ending := self._ending_of(node))}
            if ending := self._server.ending():
                return ending
            overdue = time.monotonic() > began_at + START_SECONDS
            if not (listens := listens or self._server.listens()):
                if overdue:
                    raise self._processes.error(name, f"made no progress for {START_SECONDS:.0f} s")
            elif not (ended or self._away()) or self._wants_nodes():
                self._tend_nodes(ended)
                if self._server.running:
                    self._look_for_silent_nodes()
                    self._check_stall(figures)
                elif self._all_there(overdue):
                    self._deployment.start_run()
                elif self.losses and time.monotonic() > began_at + STALL_SECONDS_IF_AWAY:
                    raise self.losses[0]

    def _wants_nodes(self) -> bool:
        """A command's server may work on long after it has let its clients go."""
        return isinstance(self._server, SuperLink) or self._server.listens()

    def _all_there(self, overdue: bool) -> bool:
        """Whether training may begin. With every node there, a restarted job trains as an unbroken one would."""
        missing = [node for node in self._active() if not (self._watches[node].started_at and node.flower_id)]
        if missing and overdue and len(missing) < len(self._active()):
            self._say(f"The job goes on without {', '.join(map(str, missing))} for now.")
            return True
        return not missing

    def _start_again(self, ending: Ending) -> bool:
        """Whether the server is to run again. If not, the job has ended, or this raises."""
        if ending.how == "ended" and isinstance(self._server, SuperLink):
            return False
        log = self._processes.log_of(ending.name, LOG_END_BYTES)
        if ending.how != "ended":
            self._deployment.stop_flower()
        figures, round_ = self._reports.after_server(), self._deployment.saved_round()
        again, self._last_failure = (ending, round_) == self._last_failure, (ending, round_)
        starved = ending.how != "killed" and lost_rounds.is_starved(figures)
        hopeless = self._deployment.checkpoint is None or b"CheckpointError" in log or starved
        if ending.how == "ended":  # as Flower's does at a signal, and a script does whatever became of its server
            if again or hopeless or not figures.get("settings") or figures["outcome"] == "ended":
                return False
            ending = Ending(SERVER, "killed", "ended before its job had")
            self._deployment.stop_flower()
        if hopeless or (ending.how == "failed" and (again or (round_ == 0 and b"Traceback" in log))):
            raise self._processes.error(ending.name, f"{ending.words}{' again' if again else ''}")
        if self._restarts == self._most:
            raise self._processes.error(ending.name, f"{ending.words}, and restarts is {self._most}")
        self._restarts += 1
        whence = checkpoint_in_words(round_)
        words = f"The {ending.name} {ending.words}. Restart {self._restarts} of at most {self._most}, from {whence}."
        self._reports.event("server restart", words)
        for watch in self._watches.values():
            watch.started_at = None
        return True

    def _check_stall(self, figures: Row) -> None:
        """Raise if the strategy waits for more nodes than it will get. Flower would let it wait for ever."""
        now, away, step = time.monotonic(), self._away(), figures.get("last_step")
        news = (step, len(figures.get("by_round", ())))
        # It then waits for replies. An evaluation takes no longer than the earlier rounds, if there are any.
        has_sent = step == "configure_train" or news == ("configure_evaluate", 0)
        if not away or not figures.get("settings") or figures["outcome"] or has_sent or news != self._news[0]:
            self._news = (news, now)
        else:
            least = STALL_SECONDS if all(self._watches[node].given_up for node in away) else STALL_SECONDS_IF_AWAY
            if now - self._news[1] > max(least, *(2 * row["seconds"] for row in figures["by_round"]), 0.0):
                why = f"the server has sent nothing for {now - self._news[1]:.0f} s: its strategy needs {away[0]}."
                raise ProcessError(f"{why}\n{self._watches[away[0]].lost}")

    # Nodes.

    def _tend_nodes(self, ended: dict[Node, Ending]) -> None:
        for node, ending in ended.items():
            self._lose(node, ending, self._processes.error(ending.name, ending.words))
        for node in self._active():
            watch = self._watches[node]
            if watch.started_at is None:
                self._start_when_ready(node, watch)
            elif self._deployment.connected(node) and watch.lost:
                watch.lost = None
                self._reports.event("node back", f"{node} runs again.", node)

    def _start_when_ready(self, node: Node, watch: _Watch) -> None:
        if node.real is None:
            ready = self._deployment.socket_of(node.number).exists()
        elif not (ready := watch.probed) and time.monotonic() >= watch.start_at:
            watch.probe = watch.probe or self._probes.submit(self._deployment.probe, node)
            if watch.probe.done():
                error, watch.probe = watch.probe.result(), None
                ready = error is None
                if error is not None:
                    self._lose(node, Ending(node.name, "cut off", "cannot be reached"), error)
        if ready:
            if not watch.ever_started:
                self._reports.board_ready(node)
            watch.probed, watch.started_at, watch.ever_started = False, time.monotonic(), True
            self._deployment.start_node(node)

    def _ending_of(self, node: Node) -> Ending | None:
        watch, now, ending = self._watches[node], time.monotonic(), self._deployment.ending_of(node)
        if ending is None:
            late = now > (watch.started_at or now) + START_SECONDS and not self._deployment.connected(node)
            return Ending(node.name, "failed", f"made no progress for {START_SECONDS:.0f} s") if late else None
        if ending.how != "ended":
            return ending
        # A command has then done its work. A SuperNode ends with status 0 only at a signal.
        return None if self._deployment.job.commands else Ending(node.name, "killed", "was stopped")

    def _look_for_silent_nodes(self) -> None:
        """Find the nodes whose processes run, but which hang, or whose links have collapsed."""
        if isinstance(self._server, SuperLink) and time.monotonic() > self._heartbeats_at:
            offline, self._heartbeats_at = self._server.offline(), time.monotonic() + HEARTBEAT_SECONDS
            for node in (one for one in self._started() if one.flower_id in offline):
                ending = Ending(node.name, "cut off", "stopped answering")
                self._lose(node, ending, self._processes.error(ending.name, ending.words))
        collapsed = self._reports.collapsed_links() if self._standby() else {}
        for node in (one for one in self._started() if one.partition in collapsed and self._standby()):
            self._stop(node)
            self._replace(node, f"The link of {node} has collapsed: {collapsed[node.partition or 0]}.")

    def _lose(self, node: Node, ending: Ending, error: Exception) -> None:
        """A node has ended, or could not be started. It is started again, replaced, or given up."""
        watch, failures, rounds = self._watches[node], self._failures[node.name], self._rounds()
        was_running, watch.lost = watch.started_at is not None, error
        self._stop(node)
        worth_a_try = failures.add(ending, rounds, self._most)
        if ending.how == "cut off":
            if self._standby():  # which is there to spare the job the wait
                worth_a_try = worth_a_try and was_running
            elif rounds and self._most:  # it may be rebooting; before any round, it is more likely set up wrongly
                worth_a_try = True
            watch.start_at = time.monotonic() + min(RETRY_SECONDS * (failures.count - 1), LONGEST_RETRY_SECONDS)
        if not worth_a_try:
            self._give_up(node, f"{node} {ending.words}.", error)
        elif was_running:
            self._reports.event("node lost", f"{node} {ending.words}, and is started again.", node)

    def _give_up(self, node: Node, why: str, error: Exception) -> None:
        self._watches[node].given_up, self._watches[node].lost = True, error
        if node.partition is None or self._replace(node, why):
            return
        if not (self._rounds() and self._active()):
            raise error
        self._reports.event("node lost", f"{why} The job goes on without it.", node)
        self._say(str(error))

    def _replace(self, node: Node, why: str) -> bool:
        """Give a node's partition to the first standby board, if there is one."""
        if not (waiting := self._standby()):
            return False
        standby, watch = waiting[0], self._watches[node]
        standby.partition, node.partition, watch.given_up, watch.lost = node.partition, None, True, None
        standby.node_config = {**node.node_config, **standby.node_config}
        self._watches[standby].probed = False
        self._reports.event("standby", f"{why} {standby} takes its place, with partition {standby.partition}.", node)
        return True

    def _stop(self, node: Node) -> None:
        if self._watches[node].started_at is not None:
            self._watches[node].started_at = None
            self._deployment.stop_node(node)

    def _active(self) -> list[Node]:
        return [node for node, watch in self._watches.items() if node.partition is not None and not watch.given_up]

    def _started(self) -> list[Node]:
        return [node for node, watch in self._watches.items() if watch.started_at is not None]

    def _away(self) -> list[Node]:
        return [node for node, watch in self._watches.items() if node.partition is not None and watch.lost]

    def _standby(self) -> list[Node]:
        return [node for node, watch in self._watches.items() if node.partition is None and not watch.given_up]

    # Emulated boards' agents, and the rest.

    def _wait_for_agents(self) -> None:
        """Or the first round could begin before their samples do, and its energy be unknown."""
        until, socket_of = time.monotonic() + START_SECONDS, self._deployment.socket_of
        while slow := [node for node in self._emulated() if not socket_of(node.number).exists()]:
            if time.monotonic() > until:
                raise self._processes.error(slow[0].agent, f"made no progress for {START_SECONDS:.0f} s")
            self._tick()

    def _emulated(self) -> list[Node]:
        return [node for node, watch in self._watches.items() if not (node.real or watch.given_up)]

    def _tick(self) -> Row:
        """Pause, and start again the agents that have died. Returns the job's figures."""
        time.sleep(WATCH_SECONDS)
        self._processes.note_descendants()
        for node in self._emulated():
            if (status := self._processes.running[node.agent].poll()) is not None:
                ending = Ending.of(node.agent, status)
                why, error = f"The agent of {node} {ending.words}", self._processes.error(node.agent, ending.words)
                self._processes.stop([node.agent], 0.0)
                if self._failures[node.agent].add(ending, self._rounds(), self._most):
                    self._reports.event("agent lost", f"{why}, and is started again.", node)
                    self._deployment.start_agent(node)
                else:
                    self._stop(node)
                    self._give_up(node, f"{why}.", error)
        pids = {name: child.pid for name, child in self._processes.running.items() if child.returncode is None}
        if pids != self._pids:
            self._pids = pids
            write_atomically(self._processes.log_path(SERVER).with_name(PIDS), json.dumps(pids).encode(), sync=False)
        return self._reports.poll()

    def _rounds(self) -> int:
        """The number of the latest round that has ended."""
        rows = self._reports.poll().get("by_round")
        return int(max(self._deployment.saved_round(), rows[-1]["round"] if rows else 0))
