"""`adaptive` on formula tables, in jobs of every shape."""

import dataclasses
import json
import math

import pytest

from benchmarks import as_agent
from benchmarks.variations import BOARD, VARIATIONS, Variation, made_up
from bofl.lab.conditions import CONDITIONS
from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.lab.trial import Trial, new_pacer, run_trial
from bofl.pacing import Cost, Pacer, Setting, Space, search
from bofl.tables import with_batch_seconds
from rigs import formula_table

TABLE = formula_table(every=2)
TOP = TABLE[max(TABLE)]
BATCHES = 160


def job(rounds=20, conditions=BOARD, ratios=(1.1, 2.0, 1.3, 3.0)):
    deadlines = [ratios[n % len(ratios)] * BATCHES * TOP.seconds for n in range(rounds)]
    return list(conditions.rounds(BATCHES, TOP.seconds, deadlines, seed=0))


def trained(policy="adaptive", seed=0):
    pacer = new_pacer(TABLE, policy, seed)
    run_trial(TABLE, pacer, BOARD, job(), seed)
    return pacer


def restored(pacer, policy="adaptive"):
    new = Pacer(Space.spanning(TABLE), policy)
    new.restore(json.loads(json.dumps(pacer.state())))
    return new


@pytest.mark.parametrize("name", VARIATIONS)
def test_no_round_is_late_and_most_of_the_possible_saving_is_had(name):
    variation = VARIATIONS[name]
    if variation.rounds == 30:
        variation = dataclasses.replace(variation, rounds=18)
    rounds = variation.run(TABLE, BATCHES, seed=0).rounds
    assert [number for number, one in enumerate(rounds) if one.avoidable] == []
    last = rounds[-(len(rounds) // 3) :]
    saved, possible = (sum(one.top_joules - getattr(one, key) for one in last) for key in ("joules", "oracle_joules"))
    assert saved > 0.65 * possible


def test_it_wastes_far_less_than_paper_and_the_search_ends():
    trials = {}
    for policy in ("paper", "adaptive"):
        pacer = new_pacer(TABLE, policy, seed=0)
        trials[policy] = run_trial(TABLE, pacer, BOARD, job(30), seed=0)
    assert trials["adaptive"].regret_percent() < trials["paper"].regret_percent() / 2
    phases = [one.phase for one in trials["adaptive"].rounds]
    assert list(dict.fromkeys(phases)) == ["exploration", "construction", "exploitation"]
    assert (phases[-10:], pacer.search_request()) == (["exploitation"] * 10, None)


def test_a_search_that_answers_late_still_pays(monkeypatch):
    monkeypatch.setattr(as_agent, "JOULES_A_CPU_SECOND", 0)  # or the speed of this machine would count
    pacer = new_pacer(TABLE, "adaptive", seed=0, inline_search=False)
    trial = run_trial(TABLE, pacer, BOARD, job(), seed=0, kind=as_agent.AgentReplay)
    assert Trial(trial.rounds[10:], {}).regret_percent() < 1.5


def test_rounds_go_on_in_time_when_the_search_never_answers():
    pacer = new_pacer(TABLE, "adaptive", seed=0, inline_search=False)
    trial = run_trial(TABLE, pacer, BOARD, job(6), seed=0)
    assert pacer.searching
    assert not any(one.avoidable for one in trial.rounds)


def test_heat_is_followed_without_a_new_search_and_a_new_workload_gets_one():
    hot, regrets = {clocks: Cost(1.15 * seconds, 1.15 * joules) for clocks, (seconds, joules) in TABLE.items()}, []
    for seed in range(3):  # what a search finds on the new workload varies from 0.4% to 3% above the oracle
        pacer = trained(seed=seed)
        trial = run_trial(hot, pacer, BOARD, job(6, ratios=(1.3, 2.0, 3.0)), seed=seed + 1)
        assert {one.phase for one in trial.rounds} == {"exploitation"}
        assert pacer.costs[pacer.top].seconds == pytest.approx(1.15 * TOP.seconds, rel=0.03)
        trial = run_trial(made_up(0.2, 0.08, 0.05)(TABLE), pacer, BOARD, job(12), seed=seed + 2)
        assert "construction" in {one.phase for one in trial.rounds}
        regrets.append(Trial(trial.rounds[-4:], {}).regret_percent())
    assert sum(regrets) / len(regrets) < 2


def test_with_idle_power_known_it_fills_the_deadline():
    def seconds(conditions):
        pacer = new_pacer(TABLE, "adaptive", seed=0)
        return run_trial(TABLE, pacer, conditions, job(10, ratios=(2.2,)), seed=0).rounds[-1].seconds

    assert seconds(CONDITIONS["idle"]) > 1.2 * seconds(BOARD)


@pytest.mark.parametrize("policy", ["adaptive", "paper", "gpu-only"])
def test_a_restored_pacer_knows_the_same_and_starts_warm(policy):
    old = trained(policy)
    new = restored(old, policy)
    assert new.costs == old.costs
    warm, going_on = (run_trial(TABLE, pacer, BOARD, job(8, ratios=(2.0, 1.3)), seed=3) for pacer in (new, old))
    assert warm.regret_percent() < going_on.regret_percent() + 1
    assert new.phase == "exploitation"


@pytest.mark.parametrize("slower", [1.0, 3.0, 0.3])
def test_a_foreign_state_costs_no_deadline(slower):
    """What was learnt to be thrifty is now very slow, and the round has grown a long tail."""
    pacer = restored(trained())
    table = {c: Cost(TOP.seconds * slower * (1 if c == max(TABLE) else 30), 5.0 * slower) for c in TABLE}
    works = [Work([1.0] * BATCHES, 1.3 * BATCHES * TOP.seconds * slower, tail=30)] * 4
    assert not any(one.avoidable for one in run_trial(table, pacer, BOARD, works, seed=0).rounds)


def test_the_search_ends_where_the_clocks_change_nothing():
    trial = Variation(rounds=8).run(dict.fromkeys(TABLE, TOP), BATCHES, seed=0)
    assert trial.rounds[-1].phase == "exploitation"


@pytest.mark.parametrize("levels", [1, 2])
def test_a_board_with_next_to_no_choice_settles(levels):
    top = max(TABLE)
    table = {
        Setting.from_columns({"gpu_hz": c.gpu}): TABLE[c] for c in sorted(TABLE)[::-1] if c.replace(gpu=top.gpu) == top
    }
    trial = Variation(rounds=6).run(dict(list(table.items())[:levels]), BATCHES, seed=0)
    assert trial.rounds[-1].phase == "exploitation"


@pytest.mark.parametrize("lag_seconds", [0.0, 0.45, 1.0])
def test_the_sensors_lag_is_told_once_this_board_has_shown_it(lag_seconds):
    conditions = dataclasses.replace(BOARD, instruments=dataclasses.replace(BOARD.instruments, lag_seconds=lag_seconds))
    pacer = new_pacer(TABLE, "adaptive", seed=0)
    assert pacer.sensor_lag_seconds is None
    run_trial(TABLE, pacer, conditions, job(3), seed=0)
    assert pacer.sensor_lag_seconds == pytest.approx(lag_seconds, abs=0.08)
    assert restored(pacer).sensor_lag_seconds is None


@pytest.mark.parametrize("other_work", [{"tail": 6}, {"pauses": {5: 6}}])
def test_a_short_trial_does_not_cancel_the_saving_of_the_long_rounds_after_it(other_work):
    def joules(trial):
        board, work = Replay(TABLE, Pacer(Space.spanning(TABLE)), REALISTIC), Work([1.0] * 1000, 1600 * TOP.seconds)
        if trial:
            board.run(Work([1.0] * 10, 10.0, **other_work))
        outcomes = [board.run(work) for _ in range(4)]
        assert all(outcome.seconds <= work.deadline for outcome in outcomes)
        return sum(outcome.joules for outcome in outcomes)

    at_top = 4000 * TOP.joules
    assert at_top - joules(trial=True) > 0.8 * (at_top - joules(trial=False)) > 0


def test_a_search_that_promises_a_gain_everywhere_still_ends(monkeypatch):
    table, promise = formula_table(), [math.log(TOP.seconds), 0.01, 0.0, 0.01]
    board = Replay(table, new_pacer(table, "adaptive", seed=0))

    def promising(request):
        measured = {tuple(levels) for levels, *_ in request["measured"]}
        untried = [setting for setting in sorted(table, reverse=True) if setting not in measured]
        return {**request, "predictions": [[setting, *promise] for setting in untried[:30]], "measured": len(measured)}

    monkeypatch.setattr(search, "search", promising)
    board.run(Work([1.0] * 6000, 12_000 * TOP.seconds))
    assert board.pacer.phase == "exploitation"
    assert 120 <= len(board.pacer.costs) <= 150


@pytest.mark.parametrize("seed", range(5))
def test_a_coarse_knob_is_probed_before_the_search_has_answered(seed):
    slow, top = (Setting.from_columns({"gpu_hz": level}) for level in (1, 4))
    table = {slow: Cost(2 * TOP.seconds, TOP.joules / 2), top: TOP}
    pacer = new_pacer(table, "adaptive", seed, inline_search=False)
    Replay(table, pacer).run(Work([1.0] * BATCHES, 3 * BATCHES * TOP.seconds))
    assert pacer.costs.keys() == {slow, top}


def test_a_search_whose_probes_fit_no_round_ends():
    table, pacer = with_batch_seconds(TABLE, 2.0), Pacer(Space.spanning(TABLE))
    board = Replay(table, pacer, REALISTIC)
    board.run(Work([1.0] * 12, 80.0))
    phases = [board.run(Work([1.0] * 2, 12.0)).phase for _ in range(70)]
    assert phases[:20] == ["construction"] * 20
    assert (phases[-1], pacer.search_request()) == ("exploitation", None)


def test_a_setting_that_stands_out_on_a_rough_device_is_found():
    space, bumps = Space.of({"gpu": [step * 10**8 for step in range(4, 14)]}), [0, -3, 4, -4, 4, -5, 4, -9, 8, 0]
    times = {setting: 0.2 * (space.top.gpu / setting.gpu) ** 0.5 for setting in space.settings}
    table = {
        setting: Cost(seconds, 3 * (1 + (seconds / 0.25 - 1) ** 2 / 2) * (1 + bump / 100))
        for (setting, seconds), bump in zip(times.items(), bumps, strict=True)
    }
    for seed in range(3):
        board = Replay(table, Pacer(space, seed=seed), REALISTIC, seed)
        last = [board.run(Work([1.0] * 200, 80.0)) for _ in range(8)][-1]
        assert last.joules < 1.02 * 200 * table[space.settings[7]].joules


def test_a_baseline_that_is_cheap_to_measure_is_measured_more_exactly():
    space, windows = Space.of({"gpu": [8 * 10**8, 10**9]}), []
    for joules in (2.0, 2.92):
        table = dict(zip(space.settings, [Cost(0.22, joules), Cost(0.2, 3.0)], strict=True))
        board = Replay(table, Pacer(space), REALISTIC)
        outcomes = [board.run(work) for work in BOARD.rounds(200, 0.2, [70.0] * 8, seed=0)]
        windows.append(next(row[-1] for row in board.pacer.state()["costs"]["measured"] if 10**9 in row[0]))
        assert outcomes[-1].phase == "exploitation"
    assert windows[1] >= 2 * windows[0]


def test_new_deadlines_need_no_search_where_the_shortlist_holds_every_setting():
    space = Space.of({"cpu": [step * 10**8 for step in range(15, 25)]})
    table = {one: Cost(0.2 * space.top.cpu / one.cpu, 3 * one.cpu / space.top.cpu) for one in space.settings}
    board = Replay(table, Pacer(space), REALISTIC)
    outcomes = [board.run(work) for work in BOARD.rounds(200, 0.2, [45.0] * 10 + [70.0] * 15, seed=0)]
    assert {one.phase for one in outcomes[9:]} == {"exploitation"}
    assert outcomes[-1].joules < 1.03 * 205 * table[space.settings[0]].joules
