"""However a loop ends, the clocks are back and the report is true."""

import copy
import itertools
import time

import pytest
from tqdm import tqdm

import bofl
from benchmarks.agents import wait_for

BATCHES = list(range(10))


def test_one_round_spans_its_passes_and_later_ones_go_through_unpaced(agent, tree):
    loader = bofl.paced(BATCHES, epochs=2, deadline=60)
    assert loader.report is None
    for _ in range(2):
        assert [(batch, tree.at_top) for batch in tqdm(loader, disable=True)] == [(batch, True) for batch in BATCHES]
    report = loader.report
    assert [(batch, tree.untouched) for batch in loader] == [(batch, True) for batch in BATCHES]
    assert (report.batches, report.paced, report.met, report.reason) == (20, True, True, None)
    assert loader.report == report


@pytest.mark.parametrize("epochs", [1, 3])
def test_a_loop_that_breaks(agent, tree, epochs):
    loader = bofl.paced(BATCHES, epochs=epochs, deadline=60)
    for batch in loader:
        if batch == 3:
            break
    assert tree.untouched
    report = loader.report
    time.sleep(0.3)
    loader.close()
    assert (loader.report.batches, loader.report.seconds) == (4, report.seconds)
    assert f"ran 4 of {10 * epochs} declared" in loader.report.reason
    assert sum(use.batches for use in loader.report.settings) == 4


def test_a_loop_that_breaks_in_every_pass_is_still_one_round(agent, tree):
    loader = bofl.paced(BATCHES, epochs=3, deadline=60, batches=6)
    for _ in range(3):
        assert [tree.at_top for _ in itertools.islice(loader, 2)] == [True, True]
    assert tree.untouched
    assert (loader.report.batches, loader.report.reason) == (6, None)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_loop_that_raises(agent, tree, error):
    loader = bofl.paced(BATCHES, epochs=3, deadline=60)

    def train():
        for batch in loader:
            if batch == 2:
                raise error

    with pytest.raises(error):
        train()
    assert tree.untouched
    assert loader.report.batches == 3


def test_a_loader_that_raises(agent, tree):
    loader = bofl.paced((1 / n for n in (2, 1, 0)), deadline=60, batches=3)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert tree.untouched
    assert loader.report.batches == 2


def test_a_loop_that_stops_some_epochs_early(agent, tree):
    loader = bofl.paced(BATCHES, epochs=5, deadline=600)
    for _ in range(2):
        list(loader)
    wait_for(lambda: tree.untouched)
    assert loader.report.batches == 20
    del loader
    assert agent.status()["rounds"] == []


@pytest.mark.parametrize("steps", [0, 4, 25])
def test_a_round_with_more_or_fewer_steps_than_it_declared(agent, tree, steps):
    with bofl.Round(batches=10, deadline=60) as pace:
        for _ in range(steps):
            pace.step()
        assert tree.at_top
    pace.step()
    assert tree.untouched
    assert (pace.report.batches, pace.report.reason) == (steps, f"ran {steps} of 10 declared minibatches")


def test_a_round_that_raises(agent, tree):
    with pytest.raises(ZeroDivisionError), bofl.Round(batches=10, deadline=60) as pace:
        pace.step(total=1 // 0)
    assert tree.untouched
    assert pace.report.batches == 0


def test_a_round_is_paced_from_the_step_that_gives_its_count(agent, tree):
    with bofl.Round(deadline=60) as pace:
        assert tree.untouched
        for _ in range(3):
            pace.step(total=3.0)
            assert tree.at_top
    assert (pace.report.paced, pace.report.reason) == (True, None)


def test_a_late_round_says_so(agent):
    with bofl.Round(batches=1, deadline=0.05) as pace:
        time.sleep(0.1)
        pace.step()
    assert pace.report.met is False
    assert agent.status()["tasks"][0]["late_rounds"] == 1


def test_an_empty_loader_and_a_stream_go_through(agent, tree):
    assert list(bofl.paced([], deadline=60)) == []
    stream = bofl.paced(iter(BATCHES), deadline=60)
    assert list(iter(stream)) == BATCHES
    assert (stream.report.batches, stream.report.paced, tree.untouched) == (10, False, True)


def test_the_loader_stands_in_for_the_users_own():
    class Loader(list):
        dataset = "data"

    own = Loader(BATCHES)
    loader = bofl.paced(bofl.paced(own), deadline=60)
    loader.note = "set"
    assert (len(loader), loader.dataset, own.note, copy.deepcopy(loader)) == (10, "data", "set", own)
    assert next(iter(loader)) == 0


@pytest.mark.parametrize("deadline", ["60", "auto", True, [60], float("nan"), float("inf"), 1.8e9])
def test_a_deadline_that_is_not_a_number_of_seconds_says_what_to_pass(deadline):
    for call in (bofl.Round, lambda deadline: bofl.paced(BATCHES, deadline=deadline)):
        with pytest.raises((TypeError, ValueError), match=r"pass the seconds .* such as deadline=60\.0"):
            call(deadline=deadline)


@pytest.mark.parametrize("options", [{"epochs": "5"}, {"epochs": 1.5}, {"batches": -1}, {"task": ""}, {"policy": "x"}])
def test_other_bad_arguments_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        bofl.paced(BATCHES, **options)
