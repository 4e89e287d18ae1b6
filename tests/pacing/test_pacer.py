import dataclasses
import json
import math

import pytest
import torch

from bofl.hook import arguments
from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.pacing import POLICIES, Cost, Knob, Pacer, Space
from bofl.pacing.search import search
from bofl.tables import read_table
from rigs import MEASUREMENTS, formula_table, needs_measurements

TABLE = formula_table(every=2)
LEVELS = Space.spanning(TABLE).levels
LOOSE = Work([1.0] * 200, 110.0)


def test_max_never_leaves_top_clocks():
    outcome = Replay(TABLE, Pacer(LEVELS, "max")).run(LOOSE)
    assert outcome.switches == 0
    assert outcome.joules == pytest.approx(200 * TABLE[max(TABLE)].joules)


def test_paper_goes_through_its_three_phases_and_ends_near_the_least_energy():
    board = Replay(TABLE, Pacer(LEVELS, "paper"))
    outcomes = [board.run(LOOSE) for _ in range(10)]
    assert list(dict.fromkeys(outcome.phase for outcome in outcomes)) == ["exploration", "construction", "exploitation"]
    assert len(board.pacer.costs) > 0.03 * len(TABLE)
    assert outcomes[-1].joules < 1.05 * 200 * min(cost.joules for cost in TABLE.values())
    assert board.pacer.search_request() is None


def test_paper_starts_from_one_percent_of_the_settings_and_asks_for_a_batch_that_fits_the_deadlines():
    table = formula_table()
    board = Replay(table, Pacer(Space.spanning(table), "paper", inline_search=False))
    while board.pacer.phase == "exploration":
        board.run(Work([1.0] * 100, 42.0))
    assert len(board.pacer.costs) == math.ceil(len(table) / 100)
    assert board.pacer.search_request()["count"] == 8


def test_measured_costs_are_free_of_warm_up_and_sensor_lag():
    # A switch that takes 15 ms would alone make the slowest settings look 2% faster.
    board = Replay(TABLE, Pacer(LEVELS, "paper"), dataclasses.replace(REALISTIC, switch_seconds=0.0))
    for _ in range(3):
        board.run(Work([12.0] + [1.0] * 199, 110.0))
    assert len(board.pacer.costs) > 10
    for clocks, cost in board.pacer.costs.items():
        assert tuple(cost) == pytest.approx(tuple(TABLE[clocks]), rel=0.01)


def test_the_search_can_be_handed_out_as_plain_data_and_rounds_go_on_without_it():
    inline, outside = (Replay(TABLE, Pacer(LEVELS, "paper", inline_search=flag)) for flag in (True, False))
    for board in (inline, outside):
        board.run(LOOSE)
    request = outside.pacer.search_request()
    assert outside.run(LOOSE).joules <= 200.001 * TABLE[max(TABLE)].joules
    assert outside.pacer.search_request() == request
    outside.pacer.search_answer(json.loads(json.dumps(search(json.loads(json.dumps(request))))))
    for board in (inline, outside):
        board.run(LOOSE)
    assert list(outside.pacer.costs) == list(inline.pacer.costs)


def test_the_search_leaves_the_random_state_alone():
    board, state = Replay(TABLE, Pacer(LEVELS, "paper")), torch.get_rng_state()
    assert [board.run(LOOSE).phase for _ in range(2)][-1] == "construction"
    assert torch.equal(torch.get_rng_state(), state)


def run_at_top(pacer, watts, spoil=lambda now: False):
    pacer.begin_round(0.0, batches=200, seconds=0.0)
    for tick in range(1, 121):
        if spoil(tick / 10):
            pacer.discard_window()
        pacer.power(tick / 10, watts(tick / 10))
        pacer.progress(tick / 10, tick)
    pacer.end_round(12.0)


@pytest.mark.parametrize("reading", [None, 0.0, -1.0, math.nan, math.inf])
def test_nothing_is_learnt_without_true_power_readings(reading):
    pacer = Pacer(LEVELS)
    run_at_top(pacer, lambda now: reading)
    assert pacer.costs == {}


def test_a_discarded_window_leaves_no_trace():
    pacer = Pacer(LEVELS, "paper")
    run_at_top(pacer, lambda now: 99.0 if now < 5 else 10.0, spoil=lambda now: now <= 5)
    assert tuple(pacer.costs[pacer.top]) == pytest.approx((0.1, 1.0))


def test_idle_power_makes_slower_settings_worth_while():
    def last_round_seconds(idle_watts):
        board = Replay(TABLE, Pacer(LEVELS, "paper", idle_watts=idle_watts))
        return [board.run(LOOSE).seconds for _ in range(10)][-1]

    assert last_round_seconds(4.5) > 1.2 * last_round_seconds(0.0)


