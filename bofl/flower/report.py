"""What `Paced` tells its user: a report with a row for each node and round, and summaries for Flower's log."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Callable, List, Literal, Mapping, Sequence, Union

from bofl.figures import sum_of_known
from bofl.figures.coverage import Coverage
from bofl.figures.savings import Energy, Saving, job_energy, job_saving, training_saving
from bofl.figures.spreadsheets import write_csv

Node = Union[int, str]
Outcome = Literal["used", "late", "skipped", "failed", "missing"]
REASONS_LOGGED = 3
_BASELINES_IN_WORDS = {"governors": "the governors", "top": "top clocks"}


@dataclass(frozen=True)
class NodeRound:
    """One node's part in one round. Figures are None where unknown."""

    round: int
    node: Node
    outcome: Outcome
    deadline: float | None
    seconds: float | None = None  # from the send to the reply's arrival
    paced: bool = False
    reason: str | None = None
    phase: str | None = None
    share: float | None = None  # of its minibatches, that a node with `bofl.coreset` found time for
    train_seconds: float | None = None
    joules: float | None = None  # during training
    wait_joules: float | None = None  # the rest of the round, at the board's idle power
    top_seconds: float | None = None  # these two: estimates for the same work at top clocks, with no waiting added
    top_joules: float | None = None
    top_wait_joules: float | None = None  # the wait, had the whole fleet run at top clocks
    wasted_joules: float | None = None  # of training whose update was left out
    governors_seconds: float | None = None  # estimates of the same training, left to the board's governors
    governors_joules: float | None = None
    due_seconds: float | None = (
        None  # the deadline; under "auto", later if the slowest node needed longer than foreseen
    )
    download_bytes: int | None = None  # the payload of the message, and of its reply
    upload_bytes: int | None = None
    covers: str | None = None  # what `joules` and its estimates cover, such as "board" or "package+card"
    codec: str | None = None  # "int8" or "topk", if the update came compressed
    board: str | None = None  # the same whenever the node restarts, which gives it a new id

    @property
    def met(self) -> bool:
        """Whether the update was used in its round."""
        return self.outcome == "used"

    @property
    def past_deadline(self) -> bool | None:
        """Whether the reply had not come when it was due, be it used or not. None with no deadline, or no time."""
        if self.due_seconds is None:
            return None
        if self.outcome not in ("used", "failed") or (self.seconds or self.train_seconds or 0.0) > self.due_seconds:
            return True
        return None if self.seconds is None else False


@dataclass(frozen=True)
class JobFigures:
    """The whole job, from the first send to the last round's end, as `accounts` works it out."""

    seconds: float | None = None
    governors_seconds: float | None = None  # of the same job at each baseline
    top_seconds: float | None = None
    energies: Mapping[Node, Energy] = field(default_factory=dict)  # of each board, under its latest node
    metered_joules: Mapping[Node, float] = field(default_factory=dict)  # the rest of a board's is at its idle power
    covers: Mapping[Node, str | None] = field(default_factory=dict)  # what each of those energies covers
    unmeasured: Sequence[Node] = ()  # their energy is unknown
    known_shares: Mapping[str, float] = field(default_factory=dict)  # of the training, with a figure for each baseline
    pauses: int = 0  # between a stop and a resumption, which are no part of the job

    def of(self, node: Node) -> JobFigures:
        """The same for one node. A board's energy is under the latest of its nodes alone."""
        own = {name: getattr(self, name) for name in ("energies", "metered_joules", "covers")}
        own = {name: {node: by_node[node]} if node in by_node else {} for name, by_node in own.items()}
        return dataclasses.replace(self, unmeasured=[node] if node in self.unmeasured else [], **own)

    @property
    def coverage(self) -> Coverage:
        return Coverage.of(self.covers.values(), (f"node {node}" for node in self.unmeasured))

    def note(self) -> str | None:
        """What the figures lack, in words."""
        parts = []
        if self.unmeasured:
            nodes = len(self.unmeasured) + len(self.energies)
            parts.append(
                f"it leaves out {len(self.unmeasured)} of {nodes} nodes, whose energy or idle power is unknown"
            )
        if self.pauses:
            parts.append(f"it leaves out the {'pause' if self.pauses == 1 else 'pauses'} in which the job was stopped")
        for baseline, share in self.known_shares.items() if self.energies else ():
            if (percent := round(100 * share)) < 100:
                parts.append(f"{percent}% of the training has a figure for {_BASELINES_IN_WORDS[baseline]}")
        return "; ".join(parts) or None


@dataclass(frozen=True)
class Totals:
    """The figures of a job, or of one node in it. A sum is over the rows that have the figure, and None if none has."""

    job_saving: Saving
    training_saving: Saving
    job_seconds: float | None
    job_governors_seconds: float | None
    job_top_seconds: float | None
    job_joules: float | None
    job_governors_joules: float | None
    job_top_joules: float | None
    nodes: int
    unmeasured_nodes: int  # which the job's energies and its saving leave out
    measured_share: float | None  # of `job_joules`, that meters read
    note: str | None  # what the job's figures lack
    rows: int
    past_deadline: int | None  # rows whose reply came after it was due or never, whatever the cause
    lost: int  # rows whose update was not used
    unmeasured: int  # rows with no energy
    joules: float | None
    governors_joules: float | None
    top_joules: float | None
    wait_joules: float | None
    wasted_joules: float | None
    download_bytes: float | None  # these two with the evaluations'
    upload_bytes: float | None
    job_covers: str | None  # what the job's energies cover, such as "board, package" over unlike meters
    covers: str | None  # and what the training's do
    coverage: str  # the first in words, with the nodes that it leaves out

    @property
    def saving_percent(self) -> float | None:
        """The whole job's saving against top clocks."""
        return self.job_saving.top

    def savings(self) -> dict[str, float | None]:
        """The four savings under the names of their columns, the whole job's first."""
        return {**self.job_saving.columns("job"), **self.training_saving.columns("training")}

    def columns(self) -> dict[str, Any]:
        """Every figure as plain data."""
        return {**self.savings(), **{name: one for name, one in vars(self).items() if not isinstance(one, Saving)}}

    def __str__(self) -> str:
        """One line for people. `repr` has every field."""
        note = f" ({self.note})" if self.note else ""
        savings = f"the whole job's saving is {self.job_saving}{note}. The training's is {self.training_saving}."
        return f"{savings} {self.coverage}"


