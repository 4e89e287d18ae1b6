import pytest

from bofl.pacing import Cost, Space
from bofl_agent.accounting import RoundAccount


def test_the_estimate_for_top_clocks_reprices_only_the_slowed_minibatches():
    account, (slow, top) = RoundAccount(0.0), Space.of({"gpu": [1, 2]}).settings
    for second, (setting, batches) in enumerate([(top, 10), (slow, 5), (None, 0)]):
        account.follow(second, setting, "training" if setting else "validation")
        account.meter.add(second, 10.0)
        account.count(batches)
    summary = account.summary(3.0, top, Cost(0.1, 3.0))
    assert (summary["joules"], summary["top_joules"], summary["top_seconds"]) == pytest.approx((30, 35, 2.5))
    assert summary["stages"] == {"training": {"seconds": 2, "joules": 20}, "validation": {"seconds": 1, "joules": 10}}
