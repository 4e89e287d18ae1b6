"""Finds the nodes whose links have collapsed, from what became of their messages."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence

from bofl.testbed.launch.lost_rounds import IN_A_ROW
from bofl.testbed.store import Row

SLOW_IN_A_ROW = 2  # rounds; one may be a hiccup
# Transfers have collapsed if they take so many times the node's usual, and so many seconds more.
SLOWER_BY, LONGER_BY_SECONDS = 5.0, 15.0


@dataclasses.dataclass
class _Link:
    """One node's past. Its transfers are the time that its messages spend outside its handler."""

    partition: int | None = None
    usual_seconds: list[float] = dataclasses.field(default_factory=list)
    handler_seconds: float | None = None  # the latest; a board's records come over the same link, and may be held up
    slow: int = 0  # these two in a row
    lost: int = 0
    collapsed: bool = False

    def add(self, row: Row, others_arrived: bool) -> str | None:
        """What shows that it has collapsed, if anything does."""
        self.partition = self.partition if row["client"] is None else row["client"]
        self.handler_seconds = self.handler_seconds if row["handler_seconds"] is None else row["handler_seconds"]
        slow_training = row["deadline"] and (row["handler_seconds"] or 0.0) > row["deadline"]
        self.lost = 0 if row["outcome"] == "used" or slow_training or not others_arrived else self.lost + 1
        if self.lost >= IN_A_ROW and self.usual_seconds:
            return f"{self.lost} updates in a row did not arrive in time"
        if row["outcome"] != "used" or row["seconds"] is None or self.handler_seconds is None:
            return None
        seconds = row["seconds"] - self.handler_seconds
        usual = statistics.median(self.usual_seconds or [seconds])
        self.slow = self.slow + 1 if seconds > max(SLOWER_BY * usual, usual + LONGER_BY_SECONDS) else 0
        self.usual_seconds += [] if self.slow else [seconds]
        return f"a round's transfers took {seconds:.0f} s, not {usual:.1f} s" if self.slow >= SLOW_IN_A_ROW else None


class LinkWatch:
    """Judges each link against its own past, so one that was always slow is kept."""

    def __init__(self) -> None:
        self._links = defaultdict[str, _Link](_Link)  # by Flower's id, which is new at each start of a node

    def add_round(self, messages: Sequence[Row]) -> dict[int, str]:
        """By partition, what shows that a link has now collapsed. The rows are from `CollectorLink.messages`."""
        found, any_arrived = {}, any(row["outcome"] == "used" for row in messages)
        for row in (one for one in messages if one["outcome"] != "failed"):  # that is the app's error, or a death
            link = self._links[row["node"]]
            if (why := link.add(row, any_arrived)) and link.partition is not None and not link.collapsed:
                link.collapsed, found[link.partition] = True, why
        return found
