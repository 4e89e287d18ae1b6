"""Checks what users pass, in a call or in the environment, with an error that says what to pass instead."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
from typing import Any, Callable, NamedTuple

from bofl import protocol

# The controller's policies, which the hook cannot import, and the agent's own, which only measures.
POLICIES = ("adaptive", "paper", "gpu-only", "max", "governor")  # every other list of policies follows this one
SWEEP_POLICY = "survey"  # it measures only what `bofl sweep` names, so it is of no use in a call


class Options(NamedTuple):
    """What `Round`, `paced`, `coreset.paced` and the trainers' callbacks all take."""

    deadline: float | None
    task: str | None
    policy: str | None
    fixed_schedule: bool = False


def checked_options(deadline: Any, task: Any, policy: Any, fixed_schedule: Any) -> Options:
    if deadline is not None:
        advice = "such as deadline=60.0, or None to take it from Flower's message"
        deadline = checked_seconds(deadline, f"pass the seconds from the round's start, {advice}")
    options = Options(deadline, _checked_task(task), checked_policy(policy), bool(fixed_schedule))
    environment_options()  # a wrong variable is named at the call too
    return options


def environment_options() -> Options:
    """The variables that outrank the code, so that a script can be measured and compared with no edit."""
    return Options(
        _variable("BOFL_DEADLINE", _parsed_seconds),
        _variable("BOFL_TASK", _checked_task),
        _variable("BOFL_POLICY", lambda text: text if text == SWEEP_POLICY else checked_policy(text)),
    )


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def checked_seconds(deadline: Any, advice: str) -> float:
    if not is_number(deadline):
        raise TypeError(f"deadline={deadline!r} is not a number: {advice}")
    if not protocol.is_seconds(float(deadline)):
        raise ValueError(f"deadline={deadline!r} is not a length of time: {advice}")
    return float(deadline)


def checked_count(name: str, count: Any) -> int:
    """A count from the user. NumPy's integers and floats such as 120.0 will do."""
    if not is_number(count):
        raise TypeError(f"{name}={count!r} is not a number: pass a whole number")
    if not (0 <= float(count) <= protocol.LARGEST_COUNT and float(count).is_integer()):
        raise ValueError(f"{name}={count!r} is not a count: pass a whole number, 0 or more")
    return int(float(count))


def count_if_known(count: Any) -> int | None:
    """A count from a framework. For "unknown" they use None, infinity, NaN, -1, -2 or the largest integer."""
    try:
        return math.ceil(float(count)) if 0 <= count <= protocol.LARGEST_COUNT else None
    except (TypeError, ValueError, RuntimeError):  # no number, or a tensor of several
        return None


def environment_cards() -> list[str]:
    """The cards that BOFL_CARDS names, for a client whose own process does not compute on them."""
    cards: list[str] = _variable("BOFL_CARDS", _parsed_cards) or []
    return cards


def checked_policy(policy: Any) -> str | None:
    if policy is not None and policy not in POLICIES:
        raise ValueError(f"there is no policy {policy!r}: choose from {', '.join(POLICIES)}")
    return None if policy is None else str(policy)


def _checked_task(task: Any) -> str | None:
    if task is not None and not protocol.is_name(task):
        advice = f"pass 1 to {protocol.LONGEST_NAME} printable characters, and no '../'"
        raise ValueError(f"task={task!r} is not a name: {advice}")
    return None if task is None else str(task)


def _variable(name: str, parse: Callable[[str], Any]) -> Any:
    text = os.environ.get(name)
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise ValueError(f"{name} is not valid: {error}") from None


def _parsed_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if protocol.is_seconds(float(text)):
            return float(text)
    raise ValueError(f"set it to the seconds from a round's start, such as 60, not {text!r}")


def _parsed_cards(text: str) -> list[str]:
    cards = [name.strip() for name in text.split(",")]
    if not protocol.list_of(protocol.is_card, 1, protocol.MOST_CARDS)(cards):
        raise ValueError(f"list UUIDs that nvidia-smi -L shows, such as GPU-af7b61d8, not {text!r}")
    return cards
