"""A job on boards whose meters cover different things, and on one that has none."""

import re

import pytest

from benchmarks.collector import rig
from benchmarks.collector.stages import BEGAN_AT, JOB, Reporter
from bofl.testbed import store
from bofl.testbed.timeline import JOULES, SECONDS
from bofl.testbed.web.prometheus import exposition
from rigs import command
from testbed.test_figures import near, read

MIXED = {"orin": "board", "desk": "package+card", "vm": None}
WORDS = (
    "Energy is a sum over unlike meters (1 for the board; 1 for the processor package and a card),"
    " and leaves out vm, whose energy is unknown."
)


def reported(database, meters, rounds=3):
    """Each round takes 276 J of each board: 216 J in training, 24 J in evaluation and 36 J in waiting."""
    reporter = Reporter(database)
    reporter.push("server", list(rig.server_records(JOB, JOB, BEGAN_AT, [0.9] * rounds, len(meters))))
    for node, (name, covers) in enumerate(meters.items()):
        reporter.push(name, list(rig.with_meter(rig.board_records(JOB, BEGAN_AT, rounds, node=node), covers)))
    return reporter


def test_totals_say_that_their_meters_are_unlike_and_name_the_board_that_they_leave_out(database):
    job = reported(database, MIXED).job()
    assert (job["covers"], job["left_out"], job["coverage"]) == ("board, package+card", ["vm"], WORDS)
    assert (job["joules"], job["lower_bound"], job["boards_with_gaps"]) == (near(6 * 276), True, 0)
    for row in job["by_round"]:
        parts = [row[name] for name in ("joules", "train_joules", "evaluate_joules", "wait_joules")]
        assert [*parts, row["joules_above_idle"]] == near([2 * 276, 2 * 216, 2 * 24, 2 * 36, 2 * (276 - 120)])
    assert job["training_joules"] / job["training_seconds"] == near(12), "a stage's power is that of the metered"
    (device,) = job["by_device"]
    assert (device["train_joules"], device["measured_trainings"], device["covers"]) == (6 * 216, 6, job["covers"])


def test_a_board_with_no_meter_has_its_times_and_no_energy(database):
    job = reported(database, MIXED).job()
    _, orin, vm = job["by_board"]
    assert {vm[name] for name in ("joules", "train_joules", "covers", "meter", *JOULES)} == {None}
    assert [vm[name] for name in ("train_seconds", *SECONDS)] == near([orin[n] for n in ("train_seconds", *SECONDS)])


@pytest.mark.parametrize(("machines", "unmeasured"), [(1, 0), (2, 1)])
def test_two_clients_on_one_machine_are_not_taken_for_a_node_that_sent_nothing(machines, unmeasured, tmp_path):
    reporter, records = Reporter(f"{tmp_path}/db"), rig.server_records(JOB, JOB, BEGAN_AT, [0.9], 2)
    reporter.push("server", [{**one, "nodes": machines} if one["kind"] == "totals" else one for one in records])
    reporter.push("desk", list(rig.board_records(JOB, BEGAN_AT, 1)))
    job = reporter.job()
    assert (job["unmeasured_nodes"], job["lower_bound"]) == (unmeasured, bool(unmeasured))


@pytest.mark.parametrize(("outcome", "unmeasured"), [("used", 1), ("failed", 0)])
def test_a_node_that_sent_an_update_and_no_samples_is_missed_though_few_are_chosen(outcome, unmeasured, database):
    """One that never replied may be another's earlier id."""
    reporter, records = Reporter(database), list(rig.server_records(JOB, JOB, BEGAN_AT, [0.9], 3))
    for one in records:
        one.update({"round": {"chosen": 2}, "totals": {"nodes": 3}}.get(one["kind"], {}))
        if one.get("node") == "2":
            one["outcome"] = outcome
    reporter.push("server", records)
    for node in range(2):
        reporter.push(f"board-{node}", list(rig.board_records(JOB, BEGAN_AT, 1, node=node)))
    job = reporter.job()
    assert (job["unmeasured_nodes"], job["lower_bound"]) == (unmeasured, bool(unmeasured))


