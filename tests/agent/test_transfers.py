import itertools

import pytest

from bofl_agent.transfers import MOST_INTERVALS, TransferFinder


def bursts(*amounts):
    """Those in so many bytes in each half second."""
    finder, totals = TransferFinder(), itertools.accumulate(amounts, initial=10**9)
    found = [finder.add(half / 2, total) for half, total in enumerate(totals)]
    return [burst for burst in (*found, finder.end_burst()) if burst]


def test_polls_and_pushes_are_no_transfer_and_nor_is_a_link_that_goes_away():
    assert bursts(1_000, 0, 4_000, 3_000, 0, 8_000, 0, -(10**9), 0) == []


def test_a_burst_begins_and_ends_within_the_intervals_that_it_only_partly_fills():
    assert bursts(0, 200_000, 10**6, 10**6, 500_000, 0, 0, 40_000) == [pytest.approx((0.9, 2.25)), (3.5, 4.0)]


def test_a_slow_link_that_is_never_quiet_is_reported_as_it_goes():
    assert bursts(*[2_500] * 2 * MOST_INTERVALS) == [(0, MOST_INTERVALS / 2), (MOST_INTERVALS / 2, MOST_INTERVALS)]
