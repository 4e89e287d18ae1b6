"""Untidy work on a formula table: no round is late, most of the saving is had, and the reported saving is true."""

import dataclasses
import json
import math
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.real_work import error_points, is_late, jobs, saving_percent
from benchmarks.workloads import made_up
from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.pacing import GOVERNORS, Cost, Pacer, Space
from rigs import formula_table

TABLE = formula_table(every=2)
OTHER = made_up(0.12, 0.15, 0.05)(TABLE)  # it needs far more of the CPU than the training does
SPACE, TOP = Space.spanning(TABLE), TABLE[max(TABLE)]


def run(job, rounds, seed=0, **changes):
    return jobs.run(dataclasses.replace(job, rounds=rounds, **changes), TABLE, OTHER, seed)


def share_of_the_possible_saving(rows):
    return sum(one.top_joules - one.joules for one in rows) / sum(one.top_joules - one.oracle_joules for one in rows)


@pytest.mark.parametrize("name", [*jobs.UNEVEN, *jobs.HARDER])
def test_uneven_work_is_paced_and_its_saving_told_truly(name):
    rows = run({**jobs.UNEVEN, **jobs.HARDER}[name], 12)
    noisy = name.startswith(("Lengths vary", "Sorted within"))  # these need more rounds to measure their baseline
    assert not any(map(is_late, rows))
    assert share_of_the_possible_saving(rows[6:]) > (0.5 if noisy else 0.75)
    assert error_points(rows[6:]) < (8 if noisy else 2.5)


@pytest.mark.parametrize("governors", [False, True])
def test_uneven_minibatches_have_each_baseline_measured_until_it_is_exact_enough(governors):
    table, draw = {**TABLE, GOVERNORS: Cost(1.1 * TOP.seconds, TOP.joules)}, random.Random(0)
    board = Replay(table, Pacer(SPACE, governors=governors), REALISTIC)
    for _ in range(8):
        board.run(Work([draw.lognormvariate(0, 0.1) for _ in range(200)], 600 * TOP.seconds))
    variances = {tuple(levels): variance for levels, _, variance, *_ in board.pacer.state()["costs"]["measured"]}
    assert max(variances[one] for one in [SPACE.top, GOVERNORS][: 1 + governors]) < 0.015**2  # one window gives 3.5%


def test_validation_gets_settings_of_its_own():
    rows = run(jobs.Job(passes=4, validation=50), 14)  # half of the round, so the training's saving alone is too little
    assert not any(map(is_late, rows))
    assert share_of_the_possible_saving(rows[8:]) > 0.8
    assert error_points(rows) < 2


def test_a_round_with_no_minibatches_is_paced():
    rows = run(jobs.Job(batches=0, validation=50), 30, ratios=(1.5, 2.5))
    assert not any(map(is_late, rows))
    assert share_of_the_possible_saving(rows[20:]) > 0.6
    assert error_points(rows) < 2


def test_other_work_that_a_slower_setting_nearly_stops_costs_no_deadline():
    other = {setting: TOP if setting == SPACE.top else Cost(1e4, 5e4) for setting in TABLE}
    rows = jobs.run(jobs.Job(passes=4, validation=20, rounds=8, ratios=(1.1, 1.6)), TABLE, other, 0)
    assert not any(map(is_late, rows))


@pytest.mark.parametrize("name", jobs.SLOWDOWNS)
def test_work_that_grows_while_the_task_explores_costs_no_deadline(name):
    assert not any(is_late(row) for seed in range(3) for row in run(jobs.SLOWDOWNS[name], 3, seed))


@pytest.mark.parametrize("name", [name for name in jobs.SENSORS if name.startswith("1%")])
def test_false_readings_spoil_neither_the_energy_nor_the_saving(name):
    rows = run(jobs.SENSORS[name], 4)
    assert [one.reported_joules for one in rows] == pytest.approx([one.joules for one in rows], rel=0.01)
    assert error_points(rows) < 2


@pytest.mark.parametrize("stuck_from", [0, 3])
def test_a_stuck_sensors_energy_is_unknown_and_what_was_learnt_is_still_used(stuck_from):
    rows = run(jobs.Job(reading=lambda _, round_, watts: 9.0 if round_ >= stuck_from else watts), 6)
    assert [one.reported_joules is None for one in rows] == [number >= stuck_from for number in range(6)]
    assert not any(map(is_late, rows))
    assert not stuck_from or share_of_the_possible_saving(rows[stuck_from:]) > 0.8


def test_the_saving_against_the_governors_is_told_truly():
    rows = run(jobs.WITH_GOVERNORS["20% slower than top clocks, 5% cheaper"], 6, passes=2, validation=15)
    assert saving_percent(rows, "top") > saving_percent(rows, "governors") > 5
    assert error_points(rows, "governors") < 2


@pytest.mark.parametrize("name", jobs.NOTHING_TO_SAVE)
def test_with_nothing_to_save_ten_rounds_cost_under_one_percent_more_than_the_governors(name):
    rows = jobs.run(jobs.NOTHING_TO_SAVE[name], TABLE, OTHER, 0, jobs.UntidyAgentReplay)
    assert saving_percent(rows, "governors") > -1


