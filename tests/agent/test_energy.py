"""A round's energy is what the board drew, or unknown with a reason."""

import asyncio
import re
import time

import pytest

import bofl
from bofl.pacing import Space
from bofl.tables import read_table
from bofl_agent.energy import EnergyAccounts, RunningCount
from bofl_agent.round import Round, RoundRequest
from bofl_agent.scopes import Scope
from bofl_agent.spans import Spans
from bofl_sysfs.meters import FileMeter, Reading
from rigs import needs_fuse


def steps(pace, count):
    for _ in range(count):
        time.sleep(0.1)
        pace.step()


def test_a_sensor_that_stops_makes_the_energy_unknown(agent, tree):
    with bofl.Round(batches=1, deadline=60) as pace:
        time.sleep(0.3)
        next(tree.root.rglob("curr1_input")).unlink()
        time.sleep(1.3)
    assert pace.report.joules is None


@needs_fuse
def test_a_sensor_that_answers_slowly_still_gives_the_energy(served, start_agent):
    start_agent("--root", served.root)
    served.before_read = lambda path: time.sleep(0.12 if "/curr" in path else 0)
    with (physics := served.board.physics).now():
        before = physics.joules
    with bofl.Round(batches=30, policy="governor") as pace:
        steps(pace, 30)
    assert pace.report.joules == pytest.approx(physics.joules - before, rel=0.25)


@needs_fuse
def test_a_sensor_that_stops_is_the_reason_for_unknown_energy(served, start_agent):
    def fail(path):
        if "/curr" in path:
            raise OSError(5, "")

    agent = start_agent("--root", served.root)
    served.before_read = fail
    with bofl.Round(batches=12, policy="governor") as pace:
        steps(pace, 12)
    assert pace.report.joules is None
    assert re.fullmatch("no power reading came: .*cannot read .*/curr1_input.*", pace.report.energy_reason)
    for text in (pace.report.reason, agent.log.read_text()):
        assert "unknown energy: no power reading came" in text


def test_each_stage_has_its_own_time_and_energy(emulated_agent, quick_table):
    table = read_table(quick_table)
    with emulated_agent.connect() as client:
        reply = client.ask("begin", task="t", batches=200, seconds=0, passes=2, hurry=False)
        for pass_end in (100, 200):
            while (done := min(reply["next"], pass_end)) < pass_end:
                reply = client.ask("progress", done=done, batches=200)
            client.ask("progress", done=pass_end, batches=200)
            client.ask("pause", done=pass_end, seconds_ago=0, broken=False)
            time.sleep(2 if pass_end == 100 else 0)
            reply = client.ask("resume")
        summary = client.ask("end", done=200)
    stages = summary["stages"]
    assert list(stages) == ["loading", "training", "validation", "wrap-up"]
    # The wrap-up lasts a few milliseconds, and is unknown if a noisy reading makes it seem to give energy back.
    assert sum(stage["joules"] or 0 for stage in stages.values()) == pytest.approx(summary["joules"], rel=0.005)
    trained = stages["loading"]["joules"] + stages["training"]["joules"]
    assert trained == pytest.approx(200 * table[max(table)].joules, rel=0.1)
    assert stages["validation"]["seconds"] >= 2
    validation_watts = stages["validation"]["joules"] / stages["validation"]["seconds"]
    assert validation_watts == pytest.approx(0.85 * table[max(table)].joules / table[max(table)].seconds, rel=0.1)


def test_the_running_count_has_every_joule_tells_the_searchs_apart_and_lapses_without_readings():
    count = RunningCount(100.0, lag_seconds=0.0)
    for second in range(101, 111):
        count.add(second, 4.0, None)
    for second in range(111, 121):
        count.add(second, 6.0, watts_without_search=4.0)
    reading = count.reading(120.5)
    assert (reading["seconds"], reading["joules"], reading["search_joules"]) == pytest.approx((20.5, 102, 19))
    assert (count.has_lapsed(124.0), count.has_lapsed(126.0)) == (False, True)


