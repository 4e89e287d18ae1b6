"""A sweep's means, intervals and differences, its files and its plots, from made-up jobs whose figures are known."""

import csv
import json
import math

import pytest

from benchmarks.collector import rig
from benchmarks.collector.stages import BEGAN_AT, Reporter
from bofl.cli.compare import comparison_text
from bofl.cli.export import job_table
from bofl.cli.output import publish
from bofl.testbed import store, views
from bofl.testbed.cases import cases_of, choose_baseline
from bofl.testbed.comparison import compare
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch.job_run import Watcher
from bofl.testbed.plots import compare_plots, job_plots
from bofl.testbed.targets import Target
from rigs import command
from testbed.made_up import record, reported, served, start

POLICIES = ("adaptive", "max", "governor", "paper")
CASES = [{"policy": policy, "config.lr": 0.1} for policy in POLICIES]
RISING, STUCK = [0.5, 0.9, 0.95], [0.5, 0.6, 0.7]
TARGET = Target.parse("90%", hold=1)
# A round takes 60 J outside training, and 216 J times a job's scale in it. Idle power makes 120 J of the sum.
JOBS = {
    "adaptive-0": (0.9, RISING),
    "adaptive-1": (1.4, RISING),
    "adaptive-2": (1.8, RISING),
    "max-2": (2.0, RISING),  # not in the order of the seeds
    "max-0": (1.0, RISING),
    "max-1": (1.5, RISING),
    "governor-0": (1.0, RISING),
    "governor-1": (1.0, STUCK),
    "governor-2": (1.0, RISING[:2]),  # fails
    "paper-0": (1.0, RISING),  # its board is away for most of a round
    "paper-1": (1.0, RISING),
}


def near(value):
    return pytest.approx(value, rel=1e-3)