@pytest.mark.parametrize(("slower", "joules"), [(1.0, 0.82), (1.5, 1.01), (100, 1.01)])
def test_a_first_round_with_little_to_spare_is_in_time_and_takes_governors_that_are_as_fast(slower, joules):
    table = {**TABLE, GOVERNORS: Cost(slower * TOP.seconds, 0.8 * TOP.joules)}
    outcome = Replay(table, Pacer(SPACE, governors=True), REALISTIC).run(Work([1.0] * 200, 230 * TOP.seconds, tail=20))
    assert outcome.seconds <= 230 * TOP.seconds
    assert outcome.joules < (200 * joules + 25) * TOP.joules


@pytest.mark.parametrize(("slower", "dearer", "used"), [(1.0, 0.9, True), (1.1, 0.9, False), (1.0, 1.1, False)])
def test_a_hurried_round_takes_the_governors_only_if_they_are_as_fast_and_cheaper(slower, dearer, used):
    table = {**TABLE, GOVERNORS: Cost(slower * TOP.seconds, dearer * TOP.joules)}
    board = Replay(table, Pacer(SPACE, governors=True), REALISTIC)
    outcomes = [board.run(Work([1.0] * 200, 0.0, hurry=True)) for _ in range(3)]
    assert outcomes[-1].joules == pytest.approx(200 * table[GOVERNORS if used else SPACE.top].joules, rel=0.005)
    assert outcomes[0].reported.governors_joules == pytest.approx(200 * dearer * TOP.joules, rel=0.02)


def test_sizes_governors_and_other_work_are_stored():
    table = {**TABLE, GOVERNORS: Cost(1.1 * TOP.seconds, 0.97 * TOP.joules)}
    board = Replay(table, Pacer(SPACE, governors=True), REALISTIC)
    for _ in range(5):
        board.run(Work([0.5 + batch % 80 / 80 for batch in range(160)], 500 * TOP.seconds, {80: 30}, 30))
    state, restored = json.loads(json.dumps(board.pacer.state())), Pacer(SPACE, governors=True)
    restored.restore(state)
    sizes = state["local"]["sizes"][0]
    assert sizes[-2] - sizes[1] == pytest.approx(0.98, abs=0.1)  # the logarithm of 1.45 over 0.55
    assert (GOVERNORS in restored.costs, set(state["other_work"])) == (True, {"validation", "wrap-up"})
    again = json.loads(json.dumps(restored.state()))
    assert [again["local"][key] for key in ("sizes", "past_parts")] == [
        state["local"][key] for key in ("sizes", "past_parts")
    ]
    assert again["other_work"]["validation"]["costs"] == state["other_work"]["validation"]["costs"]


def test_an_evaluation_that_is_longer_now_and_then_is_in_time_and_a_shorter_one_leaves_the_saving_true():
    board = Replay(TABLE, Pacer(SPACE), REALISTIC)
    for number in range(40):
        amount = 10 if number == 3 else 60 if number % 10 == 9 else 20
        outcome = board.run(Work([], 80 * TOP.seconds, tail=amount))
        assert number == 9 or outcome.seconds <= 80 * TOP.seconds  # the first long one could not be foreseen
        usual = amount == 20  # a stretch of another length that meets a probe is counted as saving nothing
        assert outcome.reported.top_joules == pytest.approx(amount * TOP.joules, rel=0.05 if usual else 0.25), number


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_no_order_of_calls_raises_or_leaves_a_state_that_cannot_be_stored(draw):
    pacer, now, watts = Pacer(SPACE, governors=True, inline_search=False), 0.0, 10.0
    for _ in range(8):
        batches, done = draw.choice([0, 1, 5, 60]), 0
        pacer.begin_round(now, batches, draw.uniform(-1, 40), passes=draw.choice([1, 3]), hurry=draw.random() < 0.2)
        while done < batches + 3 and draw.random() > 0.02:
            waits = draw.random() < 0.1
            for tick in range(8 if waits else 2):
                now, watts = now + 0.1, watts + 0.2 * ((4 if waits and tick < 6 else 10) - watts)
                pacer.power(now, watts * draw.gauss(1, 0.01) if draw.random() > 0.02 else None)
            if (chance := draw.random()) < 0.9:
                pacer.progress(now, done := done + 1, draw.randrange(1, 70) if chance < 0.01 else None)
            elif chance < 0.95:
                pacer.pause(now, done)
            else:
                pacer.resume(now) if chance < 0.98 else pacer.discard_window()
        assert all(map(math.isfinite, sum(pacer.end_round(now - draw.choice([0, 0.3])).baselines.values(), ())))
        plain = Pacer(SPACE)
        plain.restore(msgspec.json.decode(msgspec.json.encode(pacer.state())))
        assert plain.costs.keys() == pacer.costs.keys() - {GOVERNORS}
