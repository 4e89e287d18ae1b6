"""An experiment's page, plots and statement of what was run, from jobs whose figures are known."""

import csv
import hashlib

import pytest

from bofl.cli.redaction import without_secrets
from bofl.figures import drawing
from bofl.lab.experiment.cases import Case
from bofl.lab.experiment.results import policy_report
from bofl.lab.experiment.slack import round_figures, slack_plot, summarise
from bofl.lab.fleet import FleetCase, FleetJob, FleetRound, RoundCost
from bofl.lab.sources import Source, origin
from bofl.lab.trial import Score, Trial
from bofl.pacing import Cost, Space
from bofl.tables import read_table, write_table
from bofl.version import version
from report_rigs import check_on_a_phone, decoded, pdf_text, tables
from rigs import formula_table

ON_TIME = Score(60.0, 59.0, 84.0, 100.0, 80.0, late=False, avoidable=False, phase="exploitation")
SLOW = ON_TIME._replace(seconds=62.5, joules=100.0, late=True, avoidable=True)
HOPELESS = SLOW._replace(seconds=61.0, avoidable=False)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_report_with_late_rounds_in_a_browser(browser, tmp_path):
    write_table(path := tmp_path / "<b>.json", costs := formula_table(every=4))
    source, late = Source.of_file(path, costs), [ON_TIME, SLOW, ON_TIME, *[SLOW] * 3, *[ON_TIME] * 5, HOPELESS]
    trials = {Case(1.2, "adaptive", 0): Trial(late, costs), Case(1.2, "best-single", 0): Trial([ON_TIME] * 12, {})}
    policy_report(origin([source]), "A method.", source, trials).write(tmp_path, "bofl experiment <i>")

    browser.open(tmp_path / "report.html")
    assert browser.text("h1 + p b") == "5 of 24 rounds were late, 4 of them avoidably."
    (ours, other), late_jobs = tables(browser)
    assert ours == {  # 1088 J against 1200 and 960; in the first ten rounds, 904 against 800
        **{"Deadline": "1.2x", "Policy": "adaptive", "Saving vs top clocks": "9.3%"},
        **{"Regret": "+13.33%", "Early regret": "+13.00%", "Late": "5/12", "Avoidable": "4"},
    }
    assert (browser.texts(".marked .text"), other["Late"]) == (["adaptive"], "0/12")
    assert [list(row.values()) for row in late_jobs] == [
        ["adaptive at 1.2x, seed 0", "Rounds 2, 4 to 6", "Round 12", "2.500 s"]
    ]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    browser.shows("Command: bofl experiment <i>", f"Version: {version()}", "<b>.json, with", digest)

    plots = tmp_path / "report-plots"
    links = dict(browser.js("return [...document.links].map((one) => [one.download, one.href])"))
    assert {name: decoded(to) for name, to in links.items()} == {one.name: one.read_bytes() for one in plots.iterdir()}
    assert len(links) == 2 * len(browser.texts("figure")) == 10
    texts = {one.stem: pdf_text(one) for one in plots.glob("*.pdf")}
    assert "late, avoidable" in texts["energy-adaptive"]
    marks = [(row["Round"], row["value"]) for row in rows_of(plots / "late-by-round.csv") if "late," in row["series"]]
    assert marks == [(number, "2.5") for number in "2456"]
    bars = [(row["Policy"], round(float(row["value"]), 1)) for row in rows_of(plots / "saving.csv")]
    assert bars == [("adaptive", 9.3), ("best-single", 16.0)]
    check_on_a_phone(browser, tmp_path / "report.html")


@pytest.mark.parametrize(("ratios", "seeds"), [([2], 1), ([2], 2), ([1.5, 2], 1), ([1.5, 2], 2)])
def test_any_number_of_deadlines_and_seeds_and_a_single_round_give_plots_with_something_on_them(ratios, seeds):
    cases = [Case(ratio, "paper", seed) for ratio in ratios for seed in range(seeds)]
    trials = {case: Trial([ON_TIME._replace(joules=84.0 - 4 * case.seed)], {}) for case in cases}
    report = policy_report("", "", None, trials)
    saving, energy = (plot for section in report.sections for plot in section.plots.values())
    (series,) = saving.panels[0].series
    assert (series.kind, series.y[0]) == ("line" if len(ratios) > 1 else "bar", 14 + 2 * seeds)
    assert (series.low and series.low[0], series.high and series.high[0]) == ((16, 20) if seeds > 1 else (None, None))
    assert ("Range over seeds" in report.sheets[0].headings) == (seeds > 1)
    assert "Early regret" not in report.sheets[0].headings  # it would only repeat the regret
    assert all(line.get_marker() not in ("", "None") for line in drawing.figure(energy).axes[0].lines)


def test_the_whole_jobs_saving_counts_the_nodes_that_are_not_chosen():
    table = dict.fromkeys(Space.of({"gpu": [1]}).settings, Cost(1.0, 10.0))  # it idles at 8.5 W
    top, paced = RoundCost(100.0, 900.0, 1150.0), RoundCost(120.0, 700.0, 780.0)
    runs = {FleetCase(0.1, True, 0): [FleetRound(paced, top, top)]}
    (summary,) = summarise(round_figures(FleetJob([table], nodes=3, chosen=2, rounds=1), runs))
    assert summary.job_saving_top_percent == pytest.approx(10)  # 780 + 8.5 * 120 against 1150 + 8.5 * 100
    assert (summary.time_percent, summary.rounds_over_slack) == (pytest.approx(20), 1)
    bars = [(one.kind, *one.x, *one.y) for panel in slack_plot([summary], 1).panels for one in panel.series]
    assert bars == [("bar", "BoFL", pytest.approx(10)), ("bar", "oracle", 0), ("bar", "BoFL", pytest.approx(20))]


@pytest.mark.parametrize(
    ("name", "notes", "every", "words"),
    [
        ("t.csv", {"board": "Widget, One (emulated)"}, 1, "Widget, One (emulated)"),
        ("t.json", {}, 1, "probably a Jetson TX2, going by the table's top clocks"),
        ("t.json", {}, -1, "not named in the table"),
    ],
)
def test_a_tables_board_is_named_or_guessed_or_unknown(tmp_path, name, notes, every, words):
    write_table(tmp_path / name, dict([sorted(formula_table("tx2", every=4).items())[::every][-1]]), **notes)
    assert Source.of_file(tmp_path / name, read_table(tmp_path / name)).board_in_words() == words


@pytest.mark.parametrize(
    ("typed", "stated"),
    [
        (f"/home/ann/python {__file__} --lr 1e-3 -n 8 epochs=5", "python test_reports.py --lr 1e-3 -n 8 epochs=5"),
        ("python -m app.train --hub hf_abc --password 1234", "python -m app.train --hub ... --password ..."),
        ("env API_KEY=77 run --db=pg://ann:pw@host -pSecret c2VjcmV0==", "env API_KEY=... ... --db=... ... ..."),
    ],
)
def test_a_training_command_is_stated_without_what_might_be_a_token(typed, stated):
    assert " ".join(without_secrets(typed.split())) == stated
