"""A report says what really happened on a board in trouble."""

import time

import pytest

import bofl
from benchmarks.agents import wait_for
from rigs import needs_fuse

pytestmark = needs_fuse


def steps(pace, count):
    for _ in range(count):
        time.sleep(0.1)
        pace.step()


@pytest.mark.parametrize("cools", [False, True])
def test_a_board_that_heats_in_a_pause_is_not_called_paced_until_it_is_pinned_again(served, start_agent, cools):
    agent = start_agent("--root", served.root)
    with bofl.Round(batches=4, deadline=600) as pace:
        steps(pace, 2)
        pace.pause()
        wait_for(lambda: agent.status()["pinned"] is None)
        served.board.heat(True)
        pace.resume()
        assert (agent.status()["pinned"], pace.report.paced) == (None, False)
        if cools:
            served.board.heat(False)
            wait_for(lambda: agent.status()["pinned"])
        steps(pace, 2)
    assert (pace.report.paced, "throttling for heat" in pace.report.reason) == (cools, True)


def test_a_sensor_that_answers_slowly_still_gives_the_energy(served, start_agent):
    start_agent("--root", served.root)
    served.before_read = lambda path: time.sleep(0.12 if "/curr" in path else 0)
    with (physics := served.board.physics).lock:
        physics.advance()
        before = physics.joules
    with bofl.Round(batches=30, policy="governor") as pace:
        steps(pace, 30)
    assert pace.report.joules == pytest.approx(physics.joules - before, rel=0.25)


def test_a_sensor_that_stops_is_the_reason_for_unknown_energy(served, start_agent):
    def fail(path):
        if "/curr" in path:
            raise OSError(5, "")

    agent = start_agent("--root", served.root)
    served.before_read = fail
    with bofl.Round(batches=12, policy="governor") as pace:
        steps(pace, 12)
    assert (pace.report.joules, pace.report.energy_reason) == (None, "no power reading came")
    for text in (pace.report.reason, agent.log.read_text()):
        assert "unknown energy: no power reading came" in text
