"""What the views say of a job's late rounds, of how it was made, and of the states of jobs and boards."""

import json
import time

import pytest

from benchmarks.collector import rig
from benchmarks.collector.stages import BEGAN_AT, JOB, Reporter
from bofl.testbed import views
from bofl.testbed.errors import TestbedError
from testbed.made_up import handler, record, samples, served, start, trained, training


@pytest.fixture
def reporter(tmp_path):
    return Reporter(f"{tmp_path}/db")


@pytest.mark.parametrize(("past_deadline", "late"), [(0, False), (None, True)])
def test_a_late_training_makes_a_reply_late_only_if_the_server_has_not_judged_it(reporter, past_deadline, late):
    *steps, round_ = served(1, 0, 10, late=False)
    reporter.push("server", [start(0), *steps, {**round_, "past_deadline": past_deadline}])
    reporter.push("a", [*trained(1, 1, 6, late=True, deadline=0.0), *samples(0, 11)])
    row = reporter.view(views.job_round, JOB, 1)
    (node,) = row["nodes"]["rows"]
    assert (row["late_trainings"], row["late"], node["late"], len(row["causes"])) == (1, late, late, late)


def test_each_late_or_lossy_round_has_its_cause_and_the_time_to_look_at(database):
    reporter, outcomes = Reporter(database), ["used", "late", "skipped", "late", "late", "missing", "missing"]
    rounds = [served(n + 1, 10 * n, 10 * n + 10, [("1", outcome)]) for n, outcome in enumerate(outcomes)]
    rounds[4] = served(5, 40, 50, [("1", "late")], seconds=12.0)
    rounds.append(served(8, 70, 80, [("1", "failed"), ("2", "used")], reason="the node failed: out of memory"))
    reporter.push("server", [start(0), *(one for round_ in rounds for one in round_)])
    work = [*trained(1, 1, 6), *trained(2, 11, 29, late=True, deadline=6.0, top_seconds=15.0)]
    work += [*trained(4, 38.5, 39.5, late=True, deadline=-1.5), *trained(5, 41, 43)]
    reporter.push("a", [*work, handler("train", 51, 53, round=6, returned=False), *samples(0, 81)])
    job = reporter.job()
    assert [row["cause"] and row["cause"].removeprefix("1 of 1 update was lost: a ") for row in job["by_round"]] == [
        None,
        "began 1.0 s after the send and trained for 18.0 s of the 6.0 s that it was allowed,"
        " and even top clocks would have needed 15.0 s.",
        "was still busy with round 2 until 9.0 s after the send, and then skipped this round.",
        "began only 8.5 s after the send, past the deadline of 8.0 s.",
        "finished 3.0 s after the send, but its reply came after 12.0 s.",
        "had its handler raise an error or die, 3.0 s after the send.",
        "sent no reply in time, and no board has reported the end of its work.",
        "1 of 2 updates was lost: a failed: out of memory.",
    ]
    (cause,) = job["by_round"][1]["causes"]
    assert (cause["board"], cause["since"] - BEGAN_AT, cause["until"] - BEGAN_AT) == ("a", 5, 34)
    first, second = reporter.view(views.job_round, JOB, 8)["nodes"]["rows"]
    assert (first["words"], first["joules"], second["late"], second["board"]) == (
        "failed: out of memory",
        100,
        False,
        None,
    )
    (node,) = (round_ := reporter.view(views.job_round, JOB, 3))["nodes"]["rows"]
    spans = [(one["stage"], one["ended_at"] - BEGAN_AT) for one in node["timeline"]]
    assert (spans, round_["deadline_at"] - BEGAN_AT) == ([("training", 29), ("idle", 30)], 28)
    page = reporter.view(views.board_trainings, "a", offset=1, limit=1)
    (row,) = page["rows"]
    assert (page["total"], row["deadline"], row["late_cause"]) == (4, 0, "had no time left when it began to train")
    assert reporter.view(views.board_messages, "a", BEGAN_AT + 20, BEGAN_AT + 42)["total"] == 3
    with pytest.raises(TestbedError, match="no round 9"):
        reporter.view(views.job_round, JOB, 9)

    # The same database, for the other queries that PostgreSQL must take.
    assert [row["board"] for row in reporter.view(views.job_boards, JOB, "ORIN")["rows"]] == ["a"]
    assert reporter.view(views.fleet_page, time.time() + 999, "A", "silent")["total"] == 1
    assert (reporter.view(views.jobs_page, time.time(), "made")["total"], job["last_step"]) == (1, "server_evaluate")
    assert len(reporter.view(lambda connection: list(views.metric_rows(connection, JOB)))) == 8


def test_a_handler_that_used_up_its_time_before_it_trained_says_so(reporter):
    reporter.push("server", [start(0), *served(1, 0, 10, [("1", "late")])])
    reporter.push("a", [training(13, 15, late=True, deadline=0.0), handler("train", 1, 15)])
    (cause,) = reporter.job()["by_round"][0]["causes"]
    assert cause["words"] == "spent 12.0 s in its handler before it began to train, past the deadline of 8.0 s"


