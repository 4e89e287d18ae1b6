"""When a client is to report its progress."""

import math
from collections.abc import Awaitable, Callable

REPORT_SECONDS = 0.1
# Once the search is over, and until the round's last seconds, fewer reports do as well and cost a third as much.
SPARSE_REPORT_SECONDS, LAST_SECONDS = 0.3, 3.0
KeepAlive = Callable[[], Awaitable[None]]


class ReportSchedule:
    """Tells a client when to report next: evenly in time, by the rate at which its round's minibatches come.

    `pid` is the client's, for a schedule that must know.
    """

    def __init__(self, pid: int = 0) -> None:
        self._last_report: tuple[float, int] | None = None  # when, and the minibatches done by then

    async def wait_until_done(self, done: int, keep_alive: KeepAlive) -> None:
        """Return once the device has run `done` minibatches, which a real one has when its client says so.

        A schedule that takes longer awaits `keep_alive` meanwhile, which tells the client that its reply will come.
        """

    async def wait_for_other_work(self, keep_alive: KeepAlive) -> None:
        """The same, for any work other than minibatches that the client has done since its last request."""

    def next_report(self, now: float, done: int, sparse_until: int) -> dict[str, int]:
        """The reply to a report. `sparse_until` is the round's count of minibatches if its search is over, else 0."""
        stride, (reported_at, reported) = 1, self._last_report or (now, done)
        if done > reported and now > reported_at:
            rate = (done - reported) / (now - reported_at)
            sparse = sparse_until - done > rate * LAST_SECONDS
            stride = math.ceil(rate * (SPARSE_REPORT_SECONDS if sparse else REPORT_SECONDS))
        self._last_report = (now, done)
        return {"next": done + stride, "stride": stride}  # with a stride, the client need not wait for replies

    def pause(self, done: int, other_work: bool) -> None:
        """Minibatches have stopped after `done`, for other work or perhaps for good."""
        self._last_report = None

    def close(self) -> None:
        """The round is over."""
