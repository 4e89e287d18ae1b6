"""`bofl proof`: what it claims, what it leaves behind, and that it ends well however it is stopped."""

import csv
import itertools
import json
import subprocess
import sys
from pathlib import Path
from signal import SIGINT, SIGKILL

import psutil
import pytest

from benchmarks.agents import wait_for
from bofl.cli.dependencies import MODULES
from bofl.doctor import exercise
from bofl.doctor.proof import Limits, Proof, analysis, report
from bofl.doctor.proof.external import Recording
from bofl.doctor.proof.rounds import Round
from bofl.tables import write_table
from bofl_sysfs.bundle import read_bundle
from bofl_sysfs.meters import Meter
from report_rigs import check_on_a_phone, pdf_text
from rigs import command, formula_table, put

BOFL = Path(sys.executable).with_name("bofl")


class Plug(Meter):
    name, covers = "test plug", "wall"

    def watts(self):
        return 40.0


def turns(adaptive, external=None):
    """The baselines take 10 s and 100 J in each turn, and adaptive 15 s and the joules given."""
    rounds = []
    for turn, joules in enumerate(adaptive, 1):
        for policy, seconds, used in (("governor", 10, 100), ("max", 10, 100), ("adaptive", 15, joules)):
            at_wall = external and used + external * seconds
            rounds.append(
                Round(turn, policy, None, seconds, False, used, "package", 0, None, True, None, turn, at_wall)
            )
    return rounds


def findings(rounds, missed_watts=0.0, external=None):
    device = {"power_source": "meter", "covers": "package", "missed_watts": missed_watts}
    result = {"device": device, "knobs": ["cpu"], "external": external, "rounds": [one._asdict() for one in rounds]}
    comparisons = analysis.compare(rounds, missed_watts)
    result["comparisons"] = [one._asdict() for one in comparisons]
    result["deciding_basis"] = analysis.deciding_basis(comparisons, external_is_sound=bool(external))
    return report.findings({**result, "learning_saving_percent": None})


def claim(*arguments, **options):
    return next(findings(*arguments, **options))[1]


@pytest.mark.parametrize(
    ("joules", "words"),
    [
        ([78, 80, 82], "20.0% ± 5.0 against the governors"),  # t is 4.30 with two degrees of freedom
        ([70, 95, 105], "none shown against the governors (10.0% ± 44.8)"),
        ([99.5, 99.5, 99.5], "none shown against the governors (0.5% ± 0.0)"),
        ([80, 80], "none is claimed against the governors, since 2 of the 3 turns"),
        ([80, None, 80], "none is claimed against the governors, since 2 of the 3 turns"),
        ([109, 110, 111], "a LOSS of 10.0% ± 2.5 against the governors"),
        ([], "none is claimed, since no turn"),
    ],
)
def test_no_saving_is_claimed_that_the_noise_does_not_support(joules, words):
    assert claim(turns(joules)).startswith(words)


def test_what_a_meter_misses_decides_the_claim_and_a_meter_at_the_wall_outranks_the_allowance():
    assert claim(turns([80] * 3), missed_watts=10).startswith("a LOSS of 15.0%")  # 230 J against 200 J
    assert claim(turns([80] * 3), missed_watts=10).endswith("for the processor package, plus 10 W assumed for the rest")
    assert claim(turns([80] * 3, external=2), missed_watts=10).startswith("a LOSS")  # that meter is not sound
    at_wall = claim(turns([80] * 3, external=2), 10, {"covers": "wall", "missed_watts": 0})  # 110 J against 120 J
    assert (at_wall[:4], at_wall.endswith("at the wall, by the external meter")) == ("8.3%", True)


def test_the_saving_that_the_agent_reports_is_set_beside_the_measured_one():
    rounds = [one._replace(estimated_governors_joules=160 * (one.policy == "adaptive")) for one in turns([80] * 3)]
    _, (_, words) = itertools.islice(findings(rounds), 2)
    assert words == "the agent reported 50.0% saved against the governors, where its meter showed 20.0%"