def test_a_round_with_many_lost_updates_names_a_few_and_pages_them_all(reporter):
    outcomes = [(f"{node:03}", "missing" if node % 2 else "used") for node in range(120)]
    reporter.push("server", [start(0), *served(1, 0, 10, outcomes)])
    (row,) = reporter.job()["by_round"]
    assert ([one["node"] for one in row["causes"]], row["more_causes"]) == (["001", "003", "005"], 57)
    nodes = reporter.view(views.job_round, JOB, 1, offset=50)["nodes"]
    assert (nodes["total"], [one["late"] for one in nodes["rows"]]) == (120, [True] * 10 + [False] * 40)
    assert reporter.view(views.job_round, JOB, 1, offset=999)["nodes"]["offset"] == 100


def test_a_board_shows_its_power_only_while_it_reports(reporter):
    now = time.time()
    reporter.push("live", [rig.sample(now - 0.3), rig.sample(now)], emulated=True)
    reporter.push("50%", [rig.sample(now - 60), rig.sample(now)])  # it samples once a minute
    reporter.push("stopped", [rig.sample(now), {"kind": "stop", "at": now}])
    reporter.push("back", [rig.sample(now - 1), {"kind": "stop", "at": now - 1}, rig.sample(now)])
    reporter.push("behind", [rig.sample(now - 600)])

    def states(at, **options):
        page = reporter.view(views.fleet_page, at, **options)
        assert all((row["watts"] is None and not row["knobs"]) == (row["state"] != "reporting") for row in page["rows"])
        return {row["board"]: row["state"] for row in page["rows"]}, page["power"]["watts"]

    others = {"stopped": "stopped", "50%": "reporting"}
    assert states(now) == ({**others, "live": "reporting", "back": "reporting", "behind": "catching up"}, 12)
    later, quiet = time.time() + 15, ["live", "back"]
    assert states(later, state="silent") == (dict.fromkeys(quiet, "silent"), 4)
    assert states(later, state="unknown", stalled=True) == (dict.fromkeys(quiet, "unknown"), 4)
    assert list(states(now, search="%")[0]) == ["50%"]
    assert [row["board"] for row in reporter.view(views.fleet) if row["emulated"]] == ["live"]


def test_a_jobs_state_follows_its_launcher_and_its_server_in_any_order_of_arrival(reporter):
    def state(at, *records, stalled=False):
        reporter.push("server", records)
        return reporter.view(views.jobs_page, BEGAN_AT + at, stalled=stalled)["rows"][0]["state"]

    assert state(100, record("launch", 0, name="n", provenance={})) == "starting"
    assert (state(120, start(110)), state(200), state(200, stalled=True)) == ("running", "silent", "unknown")
    assert state(200, record("alive", 190)) == "running"
    assert state(300, record("end", 211, outcome="stopped"), record("end", 210, outcome="failed")) == "stopped"
    assert state(400, record("launch", 390, name="n", provenance={})) == "starting"
    assert state(500, record("end", 400, outcome="failed", reason="No node came.")) == "failed"
    assert reporter.job()["state_reason"] == "No node came."


def test_a_job_keeps_how_it_was_made_and_each_boards_kind_and_power_mode(reporter):
    sweep = {"id": "rates", "case": {"rate": 0.1}, "seed": 3}
    made = {"sweep": {**sweep, "cases": [{"rate": 0.1}]}, "config": {"rate": 0.1}}
    made["server"] = {"python": "the launcher's", "bofl": "1"}
    deep = {"config": json.loads("[" * 30 + "]" * 30)}
    found = {"config": {"rate": 0.5}, "server": {"python": "3"}}
    reporter.push("server", [{**start(1), "provenance": found}, record("host", 0, node="n", board="a", facts={"x": 1})])
    too_much = [record("launch", 5, name="n", provenance=one) for one in (deep, {"config": "x" * 200_000})]
    reporter.push("server", [record("launch", 0, name="n", provenance=made), *too_much])

    def mode(name):
        return record("about", 1, power_mode=name, software="L4T 36")

    reporter.push("a", [mode("15W"), *trained(1, 1, 2), mode("MAXN"), *trained(2, 3, 4)], emulated=True)
    reporter.push("a", [mode("7W")])  # a real board has taken its name
    job = reporter.job()
    host = {"node": "n", "client": None, "board": "a", "x": 1}
    assert job["provenance"] == {**made, "server": {"python": "3", "bofl": "1"}, "boards": [host]}
    assert [(one["sweep"], one["emulated"]) for one in reporter.view(views.jobs, sweep="rates")] == [(sweep, True)]
    facts = [job["by_board"][0][name] for name in ("device", "power_mode", "software", "emulated")]
    assert (facts, job["by_device"][0]["emulated"]) == (["orin-nano", "15W, MAXN", "L4T 36", True], True)
