"""CoLExT's files, from a made-up job whose figures are known."""

import csv
import time

import pytest

from benchmarks.collector import rig
from benchmarks.collector.stages import BEGAN_AT, JOB, Reporter
from bofl.testbed import store, thinning, views
from bofl.testbed.export.colext import write_colext


def near(value):
    return pytest.approx(value, rel=0.02)


def exported(database, folder, calls=lambda call: [call], before_round_1=(), thinned=False):
    """The files of two rounds on one board, whose handlers' records `calls` replaces."""
    reporter, board = Reporter(database), []
    server = list(rig.server_records(JOB, JOB, BEGAN_AT, [0.5, 0.9], 1))
    reporter.push("server", [server[0], *before_round_1, *server[1:]])
    for record in rig.board_records(JOB, BEGAN_AT, 2):
        board += calls(record) if record["kind"] == "stage" else [record]
    reporter.push("board", board)
    if thinned:
        thinning.thin(reporter.engine, time.time() + thinning.DAY_SECONDS, 0)
    with store.reading(database) as connection:
        paths = write_colext(connection, views.job(connection, JOB), folder).iterdir()
    return {path.stem: list(csv.DictReader(path.read_text().splitlines())) for path in paths}


def picked(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_the_servers_evaluation_is_on_the_eval_rows_from_round_0(tmp_path):
    initial = {"kind": "step", "at": BEGAN_AT, "seconds": 2, "job": JOB, "round": 0, "name": "server_evaluate"}
    files = exported(f"{tmp_path}/db", tmp_path, before_round_1=[{**initial, "accuracy": 0.1}])
    assert picked(files["round_metrics"], "round_number", "stage", "srv_accuracy", "Round time (s)") == [
        ("0", "EVAL", "0.1", "2.0"),
        ("1", "FIT", "", "23.0"),
        ("1", "EVAL", "0.5", "7.0"),
        ("2", "FIT", "", "23.0"),
        ("2", "EVAL", "0.9", "7.0"),
    ]
    steps = picked(files["server_round_metrics"], "Eval time (s)", "Configure time (s)", "Aggregate time (s)")
    assert steps[:3] == [("2.0", "", ""), ("", "0.5", "1.0"), ("1.5", "0.5", "0.5")]


def test_the_derived_files_have_colexts_columns_and_units(database, tmp_path):
    files = exported(database, tmp_path)
    assert picked(files["round_metrics"][:1], "round_number", "Round time (s)") == [("0", "0.0")]
    fit = files["client_rounds_summary"][0]
    expected = {"Round time (s)": 23, "Training time (s)": 18, "Energy training (J)": 216, "Energy in round (J)": 236}
    expected |= {"EDP (J*s)": 216 * 18, "Training time ps (ms)": 22.5, "Energy ps (mJ)": 270, "EDP ps (mJ*ms)": 6075}
    expected |= {"Avg CPU Util (%)": 123, "Max GPU Util (%)": 99, "Max Mem Util (MiB)": 10**9 / 2**20}
    expected |= {"Avg Upload (MiB/s)": 1000 / 2**20, "Data rcvd in round (MiB)": 23 * 2000 / 2**20}
    assert {name: float(fit[name]) for name in expected} == pytest.approx(expected, rel=0.03)
    assert (fit["device_name"], fit["dev_type"]) == ("board", "JetsonOrinNano")
    samples = files["hw_metrics_cleaned"]
    assert (samples[0]["Energy (KJ)"], float(samples[-1]["Energy (KJ)"])) == ("0.0", near(2 * 0.276))
    moments = [samples[round(seconds / rig.SAMPLE_SECONDS)] for seconds in (1, 10, 25, 40)]
    assert picked(moments, "round_number", "stage", "state", "Power (W)") == [
        ("1", "FIT", "idle", "4.0"),
        ("1", "FIT", "run", "12.0"),
        ("1", "EVAL", "run", "8.0"),
        ("2", "FIT", "run", "12.0"),
    ]


@pytest.mark.parametrize("samples_at_once", [7, 1000])
def test_thinning_takes_only_the_loads_from_the_summary(tmp_path, monkeypatch, samples_at_once):
    monkeypatch.setattr(thinning, "SAMPLES_AT_ONCE", samples_at_once)
    whole, thinned = (exported(f"{tmp_path}/{one}", tmp_path, thinned=one) for one in (False, True))
    assert len(thinned["hw_metrics"]) < len(whole["hw_metrics"]) / 3
    for before, after in zip(whole["client_rounds_summary"], thinned["client_rounds_summary"], strict=True):
        assert float(after["Energy in round (J)"]) > float(after["Energy training (J)"]) > 0
        assert after == {name: "" if name.startswith(("Avg ", "Max ")) else value for name, value in before.items()}


@pytest.mark.parametrize(("given", "ids"), [((7, 3), ["3", "7"]), ((None, None), ["0", "1"])])
def test_two_clients_on_one_machine_stay_two_and_share_its_energy(tmp_path, given, ids):
    def two(call):  # each is restarted after round 1, and gets another id from Flower
        return [{**call, "node": f"{place}-{call['round']}", "client": one} for place, one in enumerate(given)]

    files = exported(f"{tmp_path}/db", tmp_path, two)
    assert picked(files["client_info"], "client_id", "device_name") == [(one, "board") for one in ids]
    assert picked(files["bofl_meters"], "share") == [("0.5",)] * 2
    summary = files["client_rounds_summary"]
    steps = [(one, number, stage) for one in ids for number in "12" for stage in ("FIT", "EVAL")]
    assert picked(summary, "client_id", "round_number", "stage") == steps
    assert sum(float(row["Energy in round (J)"]) for row in summary) == near(2 * 276)
    assert sum(float(row["power_consumption"]) for row in files["hw_metrics"]) * 0.3 / 1000 == near(2 * 276)
