"""Counters, slow meters, and meters that miss part of the machine."""

import dataclasses
import json

import pytest

from benchmarks.real_work import error_points, is_late, jobs, regret_percent
from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.pacing import Cost, Pacer, Space
from bofl.pacing.accounting import EnergyIntegral
from bofl.pacing.sensor import MeterTraits, ReadingFilter, Sensor
from rigs import formula_table

TABLE = formula_table(every=2)
COUNTER, PLUG = MeterTraits(0.001, counts=True), MeterTraits(1.0)


@pytest.mark.parametrize("name", jobs.METERS)
def test_a_counter_or_a_plug_paces_rounds_and_gives_their_energy(name):
    rows = jobs.run(dataclasses.replace(jobs.METERS[name], rounds=14), TABLE, TABLE, seed=0)
    assert not any(map(is_late, rows))
    assert regret_percent(rows[8:]) < 6
    assert error_points(rows[8:]) < 3
    assert [one.reported_joules for one in rows] == pytest.approx([one.joules for one in rows], rel=0.04)


def test_a_counters_reading_stands_for_all_the_time_since_the_last():
    energy = EnergyIntegral(0.0, meter=COUNTER)
    energy.add(0.01, 0.3)
    energy.add(15.01, 19.0)
    assert energy.joules(15.01) == pytest.approx(285.003)


def test_a_plug_that_falls_silent_leaves_the_energy_unknown():
    energy = EnergyIntegral(0.0, meter=PLUG)
    for second in (1.0, 2.1, 3.0):
        energy.add(second, 10.0)
    assert energy.joules(4.0) == pytest.approx(40)
    assert energy.joules(7.0) is None


def test_a_plugs_values_from_before_a_change_do_not_count_towards_the_new_setting():
    readings = [(0.3, 20.3), (1.3, 17.1), (2.3, 10.1), (3.3, 10.1), (4.3, 10.1)]
    assert Sensor(PLUG).fit(readings).log_watts.mean == pytest.approx(2.3125, abs=1e-3)
    assert Sensor(PLUG).fit(readings[:3]) is None


def test_a_coarse_plug_is_stuck_only_if_it_has_never_moved():
    moved, constant = ReadingFilter(PLUG), ReadingFilter(PLUG)
    for second in range(100):
        watts = [3.0, 9.0][second] if second < 2 else 7.0
        assert moved.take(second, watts, 0.45, load=second) == [(second, watts)]
        constant.take(second, 7.0, 0.45, load=second)
    assert constant.fault == "the power sensor is stuck at 7 W"


def test_costs_that_were_stored_under_a_lagging_sensor_leave_a_plugs_windows_long():
    before = Pacer(Space.spanning(TABLE))
    Replay(TABLE, before, REALISTIC).run(Work([1.0] * 100, 1.0))
    pacer = Pacer(Space.spanning(TABLE), meter=PLUG)
    pacer.restore(json.loads(json.dumps(before.state())))
    replay = Replay(TABLE, pacer, dataclasses.replace(REALISTIC, meter=PLUG))
    replay.run(Work([1.0] * 300, 600 * TABLE[pacer.top].seconds))
    assert len(pacer.costs) > 1
    assert not pacer.failed


def true_and_seen_savings(allowance_watts, idle_watts=0.0):
    """A package whose power falls with the square of its clock, in a machine that draws 40 W besides."""
    space = Space.of({"cpu": [step * 250_000_000 for step in range(4, 13)]})
    shares = {setting: setting.cpu / space.top.cpu for setting in space.settings}
    table = {setting: Cost(0.1 / share, 0.1 / share * (4 + 26 * share**2)) for setting, share in shares.items()}
    meter = COUNTER._replace(missed_watts=allowance_watts)
    replay = Replay(
        table, Pacer(space, idle_watts=idle_watts, meter=meter), dataclasses.replace(REALISTIC, meter=meter)
    )
    last = [replay.run(Work([1.0] * 300, 60.0)) for _ in range(8)][-1]
    assert last.reported.joules == pytest.approx(last.joules, rel=0.01)
    return 1 - (last.joules + 40 * last.seconds) / (30 * 70), 1 - last.joules / (30 * 30)


def test_the_allowance_keeps_a_round_from_being_stretched_at_a_true_loss():
    true, seen = true_and_seen_savings(allowance_watts=0.0)
    assert true < -0.2 < 0.2 < seen
    assert true_and_seen_savings(allowance_watts=40.0)[0] > -0.01


def test_power_that_is_drawn_in_the_wait_as_well_does_not_count_against_a_slow_setting():
    assert true_and_seen_savings(allowance_watts=40.0, idle_watts=4.0)[1] > 0.2
