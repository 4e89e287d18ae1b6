"""Confidence intervals, against figures worked by hand from a table of Student's t."""

import pytest

from bofl.figures.intervals import Estimate, difference, estimate


def test_five_repeats_have_four_degrees_of_freedom():
    margin = 2.776 * (2.5 / 5) ** 0.5
    assert estimate([1, 2, 3, 4, 5]) == pytest.approx((3, 3 - margin, 3 + margin), abs=1e-3)


def test_one_value_has_no_interval():
    assert estimate([7.0]) == Estimate(7.0, None, None)
    assert difference([7.0], [4.0, 6.0], paired=False) == Estimate(2.0, None, None)


def test_pairing_cancels_what_a_seed_does_to_both_cases():
    values, baseline = [91, 190, 289], [100, 200, 300]
    assert difference(values, baseline, paired=True) == pytest.approx((-10, -12.484, -7.516), abs=1e-3)
    assert difference(values, baseline, paired=False).high > 200


def test_welchs_interval_takes_its_degrees_of_freedom_from_the_case_that_varies():
    assert difference([1, 2, 3], [5] * 9, paired=False) == pytest.approx((-3, -5.484, -0.516), abs=1e-3)
    assert difference([1, 1], [5, 5], paired=False) == (-4, -4, -4)
