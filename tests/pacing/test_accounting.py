import math

import pytest

from bofl.pacing.accounting import EnergyIntegral


@pytest.mark.parametrize("lag_seconds", [0.2, 0.45, 1.0])
def test_the_meter_makes_up_for_the_sensors_lag(lag_seconds):
    meter = EnergyIntegral(0.0, lag_seconds)
    for tick in range(21):
        meter.add(tick / 10, 20 - 15 * math.exp(-tick / 10 / lag_seconds))
    assert meter.joules(2.0) == pytest.approx(40, rel=0.005)


def test_meters_that_share_the_board_for_a_while_each_get_their_part():
    first, second = EnergyIntegral(0.0), EnergyIntegral(1.0)
    for tick in range(14):
        first.add(tick / 10, 20.0, share=1.0 if tick <= 10 else 0.5)
        if tick > 10:
            second.add(tick / 10, 20.0, share=0.5 if tick < 13 else 0.0)
    assert (first.joules(1.3), second.joules(1.3)) == pytest.approx((23, 2))


@pytest.mark.parametrize(
    ("read_at", "now", "reason"),
    [([], 5, "no power reading came"), ([0.1], 0.15, "too short"), ([0.1, 0.2, 2.2], 2.3, "came for 2.0 s")],
)
def test_unknown_energy_has_a_reason(read_at, now, reason):
    meter = EnergyIntegral(0.0)
    for at in read_at:
        meter.add(at, 10.0)
    assert (meter.joules(now), reason in meter.why_unknown(now)) == (None, True)
