"""What a pacer asks of a policy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from bofl.pacing.guard import Outlook
from bofl.pacing.learnt import Learnt
from bofl.pacing.space import Cost, Setting


class Segment(NamedTuple):
    """A stretch of a round at one setting."""

    setting: Setting
    batches: int | None

    @classmethod
    def probe(cls, setting: Setting) -> Segment:
        """A segment that lasts for one window, however many minibatches that takes."""
        return cls(setting, None)


class Policy:
    """Decides which settings a round runs. Only `next_segments` must be written.

    The pacer measures every segment into `learnt.model`, keeps the deadline whatever is chosen, and stores `learnt`.
    After a restart it makes a new policy from that.
    """

    window_seconds: float | None = None  # a probe's length; None lets the sensor's lag decide
    searching = False  # set it to have `search_request` answered
    paces_other_work = False  # validation and wrap-up then each get a copy of it, and otherwise run at the top setting

    def __init__(
        self, learnt: Learnt, seed: int, idle_watts: float, window_seconds: float | None, governors: bool
    ) -> None:
        self.governors = governors  # whether `GOVERNORS` is among the settings
        self.learnt, self.space, self.top, self.record = learnt, learnt.space, learnt.space.top, learnt.record
        # `idle_watts` is subtracted from every setting's power. Below 0, it stands for power that the meter misses.
        self.seed, self.idle_watts, self.window_seconds = seed, idle_watts, window_seconds or self.window_seconds
        self.prepare()

    def prepare(self) -> None:
        """Set up from `record`, which is empty for a new task."""

    def begin_round(self, batches: int, seconds: float, rounds_left: int | None) -> None:
        """A round begins, with the arguments of `Pacer.begin_round`."""

    def next_segments(self, outlook: Outlook, probe_seconds: float | None) -> list[Segment]:
        """What to run next, at least one segment. Only asked once the top setting is measured, and with time to spare.

        `probe_seconds` is a probe's length, or None where none can start, as in the warm-up.
        """
        raise NotImplementedError

    def fast_setting(self, can_probe: bool = True) -> Setting:
        """The setting for work that must not be slowed. Only asked once the top setting is measured."""
        return self.top

    def measured(self, setting: Setting, cost: Cost) -> None:
        """A window has given this cost."""

    def end_round(self) -> None:
        """The round has ended, or was abandoned."""

    def costs(self) -> dict[Setting, Cost]:
        """What the policy plans with, for the whole device."""
        return self.learnt.model.costs()

    def shared_costs(self) -> dict[str, Any] | None:
        """What a like board could start from, if anything."""
        return None

    def take_shared_costs(self, data: Any) -> None:
        """A like board has told its `shared_costs`."""

    def search_request(self) -> dict[str, Any]:
        """Plain data for a method of `bofl.pacing.search`, which may run in another process."""
        raise NotImplementedError

    def search_answer(self, answer: Mapping[str, Any]) -> None:
        """What that method returned."""
