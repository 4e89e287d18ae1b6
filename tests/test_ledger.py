import math

import pytest

from bofl.ledger import Ledger, Meter
from bofl.pacing import Clocks, Cost


@pytest.mark.parametrize("lag_seconds", [0.2, 0.45, 1.0])
def test_the_meter_makes_up_for_the_sensors_lag(lag_seconds):
    meter = Meter(0.0, lag_seconds)
    for tick in range(21):
        meter.add(tick / 10, 20 - 15 * math.exp(-tick / 10 / lag_seconds))
    assert meter.joules(2.0) == pytest.approx(40, rel=0.005)


def test_the_estimate_for_top_clocks_reprices_only_the_slowed_minibatches():
    ledger, top, slow = Ledger(0.0), Clocks(2, 2, 2), Clocks(1, 1, 1)
    for second, (clocks, batches) in enumerate([(top, 10), (slow, 5), (None, 0)]):
        ledger.follow(second, clocks)
        ledger.meter.add(second, 10.0)
        ledger.count(batches)
    summary = ledger.summary(3.0, top, Cost(0.1, 3.0))
    assert (summary["joules"], summary["top_joules"], summary["top_seconds"]) == pytest.approx((30, 35, 2.5))
