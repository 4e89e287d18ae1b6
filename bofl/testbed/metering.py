"""A board's energy over any stretch of time, from the running totals in its samples."""

import bisect
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, TextClause, text

LEAST_COVERED = 0.95  # of a stretch of time, by samples; below that it has a gap
LONGEST_BRIDGED_SECONDS = 30.0  # of a gap in a round; an agent's restart or a meter's hiccup takes less
# A correction of a sender's clock leaves a hole between two samples, and one for a sensor's lag can leave a sample with
# no joules. Neither lasts longer than this, and a stretch that falls into one has the mean power around it.
LONGEST_HOLE_SECONDS = 1.0
TIMES_AT_ONCE = 200  # in one query; an older SQLite takes no more than 999 values
_POWER = "at, seconds, watts, joules, total_joules, total_seconds, covers"
_BEFORE, _AFTER = ("MAX", "<"), ("MIN", ">=")


class Sampled(NamedTuple):
    """The energy that samples show, the time that they span, and what the meter covers at its end."""

    joules: float
    seconds: float
    covers: str | None = None

    @property
    def metered(self) -> bool:
        """False if the board has no meter, as against one that failed."""
        return self.covers is not None or self.seconds > 0

    def since(self, earlier: "Sampled") -> "Sampled":
        return Sampled(self.joules - earlier.joules, self.seconds - earlier.seconds, self.covers)

    def mean_watts(self, seconds: float) -> float | None:
        """The mean power over a stretch of so many seconds, or None unless the samples cover enough of it."""
        return self.joules / self.seconds if self.seconds > 0 and self.seconds >= LEAST_COVERED * seconds else None


def totals_at(
    connection: Connection, number: int, times: Collection[float], steps: Collection[float] = ()
) -> dict[float, Sampled]:
    """The running totals of the board with that number at each of `times` and `steps`.

    `steps` are times at which the power changes. Where one sample has several, its joules after the first are spread
    evenly, or a short stage would be charged the power of the one before. The totals at `times` never depend on them.
    """
    totals, first_steps = dict[float, Sampled](), dict[float, float]()  # the second by the time of their sample
    for at, samples in _around(connection, number, sorted({*times, *steps})):
        totals[at] = total = _interpolated(samples, at) if samples else Sampled(0.0, 0.0)
        if at not in times and samples and (sample := samples[-1]).joules is not None and at < sample.at:
            first = first_steps.setdefault(sample.at, at)
            if first > sample.at - sample.seconds:
                joules_left = (sample.total_joules - totals[first].joules) * (sample.at - at) / (sample.at - first)
                totals[at] = total._replace(joules=sample.total_joules - joules_left)
    return totals


def energy_between(
    connection: Connection, number: int, began_at: float, ended_at: float
) -> tuple[float | None, str | None]:
    """The joules of the board with that number over a stretch of time, None if unknown, and what they cover."""
    before, after, seconds = began_at - LONGEST_HOLE_SECONDS, ended_at + LONGEST_HOLE_SECONDS, ended_at - began_at
    totals = totals_at(connection, number, (before, after), (began_at, ended_at))
    own, around = totals[ended_at].since(totals[began_at]), totals[after].since(totals[before])
    watts = own.mean_watts(seconds)
    if not watts and around.seconds > LONGEST_HOLE_SECONDS:
        unsampled_seconds = seconds - (own.seconds if own.joules > 0 else 0.0)
        if unsampled_seconds <= LONGEST_HOLE_SECONDS:
            return max(0.0, own.joules) + unsampled_seconds * around.joules / around.seconds or None, own.covers
    return watts * seconds if watts else None, own.covers


def samples_after(connection: Connection, number: int, times: Sequence[float]) -> list[dict[str, Any]]:
    """The first sample at or after each of the rising times, of the board with that number. None comes twice."""
    found = {}
    for asked, values in _batches(number, times):
        found.update({row.at: row._asdict() for row in connection.execute(_nearest(len(asked), "*", _AFTER), values)})
    return list(found.values())


def _batches(number: int, times: Sequence[float]) -> Iterator[tuple[Sequence[float], dict[str, float]]]:
    """As many of the times as one query takes, with its parameters."""
    for first in range(0, len(times), TIMES_AT_ONCE):
        asked = times[first : first + TIMES_AT_ONCE]
        yield asked, {"number": number, **{f"at_{index}": at for index, at in enumerate(asked)}}


def _around(connection: Connection, number: int, times: Sequence[float]) -> Iterator[tuple[float, Sequence[Any]]]:
    """Each of the rising times, with the samples just before and after it. The cost does not grow with the samples."""
    for asked, values in _batches(number, times):
        samples = connection.execute(_nearest(len(asked), _POWER, _BEFORE, _AFTER), values).all()
        sampled_at = [sample.at for sample in samples]
        for at in asked:
            index = bisect.bisect_left(sampled_at, at)
            yield at, samples[max(0, index - 1) : index + 1]


@functools.cache
def _nearest(count: int, columns: str, *sides: tuple[str, str]) -> TextClause:
    """A query for the nearest samples on these sides of each of so many times."""
    times = ", ".join(f"(:at_{index})" for index in range(count))
    found = " UNION ALL ".join(
        f"SELECT (SELECT {nearest}(at) FROM samples WHERE number = :number AND at {side} column1) FROM times"
        for nearest, side in sides
    )
    return text(f"""
        WITH times AS (VALUES {times}) SELECT {columns}
        FROM samples WHERE number = :number AND at IN ({found}) ORDER BY at""")


def _interpolated(samples: Sequence[Any], at: float) -> Sampled:
    """The totals at a time between two samples, or beside one. The last one's power holds until the next is due."""
    sampled_at, covered, watts, joules, total_joules, total_seconds, covers = samples[-1]
    seconds = max(-covered, min(at - sampled_at, 2 * covered))
    more_joules = seconds * (watts or 0.0)
    if joules is not None:
        more_joules = seconds * joules / covered
        # The times asked for are those at which a stage ends, so the power up to them is that of the sample before.
        # Spreading this one's joules evenly would take a twentieth of them from a stage that lasts a second.
        if len(samples) == 2 and (before := samples[0]).joules is not None:
            more_joules = min(0.0, (covered + seconds) * before.joules / before.seconds - joules)
    return Sampled(total_joules + more_joules, total_seconds + seconds, covers)