@pytest.mark.parametrize("fixed", [["emc"], ["cpu", "gpu", "emc"]])
def test_a_clock_with_one_level_stays_there(fixed):
    top = max(TABLE)
    table = {c: cost for c, cost in TABLE.items() if all(getattr(c, name) == getattr(top, name) for name in fixed)}
    board = Replay(table, Pacer(Space.spanning(table), "paper"))
    assert [board.run(LOOSE).phase for _ in range(8)][-1] == "exploitation"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": {"the GPU": [1]}}, "cannot name a knob"),
        ({"levels": dict.fromkeys("abcdefghij", range(100))}, "leave out some levels"),
        ({"levels": {**LEVELS, "gpu": [2, 1]}}, "ascending"),
        ({"levels": {**LEVELS, "gpu": []}}, "at least one"),
        ({"levels": LEVELS, "policy": "fast"}, "choose from"),
        ({"levels": LEVELS, "idle_watts": math.nan}, "idle_watts"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Pacer(**options)


def test_the_hook_knows_every_policy():
    assert {*arguments.POLICIES, arguments.SWEEP_POLICY} == {*POLICIES, "governor"}


@needs_measurements
def test_paper_saves_on_a_measured_job_with_no_late_round():
    table = read_table(MEASUREMENTS / "TX2/IMDB.json")
    job = json.loads((MEASUREMENTS / "TX2/results/IMDB_2.0.json").read_text())
    board = Replay(table, Pacer(Space.spanning(table), "paper"))
    outcomes = [board.run(Work([1.0] * 80, deadline)) for deadline in job["ddls"]]
    assert all(outcome.seconds <= deadline for outcome, deadline in zip(outcomes, job["ddls"], strict=True))
    assert sum(outcome.joules for outcome in outcomes) < 1.05 * sum(job["Oracle"])


def test_readings_from_a_pause_that_is_announced_late_are_no_part_of_a_settings_power():
    pacer = Pacer(LEVELS, "max")
    pacer.begin_round(0.0, batches=200, seconds=0.0)
    for tick in range(1, 21):
        pacer.power(tick / 10, 4 + 16 * math.exp(-max(0, tick - 14) / 4.5))
        pacer.progress(tick / 10, min(tick, 14))
    pacer.pause(2.0, 14)
    assert tuple(pacer.costs[pacer.top]) == pytest.approx((0.1, 2.0), rel=0.01)


@pytest.mark.parametrize("spoilt_seconds", [8, 12])
def test_minibatches_from_before_top_clocks_were_measured_are_not_reserved_as_other_work(spoilt_seconds):
    pacer = Pacer(LEVELS)
    run_at_top(pacer, lambda now: 10.0, spoil=lambda now: now <= spoilt_seconds)
    assert sum(sum(seconds) for _, seconds, _ in pacer.state()["local"]["past_rounds"]) < 0.2


FIVE_KNOBS = [
    Knob("big", [1, 2, 3, 4], "host"),
    Knob("little", [2, 3, 4], "host"),
    Knob("npu", [0, 1, 2, 3], "accelerator", "gears"),
    Knob("cap", [5, 10, 15], "accelerator", "watts"),
    Knob("bus", [2, 3, 4], "memory"),
]


@pytest.mark.parametrize("policy", ["adaptive", "paper"])
@pytest.mark.parametrize("knobs", [FIVE_KNOBS[:1], FIVE_KNOBS[2:3], FIVE_KNOBS[3:], FIVE_KNOBS], ids=len)
def test_any_knobs_are_paced_to_near_the_least_energy(knobs, policy):
    space, table = Space(knobs), {}
    for setting in space.settings:
        shares = [(level + 1) / (top + 1) for level, top in zip(setting, space.top, strict=True)]
        seconds = 0.1 + 0.1 * sum(1 / share for share in shares) / len(shares)
        table[setting] = Cost(seconds, seconds * (4 + 16 * sum(share**3 for share in shares) / len(shares)))
    board = Replay(table, Pacer(space, policy), REALISTIC)
    outcomes = [board.run(LOOSE) for _ in range(12)]
    assert max(outcome.seconds for outcome in outcomes) <= LOOSE.deadline
    least, at_top = min(cost.joules for cost in table.values()), table[space.top].joules
    assert at_top - outcomes[-1].joules / 200 > 0.85 * (at_top - least)


def test_a_round_ends_with_its_energy_and_the_estimate_for_the_top_setting():
    pacer, costs = Pacer({"gpu": [1, 2]}), {1: Cost(0.2, 1.0), 2: Cost(0.1, 2.0)}
    now = 0.0
    for _ in range(4):
        setting, joules = pacer.begin_round(now, batches=200, seconds=60.0), 0.0
        for done in range(1, 201):
            seconds, spent = costs[setting.gpu]
            now, joules = now + seconds, joules + spent
            pacer.power(now, spent / seconds)
            setting = pacer.progress(now, done)
        summary = pacer.end_round(now)
    assert joules < 250
    assert (summary.joules, summary.top_joules, summary.top_seconds) == pytest.approx((joules, 400, 20), rel=0.02)
    pacer.begin_round(now, batches=200, seconds=60.0)
    unmeasured = pacer.end_round(now + 5)
    assert (unmeasured.joules, unmeasured.top_joules, unmeasured.energy_reason) == (None, None, "no power reading came")
