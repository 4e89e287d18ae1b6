import math
import random
import re

import pytest

from bofl.pacing.sensor import ReadingFilter, Sensor
from rigs import MEASUREMENTS, needs_measurements


def step(lag, before, after, seconds, draw):
    ticks = [n / 10 for n in range(round(seconds * 10))]
    return [(t, (after + (before - after) * math.exp(-t / lag)) * draw.gauss(1, 0.007)) for t in ticks]


@pytest.mark.parametrize("lag", [0.001, 0.2, 0.45, 1.0])
def test_the_true_power_is_found_before_the_sensor_shows_it(lag):
    sensor, draw = Sensor(), random.Random(0)
    for before, after in [(5, 24), (24, 12), (12, 18)] * 2:
        estimate = sensor.fit(step(lag, before, after, 1.5, draw)).log_watts
        assert abs(estimate.mean - math.log(after)) < 4 * math.sqrt(estimate.variance)
    assert math.exp(estimate.mean) == pytest.approx(18, rel=0.015)
    assert sensor.lag_seconds == pytest.approx(lag, abs=0.06)


def test_two_readings_tell_nothing():
    assert Sensor().fit([(0.1, 5.0), (0.2, 6.0)]) is None


@needs_measurements
def test_a_real_orin_nanos_load_step():
    text = (MEASUREMENTS.parent / "orin-nano/slm.tegra").read_text()
    watts = [int(milliwatts) / 1000 for milliwatts in re.findall(r"VDD_IN (\d+)mW", text)]
    rise = max(range(1, len(watts)), key=lambda n: watts[n] - watts[n - 1]) - 1
    settled = sum(watts[rise + 25 : rise + 45]) / 20
    early = watts[rise : rise + 14]
    estimate = Sensor().fit([(0.11 * n, reading) for n, reading in enumerate(early)]).log_watts
    assert math.exp(estimate.mean) == pytest.approx(settled, rel=0.03)
    assert sum(early) / len(early) < 0.9 * settled


def test_the_power_outside_a_wait_is_found_and_the_dip_with_it():
    draw, shown, readings = random.Random(0), 20.0, []
    for tick in range(1, 30):
        watts = 6.0 if 10 < tick <= 18 else 20.0
        shown = watts + (shown - watts) * math.exp(-0.1 / 0.45)
        readings.append((tick / 10, shown * draw.gauss(1, 0.007)))
    fit = Sensor().fit(readings, [(1.0, 1.8)])
    assert (math.exp(fit.log_watts.mean), fit.departures[0]) == pytest.approx((20, -0.7), rel=0.03)


def believed(readings, lag=0.45):
    filter_ = ReadingFilter()
    return [watts for tick, one in enumerate(readings) for _, watts in filter_.take(tick / 10, one, lag)], filter_.fault


@pytest.mark.parametrize("false", [[20.0], [100.0], [1.0], [100.0, 101.0]])
def test_a_jump_that_a_lagging_sensor_cannot_make_is_dropped(false):
    assert believed([10.0, 10.1, *false, 10.2, 10.3]) == ([10.0, 10.1, 10.2, 10.3], None)


@pytest.mark.parametrize(
    ("readings", "lag"), [([5.0, 8.0, 10.4, 12.3, 13.8, 15.0], 0.45), ([5.0, 20.0, 5.1, 5.0], 0.001)]
)
def test_a_true_step_is_kept_and_so_is_a_burst_on_a_sensor_with_no_lag(readings, lag):
    assert believed(readings, lag) == (readings, None)


@pytest.mark.parametrize(("watts", "fault"), [(12.0, "the power sensor is stuck at 12 W"), (5.0, None)])
def test_a_sensor_that_stops_flickering_is_stuck_unless_the_board_rests(watts, fault):
    flickering = [5.0 + 0.1 * tick + 0.04 * (tick % 2) for tick in range(70)]
    assert believed(flickering + [watts] * 60)[1] == fault


@needs_measurements
@pytest.mark.parametrize("log", ["idle.tegra", "slm.tegra"])
def test_every_reading_of_a_real_orin_nano_is_believed(log):
    text = (MEASUREMENTS.parent / "orin-nano" / log).read_text()
    watts = [int(milliwatts) / 1000 for milliwatts in re.findall(r"VDD_IN (\d+)mW", text)]
    assert believed(watts) == (watts, None)
