"""Where a round's deadline and policy come from: the call, a server's budget, and the environment."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, MutableMapping, NamedTuple, Protocol

from bofl.hook.arguments import Options

if TYPE_CHECKING:
    from bofl.hook.round import Round


class Terms(NamedTuple):
    """What one round runs under. Deadlines are in seconds from its start."""

    deadline: float | None = None
    firm_deadline: float | None = None  # after which its work would be thrown away
    why_top_clocks: str | None = None  # if it must not be slowed
    policy: str | None = None
    count_wait: bool = False  # the board stays on until the deadline, so the wait's energy counts
    rounds_left: int | None = None
    job: str | None = None  # and its round, as the collector knows them
    round: int | None = None
    until_return: bool = False  # the deadline is for the work after the loop too, up to the handler's return


class Budget(Protocol):
    """The time that a server allows for some work, to be shared among the rounds in it. `bofl.flower` provides one."""

    model_name: str | None  # for a task's default name
    memory: MutableMapping[str, Any]  # it lasts from one budget to the next

    def admit(self, round_: Round) -> Terms:
        """The server's terms for a round that has just started."""

    def withdraw(self, round_: Round) -> None:
        """The round was only a peek at the data, so its share goes to the next."""


# A context variable, since several clients may share a process, each in a thread.
current_budget: ContextVar[Budget | None] = ContextVar("bofl_budget", default=None)


def settle(call: Options, server: Terms, environment: Options) -> Terms:
    """The environment outranks the server, and the server the call, but of those two the earlier deadline holds."""
    policy, count_wait = environment.policy or server.policy or call.policy, server.count_wait or call.fixed_schedule
    # A deadline of the user's own is for the loop alone.
    until_return = server.until_return and call.deadline is None and environment.deadline is None
    terms = server._replace(policy=policy, count_wait=count_wait, until_return=until_return)
    if environment.deadline is not None:
        return terms._replace(deadline=environment.deadline, firm_deadline=environment.deadline, why_top_clocks=None)
    deadline, firm_deadline = (_earlier(call.deadline, one) for one in (server.deadline, server.firm_deadline))
    return terms._replace(deadline=deadline, firm_deadline=firm_deadline)


def _earlier(*deadlines: float | None) -> float | None:
    return min((one for one in deadlines if one is not None), default=None)
