"""Stages, and the spans of time in which a client was in each. The collector puts a job's joules down to them."""

from collections.abc import Callable
from typing import Any, Literal

Stage = Literal["start-up", "loading", "training", "validation", "wrap-up", "evaluation", "transfer", "search"]
Record = Callable[[str, dict[str, Any]], None]  # takes a kind of record for the collector, and its fields


class Spans:
    """Follows one thing from stage to stage, and records each span as it ends, under this `job` and its `round_`."""

    def __init__(self, record: Record, job: str | None = None, round_: int | None = None) -> None:
        self._record, self._label = record, {"job": job, "round": round_}
        self.stage: Stage | None = None
        self.began_at = -float("inf")  # of the present span, on the monotonic clock

    def follow(self, at: float, stage: Stage | None) -> None:
        """From `at` on, it is in this stage, or with None in none."""
        if stage != self.stage:
            if self.stage and at > self.began_at:
                self._record("span", {"at": at, "seconds": at - self.began_at, "stage": self.stage, **self._label})
            self.stage, self.began_at = stage, max(at, self.began_at)
