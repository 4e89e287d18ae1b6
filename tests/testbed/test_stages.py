"""Every joule of a job is in one stage, by the time at which it was spent."""

import random

import pytest

from benchmarks.collector import stages
from benchmarks.collector.stages import Reporter
from bofl.testbed.collector import settling
from bofl.testbed.collector.intake import Intake
from bofl.testbed.timeline import JOULES, SECONDS, STAGES, Span, column, timeline
from testbed.made_up import WATTS, during, handler, samples, training


@pytest.fixture
def reporter(database):
    """With three rounds of 10 s."""
    reporter = Reporter(database)
    reporter.push("server", list(stages.server_records([10.0] * 3)))
    return reporter


def seconds_at_full_power(row):
    return {stage: round(row[name] / WATTS, 3) for stage, name in zip(STAGES, JOULES, strict=True) if row[name]}


def assert_adds_up(job):
    for row in (job, *job["by_round"], *job["by_board"]):
        assert sum(row[name] for name in JOULES) == pytest.approx(row["joules"])
    for name in JOULES:
        parts = [sum(row[name] for row in job[by]) for by in ("by_round", "by_board")]
        assert parts == pytest.approx([job[name]] * 2, abs=1e-5)


@pytest.mark.parametrize("meter", [stages.JETSON, stages.COUNTER], ids=["a sensor that lags", "a counter"])
def test_a_simulated_boards_stages_are_measured_through_a_noisy_meter(meter, database):
    draw = random.Random(1)
    rounds = [stages.drawn_round(draw) for _ in range(10)]
    job = stages.measured_job(rounds, meter, database)
    truth = stages.true_joules([one for round_ in rounds for one in round_])
    assert [job[name] for name in JOULES] == pytest.approx(list(truth.values()), rel=0.03)
    assert job["joules"] == pytest.approx(sum(truth.values()), rel=0.002)
    assert sum(job[name] for name in SECONDS) == pytest.approx(job["seconds"])
    assert_adds_up(job)


def test_an_overrun_is_charged_to_the_rounds_in_which_it_ran_though_they_were_settled_without_it(reporter):
    reporter.push("a", [during("start-up", 1, 2), *samples(0, 24)])
    assert seconds_at_full_power(reporter.job()) == {"start-up": 1, "idle": 19}
    reporter.push("a", [during("training", 2, 25), training(2, 25), handler("train", 2, 25), *samples(24, 31)])
    job = reporter.job()
    assert list(map(seconds_at_full_power, job["by_round"])) == [
        {"start-up": 1, "training": 8, "idle": 1},
        {"training": 10},
        {"training": 5, "idle": 5},
    ]
    assert (job["joules"], job["boards_with_gaps"]) == (pytest.approx(300), 0)
    assert (job["by_round"][0]["train_joules"], job["by_round"][0]["wait_joules"]) == (230, None)
    assert_adds_up(job)


def test_the_order_in_which_the_records_come_changes_nothing(database):
    reporter, work = Reporter(database), [during("training", 2, 15), during("evaluation", 18, 22)]
    reporter.push("early", [*work, *samples(0, 31)])
    for record in stages.server_records([10.0] * 3):
        reporter.push("server", [record])
    for record in [during("loading", 2, 2), *samples(0, 31), *reversed(work)]:
        reporter.push("late", [record])
    job = reporter.job()
    assert list(map(seconds_at_full_power, job["by_board"])) == [{"training": 13, "evaluation": 4, "idle": 13}] * 2
    assert_adds_up(job)


def test_handlers_that_overlap_share_no_joule_and_anothers_work_is_not_idle(reporter):
    work = [during("training", 1, 8), during("start-up", 5, 9), during("evaluation", 7, 12)]
    work += [during("transfer", 0, 3, None), during("search", 11, 14, None), during("training", 20, 26, "another")]
    reporter.push("a", [*work, during("training", 25, 28, None), *samples(0, 31)])
    expected = {"training": 7, "evaluation": 4, "transfer": 1, "search": 2, "idle": 8, "other": 8}
    assert seconds_at_full_power(reporter.job()) == expected


def test_a_board_whose_client_died_before_any_report_is_in_the_job(reporter):
    reporter.push("a", [during("start-up", 1, 4), *samples(0, 31)])
    assert seconds_at_full_power(reporter.job()) == {"start-up": 3, "idle": 27}


def test_a_handler_that_outlived_its_agent_is_not_idle(reporter):
    restarted = [handler("train", 2, 9, returned=False), during("loading", 2, 3)]
    reporter.push("a", [*restarted, *samples(0, 31)])
    assert seconds_at_full_power(reporter.job()) == {"loading": 1, "idle": 23, "other": 6}


