"""Gives the job's recorder a strategy's steps and metrics, each message's and round's outcome, and the savings."""

from __future__ import annotations

import atexit
import logging
import signal
import sys
import time
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping

from bofl.flower import metrics
from bofl.flower.accounts import JobAccounts
from bofl.flower.fleet import Fleet
from bofl.flower.records import has_content, reply_metrics, result_metrics
from bofl.flower.report import FleetReport, NodeRound, Totals
from bofl.flower.wrapping import argument
from bofl.telemetry import MOST_METRICS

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
        self._said_too_many, self._on_signal = False, signal.getsignal(signal.SIGTERM)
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
                for node, own in _replies_metrics(args, kwargs):
                    self._recorder.write("reply", round=round_, stage=stage, node=node, metrics=self._storable(own))
            result = function(*args, **kwargs)
            found = {} if verb == "configure" else _results_metrics(result, has_loss=stage == "evaluate")
            accuracy = metrics.find(found, "accuracy") if stage == "evaluate" else None
            self._accuracies[step], now = accuracy, time.time()
            figures = {"seconds": now - began_at, "accuracy": accuracy, "metrics": self._storable(found)}
            self._recorder.write("step", now, round=round_, name=step, **figures)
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
            for row in rows:  # only the whole round tells whether a reply that was used came after it was due
                if row.met and row.past_deadline:
                    self._write_message("train", row, late=True)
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

    def exit(self, _: object, error: BaseException | None, __: object = None) -> None:
        """Close, as the exit of a `with` block. Ctrl-C, and Flower's handler of a signal, raise what is no failure."""
        if error is None:
            self.close("ended")
        elif isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
            self.close("stopped")
        else:
            self.close("failed", f"{type(error).__name__}: {error}")

    def close(self, outcome: str, reason: str | None = None) -> None:
        atexit.unregister(self._at_exit)
        if outcome == "ended":
            self.end_round()
        rows = self._total.report()
        if rows:
            self._write_totals(rows.total)
        if outcome == "ended" and rows and not any(row.met for row in rows):
            outcome, reason = "failed", self._fleet.why_no_update(time.monotonic())
            _log.error("%s", reason)
        self._fleet.job = self._fleet.on_row = None
        self._recorder.close(outcome, reason)

    def _storable(self, found: Mapping[str, Any]) -> dict[str, float | str]:
        kept, too_many = metrics.storable(found)
        if too_many and not self._said_too_many:
            self._said_too_many = True
            _log.warning("BoFL records only the first %d values of one reply's or evaluation's metrics", MOST_METRICS)
        return kept

    def _write_message(self, stage: str, row: NodeRound, late: bool = False) -> None:
        figures = {
            name: getattr(row, name)
            for name in ("round", "outcome", "seconds", "download_bytes", "upload_bytes", "codec")
        }
        figures.update(
            reason=None if row.met else row.reason, late=late or row.outcome in ("late", "skipped", "missing")
        )
        self._recorder.write("message", stage=stage, node=str(row.node), **figures)

    def _write_totals(self, total: Totals) -> None:
        self._recorder.write("totals", round=self._last_round, **total.columns())

    def _at_exit(self) -> None:
        """End the job of an older strategy, which nothing tells of that. With a round left open, it was cut off."""
        if self._round is None:
            self.close("ended")
        elif error := getattr(sys, "last_value", None):  # what ended the program
            self.exit(None, error)
        else:
            # Flower's handler of signals leaves one trace: it takes itself off before it exits.
            self.close("failed" if signal.getsignal(signal.SIGTERM) is self._on_signal else "stopped")


def _results_metrics(result: Any, has_loss: bool) -> Mapping[str, Any]:
    """The metrics that a step returned, alone or last in a pair. The older API's evaluations have the loss first."""
    first, last = (result[0], result[-1]) if isinstance(result, tuple) and result else (None, result)
    loss = {"loss": first} if has_loss and first is not None else {}
    return {**loss, **(last if isinstance(last, Mapping) else {})}


def _replies_metrics(args: Any, kwargs: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each node and its metrics, from the arguments of an aggregation in either API."""
    replies = kwargs.get("replies") or argument(args, kwargs, 1, "results")
    for reply in replies if isinstance(replies, (list, tuple)) else ():  # an iterator is the strategy's to use up
        if isinstance(reply, tuple) and len(reply) == 2 and hasattr(reply[0], "cid"):
            yield str(reply[0].cid), result_metrics(reply[1])
        elif has_content(reply):
            yield str(reply.metadata.src_node_id), reply_metrics(reply)
