"""The hook's states, and every transition between them.

Theory of operation
-------------------
A `Round` counts steps and tells the agent of them over a `Link`. While it is `Training`, its stage is loading until
the first step, then training, and wrap-up after the last. An `Announced` pause is the stage validation. Under Flower,
a round whose loop is over is `WrappingUp` until its handler returns, so that the work in between is paced too.
A paced loader is told of no steps, so `LoaderRound` infers them from the batches that the loop takes, and `Passes`
decides which passes over the loader belong to the round.

Each of those four has a `Machine`. A state holds the data that exists only in that state, and is replaced whole.
An alarm's thread, a finaliser or a signal's handler may move a machine between any two lines, and the hook must never
raise into training. So a move that TRANSITIONS lacks is no error: it came too late, and is refused.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from bofl.hook.report import Report
from bofl.protocol import Connection


class New:
    """A round, a link or a pass that has not been used yet."""


class Training:
    """The round's steps are running."""


class Paused(NamedTuple):
    """Other work runs in place of steps. The agent has not been told, since most pauses are too short to matter."""

    since: float  # on the monotonic clock


class Announced(NamedTuple):
    """A pause that the agent knows of. Its summary of the round holds until the steps go on."""

    since: float
    summary: dict[str, Any]


class WrappingUp(NamedTuple):
    """No more steps count, and the round lasts until its handler returns or begins another."""

    irregular: bool  # its count tells nothing of other rounds


class Ended(NamedTuple):
    """The round is over."""

    report: Report


class Idle(NamedTuple):
    """The link can take a request."""

    connection: Connection


class Busy(NamedTuple):
    """The link is in an exchange, which a signal's handler must not break into."""

    connection: Connection


class Closed(NamedTuple):
    """The link has failed, or its round is over."""

    failure: str | None


class Fetching:
    """Every batch that the loop has taken is counted."""


class Holding:
    """The loop has a batch that is not yet counted as a step."""


class HoldingLast(NamedTuple):
    """The loop has an uncounted batch that it may never come back from. An alarm then counts it."""

    presumed_end: float  # on the monotonic clock, if this step is as quick as the others
    in_for_loop: bool  # a `for` statement took it, and not a call of `next`


class PresumedDone:
    """The alarm has counted the last batch of a `for` loop, which will yet say when it was done."""


class PassDue:
    """The loop's first pass has ended short of the `batches` that were given."""


class MaybePeek:
    """The pass has been asked for one batch, as by `next(iter(loader))`."""


class Epoch:
    """The pass counts as one of the round's."""


class Over:
    """The pass has run out, or is none of the hook's business."""


PAUSES, PAST_THE_STEPS = (Paused, Announced), (WrappingUp, Ended)
TRANSITIONS: dict[type, tuple[type, ...]] = {
    New: (Training, Idle, Closed, MaybePeek, Over),  # the first move of a round, a link or a pass
    # A round.
    Training: (Paused, WrappingUp, Ended),
    Paused: (Announced, Training, Ended),  # announced once it has lasted, or at once if the loop broke off
    Announced: (Training, Ended),
    WrappingUp: (Ended,),
    Ended: (),
    # Its link. It is never opened again, since the agent ends a round with its connection.
    Idle: (Busy, Closed),
    Busy: (Idle, Closed),
    Closed: (),
    # The loop over a paced loader.
    Fetching: (Holding, PassDue),
    Holding: (Fetching, HoldingLast),
    HoldingLast: (Fetching, Holding, PresumedDone, HoldingLast),
    PresumedDone: (Fetching,),
    PassDue: (Fetching,),
    # One pass over that loader. It becomes an epoch at the second request, or with its only batch.
    MaybePeek: (Epoch, Over),
    Epoch: (Over,),
    Over: (),
}


class Machine:
    """Holds one state, and changes it only as TRANSITIONS allows."""

    def __init__(self, state: object) -> None:
        self.state = state

    def move(self, state: object) -> bool:
        """Enter `state` if the present one allows it. Returns whether it did."""
        if state.__class__ not in TRANSITIONS[self.state.__class__]:  # no call, where a signal's handler could cut in
            return False
        self.state = state
        return True