def test_learning_is_judged_by_the_same_energy_as_the_saving_with_its_searches():
    rounds = turns([80] * 3)
    rounds.insert(0, rounds[2]._replace(turn=0, joules=90, search_seconds=5))
    savings = [analysis.learning_saving_percent(rounds, 10, basis) for basis in ("meter", "allowance", "external")]
    assert savings == [pytest.approx(10), pytest.approx(-45), None]  # 90 + 200 J against 100 + 100 J


def test_rounds_that_were_not_paced_or_had_another_meter_are_left_out_and_named():
    rounds = turns([80] * 5)
    rounds[2] = rounds[2]._replace(as_asked=False, joules=10, reason="the cpu clock is left alone")
    rounds[5] = rounds[5]._replace(covers="board", joules=500, late=True)
    assert analysis.compare(rounds, 0)[0][2:4] == (3, pytest.approx(20))
    assert list(analysis.round_troubles(rounds, has_meter=True)) == [
        "1 of 5 rounds of adaptive were late",
        "1 of the rounds of adaptive cannot be compared: the cpu clock is left alone",
        "the meter changed during the run, so only rounds with the same one are compared",
    ]


@pytest.mark.parametrize(("lowest", "error", "slowdown"), [(0.3, 0.01, 3), (0.104, 0, None), (0.13, 0.01, None)])
def test_a_knob_changes_the_speed_only_beyond_the_noise(lowest, error, slowdown):
    pins = [{"clock": "gpu", "batch_seconds": seconds, "batch_seconds_error": error} for seconds in (lowest, 0.1)]
    assert analysis.slowdowns(pins) == {"gpu": slowdown and pytest.approx(slowdown)}


def test_a_slow_meters_lag_is_when_it_shows_the_step_and_its_energy_is_unknown_across_a_gap():
    recording = Recording(plug := Plug())
    plug.period_seconds = 1.0
    recording.readings = [(at + 0.5, 10.0 if at < 7 else 30.0) for at in range(14)] + [(20.5, 30.0)]
    assert exercise.LoadStep(0, 6, 14).response(recording.readings, 1.0) == (10, 1.5)
    assert (recording.joules(8, 13), recording.joules(8, 21)) == (150, None)