class FleetReport(List[NodeRound]):
    """A job's rows of training, with the job's figures in `total` and `by_node`. `evaluations` has the other rows."""

    evaluations: Sequence[NodeRound] = ()
    work_out_job: Callable[[], JobFigures] = JobFigures  # only when asked for, since it goes over every row

    @functools.cached_property
    def job(self) -> JobFigures:
        return self.work_out_job()

    @property
    def total(self) -> Totals:
        return _totals(self, self.evaluations, self.job)

    @property
    def by_node(self) -> dict[Node, Totals]:
        rows, evaluations = _by_node(self), _by_node(self.evaluations)
        return {node: _totals(rows[node], evaluations[node], self.job.of(node)) for node in {**rows, **evaluations}}

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the rows to `path`, with a column for each field. The last four repeat the savings of `total`."""
        names, savings = [one.name for one in dataclasses.fields(NodeRound)], self.total.savings()
        write_csv(path, [*names, *savings], ((*dataclasses.astuple(row), *savings.values()) for row in self))


def _by_node(rows: Sequence[NodeRound]) -> dict[Node, list[NodeRound]]:
    by_node = defaultdict(list)
    for row in rows:
        by_node[row.node].append(row)
    return by_node


def _totals(rows: Sequence[NodeRound], evaluations: Sequence[NodeRound], job: JobFigures) -> Totals:
    judged = [row.past_deadline for row in rows if row.past_deadline is not None]
    whole = job_energy(job.energies.values())
    summed = (*Energy._fields, "wait_joules", "wasted_joules")
    trained = Coverage.of(covers for _, covers in {(row.node, row.covers) for row in rows if row.joules})
    return Totals(
        job_covers=job.coverage.covers,
        covers=trained.covers,
        coverage=(job.coverage if job.energies else trained).sentence(),
        job_saving=job_saving(job.energies.values()),
        training_saving=training_saving((row.joules, row.governors_joules, row.top_joules) for row in rows),
        job_seconds=job.seconds,
        job_governors_seconds=job.governors_seconds,
        job_top_seconds=job.top_seconds,
        job_joules=whole.joules,
        job_governors_joules=whole.governors_joules,
        job_top_joules=whole.top_joules,
        nodes=len(job.energies) + len(job.unmeasured),
        unmeasured_nodes=len(job.unmeasured),
        measured_share=min(1.0, sum(job.metered_joules.values()) / whole.joules) if whole.joules else None,
        note=job.note(),
        rows=len(rows),
        past_deadline=sum(judged) if judged else None,
        lost=sum(not row.met for row in rows),
        unmeasured=sum(row.joules is None for row in rows),
        download_bytes=sum_of_known(row.download_bytes for row in (*rows, *evaluations)),
        upload_bytes=sum_of_known(row.upload_bytes for row in (*rows, *evaluations)),
        **{name: sum_of_known(getattr(row, name) for row in rows) for name in summed},
    )


def how_many_paced(reasons: Sequence[str | None]) -> str:
    """A line for the log. `reasons` has, for each node, why it is not paced, or None if it is."""
    counts = Counter(filter(None, reasons))
    parts = [f"{count} not: {reason}" for reason, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair))]
    if len(parts) > REASONS_LOGGED:
        parts[REASONS_LOGGED:] = ["strategy.report has the other reasons"]
    return " | ".join([f"BoFL paces {reasons.count(None)} of {len(reasons)} nodes", *parts])


def why_no_update(rows: Sequence[NodeRound], seconds: float) -> str:
    """A line for the log. `rows` are of rounds in a row that used no update, the first of them `seconds` ago."""
    first, last = rows[0].round, rows[-1].round
    rounds = f"round {last}" if first == last else f"rounds {first} to {last}"
    opening = f"BoFL: no update was used in {rounds}, so the model has not changed."
    overdue = [row for row in rows if row.outcome != "failed"]
    if not overdue:
        return f"{opening} In that time no node ever trained; the last said: {rows[-1].reason}"
    timed = [row for row in overdue if row.seconds is not None]
    row = min(timed, key=lambda row: row.seconds or 0.0) if timed else overdue[-1]
    limit = "Flower's timeout passed" if row.deadline is None else f"The deadline was {row.deadline:.1f} s"
    if not timed:
        found = f"no node has sent one in the {seconds:.1f} s since round {first} began"
    else:
        found = f"the quickest reply took {row.seconds:.1f} s{_time_spent(row)}"
    advice = "a longer timeout" if row.deadline is None else 'a longer deadline, or "auto"'
    return f"{opening} {limit}, and {found}. Allow {advice}."


def _time_spent(row: NodeRound) -> str:
    if row.seconds is None or row.train_seconds is None or row.top_seconds is None:
        return ""
    return (
        f": {row.train_seconds:.1f} s of training ({row.top_seconds:.1f} s at top clocks)"
        f" and {max(0.0, row.seconds - row.train_seconds):.1f} s of queueing, start-up, transfer and other work"
    )
