"""Old samples are thinned, and no job's figure changes."""

import json
import time

import pytest
from sqlalchemy import text

from benchmarks.agents import wait_for
from benchmarks.collector import rig
from benchmarks.collector.stages import BEGAN_AT, JOB, Reporter
from bofl.testbed import store, thinning, views
from bofl.testbed.errors import TestbedError
from rigs import command
from testbed.made_up import during, record, samples, served, start, trained
from testbed.test_versions import RELEASED, restored

LATER = time.time() + 10 * thinning.DAY_SECONDS
MOST_LEFT = 3 * 5 * 9  # of three boards in five rounds: two samples at each of three edges, and one between


def reported(database):
    """Board b is away for 8 s and then for 45 s, and c has no meter."""
    reporter, records = Reporter(database), list(rig.board_records(JOB, BEGAN_AT, 5))
    reporter.push("server", list(rig.server_records(JOB, JOB, BEGAN_AT, [0.9] * 5, 3)))
    reporter.push("a", records)
    reporter.push("b", [one for one in records if not (27 < (at := one["at"] - BEGAN_AT) < 35 or 75 < at < 120)])
    reporter.push("c", list(rig.with_meter(records, None)))
    return reporter


def every_figure(reporter):
    return reporter.job(), [reporter.view(views.job_round, JOB, number) for number in range(1, 6)]


def sums(reporter):
    query = """SELECT number, COUNT(*) AS samples, SUM(seconds) AS seconds, MAX(total_joules) AS total,
        SUM(COALESCE(joules, seconds * watts)) AS joules FROM samples GROUP BY number ORDER BY number"""
    rows = reporter.view(store.rows, query)
    return sum(row.pop("samples") for row in rows), [pytest.approx(row) for row in rows], rows


def test_thinning_changes_no_figure_and_keeps_every_joule(database, monkeypatch):
    monkeypatch.setattr(thinning, "SAMPLES_AT_ONCE", 150)
    reporter = reported(database)
    figures, (count, energy, _) = every_figure(reporter), sums(reporter)
    foreseen = thinning.thin(reporter.engine, LATER, 1, 10, dry_run=True)
    assert (sums(reporter)[0], thinning.thin(reporter.engine, LATER, 1, 10)) == (count, foreseen)
    assert sums(reporter)[0] == count - foreseen.removed < count / 8
    assert thinning.thin(reporter.engine, LATER, 1, 10).removed == 0
    series = reporter.view(views.board, "b", 200, None)["series"]
    assert [point.get("watts") for point in series].count(None) == 2, "the gaps still show"
    assert (every_figure(reporter), sums(reporter)[2]) == (figures, energy)

    thinning.thin(reporter.engine, LATER, 1, 86_400)
    assert (sums(reporter)[2], every_figure(reporter)) == (energy, figures)
    assert sums(reporter)[0] <= MOST_LEFT
    reporter.push("a", [during("search", 1, 100, None)])  # a record that comes after all this time
    assert reporter.job() == figures[0]


def test_young_samples_and_those_that_a_running_job_needs_are_left(tmp_path):
    reporter = Reporter(f"{tmp_path}/db")
    reporter.push("a", [*trained(1, 1, 5), *samples(0, 100)])
    assert thinning.thin(reporter.engine, time.time(), 0).removed == 0, "the board is still sending its backlog"
    assert thinning.thin(reporter.engine, LATER, (LATER - BEGAN_AT) / thinning.DAY_SECONDS).removed == 0
    reporter.push("server", [start(0), *served(1, 0, 10), record("alive", time.time() - BEGAN_AT)])
    with reporter.engine.begin() as connection:
        connection.execute(text("UPDATE boards SET seen_at = sampled_at"))
    assert thinning.thin(reporter.engine, time.time(), 0).removed == 0, "its second round is still open"
    assert thinning.thin(reporter.engine, LATER, 0).removed > 190


def test_a_released_database_is_refused_until_its_jobs_have_their_stages(tmp_path):
    database = restored(f"{tmp_path}/db", RELEASED)
    for migrated in (False, True):
        with pytest.raises(TestbedError, match="earlier release"):
            thinning.thin(store.open_database(database, create=migrated), LATER, 0)


def test_the_command_and_the_collectors_option(start_collector, tmp_path):
    reporter = reported(database := f"{tmp_path}/db")
    with reporter.engine.begin() as connection:
        connection.execute(text("UPDATE boards SET seen_at = sampled_at"))
    said = command("bofl", "prune", "--older-than", 30, "--every", 3, "--database", database, "--json", check=True)
    assert json.loads(said.stdout)["removed"] > 900 > sums(reporter)[0] > MOST_LEFT
    start_collector("--database", database, "--prune-after", 30)
    assert wait_for(lambda: sums(reporter)[0] <= MOST_LEFT)