def test_a_long_gap_in_the_samples_is_unknown_and_a_short_one_is_never_idle(database):
    reporter = Reporter(database)
    reporter.push("server", list(stages.server_records([10.0, 50.0, 60.0])))
    work = [during("training", 2, 18), during("evaluation", 100, 110)]
    reporter.push("a", [*work, *samples(0, 12), *samples(55, 80), *samples(82, 121)])
    job = reporter.job()
    first, second, third = job["by_round"]
    assert {second[name] for name in ("joules", *JOULES)} == {None}
    assert seconds_at_full_power(first) == {"training": 8, "idle": 2}
    assert seconds_at_full_power(third) == {"evaluation": 10, "idle": 10, "other": 40}
    assert (job["lower_bound"], sum(job[name] for name in JOULES)) == (True, pytest.approx(job["joules"]))


def test_an_agent_without_spans_shows_its_training_and_evaluation_and_no_more(reporter):
    reporter.push("old", [training(3, 12), handler("train", 2, 13), handler("evaluate", 15, 17), *samples(0, 31)])
    reporter.push("new", [during("training", 3, 12), *samples(0, 31)])
    job = reporter.job()
    new, old = job["by_board"]
    assert (seconds_at_full_power(old), old["idle_joules"]) == ({"training": 9, "evaluation": 2, "other": 19}, None)
    assert (new["idle_joules"], new["loading_joules"]) == (pytest.approx(210), 0)
    assert sum(job[name] for name in JOULES) == pytest.approx(600)


def test_an_evaluations_round_is_no_training(reporter):
    reporter.push("a", [training(1, 4), training(5, 6, stage="evaluate", batches=0, late=True), *samples(0, 31)])
    (board,) = reporter.job()["by_board"]
    assert (board["trainings"], board["late_trainings"], board["train_joules"]) == (1, 0, 30)


def test_spans_that_a_clocks_offset_has_parted_are_joined():
    spans = [Span(0, 4, "loading"), Span(4.02, 9, "training"), Span(0, 9.03, "other")]
    assert timeline(spans, 1, 12) == [Span(1, 4.02, "loading"), Span(4.02, 9.03, "training"), Span(9.03, 12, "idle")]


def test_a_stage_shorter_than_a_sample_is_not_charged_the_power_of_the_one_before(tmp_path):
    round_ = [("idle", 3.0, 4.0), ("evaluation", 3.05, 20.0), ("start-up", 0.1, 4.0), ("idle", 2.85, 4.0)]
    job = stages.measured_job([[stages.Stretch(*one) for one in round_]] * 5, stages.JETSON, f"{tmp_path}/db")
    assert job["start_up_joules"] == pytest.approx(5 * 0.1 * 4.0, rel=0.2)


def test_a_baseline_that_only_some_trainings_have_gives_a_saving_but_no_sum(reporter):
    reporter.push("a", [training(1, 4, top_joules=30), training(5, 8, top_joules=50, governors_joules=40)])
    (board,) = reporter.job()["by_board"]
    assert (board["top_joules"], board["governors_joules"], board["training_saving_governors_percent"]) == (
        80,
        None,
        25,
    )


def test_a_handler_that_is_reported_before_its_samples_gets_its_energy_when_they_come(reporter):
    """The agent holds samples back after a jump in power, as at the start of an evaluation."""
    reporter.push("a", [training(1, 4), *samples(0, 5), handler("evaluate", 5, 7)])
    assert reporter.job()["by_round"][0]["evaluate_joules"] is None
    reporter.push("a", [{**one, "watts": 2 * WATTS} for one in samples(5, 7)] + samples(7, 11))
    first = reporter.job()["by_round"][0]
    assert [first[f"{part}_joules"] for part in ("train", "evaluate", "wait")] == pytest.approx([30, 40, 50])


@pytest.mark.parametrize("hole", ["a clock's correction", "a lag's correction"])
def test_a_handler_shorter_than_a_hole_in_the_samples_has_the_power_around_it(hole, reporter):
    before, after = ([{**one, "joules": 5.0} for one in part] for part in (samples(0, 5), samples(5, 11)))
    if hole == "a clock's correction":
        after = [{**one, "at": one["at"] + 0.3} for one in after]
    else:
        after[0]["joules"], after[1]["joules"] = 0.0, 10.0
    reporter.push("a", [training(1, 4), handler("evaluate", 5.05, 5.25), *before, *after])
    assert reporter.job()["by_round"][0]["evaluate_joules"] == pytest.approx(0.2 * WATTS, rel=0.15)


def test_a_handler_during_which_the_agent_was_away_has_no_energy(reporter):
    reporter.push("a", [training(1, 4), *samples(0, 5), handler("evaluate", 4, 9), *samples(8, 11)])
    assert reporter.job()["by_round"][0]["evaluate_joules"] is None


