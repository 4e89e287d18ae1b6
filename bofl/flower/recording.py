"""Gives the job's recorder a strategy's steps, each message's and each round's outcome, and the job's savings."""

from __future__ import annotations

import atexit
import logging
import time
from typing import TYPE_CHECKING, Any, Callable, Mapping

from bofl.flower import metrics
from bofl.flower.accounts import JobAccounts
from bofl.flower.fleet import Fleet
from bofl.flower.report import FleetReport, NodeRound, Totals
from bofl.flower.wrapping import argument

if TYPE_CHECKING:
    from bofl.telemetry.recorder import JobRecorder

_log = logging.getLogger("flwr.bofl")
STEPS = ("configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate")
# Going over a large job's rows can take seconds. Beyond the first figure, it may take the second share of the time.
QUICK_SECONDS, MOST_TIME_SHARE = 0.1, 0.01


class RunningTotal:
    """The figures of the fleet's rounds from now on, after each round unless that would slow the job."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._first, self._not_before = fleet, len(fleet.rounds), 0.0

    def report(self) -> FleetReport:
        return JobAccounts(self._fleet.rounds[self._first :]).report()

    def if_due(self) -> Totals | None:
        if (began_at := time.perf_counter()) < self._not_before:
            return None
        total = self.report().total
        if (seconds := time.perf_counter() - began_at) > QUICK_SECONDS:
            self._not_before = began_at + seconds / MOST_TIME_SHARE
        return total


class StepTimer:
    """Follows one job through its strategy's steps. Until it is closed, the fleet's nodes report to the collector."""

    def __init__(self, recorder: JobRecorder, fleet: Fleet) -> None:
        self._recorder, self._fleet, fleet.job = recorder, fleet, recorder.job
        self._round: tuple[int, float] | None = None  # and when it began
        self._accuracies: dict[str, float | None] = {}
        self._configured_at, self._last_round, self._total = 0.0, 0, RunningTotal(fleet)
        fleet.on_row = self._write_message
        atexit.register(self._at_exit)

    def resume(self, round_: int, began_at: float | None) -> None:
        """A restarted job goes on after this round. With `began_at`, on the wall clock, its evaluation is still due."""
        self._last_round, self._round = round_, None if began_at is None else (round_, began_at)

    def timed(self, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a step, whose first argument is the round. `step` is one of STEPS, or "server_evaluate"."""

        def call(*args: Any, **kwargs: Any) -> Any:
            round_, began_at = argument(args, kwargs, 0, "server_round"), time.time()
            verb, _, stage = step.partition("_")
            if step == STEPS[0]:
                self.end_round()
                self._round = (round_, began_at)
            elif verb == "aggregate":
                self._recorder.write("step", began_at, round=round_, name=stage, seconds=began_at - self._configured_at)
            result = function(*args, **kwargs)
            found = result[-1] if isinstance(result, tuple) and result else result
            accuracy = metrics.find(found, "accuracy") if stage == "evaluate" and isinstance(found, Mapping) else None
            self._accuracies[step], now = accuracy, time.time()
            self._recorder.write("step", now, round=round_, name=step, seconds=now - began_at, accuracy=accuracy)
            if verb == "configure":
                self._configured_at = now
            return result

        return call

    def end_round(self) -> None:
        accuracies, self._accuracies = self._accuracies, {}
        if self._round is not None:
            (round_, began_at), self._round = self._round, None
            rows = [row for row in self._fleet.last_rows if row.round == round_]
            judged = [row.past_deadline for row in rows if row.past_deadline is not None]
            known = (accuracies.get(step) for step in ("server_evaluate", "aggregate_evaluate"))
            self._recorder.write(
                "round",
                round=round_,
                seconds=time.time() - began_at,
                deadline=next((row.deadline for row in rows if row.deadline), None),
                chosen=len(rows),
                lost=sum(not row.met for row in rows),
                past_deadline=sum(judged) if judged else None,
                accuracy=next((one for one in known if one is not None), None),
            )
            self._last_round = round_
            if total := self._total.if_due():
                self._write_totals(total)

    def close(self, outcome: str) -> None:
        atexit.unregister(self._at_exit)
        if outcome == "ended":
            self.end_round()
        rows = self._total.report()
        if rows:
            self._write_totals(rows.total)
        if outcome == "ended" and rows and not any(row.met for row in rows):
            _log.error("%s", self._fleet.why_no_update(time.monotonic()))
            outcome = "failed"
        self._fleet.job = self._fleet.on_row = None
        self._recorder.close(outcome)

    def _write_message(self, stage: str, row: NodeRound) -> None:
        figures = {
            name: getattr(row, name) for name in ("round", "outcome", "seconds", "download_bytes", "upload_bytes")
        }
        self._recorder.write("message", stage=stage, node=str(row.node), **figures)

    def _write_totals(self, total: Totals) -> None:
        self._recorder.write("totals", round=self._last_round, **total.columns())

    def _at_exit(self) -> None:
        """End the job of an older strategy, which nothing tells of that. A round left open shows a failure."""
        self.close("ended" if self._round is None else "failed")
