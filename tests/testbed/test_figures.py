"""What the collector makes of a made-up job whose figures are known, from boards whose clocks are far off."""

import csv
import json
import re
import time
from datetime import datetime
from pathlib import Path

import pytest

from benchmarks.collector import rig
from bofl.figures import reached_at
from bofl.telemetry import sender
from bofl.testbed import store
from bofl.testbed.collector.intake import Intake, Push
from bofl.testbed.collector.records import Header
from bofl.testbed.targets import Target, to_target
from bofl.testbed.timeline import JOULES
from rigs import command

# Board a trains for 18 s at 12 W, and b at 24 W. Each evaluates for 3 s at 8 W, and waits for 9 s at 4 W.
TRAIN, EVALUATE, WAIT, IDLE = 18 * (12 + 24), 2 * 3 * 8, 2 * 9 * 4, 2 * 30 * 4


def near(value):
    return pytest.approx(value, rel=0.01)


def read(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


def test_a_rounds_whole_energy_and_the_time_and_energy_to_accuracy(start_collector, report_job, database):
    collector = start_collector("--database", database)
    began_at = report_job(collector)
    job = collector.view("job", id="job")
    reached = to_target(job, Target.parse("0.9"))
    for row in job["by_round"]:
        assert [row[f"{part}_joules"] for part in ("train", "evaluate", "wait")] == near([TRAIN, EVALUATE, WAIT])
    assert (job["rounds"], job["boards_with_gaps"], job["joules"]) == (7, 0, near(7 * (TRAIN + EVALUATE + WAIT)))
    assert (reached["round"], reached["seconds"]) == (6, near(180))
    assert reached["joules_above_idle"] == near(6 * (TRAIN + EVALUATE + WAIT - IDLE))
    assert [(row["device"], row["edp_joule_seconds"], row["batch_edp_joule_seconds"]) for row in job["by_device"]] == [
        ("orin-nano", near(216 * 18), near(2.16 * 0.18)),
        ("tx2", near(432 * 18), near(4.32 * 0.18)),
    ]
    assert to_target(job, Target.parse("0.95"))["seconds"] is None
    assert collector.view("jobs")["jobs"][0]["joules"] == job["joules"]
    for name in "ab":
        first = collector.view("board", name=name, seconds=1000)["trainings"][-1]
        assert first["began_at"] == pytest.approx(began_at + 3, abs=0.25)
    assert b'bofl_job_rounds_total{job_id="job"} 7' in collector.get("/metrics")


def test_energy_is_unknown_while_a_board_was_away_and_never_zero(collector, report):
    began_at = time.time() - 400
    report(collector, "server", rig.server_records("job", "job", began_at, [0.9] * 3, 1), None)
    records = rig.board_records("job", began_at, 3)
    report(collector, "a", [one for one in records if not 27.1 < one["at"] - began_at < 59.5])
    job, bridged = collector.view("job", id="job"), 264 * 30 / 27
    assert [(row["joules"], row["total_joules"]) for row in job["by_round"]] == [
        (near(bridged), near(bridged)),
        (None, near(bridged)),
        (near(276), near(bridged + 276)),
    ]
    assert (job["boards_with_gaps"], [row["total_lower_bound"] for row in job["by_round"]]) == (1, [False, True, True])
    assert [point.get("watts") for point in collector.view("board", name="a")["series"]].count(None) == 1


def test_a_long_history_is_thinned_with_its_energy_kept(collector, report):
    report(collector, "a", rig.board_records("job", time.time() - 4000, 100))
    series = collector.view("board", name="a", seconds=86400)["series"]
    assert (len(series), sum(point["watts"] for point in series) / len(series)) == (near(600), near(276 / 30))


def test_an_accuracy_counts_once_it_has_held_for_three_evaluations():
    assert reached_at([0.9, 0.9, 0.8, 0.9, None, 0.95, None, 0.9], 0.9) == 7
    assert reached_at([0.9, 0.9], 0.9) is None


def test_exports(start_collector, report_job, database, tmp_path):
    began_at = report_job(start_collector("--database", database), boards=("=cmd()", "b"))

    def export(*options):
        result = command("bofl", "export", *options, "--database", database, "--out", tmp_path)
        return result.stdout + result.stderr

    assert (" ended " in export(), "no job 'nope'" in export("nope")) == (True, True)
    assert "It took 180 s" in export("job", "--target", 0.9)
    tidy = {path.stem: read(path) for path in (tmp_path / "bofl-job").iterdir()}
    assert {row["board"] for row in tidy["samples"]} == {"'=cmd()", "b"}
    assert (len(tidy["rails"]), len(tidy["trainings"]), len(tidy["stages"])) == (3 * len(tidy["samples"]), 14, 28)
    assert sum(float(row["joules"]) for row in tidy["board_rounds"]) == near(7 * (TRAIN + EVALUATE + WAIT))
    assert datetime.fromisoformat(tidy["rounds"][1]["began_at"]).timestamp() == pytest.approx(began_at + 30, abs=0.25)

    folder = Path(json.loads(export("job", "--format", "colext", "--json"))["folder"])
    files = {path.name: read(path) for path in folder.iterdir()}
    assert folder == tmp_path / "colext_metrics/job/raw"
    derived = ("hw_metrics_cleaned.csv", "client_rounds_summary.csv")
    assert {name: ", ".join(rows[0]) for name, rows in files.items() if name not in derived} == {
        "hw_metrics.csv": "client_id, time, cpu_util, mem_util, gpu_util, power_consumption, n_bytes_sent, "
        "n_bytes_rcvd, net_usage_out, net_usage_in",
        "round_metrics.csv": "round_number, start_time, end_time, Round time (s), dist_accuracy, srv_accuracy, stage",
        "client_round_metrics.csv": "client_id, round_number, stage, start_time, end_time, num_examples, "
        "loss, accuracy",
        "server_round_metrics.csv": "round_number, stage, Eval time (s), Configure time (s), Aggregate time (s), "
        "eval_time_start, eval_time_end, configure_time_start, configure_time_end, aggregate_time_start, "
        "aggregate_time_end",
        "client_info.csv": "client_id, device_name, dev_type",
        "bofl_meters.csv": "client_id, covers, share, emulated",
    }
    third = files["hw_metrics.csv"][2]
    assert [float(third[name]) for name in ("power_consumption", "n_bytes_sent", "net_usage_in")] == near(
        [4000, 600, 2000]
    )
    assert [row["client_id"] for row in files["client_info.csv"]] == ["0", "1"]


def test_the_servers_savings_and_the_stages_are_the_same_wherever_they_are_shown(
    start_collector, report_job, report, database, tmp_path
):
    began_at = report_job(collector := start_collector("--database", database))
    late = {"job": "job", "round": 7, "stage": "train", "node": "1", "outcome": "late", "download_bytes": 5_000_000}
    report(collector, "server", [{"kind": "message", "at": began_at + 211, **late, "upload_bytes": 7}], None)
    said = command("bofl", "export", "job", "--database", database, "--out", tmp_path, check=True).stdout
    tidy = {path.stem: read(path) for path in (tmp_path / "bofl-job").iterdir()}
    expected = {name: one for name, one in rig.totals(7, 2).items() if "saving" in name or name.startswith("job_")}
    expected.update(download_bytes=28 * rig.MODEL_BYTES, upload_bytes=13 * rig.MODEL_BYTES + 14 * 300 + 7)
    for shown in (collector.view("job", id="job"), collector.view("jobs")["jobs"][0], tidy["job"][0]):
        assert {name: float(shown[name]) for name in expected} == expected
        assert float(shown["validation_joules"]) == near(7 * 3 * (12 + 24))
    for name in ("rounds", "boards", "board_rounds"):
        assert sum(float(row[stage]) for row in tidy[name] for stage in JOULES) == near(7 * (TRAIN + EVALUATE + WAIT))
    for name in ("rounds", "boards", "devices", "trainings"):
        sums = [sum(float(row[f"{baseline}_joules"]) for row in tidy[name]) for baseline in ("governors", "top")]
        assert sums == [14 * 243, 14 * 270]
    assert [list(row.values()) for row in tidy["messages"] if row["outcome"] == "late"] == [
        ["7", "train", "1", "b", "late", "", "5000000", "7", "", "", "", "False"]
    ]
    assert [row["stage"] for row in tidy["timeline"][:5]] == ["idle", "transfer", "start-up", "loading", "training"]
    assert re.search(r"job +8.0% +15.0% +11.1% +20.0%\n", said)
    metrics = collector.get("/metrics").decode()
    assert 'bofl_job_whole_saving_ratio{baseline="governors",job_id="job"} 0.08\n' in metrics
    assert float(re.search(r'_stage_energy_joules{job_id="job",stage="evaluation"} (.*)', metrics)[1]) == near(336)


def test_a_second_export_keeps_a_file_that_was_edited_and_makes_no_needless_copy(collector, report_job, tmp_path):
    report_job(collector)
    folder = tmp_path / "out/bofl-job"
    for _ in range(2):
        command("bofl", "export", "job", "--out", folder.parent, check=True)
    assert not (folder / "earlier").exists()
    (folder / "rounds.csv").write_text("with my own sums")
    command("bofl", "export", "job", "--out", folder.parent, check=True)
    assert ((folder / "earlier/1/rounds.csv").read_text(), len(read(folder / "rounds.csv"))) == ("with my own sums", 7)
    assert list(folder.parent.iterdir()) == [folder]


def test_every_round_past_its_deadline_counts_as_late_wherever_that_is_shown(collector, report, tmp_path):
    began_at = time.time() - 400
    records = list(rig.board_records("job", began_at, 4))
    paced, unpaced, empty, _ = (one for one in records if one["kind"] == "training")
    paced.update(late=True)
    unpaced.update(late=True, paced=False, deadline=-1.0, joules=None, top_joules=None)
    empty.update(late=True, batches=0)
    report(collector, "server", rig.server_records("job", "job", began_at, [0.9] * 4, 1), None)
    report(collector, "a", records)
    command("bofl", "export", "job", "--out", tmp_path, check=True)
    rounds, boards, devices = (read(tmp_path / f"bofl-job/{name}.csv") for name in ("rounds", "boards", "devices"))
    assert [row["late_trainings"] for row in rounds + boards + devices] == ["1", "1", "1", "0", "3", "3"]
    assert float(devices[0]["batch_edp_joule_seconds"]) == near(2.16 * 0.18)
    assert collector.view("board", name="a")["late_rounds"] == 3
    assert b'bofl_board_late_rounds_total{board="a",device="orin-nano"} 3' in collector.get("/metrics")


def test_boards_with_any_knobs_are_named_in_the_pages_the_metrics_and_the_export(
    start_collector, report, database, tmp_path
):
    collector, began_at = start_collector("--database", database), time.time() - 100
    five = {"cpu_big_hz": 2, "cpu_little_hz": 3, "gpu_hz": None, "power_watts": 250, "cpu_percent": 0}
    boards = {"five": five, "none": {}, "one": {"gpu_hz": 7}}
    report(collector, "server", rig.server_records("job", "job", began_at, [0.9], 3), None)
    for name, knobs in boards.items():
        records = [*rig.board_records("job", began_at, 1), rig.sample(time.time())]
        report(collector, name, [{**one, "knobs": knobs} for one in records])
        assert collector.view("board", name=name)["series"][0]["knobs"] == knobs
    assert {board["board"]: board["knobs"] for board in collector.view("fleet")["boards"]} == boards
    metrics = re.findall(
        r'bofl_board_(\w+_(?:clock|level)_\w+){board="(\w+)".* (.*)', collector.get("/metrics").decode()
    )
    assert sorted(metrics) == [
        ("cpu_big_clock_hertz", "five", "2.0"),
        ("cpu_level_percent", "five", "0.0"),
        ("cpu_little_clock_hertz", "five", "3.0"),
        ("gpu_clock_hertz", "one", "7.0"),
        ("power_level_watts", "five", "250.0"),
    ]
    command("bofl", "export", "job", "--database", database, "--out", tmp_path, check=True)
    columns = ("board", "cpu_big_hz", "gpu_hz", "power_watts", "knob_cpu_percent", "cpu_percent")
    rows = (row for row in read(tmp_path / "bofl-job/samples.csv") if row["watts"] == "4.0")
    assert {tuple(row[name] for name in columns) for row in rows} == {
        ("five", "2", "", "250", "0", "3.0"),
        ("none", "", "", "", "", "3.0"),
        ("one", "", "7", "", "", "3.0"),
    }


def test_a_trainings_stages_are_stored_and_exported(start_collector, report, database, tmp_path):
    collector, began_at = start_collector("--database", database), time.time() - 400
    stages = {"training": {"seconds": 15.0, "joules": 180.0}, "wrap-up": {"seconds": 3.0, "joules": None}}
    report(collector, "server", rig.server_records("job", "job", began_at, [0.9], 1), None)
    report(collector, "a", [{**one, "stages": stages} for one in rig.board_records("job", began_at, 1)])
    command("bofl", "export", "job", "--database", database, "--out", tmp_path, check=True)
    (training,) = read(tmp_path / "bofl-job/trainings.csv")
    assert [list(row.values()) for row in read(tmp_path / "bofl-job/training_stages.csv")] == [
        ["a", "1", training["ended_at"], "training", "15.0", "180.0"],
        ["a", "1", training["ended_at"], "wrap-up", "3.0", ""],
    ]


def test_an_error_shows_no_password(postgres):
    result = command("bofl", "export", "--database", postgres() + "x")
    assert (result.returncode, "does not exist" in result.stderr, "secret" in result.stderr) == (1, True, False)


def test_a_jobs_energy_is_a_lower_bound_while_a_node_has_not_reported(collector, report):
    began_at = time.time() - 400
    report(collector, "server", rig.server_records("job", "job", began_at, [0.9], 2), None)
    report(collector, "a", rig.board_records("job", began_at, 1))
    assert ">= 276 J" in command("bofl", "export").stdout


@pytest.mark.parametrize("url", ["me:se?c=ret@db/x", "me:sec@ret@db/x", "db/x?password=secret", "db?password=se@ret"])
def test_no_part_of_a_password_is_shown_whatever_it_holds(url):
    assert not re.search("se|ret", store.without_password(f"postgresql://{url}"))


def test_backlogs_that_share_a_transaction_keep_each_jobs_span(database):
    def push(job, first, last):
        records = list(rig.server_records(job, job, 1000.0, [0.9] * 3, 1))
        return Push(Header(sender.VERSION, "server", stream=job, first=first), rig.lines(records[first:last]))

    intake = Intake(store.open_database(database, create=True))
    intake.store([push("a", 0, 5)])
    intake.store([push("a", 5, None), push("b", 0, None)])
    with store.reading(database) as connection:
        spans = store.rows(connection, "SELECT seen_at - began_at AS seconds, outcome FROM jobs")
    assert spans == [{"seconds": 90.0, "outcome": "ended"}] * 2
