"""The time that a Flower message allows its handler, shared among the rounds that the handler opens."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, MutableMapping, NamedTuple, Sequence

if TYPE_CHECKING:
    from bofl.hook.round import Round

ROOM_FOR_OTHER_WORK = 1.25  # on what followed each round before; saving and validation vary from run to run


class Stretch(NamedTuple):
    """One round of a handler at top clocks, and the other work up to the next round or the handler's return."""

    round_seconds: float
    after_seconds: float


@dataclass
class Budget:
    due: float | None  # on this machine's monotonic clock; None if the fleet waits for this node
    expected: Sequence[Stretch]  # as the handler went before; empty if it has not been timed
    timed: bool = True  # False if `expected` is in doubt
    firm: bool = False  # a reply after `due` is left out
    doubt_seconds: float = 0.0  # by which `due` may be too late, until the way to the server and back is known
    count_wait: bool = False
    rounds_left: int | None = None
    policy: str | None = None
    job: str | None = None  # and its round, as the collector knows them
    round: int | None = None
    model_name: str | None = None
    memory: MutableMapping[str, Any] = field(default_factory=dict)  # it lasts from one message to the next
    rounds: list[Round] = field(default_factory=list)

    def next_share(self, now: float) -> tuple[float | None, str | None]:
        """The next round's seconds, and why it must run at top clocks, if it must."""
        ahead = self.expected[len(self.rounds) :]
        why = None if ahead and self.timed else "top clocks, while the Flower handler is timed"
        total = sum(stretch.round_seconds for stretch in ahead)
        if self.due is not None:
            seconds = self.due - now - ROOM_FOR_OTHER_WORK * sum(stretch.after_seconds for stretch in ahead)
            # Only a firm deadline binds a node that cannot meet it. Otherwise this node is now the fleet's slowest.
            if self.firm or seconds > total:
                return max(0.0, seconds) * (ahead[0].round_seconds / total if total else 1 / max(1, len(ahead))), why
        return None, why or "top clocks, since the fleet waits for this node"


# A context variable, since several clients may share a process, each in a thread.
current_budget: ContextVar[Budget | None] = ContextVar("bofl_budget", default=None)
