"""Every round past its deadline is counted, and then those that were avoidable."""

import csv

import pytest

from bofl.lab.conditions import CONDITIONS
from bofl.lab.replay import Outcome, Work
from bofl.lab.trial import Scorer
from bofl.pacing import Cost, Space
from bofl.tables import write_table
from rigs import command, formula_table


@pytest.mark.parametrize(
    ("deadline", "seconds", "late", "avoidable"),
    [
        (110.0, 110.0, False, False),
        (110.0, 111.0, True, True),
        (100.5, 101.0, True, True),  # top clocks would only just have met it
        (100.0, 100.5, True, True),
        (95.0, 100.0, True, False),  # top clocks would have missed it too
        (95.0, 102.0, True, False),
        (95.0, 104.0, True, True),  # but by less
    ],
)
def test_a_round_that_takes_100_s_at_top_clocks(deadline, seconds, late, avoidable):
    slow, top = Space.of({"gpu": [1, 2]}).settings
    scorer = Scorer({top: Cost(1.0, 10.0), slow: Cost(2.0, 8.0)}, CONDITIONS["board"])
    score = scorer.score(Work([1.0] * 100, deadline), Outcome(seconds, 900.0))
    assert (score.late, score.avoidable, score.joules) == (late, avoidable, 1000.0 if late else 900.0)


def test_an_experiment_shows_the_rounds_that_top_clocks_miss_too(tmp_path):
    write_table(tmp_path / "table.json", formula_table(every=3))
    options = ["--policies", "max", "--ratios", 1, "--seeds", 1, "--rounds", 20, "--out", tmp_path]
    shown = command("bofl", "experiment", tmp_path / "table.json", *options, check=True).stdout
    rounds = list(csv.DictReader((tmp_path / "rounds.csv").read_text().splitlines()))
    past = [float(row["seconds"]) > float(row["deadline"]) + 0.001 for row in rounds]
    assert 0 < sum(past) < 20
    assert [(row["late"], row["avoidable"]) for row in rounds] == [(str(one), "False") for one in past]
    (summary,) = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert (summary["late_rounds"], summary["avoidable_late_rounds"]) == (str(sum(past)), "0")
    assert [line.split()[-2:] for line in shown.splitlines()[:2]] == [["Late", "Avoidable"], [f"{sum(past)}/20", "0"]]
    assert f"{sum(past)} of 20 rounds were late, none of them avoidably." in shown
