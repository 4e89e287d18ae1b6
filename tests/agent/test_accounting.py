import pytest

from bofl.pacing import Cost, Space
from bofl_agent.accounting import RoundAccount
from bofl_agent.spans import Spans


def test_a_baseline_is_what_was_measured_plus_the_pacers_difference_or_else_unknown():
    spans, (slow, top) = [], Space.of({"gpu": [1, 2]}).settings
    account = RoundAccount(0.0, Spans(lambda _, span: spans.append(span), "job", 7))
    for second, (setting, batches) in enumerate([(top, 10), (slow, 5), (None, 0)]):
        account.follow(second, setting, "training" if setting else "validation")
        account.meter.add(second, 10.0)
        account.count(batches)
    summary = account.summary(3.0, {"top": Cost(-0.5, 5.0)})
    assert (summary["joules"], summary["top_joules"], summary["top_seconds"]) == pytest.approx((30, 35, 2.5))
    assert (summary["governors_joules"], summary["governors_seconds"]) == (None, None)
    assert summary["stages"] == {"training": {"seconds": 2, "joules": 20}, "validation": {"seconds": 1, "joules": 10}}
    assert spans == [{"at": 2, "seconds": 2, "stage": "training", "job": "job", "round": 7}]
