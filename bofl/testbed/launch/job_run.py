"""One job from its start to its outcome, followed through the collector."""

import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bofl.figures.words import metric_in_words
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import lost_rounds, provenance
from bofl.testbed.launch.collector_link import CollectorLink
from bofl.testbed.launch.deployment import SERVER, Deployment, Node
from bofl.testbed.launch.links import LinkWatch
from bofl.testbed.launch.recovery import Supervisor, checkpoint_in_words
from bofl.testbed.processes import ProcessError
from bofl.testbed.signals import stops_held_back
from bofl.testbed.targets import main_metric
from bofl_sysfs.storage import write_atomically

POLL_SECONDS = 1.0
LAST_RECORDS_SECONDS = 12.0  # for the boards' samples to pass the job's end; they push every 2 s
LAST_WORK_SECONDS = 60.0  # for a client's command to save its results once the server has let it go
SETTLING_SECONDS = 5.0  # after a round, until its boards' records have come too
LONGEST_REASON = 1000
Figures = dict[str, Any]


class Watcher:
    """Is told how a launch goes, and passes each line of news to `say`. A subclass can show more."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say

    def round_ended(self, row: Figures) -> None:
        metric = metric_in_words(row["accuracy"], main_metric(row["metrics"]))
        updates = f"{row['chosen'] - row['lost']} of {row['chosen']} updates"
        self.say(f"Round {row['round']}: {row['seconds']:.0f} s, {updates}{f', {metric}' if metric else ''}")

    def tick(self, deployment: Deployment) -> None:
        """Called about once a second while a job runs."""


class JobRun:
    """Runs a job, and then has its `outcome`: ended, failed, or stopped. It is its supervisor's `Reports`."""

    def __init__(self, job_id: str, deployment: Deployment, collector: CollectorLink, watcher: Watcher) -> None:
        self._id, self._deployment, self._collector, self._watcher = job_id, deployment, collector, watcher
        self._processes, self._folder = deployment.processes, deployment.records.parent
        self._supervisor = Supervisor(deployment, self, watcher.say)
        self._figures: Figures = {}  # the collector's latest
        self._provenance: dict[str, Any] = {}
        self._polled_at, self._warned, self._told = 0.0, False, 0
        self._links, self._judged = LinkWatch(), 0  # up to this round
        self._round_seen_at: dict[int, float] = {}
        self.outcome = "failed"

    def run(self, about: dict[str, Any], private: Sequence[Path], resumed: bool, ungathered_since: float) -> Figures:
        """Run the job to its end, and return its figures.

        Args:
            about: its provenance.
            private: files that go to no node.
            resumed: whether an earlier launch began it.
            ungathered_since: when one that was killed did, or else infinity.
        """
        reason: str | None = None
        try:
            with self._processes:
                self._begin(about, resumed)
                self._supervisor.run(self._deployment.prepare(self._collector.port, private))
                self._wait_for_last_records()
            reason = lost_rounds.explain(self._figures)
            self.outcome = "failed" if lost_rounds.has_failed(self._figures) else "ended"
        except KeyboardInterrupt:
            self.outcome, reason = "stopped", "The launcher was stopped by a signal."
            raise
        except (ProcessError, TestbedError, OSError) as error:
            reason = str(error).partition(" The end of ")[0]
            if why := lost_rounds.explain(self._collector.job(self._id) or self._figures):
                raise ProcessError(f"{error}\n\n{why}") from None  # an app may well raise when it has no update
            raise
        finally:
            problems = self._gather(reason, ungathered_since)
            for problem in problems if self.outcome != "ended" else ():  # beside the failure, which they must not hide
                self._watcher.say(f"Also, {problem}.")
        if problems and self.outcome == "ended":
            raise TestbedError("; and ".join(problems))
        return self._collector.job(self._id) or self._figures

    def poll(self) -> Figures:
        """The job's figures. When they are due, ask the collector again, and tell the watcher what is new."""
        if (now := time.monotonic()) > self._polled_at + POLL_SECONDS:
            self._collector.watch(self._watcher.say)
            self._figures = self._collector.job(self._id) or self._figures
            for row in (one for one in self._figures.get("by_round", ()) if one["round"] > self._told):
                self._told, self._round_seen_at[row["round"]] = row["round"], now
                self._watcher.round_ended(row)
            if not self._warned and (warning := lost_rounds.explain(self._figures, still_running=True)):
                self._warned = True
                self._watcher.say(warning)
            self._watcher.tick(self._deployment)
            self._polled_at = time.monotonic()
        return self._figures

    def after_server(self) -> Figures:
        delivered, self._polled_at = self._deliver(*self._deployment.server_spools()), -math.inf
        return self.poll() if delivered and self._collector.answers else {}

    def collapsed_links(self) -> dict[int, str]:
        found: dict[int, str] = {}
        for round_, seen_at in list(self._round_seen_at.items()):
            if time.monotonic() > seen_at + SETTLING_SECONDS:
                del self._round_seen_at[round_]
                found.update(self._links.add_round(self._collector.messages(self._id, round_)))
        return found

    def board_ready(self, node: Node) -> None:
        standby = node.number >= len(self._deployment.job.boards)
        host = provenance.of_board(node, self._deployment.socket_of(node.number), standby)
        self._provenance["boards"].append({**{key: host[key] for key in host.keys() - {"facts"}}, **host["facts"]})
        self._save_provenance()
        self._record("host", **host)

    def event(self, what: str, text: str, node: Node | None = None) -> None:
        self._watcher.say(text)
        self._record("event", what=what, text=text[:LONGEST_REASON], board=node and provenance.name_of(node))

    def _begin(self, about: dict[str, Any], resumed: bool) -> None:
        if resumed:
            self._deliver(*self._deployment.agent_spools(), *self._deployment.server_spools())  # of a killed launch
            self._told = self._deployment.saved_round()
            self._processes.env["BOFL_RESUMED_AT"] = str(time.time())
        self._provenance = {**about, "boards": []}
        self._save_provenance()
        self._record("launch", name=self._deployment.job.name, provenance=about)
        if resumed:
            self.event("resumed", f"The job goes on from {checkpoint_in_words(self._told)}.")

    def _deliver(self, *spools: tuple[Path, dict[str, Any]]) -> bool:
        """Send the spools of processes that have ended, and any others that wait. Returns whether all were sent."""
        for spool, about in spools:
            self._collector.mark_leftover(spool, about)
        return self._collector.deliver_leftovers(self._folder.parent)

    def _save_provenance(self) -> None:
        text = json.dumps(self._provenance, indent=2, ensure_ascii=False)
        write_atomically(self._folder / provenance.FILE, f"{text}\n".encode(errors="replace"), sync=False)

    def _record(self, kind: str, **fields: object) -> None:
        self._collector.record(self._deployment.records / "launcher", self._id, kind, **fields)
        self._deliver()

    def _wait_for_last_records(self) -> None:
        """Once the server has ended, wait for the boards' last records, and then for the clients' last work."""
        figures, clients = self.after_server(), self._deployment.running_clients
        if figures and not figures["settings"]:
            raise self._processes.error(SERVER, "reported no job: its strategy must be wrapped in bofl.flower.Paced")
        self._wait(lambda figures: figures.get("outcome") and not figures["boards_with_gaps"], LAST_RECORDS_SECONDS)
        self._wait(lambda _: not clients(), LAST_WORK_SECONDS)
        for name in clients():
            self._watcher.say(f"{name} is stopped: it still ran {LAST_WORK_SECONDS:g} s after the server had ended.")
        outcome = self._figures.get("outcome")
        if outcome in ("failed", "stopped") and not lost_rounds.deadline_was_too_short(self._figures):
            own = self._processes.error(
                SERVER, f"reported that the job {'failed' if outcome == 'failed' else 'was stopped'}"
            )
            raise ProcessError("\n\n".join(map(str, [own, *self._supervisor.losses[:1]])))

    def _wait(self, done: Callable[[Figures], object], seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not done(self.poll()):
            time.sleep(POLL_SECONDS / 4)

    def _gather(self, reason: str | None, since: float) -> list[str]:
        """Bring the job's last records to the collector and its files into its folder. Returns the problems."""
        records = self._deployment.records
        with stops_held_back():
            for spool, about in (*self._deployment.agent_spools(), *self._deployment.server_spools()):
                self._collector.mark_leftover(spool, about)
            # Spools are delivered in the order of their names, and this must follow whatever end the server recorded.
            words = reason and reason[:LONGEST_REASON]
            self._collector.record(records / "the-end", self._id, "end", outcome=self.outcome, reason=words)
            problems = self._deployment.keep_local_files(since)
        if not self._deliver():
            problems.append(f"the collector is away, so the job's records wait in {records} for the next launch")
        return problems + self._deployment.fetch_board_files()
