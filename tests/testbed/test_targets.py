"""The time and energy to a target, for any metric and however the user writes it."""

import pytest

from bofl.testbed.targets import Curve, Target, full_name, metric_names, to_target

SHARES = [0.5, 0.96, 0.94, 0.95, 0.97, 0.989]


def job_with(accuracies=(), **metrics):
    """Each round takes 10 s and 100 J, of which 40 J are above idle. A value of ... is a round with no evaluation."""
    rounds = []
    for index in range(max(map(len, [accuracies, *metrics.values()]))):
        count = index + 1
        totals = {"total_seconds": 10 * count, "total_joules": 100 * count, "total_joules_above_idle": 40 * count}
        own = {name.replace("_", "/", 1): values[index] for name, values in metrics.items() if values[index] is not ...}
        accuracy = accuracies[index] if accuracies else None
        rounds.append({"round": count, "accuracy": accuracy, "metrics": own, "total_lower_bound": False, **totals})
    return {"by_round": rounds, "initial": None}


@pytest.mark.parametrize("text", ["0.95", "95", "95%", " 95 % ", ">=.95"])
@pytest.mark.parametrize("factor", [1, 100])
def test_a_share_and_a_percentage_are_one_target_however_the_app_reports_it(text, factor):
    result = to_target(job_with([factor * share for share in SHARES]), Target.parse(text))
    assert [result[name] for name in ("round", "seconds", "joules", "joules_above_idle")] == [6, 60, 600, 240]
    assert result["words"] == (
        "Reached in round 6: accuracy at 95% or more for 3 evaluations in a row. It took 60 s. "
        "The whole energy was 600 J, and that above idle power 240 J."
    )


def test_an_accuracy_exactly_at_its_target_has_reached_it():
    for percent in range(2, 101):
        for text in (f"{percent}%", str(percent / 100)):
            assert to_target(job_with([percent / 100]), Target.parse(text, hold=1))["round"] == 1, text


@pytest.mark.parametrize(("hold", "round_"), [(1, 2), ("2", 5), (4, None)])
def test_the_target_must_hold_for_as_many_evaluations_as_are_asked_for(hold, round_):
    assert to_target(job_with(SHARES), Target.parse("95", hold=hold))["round"] == round_


def test_a_target_that_is_not_reached_comes_with_the_best_value():
    result = to_target(job_with(SHARES), Target.parse("0.99"))
    assert (result["state"], result["seconds"]) == ("not reached", None)
    assert result["words"].endswith("The best was 98.9%.")


@pytest.mark.parametrize(
    ("name", "values", "text", "round_"),
    [
        ("loss", [2.0, 0.4, 0.2, 0.1], "0.3", 3),
        ("dice_loss", [0.9, 0.6, 0.2, 0.1], "0.3", 3),
        ("valAUC", [0.6, 0.7, 0.8, 0.9], "80", 3),
        ("macro_f1", [60, 70, 80, 90], "0.8", 3),
        ("test_error", [0.3, 0.1, 0.05, 0.01], "5%", 3),
        ("test_error", [0.3, 0.1, 0.05, 0.01], "5", 3),
        ("test_error", [30, 10, 5, 0.5], "0.5", 4),
        ("reward", [-90, -40, -5, 200], "-10", 3),
        ("brier", [0.3, 0.2, 0.1, 0.1], "<0.1", 3),
        ("nll", [3, 0, -2, -3], "<-1", 3),
    ],
)
def test_any_metric_has_a_target_in_its_own_direction(name, values, text, round_):
    job = job_with(**{f"evaluate_{name}": values})
    assert to_target(job, Target.parse(text, name, 1))["round"] == round_
    assert to_target(job, Target.parse(text, hold=1))["round"] == round_, "with no accuracy, it is the default"


def test_a_round_without_an_evaluation_is_passed_over_and_a_loss_that_is_no_number_breaks_the_row():
    job = job_with(server_loss=[0.1, None, 0.1, ..., 0.1, None])
    assert to_target(job, Target.parse("0.2", "loss", 2))["round"] == 5
    assert Curve.of(job, "server/loss").last is None


def test_held_out_data_comes_before_the_training_s():
    job = job_with(train_acc=[0.9], train_loss=[1], evaluate_loss=[2], evaluate_examples=[9], server_loss=[3])
    assert metric_names(job) == ["server/loss", "evaluate/loss", "evaluate/examples", "train/acc", "train/loss"]
    names = [full_name(name, metric_names(job)) for name in ("loss", "train/loss", "acc")]
    assert names == ["server/loss", "train/loss", "train/acc"]
    assert [Curve.of(job, name).last for name in names] == [3, 1, 90]


@pytest.mark.parametrize(
    ("text", "metric", "words"),
    [
        ("-1", None, "-1 is no target for accuracy: give a share"),
        ("0", None, "0 is no target"),
        ("150%", None, "a percentage up to 100"),
        ("95%", "loss", "evaluate/loss, which is no percentage"),
        ("-1", "loss", "write <-1"),
        ("0.1", "brier", "write the target as >0.1 or <0.1"),
        ("0.9", "auc", "no metric 'auc'. It has accuracy, evaluate/loss, evaluate/brier."),
    ],
)
def test_a_senseless_target_is_refused_in_words(text, metric, words):
    result = to_target(job_with([0.5], evaluate_loss=[1.0], evaluate_brier=[0.2]), Target.parse(text, metric))
    assert (result["state"] in ("refused", "no metric"), words in result["words"], result["round"]) == (
        True,
        True,
        None,
    )


@pytest.mark.parametrize(
    "typed", [("high",), ("nan",), ("1e999",), ("0,95",), ("9" * 500,), ("1", "", "0"), ("1", "", "x")]
)
def test_what_is_no_number_is_refused(typed):
    with pytest.raises(ValueError, match=r"is no target|must hold for 1 to"):
        Target.parse(*typed)
