"""The stages of a job on a board, and which of them each moment belongs to.

An agent reports *spans*: a stage, with the times at which it began and ended. Spans overlap when two handlers run at
once, or when a message still arrives while its process starts. A *timeline* gives each moment exactly one stage.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from bofl.testbed.metering import Sampled, totals_at

# In the order of a round. "other" is energy that was measured, but whose stage is unknown or is not of this job.
STAGES = (
    *("start-up", "loading", "training", "validation", "wrap-up", "evaluation"),
    *("transfer", "search", "idle", "other"),
)
# Where spans overlap, the moment goes to the first of these, which is the one that is likely to draw the most.
_PRECEDENCE = ("training", "validation", "evaluation", "wrap-up", "loading", "start-up", "other", "search", "transfer")
# Spans that touch on the board lie a little apart here if their pushes were placed by different offsets of its clock.
SEAM_SECONDS = 0.1
LONGEST_SPAN_SECONDS = 7 * 86_400  # it bounds the search for spans that began in a round and ended after it
# A killed agent reports none of its open spans, and is away for longer than this. Samples jitter by much less.
LONGEST_IDLE_GAP_SECONDS = 1.0
_DURING = "WHERE board = :board AND ended_at BETWEEN :since AND :latest AND began_at < :until"
_HANDLERS = f"SELECT began_at, ended_at, stage, job FROM stages {_DURING}"
_WITH_SPANS = text(f"SELECT began_at, ended_at, stage, job FROM spans {_DURING} UNION ALL {_HANDLERS}")
_WITHOUT_SPANS = text(f"SELECT began_at, ended_at, 'training', job FROM trainings {_DURING} UNION ALL {_HANDLERS}")


class Span(NamedTuple):
    """A stretch of time in one stage."""

    began_at: float
    ended_at: float
    stage: str

    @property
    def seconds(self) -> float:
        return self.ended_at - self.began_at

    def stage_given(self, sampled: Sampled) -> str:
        """Its stage, given its samples. Time with no span is not idle if their gap shows the agent away."""
        unseen = self.stage == "idle" and sampled.metered and self.seconds - sampled.seconds > LONGEST_IDLE_GAP_SECONDS
        return "other" if unseen else self.stage


def column(stage: str, unit: str) -> str:
    """The name of a stage's "joules" or "seconds" in the database and the exports, such as start_up_joules."""
    return f"{stage.replace('-', '_')}_{unit}"


JOULES, SECONDS = ([column(stage, unit) for stage in STAGES] for unit in ("joules", "seconds"))


def board_timeline(
    connection: Connection, job: str, board: str, since: float, until: float, has_spans: bool
) -> list[Span]:
    """The job's stage on the board at each moment. An agent without spans shows only its training and evaluation."""
    values = {"board": board, "since": since, "until": until, "latest": until + LONGEST_SPAN_SECONDS}
    handlers = {"train": "other", "evaluate": "other" if has_spans else "evaluation"}  # where no span says more
    spans = [] if has_spans else [Span(since, until, "other")]
    for began_at, ended_at, stage, its_job in connection.execute(_WITH_SPANS if has_spans else _WITHOUT_SPANS, values):
        ours = its_job == job or (its_job is None and stage in ("search", "transfer"))
        spans.append(Span(began_at, ended_at, handlers.get(stage, stage) if ours else "other"))
    return timeline(spans, since, until)


def sampled_timeline(
    connection: Connection, job: str, member: Mapping[str, Any], since: float, until: float
) -> list[Span]:
    """As `board_timeline`, but time in which the agent was away is not idle. `member` has the board's `number` too."""
    spans = board_timeline(connection, job, member["board"], since, until, bool(member["has_spans"]))
    totals = totals_at(connection, member["number"], [since], [span.ended_at for span in spans])
    return [span._replace(stage=span.stage_given(totals[span.ended_at].since(totals[span.began_at]))) for span in spans]


def timeline(spans: Iterable[Span], began_at: float, ended_at: float) -> list[Span]:
    """Spans that follow one another from `began_at` to `ended_at`. Time that no span covers is idle."""
    changes: dict[float, list[tuple[str, int]]] = {began_at: [], ended_at: []}
    for span in spans:
        if (since := max(began_at, span.began_at)) < (until := min(ended_at, span.ended_at)):
            changes.setdefault(since, []).append((span.stage, 1))
            changes.setdefault(until, []).append((span.stage, -1))
    open_spans, result = Counter[str](), list[Span]()
    for since, until in itertools.pairwise(sorted(changes)):
        for stage, change in changes[since]:
            open_spans[stage] += change
        stage = next((one for one in _PRECEDENCE if open_spans[one]), "idle")
        is_seam = stage in ("idle", "other") and until - since < SEAM_SECONDS
        if result and (is_seam or result[-1].stage == stage):
            result[-1] = result[-1]._replace(ended_at=until)
        else:
            result.append(Span(since, until, stage))
    return result
