"""Finds the nodes whose links have collapsed, from the time that their messages spend outside their handlers."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from bofl.testbed.store import Row

IN_A_ROW = 2  # rounds; one may be a hiccup, or the cold start of a node that is back
# A transfer has collapsed if it takes so many times the node's usual, and so many seconds more.
SLOWER_BY, LONGER_BY_SECONDS = 5.0, 15.0


class LinkWatch:
    """Takes in each round's messages. A link is judged against its own past, so one that was always slow is kept."""

    def __init__(self) -> None:
        self._usual = defaultdict[str, list[float]](list)  # these two by Flower's id, which is new at each start
        self._bad = defaultdict[str, int](int)
        self._partitions: dict[str, int] = {}

    def add_round(self, messages: Sequence[Row]) -> dict[int, str]:
        """By partition, what shows that a link has collapsed by this round. Each row is a node's, as in `views`."""
        found = {}
        for row in messages:
            node, usual = row["node"], self._usual[row["node"]]
            if row["client"] is not None:
                self._partitions[node] = row["client"]
            if (seconds := _transfer_seconds(row)) is None:
                continue
            if usual and seconds > max(SLOWER_BY * (median := statistics.median(usual)), median + LONGER_BY_SECONDS):
                self._bad[node] += 1
                if self._bad[node] >= IN_A_ROW and node in self._partitions:
                    found[self._partitions[node]] = f"a round's transfers took {seconds:.0f} s, not {median:.1f} s"
            elif row["seconds"] is not None:
                self._bad[node] = 0
                usual.append(seconds)
        return found


def _transfer_seconds(row: Row) -> float | None:
    if row["seconds"] is None or row["handler_seconds"] is None:
        return None
    return float(row["seconds"] - row["handler_seconds"])
