"""`bofl launch` with real Flower, and a real sshd on loopback."""

import csv
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.agents import wait_for
from benchmarks.fleet.live import APP
from bofl.testbed.launch.machine import free_ports
from rigs import command


def left_running(tmp_path):
    processes = psutil.process_iter(["environ", "cmdline"])
    return [
        one.info["cmdline"] for one in processes if (one.info["environ"] or {}).get("BOFL_TEST_LAUNCH") == str(tmp_path)
    ]


def test_a_flower_app_on_an_emulated_board_and_one_over_ssh(job_file, sshd, start_agent, quick_table, tmp_path):
    start_agent(
        "--emulate", f"tx2:{quick_table}", config=f'collector = "tcp://127.0.0.1:{next(free_ports(1))}"\nname = "far"'
    )
    runs = json.dumps([{"name": "run", "nodes": 2, "rounds": 2, "evaluate": True}])
    boards = [{"emulate": f"agx-orin:{quick_table}"}, {**sshd, "python": sys.executable}]
    job = job_file(app=str(APP), boards=boards, config={"runs": runs, "out": str(tmp_path)}, deadline=80, policy="max")
    result = command("bofl", *job, "--json")
    assert result.returncode == 0, result.stderr
    (job,) = json.loads(result.stdout)["jobs"]
    assert f"/#job?id={job['job']}" in result.stderr
    assert (job["outcome"], job["lost_updates"], job["settings"]["policy"]) == ("ended", 0, "max")
    assert [(one["board"], one["client"], one["trainings"]) for one in job["by_board"]] == [
        ("agx-orin-1", 0, 2),
        ("far", 1, 2),
    ]
    for row in job["by_round"]:
        assert (row["deadline"], 0 < row["accuracy"] <= 1) == (80, True)
        assert row["joules"] > row["wait_joules"] > row["evaluate_joules"] > 0
    for log in (tmp_path / "logs" / job["job"]).glob("node-*.log"):  # of four messages, only the first is cold
        assert (log.read_text().count("bofl node:"), log.read_text().count("Start `flwr-clientapp`")) == (1, 4)
    logs = {path.stem for path in (tmp_path / "logs" / job["job"]).glob("*.log")}
    assert (logs, left_running(tmp_path)) == ({"agent-0", "node-0", "node-1", "server", "superlink"}, [])


def test_commands_in_the_manner_of_colext_in_a_sweep_with_a_running_collector(job_file, sshd, collector, tmp_path):
    (app := tmp_path / "app").mkdir()
    shutil.copy(Path(__file__).with_name("colext_style_app.py"), app / "main.py")
    (app / "board.key").touch()
    shutil.copy(tmp_path / "user", app / "identity")
    commands = {"server": "python main.py server", "client": "ls; env | grep COLEXT; python main.py $COLEXT_CLIENT_ID"}
    own = {"port": collector.port, "web_port": collector.web_port}
    boards, sweep = [{"emulate": "agx-orin"}, sshd], {"deadline": [50, 60]}
    result = command("bofl", *job_file(app="app", commands=commands, boards=boards, sweep=sweep, collector=own))
    assert result.returncode == 0, result.stderr
    assert "will be neither paced nor measured: no agent at" in result.stdout
    second, first = (collector.view("job", id=job["job"]) for job in collector.view("jobs")["jobs"])
    assert [[row["deadline"] for row in job["by_round"]] for job in (first, second)] == [[50, 50], [60, 60]]
    assert (second["outcome"], second["accuracy"], second["by_round"][0]["chosen"]) == ("ended", 0.5, 2)
    near, far = ((tmp_path / f"logs/{first['job']}/node-{node}.log").read_text().split() for node in range(2))
    assert {
        "COLEXT_CLIENT_ID=0",
        "COLEXT_N_CLIENTS=2",
        "COLEXT_DEVICE_TYPE=agx-orin",
        f"COLEXT_JOB_ID={first['job']}",
    } < set(near)
    assert ("COLEXT_CLIENT_ID=1" in far, "main.py" in far, bool({"board.key", "identity"} & set(far))) == (
        True,
        True,
        False,
    )
    command("bofl", "export", first["job"], "--format", "colext", "--out", tmp_path, check=True)
    with next(tmp_path.rglob("client_round_metrics.csv")).open() as stream:
        rows = [(row["stage"], row["num_examples"], row["loss"], row["accuracy"]) for row in csv.DictReader(stream)]
    assert rows == [
        ("FIT", "80", "", ""),
        ("EVAL", "20", "2.0", "0.25"),
        ("FIT", "80", "", ""),
        ("EVAL", "20", "2.0", "0.5"),
    ]


def test_a_mixed_fleet_is_paced_and_each_figure_says_what_it_covers(job_file, collector, sshd, start_agent, tmp_path):
    (nothing := tmp_path / "nothing").mkdir()
    start_agent("--root", nothing, config=f'collector = "tcp://127.0.0.1:{next(free_ports(1))}"\nname = "vm"')
    app, own = Path(__file__).with_name("colext_style_app.py"), {"port": collector.port, "web_port": collector.web_port}
    covers = {"agx-orin-1": "board", "pc-1": "package", "pc-gpu-1": "package+card", "pi5-1": "board"}
    boards = [{"emulate": name.removesuffix("-1")} for name in covers] + [sshd]
    commands = {"server": f"python {app} server", "client": f"python {app} $COLEXT_CLIENT_ID"}
    (tmp_path / "app").mkdir()
    result = command("bofl", *job_file(app="app", commands=commands, boards=boards, collector=own, policy="max"))
    assert result.returncode == 0, result.stderr
    job = collector.view("job", id=collector.view("jobs")["jobs"][0]["job"])
    assert {one["board"]: one["covers"] for one in job["by_board"] if one["train_joules"] and one["joules"]} == covers
    assert (job["covers"], job["train_covers"]) == ("board, package, package+card",) * 2
    assert (job["left_out"], job["boards_with_gaps"], job["by_round"][-1]["train_joules"] > 0) == (["vm"], 0, True)
    assert collector.rows("SELECT DISTINCT board FROM trainings WHERE NOT paced") == [{"board": "vm"}]
    assert "is stopped: it still ran" not in result.stdout, "ssh stays, since the agent reports through it"
    assert re.search(r"vm +\S+ +no meter +2 +\d+ s +- +-\n", result.stdout)
    assert "Energy is a sum over unlike meters (2 for the board; 1 for the processor package;" in result.stdout
    assert re.search(r"pc-gpu-1 +pc-\S+ \(emulated\) +the processor package and a card +2 ", result.stdout)