def read(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


def report(reporter, job, began_at, accuracies, scale=1.0, sweep=None, name="digits", outcome="ended", away=(0, 0)):
    records = list(rig.server_records(job, name, began_at, accuracies, 1))
    for one in records:
        if one.get("name") == "server_evaluate":
            one["metrics"] = {"accuracy": one["accuracy"], "=loss": 1 - one["accuracy"]}
    records[-1]["outcome"] = outcome
    if sweep:
        made = {"sweep": sweep, "config": {"lr": 0.1, "epochs": 5}, "app": {"commit": "abc123"}}
        records.insert(0, {"kind": "launch", "at": began_at - 1, "job": job, "name": name, "provenance": made})
    reporter.push("server", records)
    samples = rig.board_records(job, began_at, len(accuracies), scale=scale)
    reporter.push(f"board-{job}", [one for one in samples if not away[0] < one["at"] - began_at < away[1]])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    reporter = Reporter(database := str(tmp_path_factory.mktemp("sweep") / "db"))
    for index, (job, (scale, accuracies)) in enumerate(JOBS.items()):
        policy, seed = job.split("-")
        sweep = {"id": "sweep", "name": "digits", "case": CASES[POLICIES.index(policy)], "cases": CASES}
        sweep.update(repeat=int(seed), repeats=3, seed=int(seed), baseline=CASES[1])
        more = {"governor-2": {"outcome": "failed"}, "paper-0": {"away": (29, 89)}}.get(job, {})
        report(reporter, job, BEGAN_AT + 200 * index, accuracies, scale, sweep, **more)
    for job, scale in {"mine-270101-0900-aaaa": 1.0, "mine-270101-0930-bbbb": 2.0}.items():
        report(reporter, job, BEGAN_AT - 1000 * scale, RISING, scale, name="mine")
    return database


def compared(database, *ids, target=TARGET, baseline=None):
    with store.reading(database) as connection:
        return compare(connection, ids or ["sweep"], target, baseline)


@pytest.fixture(scope="module")
def sweep(recorded):
    return compared(recorded)


def figure(comparison, case, name):
    return comparison["cases"][case]["figures"][name]


def test_a_case_has_the_mean_of_its_repeats_with_students_interval(sweep):
    assert [case["label"] for case in sweep["cases"]] == [f"policy={policy}, lr=0.1" for policy in POLICIES]
    margin = 4.303 * (2 * 216 * 0.5) / 3**0.5
    for name, mean in {"joules_to_target": 2 * (60 + 216 * 1.5), "joules_above_idle_to_target": 2 * 264}.items():
        own = figure(sweep, 1, name)
        assert (own["n"], own["mean"], own["high"] - own["mean"]) == (3, near(mean), near(margin))
    assert [figure(sweep, 1, name)["mean"] for name in ("seconds_to_target", "seconds", "final_metric")] == [60, 90, 95]


def test_the_difference_from_the_baseline_is_paired_by_seed(sweep):
    difference = figure(sweep, 0, "joules_to_target")["difference"]
    margin = 4.303 * 432 * 0.1 / 3  # the repeats differ by 0.1, 0.1 and 0.2 of the training's energy
    assert (difference["paired"], difference["mean"], difference["high"] + 57.6) == (True, near(-57.6), near(margin))
    assert difference["percent"] == near(-100 * 57.6 / 768)
    assert (sweep["cases"][1]["is_baseline"], figure(sweep, 1, "joules")["difference"]) == (True, None)
    assert figure(sweep, 2, "joules")["difference"]["paired"] is False, "a seed of one is missing in the other"


def test_a_repeat_that_never_reached_the_target_leaves_only_a_lower_bound(sweep):
    own = figure(sweep, 2, "seconds_to_target")
    assert (own["mean"], own["difference"], own["at_least"]) == (None, None, (60 + 90) / 2)
    assert own["why"] == "1 of 2 did not reach the target"
    assert ">= 75.0 s" in comparison_text(sweep)


def test_a_job_with_a_gap_is_in_the_mean_of_time_and_not_in_that_of_energy(sweep):
    assert [figure(sweep, 3, name)["n"] for name in ("seconds", "joules")] == [2, 1]
    assert figure(sweep, 3, "joules")["mean"] == near(3 * 276)


def test_every_job_that_a_mean_leaves_out_is_named(sweep):
    notes = " ".join(sweep["notes"])
    assert "In no mean: policy=governor, lr=0.1, seed 2 (governor-2) failed after 2 rounds." in notes
    assert "Jobs that have not begun: 1 of 3 of policy=paper, lr=0.1." in notes
    assert "in which the whole job counts: policy=governor, lr=0.1, seed 1." in notes
    assert "was not measured: policy=paper, lr=0.1, seed 0." in notes
    assert "did not read its seed: policy=adaptive, lr=0.1; policy=max, lr=0.1; policy=paper, lr=0.1." in notes


def test_jobs_of_one_name_are_told_apart_and_an_unknown_id_is_named(recorded):
    ids = ["mine-270101-0900-aaaa", "nope", "mine-270101-0930-bbbb"]
    comparison = compared(recorded, *ids, baseline=ids[0])
    assert [case["label"] for case in comparison["cases"]] == ["mine (270101-0900-aaaa)", "mine (270101-0930-bbbb)"]
    difference = figure(comparison, 1, "joules")["difference"]
    assert (comparison["unknown"], difference["mean"], difference["low"]) == (["nope"], near(3 * 216), None)


def test_jobs_that_were_launched_alone_are_told_apart_by_their_own_ids_and_not_by_their_sweeps():
    sweep = {"name": "app", "case": {}, "seed": 0}
    jobs = [{"job": f"app-270101-0900-{end}", "sweep": {**sweep, "id": f"sweep-{end}"}} for end in ("aaaa", "bbbb")]
    assert [case.label for case in cases_of(jobs, [])] == ["app (270101-0900-aaaa)", "app (270101-0900-bbbb)"]


def test_another_baseline_can_be_chosen(recorded):
    ids = ["adaptive-0", "max-0"]
    assert figure(compared(recorded, *ids, baseline="policy=adaptive"), 1, "joules")["difference"]["mean"] == near(64.8)
    with pytest.raises(TestbedError, match=r"no case is 'policy=min'\. The cases are: policy=adaptive"):
        compared(recorded, *ids, baseline="policy=min")


def test_each_plot_agrees_with_the_figure_of_its_name(recorded, sweep):
    plots = compare_plots(sweep)
    for panel, own in zip(plots["to_target"].panels, sweep["figures"], strict=False):
        bars, numbers = panel.series[0], figure(sweep, 1, own["name"])
        assert panel.y_label.startswith(own["label"])
        assert (bars.y[1], bars.low[1], bars.y[2]) == (numbers["mean"], numbers["low"], None)
        assert next(one.x for one in panel.series if "short" in one.name) == ["policy=governor, lr=0.1"]
    for plot, name in {"metric_by_energy": "joules", "metric_by_energy_above_idle": "joules_above_idle"}.items():
        for case in (1, 3):  # the second has a job with a gap
            line = plots[plot].panels[0].series[case]
            assert (line.x[1], line.y[1]) == (near(figure(sweep, case, f"{name}_to_target")["mean"]), 90)


def test_the_plot_of_differences_names_what_they_are_from(sweep):
    assert compare_plots(sweep)["differences"].panels[0].rules[0].name == "policy=max, lr=0.1"
    first, *others = sweep["cases"]
    plot = compare_plots({**sweep, "cases": [{**first, "baseline": "another"}, *others]})["differences"]
    assert plot.panels[0].rules[0].name == "its baseline"
    assert plot.note.startswith("policy=adaptive, lr=0.1 is set against another. policy=governor, lr=0.1 is set")


def test_a_gap_cuts_no_curve_short_and_the_bars_sum_to_the_jobs_energy(recorded):
    with store.reading(recorded) as connection:
        job = views.job(connection, "paper-0")
    plots = job_plots(job, TARGET)
    assert sum(y or 0 for bars in plots["energy_by_round"].panels[0].series for y in bars.y) == near(job["joules"])
    curve = plots["metric_by_energy"]
    assert (curve.panels[0].series[0].y, None in curve.panels[0].series[0].x) == ([50, 90, 95], False)
    assert (curve.panels[0].series[0].name, "too little" in curve.note) == ("not all energy measured", True)


def test_a_round_that_lost_its_updates_does_not_look_on_time(recorded):
    with store.reading(recorded) as connection:
        job = views.job(connection, "max-0")
    job["by_round"][1].update(lost=1, late=1)
    job["by_round"][2].update(late=1)
    bars = {one.name: one.y for one in job_plots(job, TARGET)["time_by_round"].panels[0].series}
    assert [bars[name].index(21.5) for name in ("on time", "lost an update", "late, but used")] == [0, 1, 2]
    assert bars["on time"][1:] == [None, None]


def test_tables_and_plots_say_that_boards_were_emulated(recorded, sweep):
    with store.reading(recorded) as connection:
        job = {**views.job(connection, "max-0"), "emulated": True}
    assert "1 (emulated)" in job_table([job])
    assert job_plots(job, TARGET)["metric_by_energy"].x_label == "Whole energy so far (J, emulated)"
    assert ["emulated" in comparison_text({**sweep, "emulated": one}) for one in (True, False)] == [True, False]


def test_a_job_that_diverged_is_not_taken_for_a_perfect_one_and_spoils_no_other_figure(tmp_path):
    reporter = Reporter(database := f"{tmp_path}/db")
    for seed, (accuracy, loss) in enumerate([(60.0, 1.5), (1.0, 1e200)]):  # in percent, of a hundred classes
        sweep = {"id": "sweep", "name": "cifar", "case": {}, "cases": [{}], "repeats": 2, "seed": seed}
        made = record("launch", -1, name="cifar", provenance={"sweep": sweep})
        *steps, evaluation, round_ = served(1, 0, 10)
        evaluation.update(metrics={"accuracy": accuracy, "loss": loss}, accuracy=accuracy)
        records = [made, start(0), *steps, evaluation, round_, record("end", 11, outcome="ended")]
        reporter.push("server", [{**one, "job": f"job-{seed}"} for one in records])
    comparison = compared(database, target=Target.parse("50%", hold=1))
    assert [job["to_target"]["state"] for job in comparison["jobs"]] == ["reached", "not reached"]
    assert [job["accuracy_percent"] for job in comparison["jobs"]] == [60, 1]
    assert figure(comparison, 0, "final_metric")["mean"] == 30.5
    assert figure(comparison, 0, "server/loss")["high"] == near(5e199 * (1 + 12.706))


def repeated(database, *repeats):
    """Record one case. Each repeat has the server's metrics by round, and a function to change each board's records."""
    reporter = Reporter(str(database))
    for seed, (rounds, boards) in enumerate(repeats):
        job, began_at = f"job-{seed}", BEGAN_AT + 1000 * seed
        sweep = {"id": "sweep", "name": "app", "case": {}, "cases": [{}], "repeats": len(repeats), "seed": seed}
        made = {"kind": "launch", "at": began_at - 1, "job": job, "name": "app", "provenance": {"sweep": sweep}}
        steps = [{"server_evaluate": one} for one in rounds]
        reporter.push("server", [made, *reported(job, began_at, steps, len(boards))])
        for node, changed in enumerate(boards):
            reporter.push(f"{job}-{node}", list(changed(rig.board_records(job, began_at, len(rounds), node=node))))
    return str(database)


def test_a_job_that_lacks_a_board_is_left_out_of_the_plots_of_energy_as_of_the_tables(tmp_path):
    rounds, no_meter = [{"accuracy": 0.9}] * 2, lambda records: rig.with_meter(records, None)
    comparison = compared(repeated(tmp_path / "db", (rounds, [list, no_meter]), (rounds, [list, list])))
    plots = compare_plots(comparison)
    assert plots["energy_by_round"].panels[0].series[0].y == near([552, 552])
    assert plots["metric_by_energy"].panels[0].series[0].x == near([552, 1104])
    assert "It is left out" in plots["energy_by_round"].note
    assert "leaves out job-0-1" in job_plots(comparison["jobs"][0], TARGET)["metric_by_energy"].note


def test_a_gap_after_the_target_leaves_a_job_in_the_means_up_to_there(tmp_path):
    rounds, cut = [{"accuracy": 0.9}] * 4, lambda records: (one for one in records if one["at"] < BEGAN_AT + 45)
    comparison = compared(repeated(tmp_path / "db", (rounds, [cut]), (rounds, [list])))
    assert [figure(comparison, 0, name)["n"] for name in ("joules_to_target", "joules")] == [2, 1]
    assert [note for note in comparison["notes"] if note.startswith("In no mean")] == [
        "In no mean of the whole job's energy, since some after the target was not measured: app, seed 0."
    ]


def test_a_job_without_one_figure_is_named_and_so_is_a_line_that_a_short_repeat_ends(tmp_path):
    repeats = [([{"accuracy": 0.9, "loss": loss}] * rounds, [list]) for loss, rounds in ((0.3, 3), (math.nan, 2))]
    comparison = compared(repeated(tmp_path / "db", *repeats))
    assert "In no mean of a figure that it lacks: app, seed 1 (Final server/loss)." in comparison["notes"]
    assert compare_plots(comparison)["metric_by_round"].note.endswith("It ends with the case's shortest repeat.")


def test_with_no_difference_to_the_target_the_plot_has_those_of_the_whole_job(recorded):
    panels = compare_plots(compared(recorded, target=Target.parse("99.9%")))["differences"].panels
    assert [panel.y_label for panel in panels][:2] == ["Time (% change)", "Whole energy (% change)"]


def test_a_repeat_that_was_begun_anew_counts_once(tmp_path):
    reporter = Reporter(database := f"{tmp_path}/db")
    sweep = {"id": "sweep", "name": "digits", "case": {}, "cases": [{}], "repeats": 1, "seed": 0}
    for at, outcome in enumerate(("stopped", "ended")):
        report(reporter, outcome, BEGAN_AT + 100 * at, [0.5], sweep=sweep, outcome=outcome)
    assert [figure(compared(database), 0, "seconds")[name] for name in ("n", "of")] == [1, 1]


def test_an_app_with_no_accuracy_shows_its_loss_in_each_round_and_in_the_table_of_jobs(tmp_path):
    reporter, said = Reporter(f"{tmp_path}/db"), []
    records = [start(0), *served(1, 0, 10), *served(2, 10, 20)]
    for one in (one for one in records if one.get("metrics")):
        one["metrics"] = {"num-examples": 9, "test_loss": 5 / one["round"]}
    reporter.push("server", records)
    Watcher(said.append).round_ended(reporter.job()["by_round"][0])
    assert said == ["Round 1: 10 s, 1 of 1 updates, server/test_loss 5"]
    heading, row, *_ = job_table(reporter.view(views.jobs)).splitlines()
    assert ("Metric" in heading, "server/test_loss 2.5" in row) == (True, True)


def test_a_plot_of_an_earlier_export_does_not_stay_beside_the_new_ones(tmp_path):
    def export(*names):
        def write(parent):
            (parent / "sweep/plots").mkdir(parents=True)
            for name in names:
                (parent / "sweep/plots" / name).write_text(name)
            return parent / "sweep"

        return {str(path.relative_to(tmp_path)) for path in publish(write, tmp_path).rglob("*.pdf")}

    assert export("a.pdf", "b.pdf") == export("a.pdf", "b.pdf") == {"sweep/plots/a.pdf", "sweep/plots/b.pdf"}
    assert export("a.pdf") == {"sweep/plots/a.pdf", "sweep/earlier/1/plots/a.pdf", "sweep/earlier/1/plots/b.pdf"}


def test_a_sweeps_baseline_may_leave_keys_open():
    def job(policy, epochs):
        sweep = {"id": "s", "name": "s", "case": {"policy": policy, "config.epochs": epochs}}
        return {"job": f"{policy}-{epochs}", "sweep": sweep}

    cases = cases_of([job(policy, epochs) for policy in ("adaptive", "max") for epochs in (1, 2)], [])
    choose_baseline(cases, "policy=max")
    assert [case.baseline.label for case in cases[:2]] == ["policy=max, epochs=1", "policy=max, epochs=2"]


def test_one_command_writes_the_latest_sweeps_tables_and_figures(recorded, tmp_path):
    options = ["--database", recorded, "--out", tmp_path]
    said = command(
        "bofl", "compare", "--target", "<0.11", "--metric", "=loss", "--hold", 1, *options, check=True
    ).stdout
    assert "against policy=max, lr=0.1" in said
    assert "-7.5 ± 8.1%" in said
    jobs, cases, rounds, metrics = (
        read(tmp_path / f"bofl-sweep/{one}.csv") for one in ("jobs", "cases", "rounds", "metrics")
    )
    assert {tuple(rows[0])[:2] for rows in (jobs, cases, rounds, metrics)} == {("policy", "config.lr")}
    first, failed = jobs[0], next(row for row in jobs if row["job"] == "governor-2")
    names = ("policy", "seed", "config.epochs", "app.commit", "round_at_target", "server/accuracy")
    assert [first[name] for name in names] == ["adaptive", "0", "5", "abc123", "2", "0.95"]
    assert (len(jobs), failed["left_out_because"]) == (len(JOBS), "failed after 2 rounds")
    (row,) = (row for row in cases if (row["policy"], row["figure"]) == ("adaptive", "joules_to_target"))
    assert (float(row["difference"]), row["paired"], row["baseline"]) == (near(-57.6), "True", "policy=max, lr=0.1")
    assert {row["figure"] for row in cases} >= {"server/accuracy", "server/=loss"}
    assert (len(rounds), len(metrics), metrics[1]["name"]) == (32, 64, "'=loss")
    assert json.loads((tmp_path / "bofl-sweep/provenance.json").read_text())["max-0"]["config"]["lr"] == 0.1
    pdfs = list((tmp_path / "bofl-sweep/plots").glob("*.pdf"))
    assert {"to_target", "differences", "metric_by_time"} < {path.stem for path in pdfs}
    assert all(b"/FontFile2" in path.read_bytes() and read(path.with_suffix(".csv")) for path in pdfs)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["compare", "sweep", "nope"], "no job or sweep 'nope'"),
        (["export", "sweep", "--target", "-1"], "-1 is no target"),
        (["compare", "--metric", "auc"], "in sweep: The job has no metric 'auc'"),
    ],
)
def test_a_command_refuses_in_words_and_writes_nothing(recorded, tmp_path, words, said):
    result = command("bofl", *words, "--database", recorded, "--out", tmp_path)
    assert (result.returncode, said in result.stderr, list(tmp_path.iterdir())) == (1, True, [])
