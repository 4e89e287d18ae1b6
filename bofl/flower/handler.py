"""The node's side, free of Flower: gives a handler's rounds the server's deadline, and reports what they took."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import os
import time
from typing import Any, Callable, Mapping, MutableMapping, Sequence, TypeVar

from bofl import protocol
from bofl.figures import sum_if_all_known
from bofl.figures.coverage import Coverage
from bofl.flower import messages
from bofl.flower.call import Call
from bofl.flower.compression import Ask, Packing
from bofl.flower.messages import Instruction, NodeReport, RoundTimes
from bofl.hook.budget import Terms, current_budget
from bofl.hook.evaluation import EvaluationRound
from bofl.hook.link import warn_once
from bofl.hook.round import Round

Result = TypeVar("Result")
Memory = MutableMapping[str, Any]  # it lasts from one message to the next
UPLOAD_SLOWNESS = 2.0  # a message that came late says that the link is slow, and an upload suffers more
UNKNOWN_OVERHEAD_SECONDS = 15.0  # a SuperNode takes up to 8 s to reach the handler, and 4.5 s more to reply
WRAP_UP_ROOM = 1.25  # on what followed a round that ended with its loop; saving and validation vary from run to run
# A model that reaches a new size in so many messages in a row grows. One that is drawn from a few sizes seldom does.
GROWING_MESSAGES = 3
NO_ROUND = "no loop ran in a bofl.Round or over a paced loader: call bofl.paced after any library that rebuilds it"


class StaleError(Exception):
    """The server has stopped waiting for this message's reply."""


class HandlerBudget:
    """The hook's `Budget` for one message: it shares the instruction's time among the handler's rounds."""

    def __init__(self, instruction: Instruction, entered_at: float, memory: Memory, arrays: Sequence[Any] = ()) -> None:
        self._instruction, self._entered_at, self.memory = instruction, entered_at, memory
        # Only training shows whether a model grows, since an evaluation has the model of the next training.
        self.model_name = _model_name(arrays, memory if instruction.stage == "train" else {**memory})
        self.rounds: list[Round] = []
        sent_at, seconds = instruction.sent_at, instruction.seconds
        self._timed = instruction.timed and (sent_at is None or sent_at <= entered_at)  # not so just after a reboot
        self._doubt_seconds = 0.0  # by which `due` may be too late, until the way to the server and back is known
        if sent_at is None or sent_at > entered_at:
            sent_at, self._doubt_seconds = entered_at, min(UNKNOWN_OVERHEAD_SECONDS, (seconds or 0.0) / 2)
        delay = max(0.0, entered_at - (instruction.usual_entry_at or entered_at))
        # When the handler must return, on the monotonic clock. None if the fleet waits for this node.
        self.due = None if seconds is None else sent_at + seconds - UPLOAD_SLOWNESS * delay

    def next_terms(self, now: float) -> Terms:
        """The terms for a round that starts `now`. Its share of the time left is by its length at top clocks."""
        told = self._instruction
        ahead, firm = told.expected[len(self.rounds) :], told.stale_seconds is not None
        why = None if ahead and self._timed else "as fast as top clocks, while the Flower handler is timed"
        terms = Terms(None, None, why, told.policy, told.count_wait, told.rounds_left, told.job, told.round, True)
        if self.due is not None:
            needed = sum(times.top_seconds for times in ahead)
            left = self.due - now - WRAP_UP_ROOM * sum(times.wrap_up_seconds for times in ahead)
            # Only a firm deadline binds a node that cannot meet it. Otherwise this node is the fleet's slowest.
            if firm or left > needed:
                seconds = max(0.0, left) * (ahead[0].top_seconds / needed if needed else 1 / max(1, len(ahead)))
                return terms._replace(deadline=seconds, firm_deadline=seconds - self._doubt_seconds if firm else None)
        return terms._replace(why_top_clocks=why or "as fast as top clocks, since the fleet waits for this node")

    def admit(self, round_: Round) -> Terms:
        terms = self.next_terms(round_.started_at)
        self.rounds.append(round_)
        return terms

    def withdraw(self, round_: Round) -> None:
        self.rounds.remove(round_)

    def node_report(self, returned_at: float, call: Call, client: str | None = None) -> NodeReport:
        reports = [report for report in (round_.report for round_ in self.rounds) if report is not None]
        starts = [round_.started_at for round_ in self.rounds] + [returned_at]
        reasons = dict.fromkeys(report.reason for report in reports if report.reason)
        seconds = sum(report.seconds for report in reports)
        unused_joules = sum((report.unused_watts or 0.0) * report.seconds for report in reports)
        return NodeReport(
            returned_at=returned_at,
            handler_seconds=returned_at - self._entered_at,
            rounds=[
                RoundTimes(report.top_seconds or report.seconds, max(0.0, following - start - report.seconds))
                for report, start, following in zip(reports, starts, starts[1:])
            ],
            train_seconds=seconds,
            joules=sum_if_all_known(report.joules for report in reports),
            top_joules=sum_if_all_known(report.top_joules for report in reports),
            idle_watts=reports[-1].idle_watts if reports else None,
            paced=bool(reports) and all(report.paced for report in reports),
            share=min((report.share for report in reports), default=1.0),
            phase=reports[0].phase if reports else None,
            reason=("; ".join(reasons) or None) if reports else NO_ROUND,
            governors_seconds=sum_if_all_known(report.governors_seconds for report in reports),
            governors_joules=sum_if_all_known(report.governors_joules for report in reports),
            fixed_schedule=any(round_.options.fixed_schedule for round_ in self.rounds),
            counts=call.counts if len(call.counts) == 2 else (),
            costs=call.costs,
            covers=Coverage.of(report.covers for report in reports).covers,
            counts_cover=call.counts_cover,
            unused_watts=unused_joules / seconds if unused_joules else None,
            board=call.board,
            client=client if call.board else None,
            device=call.device,
            front=call.front,
        )


