"""Which of an app's numbers stands for a job's accuracy, alone and in a comparison."""

import math

import pytest

from benchmarks.collector.stages import BEGAN_AT, Reporter
from bofl.cli.export import job_table
from bofl.testbed import views
from bofl.testbed.comparison import compare
from bofl.testbed.targets import Curve, Target, to_target
from testbed.made_up import reported

SERVER, CLIENTS, TRAINING = "server_evaluate", "aggregate_evaluate", "aggregate_train"


def recorded(database, **jobs):
    reporter = Reporter(str(database))
    for index, (job, rounds) in enumerate(jobs.items()):
        reporter.push("server", reported(job, BEGAN_AT + 1000 * index, rounds))
    return reporter


@pytest.mark.parametrize("step", [SERVER, CLIENTS])
def test_an_accuracy_of_nan_breaks_the_row_and_no_earlier_one_stands_for_it(database, step):
    rounds = [{step: {"accuracy": one, "top5_acc": 0.99}} for one in (0.91, 0.92, math.nan, 0.93, math.nan)]
    job = recorded(database, job=rounds).view(views.job, "job")
    assert to_target(job, Target.parse("90%"))["state"] == "not reached"
    assert (Curve.of(job, "accuracy").last, job["accuracy"], job["accuracy_percent"]) == (None, None, None)
    assert "accuracy not finite" in job_table([job])


def test_a_loss_of_nan_in_a_round_with_no_accuracy_breaks_no_row_of_accuracies(tmp_path):
    good = {SERVER: {"accuracy": 0.95}}
    job = recorded(tmp_path / "db", job=[good, {SERVER: {"loss": math.nan}}, good, good]).view(views.job, "job")
    assert to_target(job, Target.parse("90%"))["round"] == 4


def test_a_server_that_evaluates_now_and_then_is_not_mixed_with_its_clients(database):
    clients = {CLIENTS: {"accuracy": 0.95}}
    rounds = [clients, clients, clients, {**clients, SERVER: {"accuracy": 0.7}}, clients]
    job = (reporter := recorded(database, job=rounds)).view(views.job, "job")
    assert [row["accuracy"] for row in job["by_round"]] == [None, None, None, 0.7, None]
    assert job["accuracy"] == 0.7
    assert to_target(job, Target.parse("60%"))["words"].endswith("The best was 70%. It has had only 1 evaluation.")
    notes = reporter.view(compare, ["job"], Target())["notes"]
    assert "The final accuracy is from before the last round: job (round 4 of 5)." in notes
    assert to_target(job, Target.parse("90%", "evaluate/accuracy"))["round"] == 3


def test_the_servers_evaluation_before_any_training_leaves_the_accuracy_to_the_clients(database):
    first, *records = reported("job", BEGAN_AT, [{CLIENTS: {"accuracy": 0.95}}] * 3)
    initial = {"kind": "step", "at": BEGAN_AT, "seconds": 0, "job": "job", "round": 0, "name": SERVER, "accuracy": 0.1}
    (reporter := Reporter(database)).push("server", [first, initial, *records])
    job = reporter.view(views.job, "job")
    curve = Curve.of(job, "accuracy")
    assert (job["accuracy"], curve.initial, curve.values) == (0.95, None, [95, 95, 95])


def test_one_jobs_training_accuracy_is_not_set_against_anothers_test_accuracy(tmp_path):
    trained = {TRAINING: {"accuracy": 0.99}}
    reporter = recorded(tmp_path / "db", untested=[trained] * 3, tested=[{**trained, CLIENTS: {"accuracy": 0.8}}] * 3)
    comparison = reporter.view(compare, ["untested", "tested"], Target.parse("75%"))
    assert [job["to_target"]["state"] for job in comparison["jobs"]] == ["no metric", "reached"]
    assert [case["figures"]["final_metric"]["mean"] for case in comparison["cases"]] == [None, 80]
    assert (
        "Never reported accuracy, so that the case has only a lower bound to the target: untested."
        in comparison["notes"]
    )


def test_a_first_job_that_never_evaluated_does_not_choose_the_metric(tmp_path):
    reporter = recorded(tmp_path / "db", first=[{TRAINING: {"loss": 0.2}}], second=[{CLIENTS: {"acc": 0.97}}] * 3)
    comparison = reporter.view(compare, ["first", "second"], Target.parse("0.95"))
    assert comparison["target"]["goal"] == "accuracy at 95% or more for 3 evaluations in a row"


def test_a_comparison_says_if_its_accuracies_come_from_both_server_and_clients(tmp_path):
    jobs = {"central": [{SERVER: {"acc": 0.7}}], "federated": [{CLIENTS: {"acc": 0.9}}], "untested": [{}]}
    notes = recorded(tmp_path / "db", **jobs).view(compare, list(jobs), Target())["notes"]
    assert "The accuracy is the server's own, but the clients' in federated." in notes