def test_a_plug_that_reads_once_a_second_gives_the_energy_of_the_job_and_of_its_longer_stages(tmp_path):
    draw = random.Random(1)
    rounds = [stages.drawn_round(draw) for _ in range(10)]
    job = stages.measured_job(rounds, stages.PLUG, f"{tmp_path}/db")
    truth = stages.true_joules([one for round_ in rounds for one in round_])
    longer = ("start-up", "training", "validation")
    assert [job[column(stage, "joules")] for stage in longer] == pytest.approx([truth[one] for one in longer], rel=0.02)
    assert (job["joules"], job["boards_with_gaps"]) == (pytest.approx(sum(truth.values()), rel=0.002), 0)
    assert job["wrap_up_joules"] == pytest.approx(truth["wrap-up"], rel=0.25), "it is as short as one reading"


def test_two_clients_that_evaluate_at_once_on_one_machine_count_their_time_once(reporter):
    calls = [handler("evaluate", 6, 7, node="3"), handler("evaluate", 5, 8), handler("evaluate", 5.5, 9, node="2")]
    reporter.push("a", [training(1, 4), *calls, handler("evaluate", 5.5, 9, node="4"), *samples(0, 11)])
    first = reporter.job()["by_round"][0]
    assert [first[f"{part}_joules"] for part in ("train", "evaluate", "wait")] == pytest.approx([30, 40, 30])


@pytest.mark.parametrize("round_seconds", [5, 30], ids=["a round lies inside it", "it lies inside a round"])
def test_a_short_gap_is_bridged_and_named_and_cuts_no_curve(round_seconds, tmp_path):
    reporter, seconds = Reporter(f"{tmp_path}/db"), 10 * round_seconds
    reporter.push("server", list(stages.server_records([round_seconds] * 10)))
    reporter.push("a", [training(1, 2, idle_watts=4.0), *samples(0, 34), *samples(42, seconds + 1)])
    job = reporter.job()
    last = job["by_round"][-1]
    assert [last["total_joules"], last["total_joules_above_idle"]] == pytest.approx([10 * seconds, 6 * seconds])
    assert (job["lower_bound"], last["total_lower_bound"], job["bridged_seconds"]) == (False, False, 8)
    assert job["energy_note"] == "A gap of 8 s in all in the samples of a is bridged with the mean power around it."
    assert sum(row["bridged_seconds"] for row in job["by_round"] if "bridged" in (row["energy_note"] or "")) == 8
    assert sum(row[name] or 0 for row in job["by_round"] for name in JOULES) == pytest.approx(10 * seconds)


def test_the_rounds_add_up_to_the_job_with_no_training_a_long_gap_and_a_board_that_is_gone(database):
    reporter, work = Reporter(database), training(1, 2, idle_watts=4.0)
    reporter.push("server", list(stages.server_records([50.0] * 3)))
    reporter.push("whole", [work, *samples(0, 151)])
    reporter.push("away", [work, *samples(0, 55), *samples(95, 151)])
    reporter.push("gone", [work, *samples(0, 110)])
    job = reporter.job()
    assert [(row["joules"], row["known_joules"]) for row in job["by_round"]] == [
        (1500, 1500),
        (None, 1000),
        (None, 1000),
    ]
    assert [sum(row[name] or 0 for name in JOULES) for row in job["by_round"]] == pytest.approx([1500, 1000, 1000])
    last = job["by_round"][-1]
    assert (job["joules"], last["total_joules"], last["total_joules_above_idle"]) == (3500, 3500, 2100)
    assert [row["total_lower_bound"] for row in job["by_round"]] == [False, True, True]
    assert ("of away is unknown" in job["by_round"][1]["energy_note"], "from gone" in last["energy_note"]) == (
        True,
        True,
    )
    assert ("away" in job["energy_note"], "gone" in job["energy_note"]) == (True, True)


def test_a_large_jobs_round_is_settled_a_few_boards_at_a_time_and_a_new_collector_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(settling, "BOARDS_AT_ONCE", 2)
    reporter = Reporter(f"{tmp_path}/db")
    for name in "abcde":
        reporter.push(name, [training(1, 2), *samples(0, 11)])
    reporter.push("server", list(stages.server_records([10.0])))
    intake, joules = Intake(reporter.engine), [reporter.job()["joules"]]
    while intake.behind:
        intake.store([])
        joules.append(reporter.job()["joules"])
    assert joules == [200, 400, 500]


def test_a_board_whose_meter_failed_for_the_whole_job_is_named(tmp_path):
    reporter = Reporter(f"{tmp_path}/db")
    reporter.push("server", list(stages.server_records([10.0])))
    reporter.push("a", [training(1, 2), *samples(0, 11)])
    reporter.push("broken", [training(1, 2, joules=None), *({**one, "watts": None} for one in samples(0, 11))])
    job = reporter.job()
    assert job["coverage"] == "Energy covers the board, and leaves out broken, whose energy is unknown."
    assert (job["lower_bound"], job["by_round"][0]["joules"], job["by_board"][1]["no_meter"]) == (True, 100, False)