def test_a_board_is_tried_beside_a_running_agent_and_an_external_meter(start_agent, browser, tmp_path, monkeypatch):
    monkeypatch.setenv("BOFL_POLICY", "paper")
    write_table(tmp_path / "table.json", formula_table("orin-nano", scale=0.25))
    agent = start_agent("--emulate", f"orin-nano:{tmp_path}/table.json")
    limits = Limits(seconds=400, round_seconds=1, timing_seconds=0.01, learning_rounds=0, turns=1)
    (proof := Proof(str(agent.socket), None, Plug(), limits, print)).run()
    result, device = {**proof.result, "command": "bofl <proof>"}, proof.result["device"]
    assert [one for one in result["problems"] if "were late" not in one] == [  # a loaded machine can make them so
        "the external meter did not follow a load: check that it measures this machine alone"
    ]
    assert [(one["clock"], one["shown_hz"], one["held"], one["restored"]) for one in device["pins"]] == [
        (knob, one["hz"], True, True)
        for knob, one in zip(sorted(3 * ["cpu", "gpu"]) + 3 * ["emc"], device["pins"], strict=True)
    ]
    assert (result["slowdowns"]["gpu"] > 1.3, result["restored"], device["restored_after_lost_client"]) == (True,) * 3
    assert device["lag_seconds"] == pytest.approx(0.45, abs=0.15)
    assert [(one["policy"], one["as_asked"]) for one in result["rounds"]] == [
        (policy, True) for policy in ("governor", "max", "adaptive")
    ]
    assert result["rounds"][1]["external_joules"] == pytest.approx(40 * result["rounds"][1]["seconds"])
    assert (agent.status()["saved_settings"], agent.status()["tasks"]) == (None, [])
    report.write_page(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in ("say nothing of hardware", "bofl &lt;proof&gt;", "1 of the 3 turns", "times the agent", "svg+xml"):
        assert words in page
    check_on_a_phone(browser, tmp_path / "report.html")
    assert "Energy (J)" in pdf_text(tmp_path / "report-plot.pdf")
    drawn = csv.DictReader((tmp_path / "report-plot.csv").read_text().splitlines())
    assert {row["series"]: float(row["value"]) for row in drawn} == {
        one["policy"]: one["joules"] for one in result["rounds"]
    }


def test_a_machine_with_no_knob_and_no_meter_gets_a_report_and_no_link_is_followed(tmp_path, monkeypatch):
    absent = sorted({*MODULES["lab"]} - {*MODULES["agent"]})  # from what the installer puts there
    put(tmp_path, "/site", **{"sitecustomize.py": f"import sys\nsys.modules.update(dict.fromkeys({absent}))"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    put(tmp_path / "vm", "/proc/sys/kernel", osrelease="6.1.0")
    (out := tmp_path / "out").mkdir()
    (out / "report.html").symlink_to(tmp_path / "precious")
    run = command("bofl", "proof", "--root", tmp_path / "vm", "--minutes", 1, "--out", out)
    assert "none can be measured, since the agent has no knob that can be set and no meter" in run.stdout, run.stderr
    result = json.loads((out / "proof.json").read_text())
    assert {(one["policy"], one["joules"]) for one in result["rounds"]} == {("governor", None)}
    assert (result["command"], result["comparisons"]) == ("bofl proof --minutes 1 --root ...", [])
    assert read_bundle(out / "bundle.json") == {"/proc/sys/kernel/osrelease": "6.1.0"}
    assert ("smart plug" in (out / "report.html").read_text(), (tmp_path / "precious").exists()) == (True, False)
    assert ("proof --draw" in (out / "report.html").read_text(), list(out.glob("*.pdf"))) == (True, [])
    monkeypatch.delenv("PYTHONPATH")  # as on the machine that the folder is copied to
    command("bofl", "proof", "--draw", out, check=True)
    assert "Time (s)" in pdf_text(out / "report-plot.pdf")
    (out / "proof.json").write_text('{"rounds": []}')
    assert "holds no measured round" in command("bofl", "proof", "--draw", out).stderr


@pytest.mark.parametrize(
    ("of_agent", "stop", "status", "words"),
    [(False, SIGINT, 130, "it was interrupted"), (False, SIGKILL, -9, None), (True, SIGKILL, 1, "it ended early")],
)
def test_stopped_under_a_pin_it_leaves_the_board_as_it_was_and_no_agent(
    tree, tmp_path, short_dir, monkeypatch, of_agent, stop, status, words
):
    monkeypatch.setenv("TMPDIR", str(short_dir))  # a killed proof cannot remove its folder
    with subprocess.Popen([BOFL, "proof", "--root", tree.root, "--out", tmp_path / "out"]) as proof:
        wait_for(lambda: tree.at_top)
        children = psutil.Process(proof.pid).children()
        (children[0] if of_agent else proof).send_signal(stop)
    wait_for(lambda: all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in children))
    assert (len(children), tree.untouched, proof.returncode) == (1, True, status)
    if words:
        assert words in (tmp_path / "out/report.html").read_text()


def test_it_does_not_disturb_training_and_refuses_a_meter_that_does_not_answer(agent, tmp_path):
    with agent.connect() as client:
        client.ask("begin", task="mine", batches=5, seconds=600, passes=1, hurry=False)
        assert "the agent is in a round" in command("bofl", "proof", cwd=tmp_path).stderr
    refused = command("bofl", "proof", "--meter", "command:/bin/false", cwd=tmp_path)
    assert (refused.returncode, "the meter's command" in refused.stderr, (tmp_path / "bofl-proof").exists()) == (
        1,
        True,
        False,
    )
