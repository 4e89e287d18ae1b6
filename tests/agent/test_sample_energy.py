import itertools

import pytest

from bofl.pacing.sensor import MeterTraits
from bofl_agent.sample_energy import SampleEnergy

FLICKER = [5.0, 5.04] * 30


def joules(readings, gpu_percents=(0,)):
    energy, loads = SampleEnergy(), itertools.cycle(gpu_percents)
    samples = (
        {"at": 0.3 * count, "seconds": 0.3, "watts": watts, "gpu_percent": next(loads)}
        for count, watts in enumerate(readings)
    )
    ready = [one for sample in samples for one in energy.take(sample)] + energy.release()
    assert [one["at"] for one in ready] == [0.3 * count for count in range(len(readings))]
    return [one["joules"] for one in ready]


def test_a_fall_that_is_quicker_than_the_lag_gives_no_negative_energy_and_keeps_the_sum():
    found = joules([20.0, *[2.0] * 21])
    assert (min(found), sum(found)) == (0, pytest.approx(0.3 * (20 + 11 + 20 * 2) - 0.45 * 18))


def test_a_spike_adds_nothing_and_a_missing_reading_is_unknown():
    assert joules([5.0, 5.0, 50.0, 5.0, None, 5.0]) == [1.5, 1.5, 1.5, 1.5, None, 1.5]


def test_a_reading_that_stands_still_under_load_is_unknown_and_at_rest_is_believed():
    assert joules([*FLICKER, *[12.0] * 60, 12.04])[-3:] == [None, None, pytest.approx(3.612)]
    assert joules([*FLICKER, *[5.0] * 60], gpu_percents=[0] * 10 + [99] * 10)[-1] is None
    assert joules([*FLICKER, *[5.0] * 60])[-1] == 1.5


@pytest.mark.parametrize(("meter", "dated"), [(MeterTraits(counts=True), 2.0), (MeterTraits(period_seconds=1), 1.5)])
def test_a_mean_is_taken_as_it_is_however_it_jumps_and_a_slow_meters_is_dated_back(meter, dated):
    energy = SampleEnergy(meter)
    samples = [{"at": at, "seconds": 1.0, "watts": watts, "gpu_percent": None} for at, watts in enumerate([5, 50, 5])]
    ready = [one for sample in samples for one in energy.take(sample)]
    assert ([one["joules"] for one in ready], ready[-1]["at"]) == ([5, 50, 5], dated)
