"""Deadlines for strategies of Flower's Message API, by standing between the strategy and its grid."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from typing import Any, Collection, Iterable, NamedTuple

from bofl.flower.compression import MalformedUpdate
from bofl.flower.compression.replies import Model, model_in, restored
from bofl.flower.fleet import Fleet
from bofl.flower.messages import ERROR_CODE, KEY
from bofl.flower.records import reply_metrics
from bofl.flower.rounds import EVALUATE, TRAIN, ServerRound
from bofl.flower.transports.sizes import payload_bytes

POLL_SECONDS = 0.25
EMPTY_PULL_SECONDS = 0.05  # a pull that takes longer is fetching a body, and the next need not wait for it
SUPERNODE_POLL_SECONDS = 0.5  # how often a SuperNode looks for its ClientApp's reply
LAST_PULL_SECONDS = 0.5  # after the deadline, to fetch from the SuperLink what had reached it
ROLL_CALL_SECONDS = 3.0  # between looks at which nodes are connected; one that misses two in a row has left
OVERDUE_ROUNDS = 20  # for which a missing reply is still looked for, to learn what it cost


class Arrival(NamedTuple):
    """A reply, or a failure to fetch one."""

    message_id: str  # of the message that it answers
    at: float
    reply: Any = None
    error: BaseException | None = None  # what the grid raised instead


class Inbox:
    """Fetches each reply on its own, in the background, so that a late one is timed while the strategy is busy.

    `pull_messages` takes a reply as soon as its header has come, and then blocks until its body has, for up to two
    hours. One call for all would let a slow upload hold up the deadline, and pass its time off as every other node's.
    """

    def __init__(self, grid: Any) -> None:
        self._grid = grid
        self._pulls: dict[str, threading.Thread | None] = {}  # by watched message: the one under way
        self._asked_again: set[str] = set()  # since their pull began
        self._lock, self._closed = threading.Lock(), threading.Event()
        # Not a SimpleQueue, whose `get` can block for ever with a timeout of 0 on Python 3.10.
        self._arrivals: queue.Queue[Arrival] = queue.Queue()
        threading.Thread(target=self._poll, daemon=True).start()

    def watch(self, message_ids: Iterable[str]) -> None:
        with self._lock:
            self._pulls.update(dict.fromkeys(message_ids))

    def forget(self, message_id: str) -> None:
        with self._lock:
            self._pulls.pop(message_id, None)
            self._asked_again.discard(message_id)

    def close(self) -> None:
        self._closed.set()

    def take(self, seconds: float = 0.0) -> list[Arrival]:
        """All that have arrived, after waiting up to `seconds` for the first."""
        arrivals: list[Arrival] = []
        with contextlib.suppress(queue.Empty):
            while True:
                arrivals.append(self._arrivals.get(timeout=0.0 if arrivals else seconds))
        return arrivals

    def pull_now(self, message_ids: Collection[str], seconds: float | None) -> None:
        """Look once more, and give bodies that are on their way `seconds` to come, or as long as Flower does."""
        with self._lock:  # a pull under way may have asked before the reply came, long ago on a busy machine
            self._asked_again.update(name for name in message_ids if self._pulls.get(name))
        pulls = [pull for pull in map(self._start_pull, message_ids) if pull]
        until = None if seconds is None else time.monotonic() + seconds
        for pull in pulls:
            pull.join(until and max(0.0, until - time.monotonic()))

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            with self._lock:
                message_ids = list(self._pulls)
            for message_id in message_ids:
                self._start_pull(message_id)

    def _start_pull(self, message_id: str) -> threading.Thread | None:
        """The pull under way. Pulling deletes the message at the SuperLink, so there is never a second at once."""
        with self._lock:
            if message_id not in self._pulls or self._closed.is_set():
                return None
            if pull := self._pulls[message_id]:
                return pull
            pull = self._pulls[message_id] = threading.Thread(target=self._pull, args=(message_id,), daemon=True)
            pull.start()
        pull.join(EMPTY_PULL_SECONDS)  # so that a large fleet's requests do not all reach the SuperLink at once
        return pull

    def _pull(self, message_id: str) -> None:
        while (arrival := self._fetch(message_id)) is None:
            with self._lock:
                if message_id not in self._asked_again:
                    if message_id in self._pulls:
                        self._pulls[message_id] = None
                    return
                self._asked_again.remove(message_id)
        self._arrivals.put(arrival)
        self.forget(message_id)

    def _fetch(self, message_id: str) -> Arrival | None:
        try:
            pulled = self._grid.pull_messages([message_id])
            replies = [reply for reply in pulled if reply.metadata.reply_to_message_id == message_id]
        except BaseException as error:  # it belongs in the strategy's thread, where Flower would have raised it
            return Arrival(message_id, time.monotonic(), error=error)
        return Arrival(message_id, time.monotonic(), replies[0]) if replies else None


class PacedGrid:
    """Sends training and evaluation with a deadline, and collects the replies. All else is the grid's own."""

    def __init__(
        self, grid: Any, inbox: Inbox, fleet: Fleet, rounds: int | None, wait_for_all: bool, rounds_done: int = 0
    ) -> None:
        self._grid, self._inbox, self._fleet = grid, inbox, fleet
        self._round, self._rounds, self._wait_for_all = rounds_done, rounds, wait_for_all
        self._overdue: dict[str, tuple[ServerRound, int]] = {}  # by message
        self._models: dict[str, Model] = {}  # as sent, by message of the open round whose reply is read

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Any], *, timeout: float | None = None) -> Iterable[Any]:
        messages = list(messages or ())
        if (message_type := _paced_type(messages)) is None:
            return list(self._grid.send_and_receive(messages, timeout=timeout))
        number = self.round_of(messages[0], message_type)
        self._round = number if message_type == TRAIN else self._round
        self.collect_overdue()
        nodes = [message.metadata.dst_node_id for message in messages]
        rounds_left = None if self._rounds is None else max(0, self._rounds - number)
        poll_seconds = POLL_SECONDS + SUPERNODE_POLL_SECONDS
        round_, instructions = self._fleet.begin(
            number,
            nodes,
            time.monotonic(),
            poll_seconds,
            rounds_left,
            wait_for_all=self._wait_for_all,
            message_type=message_type,
        )
        for message, instruction in zip(messages, instructions):
            _attach(message, instruction)
        pushed = set(self._grid.push_messages(messages))  # some grids leave a gap for a refused message, and some none
        sent = [message for message in messages if message.metadata.message_id in pushed]
        waiting = {message.metadata.message_id: message.metadata.dst_node_id for message in sent}
        round_.download_bytes = {message.metadata.dst_node_id: payload_bytes(message.content) for message in sent}
        for node in set(nodes).difference(waiting.values()):
            self._fleet.missed(round_, node, "failed", "Flower could not send the message")
        if message_type == TRAIN and (self._fleet.codecs.compress or self._fleet.selector.reads_updates):
            self._models = {message.metadata.message_id: model_in(message) for message in sent}
        replies, self._models = self._collect(round_, waiting, round_.patience_seconds(timeout)), {}
        self._fleet.end(round_, time.monotonic())
        if replies or message_type != TRAIN:
            return replies
        return list(map(_failure, messages))  # some of Flower's wrappers divide by the count

    def round_of(self, message: Any, message_type: str) -> int:
        """The number of the round that a message is about to be sent in."""
        named = (one.get("server-round") for one in message.content.config_records.values())
        return next((round_ for round_ in named if isinstance(round_, int)), self._round + (message_type == TRAIN))

    def collect_overdue(self) -> None:
        """Put replies to past rounds into the report. They go no further."""
        for arrival in self._inbox.take():
            self._record_overdue(arrival)
        for name, (round_, _) in list(self._overdue.items()):
            if round_.number + OVERDUE_ROUNDS < self._round:
                del self._overdue[name]
                self._inbox.forget(name)

    def last_look(self) -> None:
        """At the job's end, look for late replies that have come since the last poll."""
        self._inbox.pull_now(self._overdue, LAST_PULL_SECONDS)
        self.collect_overdue()

    def _collect(self, round_: ServerRound, waiting: dict[str, int], patience_seconds: float | None) -> list[Any]:
        """Wait for the replies. Flower's own wait polls every 3 s and not at the end, so it loses some in time."""
        until = math.inf if patience_seconds is None else round_.sent_at + patience_seconds
        self._inbox.watch(waiting)
        replies, called_at = [], time.monotonic()
        absent: set[int] = set()
        while waiting and (seconds_left := until - time.monotonic()) > 0:
            replies += self._take(round_, waiting, min(POLL_SECONDS, seconds_left))
            if waiting and time.monotonic() > called_at + ROLL_CALL_SECONDS:
                before, absent = absent, set(waiting.values()).difference(self._grid.get_node_ids())
                called_at = time.monotonic()
                self._give_up(round_, waiting, before & absent)
        self._inbox.pull_now(waiting, LAST_PULL_SECONDS if round_.enforced else None)
        replies += self._take(round_, waiting, 0.0)
        limit = "the deadline" if round_.enforced else "Flower's timeout"
        for name, node in waiting.items():
            self._fleet.missed(round_, node, "missing", f"no reply by {limit}")
            self._overdue[name] = (round_, node)
        return replies

    def _give_up(self, round_: ServerRound, waiting: dict[str, int], nodes: Collection[int]) -> None:
        """Take nodes that have left out of `waiting`. Flower would wait three minutes for the rest of an upload."""
        for name, node in list(waiting.items()):
            if node in nodes:
                self._fleet.missed(round_, node, "failed", "the node left", time.monotonic())
                self._overdue[name] = (round_, waiting.pop(name))

    def _take(self, round_: ServerRound, waiting: dict[str, int], seconds: float) -> list[Any]:
        """Takes the replies that come within `seconds` out of `waiting`."""
        replies = []
        for arrival in self._inbox.take(seconds):
            if arrival.message_id not in waiting:
                self._record_overdue(arrival)
            elif arrival.error is not None:
                raise arrival.error
            else:
                self._record(round_, node := waiting.pop(arrival.message_id), arrival, used=True)
                if round_.rows[node].met or arrival.reply.has_error():
                    replies.append(arrival.reply)
        return replies

    def _record_overdue(self, arrival: Arrival) -> None:
        """Record a late reply. Flower would not have asked for it, so an error in fetching it must not end the job."""
        if (sent := self._overdue.pop(arrival.message_id, None)) and arrival.error is None:
            self._record(*sent, arrival, used=False)

    def _record(self, round_: ServerRound, node: int, arrival: Arrival, used: bool) -> None:
        reply = arrival.reply
        if reply.has_error():
            self._fleet.missed(round_, node, "failed", f"the node failed: {reply.error.reason}", arrival.at)
        else:
            size = payload_bytes(reply.content)
            text = reply.content.pop(KEY).get(KEY, "") if KEY in reply.content else None
            told: dict[str, Any] = {"upload_bytes": size, "metrics": reply_metrics(reply)}
            if (sent := self._models.get(arrival.message_id)) is not None:
                try:
                    self._fleet.selector.learn_update(node, sent, model_in(restored(sent, reply, text), sent))
                except MalformedUpdate as error:
                    told["malformed"] = str(error)
            self._fleet.replied(round_, node, text, arrival.at, used=used, **told)


def _paced_type(messages: Collection[Any]) -> str | None:
    """The type under which these messages are timed, if they are paced. Each handler of evaluation has its own."""
    types = {message.metadata.message_type for message in messages}
    stages = {one.partition(".")[0] for one in types}
    return TRAIN if TRAIN in stages else "+".join(sorted(types)) if stages == {EVALUATE} else None


def _failure(message: Any) -> Any:
    from flwr.app import Error, Message

    return Message(Error(ERROR_CODE, "no update came in time"), reply_to=message)


def _attach(message: Any, instruction: str) -> None:
    """Put the instruction into a copy of the content, which messages share, and in its config: mods expect only one."""
    from flwr.app import ConfigRecord, RecordDict

    name, config = next(iter(message.content.config_records.items()), (KEY, ConfigRecord()))
    message.content = RecordDict({**message.content, name: ConfigRecord({**config, KEY: instruction})})
