"""A launched job whose rounds bring no update fails, and the launcher says why."""

import json
import re
import time
from pathlib import Path

import pytest

from benchmarks.collector import rig
from bofl.testbed.launch import lost_rounds
from bofl.testbed.launch.collector_link import CollectorLink
from bofl.testbed.launch.job import Collector
from bofl.testbed.launch.links import LinkWatch
from bofl.testbed.processes import Processes
from rigs import command


def test_a_deadline_that_no_board_can_meet_fails_its_job_with_the_times_and_the_sweep_goes_on(job_file, collector):
    app, own = Path(__file__).with_name("colext_style_app.py"), {"port": collector.port, "web_port": collector.web_port}
    commands = {"server": f"python {app} server", "client": f"python {app} 0"}
    boards, sweep = [{"emulate": "agx-orin", "count": 2}], {"deadline": [0.1, 60]}
    job = job_file(app=".", commands=commands, boards=boards, sweep=sweep, collector=own)
    result = command("bofl", *job, "--json")
    tight, loose = json.loads(result.stdout)["jobs"]
    assert (result.returncode, tight["outcome"], loose["outcome"]) == (1, "failed", "ended")
    why = result.stderr.splitlines()[-1]
    assert f"{tight['job']} failed. Every update of rounds 1 to 2 was lost. Round 1 had a deadline of 0.1 s" in why
    assert float(re.search(r"ended at ([\d.]+) s", why)[1]) > 0.5  # ten minibatches of that board


@pytest.fixture
def recorded(collector, report):
    """The made-up job, whose board trains from 2.5 s after the send until 20.5 s, with the rounds marked x lost."""

    def record(rounds, deadline=10.0, setting="10.0", board=True):
        began_at = time.time() - 400
        records = list(rig.server_records("job", "job", began_at, [0.5] * len(rounds), 1))
        records[0]["settings"]["deadline"] = setting
        for one in (one for one in records if one["kind"] == "round"):
            one.update(deadline=deadline, lost=int(rounds[one["round"] - 1] == "x"))
        report(collector, "server", records, None)
        if board:
            report(collector, "a", rig.board_records("job", began_at, len(rounds)))
        return collector.view("job", id="job")

    return record


@pytest.mark.parametrize(
    ("rounds", "options", "words"),
    [
        (
            ".xxx.",
            {},
            r"rounds 2 to 4 .* Round 2 .* of 10.0 s, .* a, began 2.\d s after the send and ended at 20.\d s\. ",
        ),
        ("x", {"deadline": 21.2}, "of round 1 was lost.* its reply's way back"),
        ("xx", {"board": False}, "no board had reported its end 60.0 s after"),
        ("xxx", {"setting": "auto"}, "each node failed or went silent within 21.5 s"),
    ],
)
def test_the_cause_is_named_with_its_times(recorded, rounds, options, words):
    assert re.search(words, lost_rounds.explain(recorded(rounds, **options)))


def test_a_stall_that_costs_two_rounds_fails_no_job(recorded):
    assert lost_rounds.explain(recorded("xx.xx")) is None


def test_a_job_that_got_over_its_lost_rounds_has_not_failed(recorded):
    job = recorded(".xxx.")
    assert (job["outcome"], lost_rounds.has_failed(job), lost_rounds.is_starved(job)) == ("ended", False, False)
    cut_short = {**job, "outcome": None, "by_round": job["by_round"][:-1]}
    assert (lost_rounds.has_failed(cut_short), lost_rounds.is_starved(cut_short)) == (True, True)


@pytest.mark.parametrize(("rounds", "failed"), [("..xxx", True), ("xxx.x", False)])
def test_a_job_that_ends_with_three_lost_rounds_has_failed(recorded, rounds, failed):
    assert lost_rounds.has_failed(recorded(rounds)) is failed


def test_the_collector_gives_the_launcher_what_a_link_is_judged_by(recorded, collector, tmp_path):
    recorded("..", deadline=30.0)
    link = CollectorLink(Collector(port=collector.port, web_port=collector.web_port), Processes(tmp_path, {}))
    (row,) = link.messages("job", 2)
    assert (row["node"], row["outcome"], row["deadline"], LinkWatch().add_round([row])) == ("0", "used", 30.0, {})
    assert 18 <= row["handler_seconds"] < row["seconds"] < 22
