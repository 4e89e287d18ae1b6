import math
import random
import re

import pytest

from bofl.pacing.sensor import Sensor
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