def test_a_node_with_no_agent_counts_once_though_it_was_started_again(tmp_path):
    reporter, records = Reporter(f"{tmp_path}/db"), list(rig.server_records(JOB, JOB, BEGAN_AT, [0.9] * 2, 2))
    for one in records:
        one.update({"nodes": 3} if one["kind"] == "totals" else {})
        if (one.get("node"), one.get("round")) == ("1", 2):
            one["node"] = "9"
    reporter.push("server", records)
    reporter.push("board", list(rig.board_records(JOB, BEGAN_AT, 2)))
    assert reporter.job()["unmeasured_nodes"] == 1


def test_a_board_that_fell_silent_has_the_rest_of_the_rounds_as_gaps(database):
    reporter = Reporter(database)
    reporter.push("server", list(rig.server_records(JOB, JOB, BEGAN_AT, [0.9] * 4, 1)))
    reporter.push("board", [one for one in rig.board_records(JOB, BEGAN_AT, 4) if one["at"] < BEGAN_AT + 45])
    assert [(board["joules"], board["gaps"]) for board in reporter.job()["by_board"]] == [(near(276), 3)]


def test_a_job_with_no_meter_at_all_has_its_times(tmp_path):
    job = reported(f"{tmp_path}/db", {"vm": None}).job()
    assert (job["joules"], job["training_seconds"], job["coverage"]) == (None, near(31.5), "No energy was measured.")
    assert {row[name] for row in job["by_round"] for name in ("joules", "train_joules", "wait_joules")} == {None}


@pytest.mark.parametrize(("first", "covers", "joules"), [("package", "package, wall", near(276)), (None, "wall", None)])
def test_a_board_that_gets_a_plug_in_mid_job(first, covers, joules, tmp_path):
    reporter, records = reported(f"{tmp_path}/db", {}), list(rig.board_records(JOB, BEGAN_AT, 3))
    cut = next(index for index, one in enumerate(records) if one["at"] > BEGAN_AT + 30.4)
    reporter.push("desk", [*rig.with_meter(records[:cut], first), *rig.with_meter(records[cut:], "wall")])
    job = reporter.job()
    assert (job["covers"], job["left_out"], job["lower_bound"]) == (covers, [], first is None)
    assert [row["joules"] for row in job["by_round"]] == [joules, near(276), near(276)]


def test_the_exports_and_the_metrics_say_what_each_figure_covers(tmp_path):
    reported(database := f"{tmp_path}/db", MIXED)
    options = ["bofl", "export", JOB, "--database", database, "--out", tmp_path]
    said = command(*options, "--target", 0.5, check=True).stdout
    assert (WORDS in said, "above idle power at least 936 J" in " ".join(said.split())) == (True, True)
    assert re.search(r"vm +orin-nano +no meter +3 +54 s +- +-\n", said)
    tidy = {path.stem: read(path) for path in (tmp_path / "bofl-job").iterdir()}
    for name in ("boards", "board_rounds", "trainings", "stages", "samples"):
        assert {(row["board"], row["covers"] or None) for row in tidy[name]} == set(MIXED.items()), name
    assert {row["covers"] for name in ("job", "rounds", "devices") for row in tidy[name]} == {"board, package+card"}
    assert {row["stage"] for row in tidy["timeline"] if row["board"] == "vm"} >= {"idle", "training"}

    command(*options, "--format", "colext", check=True)
    colext = {path.stem: read(path) for path in (tmp_path / "colext_metrics/job/raw").iterdir()}
    assert [row["covers"] for row in colext["bofl_meters"]] == ["package+card", "board", ""]
    unmetered = {(row["power_consumption"], row["cpu_util"]) for row in colext["hw_metrics"] if row["client_id"] == "2"}
    assert unmetered == {("", "3.0"), ("", "123.0")}, "every sample has a load, and no power"

    with store.reading(database) as connection:
        metrics = exposition(connection).decode()
    boards = dict(re.findall(r'bofl_board_meter_info{board="(\w+)",covers="(.*?)"', metrics))
    assert boards == {**MIXED, "vm": "none"}
    assert re.findall(r'bofl_job_boards{covers="(.*?)",job_id="job"} 1', metrics) == ["board", "package+card", "none"]
    assert 'bofl_board_energy_joules_total{board="vm"' not in metrics
    assert 'bofl_job_state_info{emulated="false",job_id="job",state="ended"} 1' in metrics