def measured_only(readings, earlier=(), meter=None):
    """The summary and the running count after a round with no pacer. Plain watts come at ten a second."""

    async def run():
        energy = EnergyAccounts(rounds := [], in_handler=lambda: True, take_reading=lambda: None)
        energy.use_meter(meter or FileMeter(None, "sensor", [], 1.0))
        request = RoundRequest(**{**dict.fromkeys(RoundRequest._fields), "policy": "governor"})
        energy.job_count(began := time.monotonic())
        for seconds_before, watts in earlier:
            energy.add_reading(Reading(watts, began - seconds_before), None)
        scope = Scope(Space.of({"gpu": [1, 2]}), "b", energy.meter.covers)
        rounds.append(Round(request, scope, energy.open_account(began, Spans(lambda *_: None)), 5.0, None))
        for tenth, one in enumerate(readings):
            reading = one if isinstance(one, Reading) else Reading(one, tenth / 10)
            energy.add_reading(reading._replace(at=(now := began + reading.at)), None)
            rounds[0].progress(now, tenth // 3)
        return rounds[0].summary(now), energy.job_count(now)

    return asyncio.run(run())


FLICKERING = [10.0, 10.04] * 30


def test_a_spike_is_left_out_of_a_round_that_is_only_measured_and_of_the_running_count():
    summary, count = measured_only([*FLICKERING, 95.0, *FLICKERING])
    assert (summary["joules"], count["joules"]) == pytest.approx((120.2, 120.2), rel=0.001)
    assert (summary["governors_joules"], summary["top_joules"]) == (summary["joules"], None)


def test_a_reading_that_was_held_back_from_before_a_round_is_no_part_of_it():
    summary, _ = measured_only(FLICKERING, earlier=[(1.0, 30.0), (0.6, 18.0)])
    assert summary["joules"] == pytest.approx(59.1, rel=0.001)


@pytest.mark.parametrize("afterwards", [[], FLICKERING], ids=["for good", "for a while"])
def test_a_stuck_sensor_makes_a_round_that_is_only_measured_unknown_and_breaks_the_running_count(afterwards):
    summary, count = measured_only([*FLICKERING, *[7.0] * 42, *afterwards])
    assert (summary["joules"], summary["energy_reason"]) == (None, "the power sensor is stuck at 7 W")
    assert count["seconds"] < 6 if afterwards else count is None


def meter_like(**traits):
    vars(meter := FileMeter(None, "meter", [], 1.0)).update(traits)
    return meter


def test_a_counters_means_add_up_exactly_however_they_jump_and_however_late_they_come():
    readings = [Reading(10.0, 0.1, 60.0), Reading(200.0, 0.2, 0.1), Reading(10.0, 0.3, 0.1), Reading(50.0, 4.3, 4.0)]
    summary, count = measured_only(readings, meter=meter_like(counts=True, covers="package", missed_watts=40.0))
    assert (summary["joules"], count["joules"]) == pytest.approx((222, 222))
    assert (summary["covers"], count["covers"]) == ("package", "package")


def test_a_round_in_which_a_counter_lost_its_count_has_unknown_energy():
    readings = [Reading(10.0, 0.1, 0.1), Reading(10.0, 0.2, 0.1), Reading(10.0, 3.3, 0.1)]
    summary, _ = measured_only(readings, meter=meter_like(counts=True))
    assert (summary["joules"], summary["energy_reason"]) == (None, "the meter's count is missing for 3.0 s")


@pytest.mark.parametrize("period", [1.0, 10.0])
def test_a_slow_plug_gives_a_rounds_energy_and_keeps_the_running_count(period):
    readings = [Reading(20.0, period * step) for step in range(1, 6)]
    summary, count = measured_only(readings, meter=meter_like(period_seconds=period, covers="wall"))
    assert (summary["joules"], count["joules"]) == pytest.approx((100 * period,) * 2)
