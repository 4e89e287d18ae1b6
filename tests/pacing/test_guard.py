"""The deadline outranks energy, under every policy."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bofl.lab.replay import IDEAL, REALISTIC, Replay, Work
from bofl.pacing import POLICIES, Cost, Pacer, Space
from rigs import formula_table

pytestmark = pytest.mark.parametrize("policy", POLICIES)
SAVERS = ("adaptive", "paper", "gpu-only")  # the policies that must also save energy here
TABLE = formula_table(every=2)
TOP = TABLE[max(TABLE)]


def replay(policy, table=TABLE, instruments=REALISTIC, seed=0, **options):
    return Replay(table, Pacer(Space.spanning(table), policy, seed=seed, **options), instruments, seed)


def jittered(batches, seed):
    draw = random.Random(seed)
    return [draw.gauss(1, 0.02) for _ in range(batches)]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    top_seconds=st.sampled_from([0.01, 0.07, 0.3, 2.0, 5.0]),
    slowest=st.sampled_from([1.5, 15, 1000]),
    round_seconds=st.floats(3, 40),
    ratios=st.lists(st.floats(1, 1.3) | st.floats(1, 4), min_size=3, max_size=8),
)
def test_no_probe_costs_a_deadline_that_top_clocks_would_meet(
    policy, seed, top_seconds, slowest, round_seconds, ratios
):
    draw = random.Random(seed)
    grid = Space.of(dict.fromkeys(("cpu", "gpu", "emc"), (1, 2, 3))).settings
    times = {clocks: top_seconds * slowest ** draw.random() for clocks in grid} | {grid[-1]: top_seconds}
    table = {clocks: Cost(seconds, top_seconds * draw.uniform(5, 20)) for clocks, seconds in times.items()}
    board = replay(policy, table, IDEAL, seed, inline_search=False)
    batches = max(2, round(round_seconds / top_seconds))
    for ratio in ratios:
        if request := board.pacer.search_request():  # the guard must hold whatever the search says
            picks, promise = draw.sample(grid, 5), [math.log(top_seconds), 0.01, 0.0, 0.01]
            predictions = [[clocks, *promise] for clocks in picks if clocks not in board.pacer.costs]
            board.pacer.search_answer({**request, "probes": picks, "predictions": predictions, "measured": 1})
        work = Work([1.0] * batches, ratio * batches * top_seconds)
        assert board.run(work).seconds <= work.deadline + 1e-6


def test_the_guard_raises_the_clocks_in_the_middle_of_an_endless_minibatch(policy):
    table = {clocks: TOP if clocks == max(TABLE) else Cost(1e6, 1e7) for clocks in TABLE}
    board = replay(policy, table)
    outcomes = [board.run(Work([1.0] * 200, 60.0)) for _ in range(2)]
    assert all(outcome.seconds <= 60 for outcome in outcomes)
    assert policy not in SAVERS or max(outcome.seconds for outcome in outcomes) > 200 * TOP.seconds + 1, (
        "nothing was probed"
    )


@pytest.mark.parametrize("deadline", [-5.0, 0.0, 20.0])
def test_a_deadline_that_is_past_or_cannot_be_met_gets_top_clocks(policy, deadline):
    board = replay(policy)
    board.run(Work([1.0] * 200, 100.0))
    assert board.run(Work([1.0] * 200, deadline)).switches == 0


SHAPES = {
    "plain": lambda sizes: (sizes, {}, 0),
    "warm-up": lambda sizes: ([sizes[0] + 15, *sizes[1:]], {}, 0),
    "validation in pauses": lambda sizes: (sizes, {50: 40, 100: 40, 150: 40}, 0),
    "validation unannounced": lambda sizes: ([s + 12 * (n % 50 == 49) for n, s in enumerate(sizes)], {}, 0),
    "work after the last step": lambda sizes: (sizes, {}, 20),
    "an optimiser step every 16": lambda sizes: ([s + 2 * (n % 16 == 15) for n, s in enumerate(sizes)], {}, 0),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_work_in_a_round_costs_no_deadline_and_leaves_a_saving(policy, shape):
    board, draw = replay(policy), random.Random(1)
    spent = at_top = 0.0
    for number in range(25):
        sizes, pauses, tail = SHAPES[shape](jittered(200, number))
        amount = Work(sizes, 0, pauses, tail).amount
        work = Work(sizes, amount * TOP.seconds * draw.uniform(1.1, 1.8), pauses, tail)
        outcome = board.run(work)
        assert outcome.seconds <= work.deadline, f"round {number}"
        if number >= 15:
            spent, at_top = spent + outcome.joules, at_top + amount * TOP.joules
    assert policy not in SAVERS or spent < 0.95 * at_top


def test_a_probe_that_the_guard_cuts_short_is_not_tried_in_every_round(policy):
    table = {clocks: Cost(4 * seconds, 4 * joules) for clocks, (seconds, joules) in TABLE.items()}
    board, work = replay(policy, table), Work([1.0] * 60, 1.2 * 60 * 4 * TOP.seconds)
    outcomes = [board.run(work) for _ in range(30)]
    assert all(outcome.seconds <= work.deadline for outcome in outcomes)
    assert policy not in SAVERS or outcomes[-1].joules < 0.97 * 60 * 4 * TOP.joules


def test_a_board_that_slows_down_between_rounds_costs_no_deadline(policy):
    board = replay(policy)
    for number in range(16):
        slowdown = 1.2 if number >= 12 else 1.0
        work = Work(
            [size * slowdown for size in jittered(200, number)], 200 * TOP.seconds * (2 if number < 10 else 1.3)
        )
        assert board.run(work).seconds <= work.deadline


def test_rounds_that_grow_fivefold_with_their_validation_cost_no_deadline(policy):
    board = replay(policy)
    for epochs in (2, 2, 2, 10, 10):
        sizes, pauses = [1.0] * 50 * epochs, {50 * epoch: 25 for epoch in range(1, epochs)}
        work = Work(sizes, 1.3 * Work(sizes, 0, pauses, 25).amount * TOP.seconds, pauses, 25)
        assert board.run(work).seconds <= work.deadline