def handle(
    text: Any,
    memory: Memory,
    arrays: Sequence[Any],
    handler: Callable[[], Result],
    metrics_of: Callable[[Result], Mapping[str, Any]],
    node_config: Mapping[str, Any] | None = None,
    compressor: Callable[[Ask], Callable[[Result], tuple[Result, Packing]]] | None = None,
) -> tuple[Result, str | None]:
    """Run `handler` under the instruction in `text`. Returns its result and the encoded report, if one is due.

    `compressor` is called before the handler if the server asks for that, and what it returns is given the result.
    """
    instruction = messages.decode_instruction(text)
    if instruction is None:
        warn_once("the server's deadline is not understood: give server and node the same release of BoFL")
        return handler(), None
    entered_at, training = time.monotonic(), instruction.stage == "train"
    if training and is_stale(instruction, memory, entered_at):
        raise StaleError
    compress = compressor(instruction.compress) if compressor and instruction.compress else None
    budget, call = HandlerBudget(instruction, entered_at, memory, arrays), Call(instruction)
    try:
        result = _train(budget, handler) if training else _evaluate(budget, handler, instruction.pace_evaluation)
    except BaseException:
        call.close()
        raise
    call.leave(time.monotonic() - entered_at, metrics_of(result) if instruction.job else {})
    if not (training or instruction.pace_evaluation):
        return result, None
    report = budget.node_report(time.monotonic(), call, _client_name(node_config))
    if compress:  # after `returned_at`, so that the server counts this time with the upload's and allows for it
        result, packing = compress(result)
        report = dataclasses.replace(report, packing=packing)
    return result, messages.encode(report)


def _client_name(node_config: Mapping[str, Any] | None) -> str | None:
    """Tells a board's nodes apart by what each was started with. It is a hash, since that may hold paths."""
    started_with = sorted(node_config.items()) if node_config else os.environ.get("COLEXT_CLIENT_ID")
    return hashlib.sha256(ascii(started_with).encode()).hexdigest()[:8] if started_with else None


def _train(budget: HandlerBudget, handler: Callable[[], Result]) -> Result:
    token = current_budget.set(budget)
    try:
        return handler()
    finally:
        current_budget.reset(token)
        for round_ in budget.rounds:
            round_.end_with_handler()
            budget.memory["policy"] = round_.options.policy or ""


def _evaluate(budget: HandlerBudget, handler: Callable[[], Result], paced: bool) -> Result:
    """The whole handler is one round. Any that it begins itself, as to fine-tune, gets no time from the budget."""
    round_, token = EvaluationRound(budget, budget.memory.get("policy") or None), current_budget.set(None)
    try:
        if paced:
            round_.start()
        return handler()
    finally:
        current_budget.reset(token)
        round_.end_with_handler()


def is_stale(instruction: Instruction, memory: Memory, now: float) -> bool:
    """Whether the deadline has certainly passed: the message took that much longer than the quickest before it."""
    offset = quickest = now - instruction.server_sent_at
    if memory.get("run") == instruction.run:
        quickest = min(offset, memory["offset"] + protocol.CLOCK_DRIFT * abs(now - memory["at"]))
    memory.update(run=instruction.run, offset=quickest, at=now)
    return instruction.stale_seconds is not None and offset - quickest > instruction.stale_seconds


def _model_name(arrays: Sequence[Any], memory: Memory) -> str | None:
    """The count of weights, for a task's default name. None if it would differ from round to round."""
    if all(len(array.shape) == 1 and str(array.dtype) == "uint8" for array in arrays):
        return None  # a saved model's bytes, such as XGBoost's
    weights = sum(math.prod(array.shape) for array in arrays if len(array.shape))
    largest, grown = memory.get("most_weights", 0), memory.get("times_grown", 0)
    if grown < GROWING_MESSAGES:
        grown = grown + 1 if 0 < largest < weights else 0
    memory.update(most_weights=max(largest, int(weights)), times_grown=grown)
    return f"weights={weights}" if weights and grown < GROWING_MESSAGES else None
