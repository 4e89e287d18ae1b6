"""A job whose server was started again keeps its id, and has each joule once."""

import itertools
import random

import pytest

from benchmarks.collector.stages import JOB, Reporter
from bofl.testbed import views
from bofl.testbed.timeline import JOULES
from testbed.made_up import record, samples, sent, served, start, trained

# The first server is killed once it has recorded round 2, but before its checkpoint. The node then has another id.
FIRST = [start(0), *served(1, 0, 10), *served(2, 10, 20), sent(3, 20)]
SECOND = [start(30), *served(2, 31, 40, [("9", "used")]), *served(3, 40, 50, [("9", "used")])]
BOARD = [*trained(1, 1, 6), *trained(2, 11, 16), *trained(2, 32, 37, "9"), *trained(3, 41, 46, "9"), *samples(0, 51)]


def figures(job, *names):
    return [[row[name] for name in names] for row in job["by_round"]]


def assert_round_2_was_repeated(reporter):
    job = reporter.job()
    assert figures(job, "round", "seconds", "joules", "training_joules", "download_bytes", "repeated_seconds") == [
        [1, 10, 100, 50, 100, 0],
        [2, 30, 300, 100, 200, 21],
        [3, 10, 100, 50, 100, 0],
    ]
    totals = [job[name] for name in ("seconds", "joules", "download_bytes", "restarts", "lost_updates", "boards")]
    assert (totals, sum(job[name] for name in JOULES), job["lower_bound"]) == ([50, 500, 400, 1, 1, 1], 500, False)
    assert [row["metrics"]["server/at"] for row in job["by_round"]] == [10, 40, 50]
    assert job["by_round"][1]["cause"] == "The server was restarted, which undid 1 update."
    assert [event["what"] for event in job["events"]] == ["server restart"]
    (node,) = reporter.view(views.job_round, JOB, 2)["nodes"]["rows"]
    assert (node["board"], node["node"], node["handler_seconds"]) == ("a", "9", 5)


def test_a_repeated_round_is_charged_the_outage_and_the_work_that_was_undone(database):
    reporter = Reporter(database)
    reporter.push("a", BOARD)
    for name, records in (("server", FIRST), ("server again", SECOND)):
        for one in records:
            reporter.push(name, [one])
    assert_round_2_was_repeated(reporter)


@pytest.mark.parametrize("order", list(itertools.permutations("123"))[1:], ids="".join)
def test_the_order_in_which_the_servers_and_the_board_report_changes_nothing(order, tmp_path):
    reporter, pushes = (
        Reporter(f"{tmp_path}/db"),
        {"1": ("server", FIRST), "2": ("server 2", SECOND), "3": ("a", BOARD)},
    )
    for key in order:
        reporter.push(*pushes[key])
    assert_round_2_was_repeated(reporter)


def test_a_boards_page_tells_the_undone_update_from_the_one_that_counted(database):
    reporter = Reporter(database)
    reporter.push("a", [*trained(1, 1, 6), *trained(2, 11, 16), *trained(2, 32, 37), *samples(0, 41)])
    reporter.push("server", [*FIRST, start(30), *served(2, 31, 40, download_bytes=777)])
    handlers = reporter.view(views.board_messages, "a")["rows"]
    assert [(row["round"], row["outcome"], row["download_bytes"]) for row in handlers] == [
        (2, "used", 777),
        (2, "undone", None),
        (1, "used", 100),
    ]


def test_a_server_that_is_killed_twice_before_any_message_is_stored_record_by_record(database):
    reporter = Reporter(database)
    for one in [start(0), sent(1, 1), start(10), sent(1, 11), start(20), *served(1, 21, 30)]:
        reporter.push("server", [one])
    reporter.push("a", [*trained(1, 22, 26), *samples(0, 31)])
    assert figures(reporter.job(), "seconds", "joules", "restarts", "undone_updates") == [[30, 300, 2, 0]]


def test_a_restart_that_repeats_only_an_evaluation_undoes_no_update(tmp_path):
    reporter, (*training, _, _) = Reporter(f"{tmp_path}/db"), served(1, 0, 10)
    reporter.push("a", [*trained(1, 1, 6), *samples(0, 31)])
    reporter.push("server", [start(0), *training, start(20), *served(1, 0, 30)[-2:]])
    job = reporter.job()
    assert figures(job, "seconds", "joules", "download_bytes", "undone_updates", "restarts") == [[30, 300, 100, 0, 1]]


@pytest.mark.parametrize("pause", [100, 86_400], ids=["told by the launcher", "too long for an outage"])
def test_the_time_until_a_job_is_resumed_is_no_part_of_it(pause, tmp_path):
    reporter, again = Reporter(f"{tmp_path}/db"), 15 + pause
    reporter.push("server", [start(0), *served(1, 0, 10), sent(2, 10), record("alive", 15)])
    reporter.push("server", [record("end", 16, outcome="stopped")])
    assert reporter.job()["state"] == "stopped"
    resumed = [record("event", again - 5, what="resumed", text="It goes on.")] if pause == 100 else []
    reporter.push("server", [*resumed, start(again), *served(2, again, again + 10)])
    reporter.push("a", [*trained(1, 1, 6), *samples(0, 16), *samples(again - 1, again + 11)])
    job = reporter.job()
    assert figures(job, "seconds", "joules", "joules_above_idle") == [[10, 100, 60], [15, 150, 90]]
    assert (job["seconds"], job["outcome"], job["lower_bound"], job["energy_note"]) == (25, None, False, None)


def test_a_standby_counts_from_when_it_came_up_and_one_that_waited_from_the_start(tmp_path):
    reporter = Reporter(f"{tmp_path}/db")
    reporter.push("server", [start(0), *(one for n in range(3) for one in served(n + 1, 10 * n, 10 * n + 10))])
    reporter.push("a", [*trained(1, 1, 6), *samples(0, 31)])
    reporter.push("came up", [*samples(16, 31), *trained(3, 21, 26, "2")])
    reporter.push("waited", [*samples(0, 31), *trained(3, 21, 26, "3")])
    job = reporter.job()
    assert figures(job, "joules", "joules_above_idle") == [[200, 120], [240, 144], [300, 180]]
    assert (job["joules"], job["lower_bound"], job["energy_note"]) == (740, False, None)


@pytest.mark.parametrize("seed", range(4))
def test_no_muddle_of_well_formed_records_stops_the_collector_or_unbalances_a_job(seed, tmp_path):
    draw, reporter = random.Random(seed), Reporter(f"{tmp_path}/db")
    board = [*samples(draw.randrange(30), 60), *samples(draw.randrange(60, 110), 200)]
    for _ in range(12):
        at, number = draw.uniform(0, 180), draw.choice([0, 1, 2, 3, 4, 10**12, 2**62])
        news = [start(at), record("event", at - 1, what="resumed", text=""), record("alive", at)]
        records = [*draw.sample(news, 2), *served(number, at, at + draw.choice([1, 1.5, 20]))][: draw.randint(3, 9)]
        for push in [records] if seed % 2 else zip(records):
            reporter.push("server", push)
        reporter.push("a", [*trained(number, at, at + draw.choice([0, 9])), *board[:30]])
        del board[:30]
    job = reporter.job()
    assert sum(row["known_joules"] or 0 for row in job["by_round"]) == pytest.approx(job["joules"] or 0, abs=1e-6)
    assert sum(job[name] or 0 for name in JOULES) == pytest.approx(job["joules"] or 0, abs=1e-4)
