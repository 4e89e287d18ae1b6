"""The states of the agent's round, and every transition between them.

A round's `State` says who chooses the device's setting. It begins as WAITING if it can be paced, and otherwise as
MEASURING. Only an `Event` changes it, as `TRANSITIONS` says; one that is not listed for the present state is refused,
and changes nothing. The usual life is WAITING -> PACED -> ENDED.
"""

import enum


class State(enum.Enum):
    """Who chooses the setting."""

    MEASURING = "the governors: the round has no deadline, or its policy is governor"
    WAITING = "the governors, until the round has a name and a count of minibatches, and the device is cool"
    PACED = "the task's pacer"
    TOP = "nobody: the top setting, with nothing learnt, since another round ran beside this one"
    HELD = "the client, which is bofl doctor"
    FAULT = "the governors, for a reason that the user should mend"
    ENDED = "the governors, or another round"


class Event(enum.Enum):
    """What can change a round's state."""

    PACE = "all that pacing needs is known"
    HOLD = "the client names a setting"
    RELEASE = "the client names none"
    OVERLAP = "another round runs on a part that this one sets"
    MOVED = "the client turns out to use other cards, so it needs another pacer"
    KNOB_FAILED = "one knob does not obey, so the others need another pacer"
    DEVICE_FAILED = "the device cannot be set, or has no meter"
    END = "the client has finished, cancelled or vanished"


TRANSITIONS: dict[Event, dict[State, State]] = {
    Event.PACE: {State.WAITING: State.PACED},
    Event.HOLD: {State.MEASURING: State.HELD, State.HELD: State.HELD},
    Event.RELEASE: {State.HELD: State.MEASURING},
    Event.OVERLAP: {State.PACED: State.TOP, State.HELD: State.FAULT},
    Event.MOVED: dict.fromkeys([State.WAITING, State.PACED, State.TOP, State.FAULT], State.WAITING),
    Event.KNOB_FAILED: {
        **dict.fromkeys([State.WAITING, State.PACED, State.TOP], State.WAITING),
        State.HELD: State.FAULT,
    },
    Event.DEVICE_FAILED: dict.fromkeys([State.WAITING, State.PACED, State.TOP, State.HELD], State.FAULT),
    Event.END: {state: State.ENDED for state in State if state is not State.ENDED},
}
