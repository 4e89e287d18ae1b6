import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.agents import wait_for
from bofl.figures.savings import Saving
from bofl.testbed import store, views
from report_rigs import pdf_text
from rigs import command

TRAINING_SECONDS = 5.0
DEMO = "import json, sys, bofl.cli, bofl.lab.demo.job as job; {}; sys.exit(bofl.cli.main())"


def demo_with(change, *options):
    """`bofl demo`, after a statement that changes its module `job`."""
    program = [sys.executable, "-c", DEMO.format(change), "demo", *map(str, options)]
    return subprocess.run(program, capture_output=True, text=True)


def test_the_demo_trains_under_real_flower_and_a_second_keeps_its_figures_and_owns_up_to_a_loss(tmp_path, quick_table):
    options = ["--table", quick_table, "--out", tmp_path / "out", "--rounds", 3]
    result = demo_with(f"job.TRAINING_SECONDS = {TRAINING_SECONDS}", *options)
    assert result.returncode == 0, result.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    rounds = summary["by_round"]
    assert (summary["rounds"], summary["lost_updates"]) == (3, 0)
    assert 0.5 < summary["accuracy"] <= 1
    whole_job = Saving(summary["job_saving_governors_percent"], summary["job_saving_top_percent"])
    assert (f"The whole job's saving: {whole_job}" in result.stdout, None in whole_job) == (True, False)
    assert summary["saving_percent"] == pytest.approx(summary["training_saving_top_percent"], abs=0.1)
    assert (rounds[0]["deadline"], rounds[2]["deadline"] > TRAINING_SECONDS) == (None, True)
    late = sum(one["late"] for one in rounds)
    assert late <= sum(one["seconds"] > one["deadline"] for one in rounds if one["deadline"])
    assert summary["late_rounds"] == late
    assert f"Rounds past their deadline: {late}. Updates lost: 0." in result.stdout
    assert "Energy covers the board." in result.stdout
    assert all(one["phase"] != "not paced" for one in rounds)
    assert "Dashboard  http://127.0.0.1:" in result.stderr
    agent_log = next(tmp_path.glob("out/logs/*/agent-0.log")).read_text()
    assert agent_log.count("'digits weights=9930 batch=") == 3
    assert (tmp_path / "out/demo.png").read_bytes().startswith(b"\x89PNG")
    assert "Test accuracy" in pdf_text(tmp_path / "out/demo.pdf")

    with store.reading(str(tmp_path / "out/collector.db")) as connection:
        figures = views.job(connection, summary["job"])
    figures["by_round"][0]["lost"] = 1  # as test_servers.py shows the collector to count a node that fails
    (recorded := tmp_path / "figures.json").write_text(json.dumps(figures))
    first = files_in(tmp_path / "out")
    result = demo_with(f"job.launch_one = lambda *_: json.load(open({str(recorded)!r}))", *options)
    assert (result.returncode, "updates were lost: 1 in round 1, after" in result.stderr) == (1, True), result.stderr
    assert json.loads((tmp_path / "out/summary.json").read_text())["lost_updates"] == 1
    assert files_in(tmp_path / "out/earlier/1") == first


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_demo_stays_on_loopback_and_leaves_nothing_behind_on_ctrl_c(tmp_path, short_dir):
    program = [Path(sys.executable).with_name("bofl"), "demo", "--out", tmp_path]
    with subprocess.Popen(program, env={**os.environ, "TMPDIR": str(short_dir)}, stderr=subprocess.PIPE) as demo:
        try:
            wait_for(lambda: any("Receiving" in log.read_text() for log in tmp_path.glob("logs/*/node-*.log")), 180)
            family = psutil.Process(demo.pid).children(recursive=True)
            pids = {process.pid for process in family}
            hosts = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.wait(60), b"Traceback" in demo.stderr.read()) == (130, False)
    assert len(family) >= 6
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert [process for process in family if process.is_running() and process.status() != "zombie"] == []
    assert list(short_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"), [(["--table", "none.json"], "cannot read"), (["--rounds", 0], "from 1")]
)
def test_a_demo_that_cannot_start_says_why(options, message, tmp_path):
    result = command("bofl", "demo", *options, cwd=tmp_path)
    assert (result.returncode > 0, message in result.stderr, list(tmp_path.iterdir())) == (True, True, [])