WAITS = "python -c \"import os, socket, time; s = socket.create_server(('127.0.0.1', int(os.environ['COLEXT_SERVER_ADDRESS'][10:]))); time.sleep(600)\""  # noqa: E501


def test_a_failure_stops_everything_and_shows_its_log(job_file, sshd, tmp_path):
    commands = {
        "server": WAITS,
        "client": "sleep 600 & [ $COLEXT_CLIENT_ID = 0 ] && wait; sleep 2; echo it broke; exit 3",
    }
    result = command("bofl", *job_file(app=".", commands=commands, boards=[sshd, sshd], restarts=0), timeout=120)
    assert (result.returncode, "node-1 ended with status 3" in result.stderr, "it broke" in result.stderr) == (
        1,
        True,
        True,
    )
    assert left_running(tmp_path) == []


def test_a_client_that_fails_is_noticed_though_a_connection_through_the_tunnel_keeps_its_ssh_running(job_file, sshd):
    host, port = "127.0.0.1", next(free_ports(1))
    server = f"python -c \"import socket, time; s = socket.create_server(('{host}', {port})); time.sleep(600)\""
    client = "echo $COLEXT_SERVER_ADDRESS > $BOFL_TEST_LAUNCH/at; until [ -e $BOFL_TEST_LAUNCH/go ]; do sleep .1; done"
    commands = {"server": server, "client": f"{client}; exit 3", "port": port}
    job = job_file(app=".", commands=commands, boards=[sshd], restarts=0)
    told = job[1].with_name("at")
    with subprocess.Popen([sys.executable, "-m", "bofl", *job], stderr=subprocess.PIPE, text=True) as launcher:
        try:
            tunnel = int(wait_for(lambda: told.exists() and told.read_text()).partition(":")[2])
            with socket.create_connection((host, tunnel)):
                told.with_name("go").touch()
                assert "node-0 ended with status 3" in launcher.communicate(timeout=120)[1]
        finally:
            launcher.terminate()


def test_ctrl_c_stops_everything_on_both_sides(job_file, sshd, tmp_path):
    job = job_file(app=".", commands={"server": WAITS, "client": "trap '' TERM; echo up; sleep 600"}, boards=[sshd])
    with subprocess.Popen([sys.executable, "-m", "bofl", *job], stdout=subprocess.DEVNULL) as launcher:
        wait_for(lambda: any("up" in log.read_text() for log in tmp_path.glob("logs/*/node-0.log")))
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(60) == 130
    assert (left_running(tmp_path), [one for one in family if one.is_running() and one.status() != "zombie"]) == (
        [],
        [],
    )


def test_a_board_without_bofl_is_named_with_the_fix(job_file, sshd):
    result = command("bofl", *job_file(app=str(APP), boards=[{**sshd, "python": "no such; python"}]))
    assert (result.returncode, "no such; python" in result.stderr, "set python to" in result.stderr) == (1, True, True)


def test_records_outlive_a_collector_that_dies_in_mid_job_and_the_next_launch_delivers_them(
    job_file, collector, tmp_path
):
    app, own = Path(__file__).with_name("colext_style_app.py"), {"port": collector.port, "web_port": collector.web_port}
    job = {"app": ".", "boards": [{"emulate": "agx-orin", "count": 2}], "collector": own}
    commands = {
        "server": f"python {app} server",
        "client": f"sleep 600 & kill -9 {collector.process.pid}; python {app} 0",
    }
    result = command("bofl", *job_file(**job, commands=commands))
    assert (result.returncode, "records wait in" in result.stderr, left_running(tmp_path)) == (1, True, [])
    collector.process.wait()
    collector.start()
    command("bofl", *job_file(**job, commands={"server": "false", "client": "true"}))
    (job,) = (one for one in collector.view("jobs")["jobs"] if one["rounds"])
    assert (job["outcome"], job["rounds"], job["boards"], job["lower_bound"]) == ("ended", 2, 2, False)


def test_a_server_app_that_raises_fails_the_launch(job_file, tmp_path):
    runs = json.dumps([{"name": "run", "nodes": 1, "strategy": "Unknown"}])
    result = command("bofl", *job_file(app=str(APP), boards=[{"emulate": "tx2"}], config={"runs": runs}))
    assert (result.returncode, "server failed" in result.stderr, "Unknown" in result.stderr) == (1, True, True)


def test_a_client_app_that_always_raises_fails_the_launch_with_its_error(job_file, tmp_path):
    config = {"runs": json.dumps([{"name": "run", "nodes": 2, "rounds": 1}]), "batches": -1, "out": str(tmp_path)}
    result = command("bofl", *job_file(app=str(APP), boards=[{"emulate": "tx2", "count": 2}], config=config))
    assert (tmp_path / "run.txt").exists(), "the server itself ran to its end"
    assert (result.returncode, "no node ever trained" in result.stderr) == (1, True), result.stderr
    assert "negative dimensions are not allowed" in result.stderr
