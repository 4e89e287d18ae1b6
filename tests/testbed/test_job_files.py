"""Whatever a launched job writes ends in its folder, with real Flower and a real sshd on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.agents import wait_for
from benchmarks.fleet.live import APP
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import remote, ssh
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.launch.progress import Progress
from bofl.testbed.launch.ssh import RealBoard
from rigs import command

OLD_STYLE_APP = Path(__file__).with_name("colext_style_app.py")
LISTENS = (
    'python -c "import os, socket, time; '
    "s = socket.create_server(('127.0.0.1', int(os.environ['COLEXT_SERVER_ADDRESS'][10:]))); time.sleep(600)\""
)
SAVES = """
import os, pathlib, tempfile
who = os.environ.get("COLEXT_CLIENT_ID", "server")
for folder in (pathlib.Path(__file__).parent / "results", pathlib.Path(tempfile.gettempdir(), who), pathlib.Path(who)):
    folder.mkdir(exist_ok=True)
    (folder / "saved.json").write_text(who)
"""


def texts(folder, pattern):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.glob(pattern)}


def on_the_board(tmp_path):
    return list(tmp_path.glob("board/bofl/jobs/*"))


def test_what_a_flower_app_saves_beside_its_code_or_anywhere_else_is_kept_for_each_node(job_file, sshd, tmp_path):
    app = shutil.copytree(APP, tmp_path / "app")
    for name in ("client_app.py", "server_app.py"):
        with (app / "regression" / name).open("a") as stream:
            stream.write(SAVES)
    with (app / "pyproject.toml").open("a") as stream:  # which Flower would move out of the file
        stream.write('[tool.flwr.federations]\ndefault = "mine"\nmine.address = "127.0.0.1:1"\n')
    # Under another --logs, and deeper than Flower agrees to bundle.
    (earlier := app / "logs-of-may/job" / ("deep/" * 12)).mkdir(parents=True)
    (earlier / "results.json").touch()
    (app / "logs-of-may/job/.bofl-job").touch()
    config = {"runs": '[{"name": "run", "nodes": 2, "rounds": 1}]', "batches": 2}
    job = job_file(app=".", boards=[{"emulate": "tx2"}, {**sshd, "python": sys.executable}], config=config)
    result = command("bofl", "launch", shutil.move(job[1], app), cwd=app)
    assert result.returncode == 0, result.stderr
    assert '\ndefault = "mine"' in (app / "pyproject.toml").read_text()
    (folder,) = app.glob("bofl-logs/app-*")
    beside_code = texts(folder, "*/apps/*/regression/results/saved.json")
    assert {name.split("/")[0]: text for name, text in beside_code.items()} == {
        "server": "server",
        "node-0": "0",
        "node-1": "1",
    }
    assert {name: text for name, text in texts(folder, "**/saved.json").items() if name not in beside_code} == {
        "app/server/saved.json": "server",
        "app/0/saved.json": "0",
        "node-1/app/1/saved.json": "1",
        "tmp/server/saved.json": "server",
        "tmp/0/saved.json": "0",
        "node-1/tmp/1/saved.json": "1",
    }
    assert {path.name for path in (folder / "app").iterdir()} == {"server", "0", "run.csv", "run.json", "run.txt"}
    assert {path.name for path in folder.glob("server/apps/*/*")} == {"pyproject.toml", "regression"}
    assert (on_the_board(tmp_path), [path for path in app.rglob(".bofl-*") if path.is_dir()]) == ([], [])


def test_each_job_of_a_sweep_keeps_its_own_files_with_those_saved_after_the_server_has_gone(job_file, sshd, tmp_path):
    (app := tmp_path / "app").mkdir()
    for name in ("unchanged", "changed"):
        (app / name).write_text("-\n")
    commands = {
        "server": f"python {OLD_STYLE_APP} server; echo $SEED > model",
        "client": f"echo $SEED > changed; python {OLD_STYLE_APP} 0; sleep 3; echo $SEED > last; ln -s last newest",
    }
    job = job_file(app="app", commands=commands, boards=[sshd, sshd], sweep={"env.SEED": [1, 2]})
    result = command("bofl", *job)
    assert result.returncode == 0, result.stderr
    for seed in (1, 2):
        (folder,) = tmp_path.glob(f"logs/*-seed-{seed}-*")
        names = ["app/model", *(f"node-{node}/app/{one}" for node in (0, 1) for one in ("changed", "last", "newest"))]
        assert texts(folder, "**/app/*") == dict.fromkeys(names, f"{seed}\n")
        assert os.readlink(folder / "node-0/app/newest") == "last"
    assert ((app / "model").read_text(), on_the_board(tmp_path)) == ("2\n", [])


def test_a_job_that_fails_keeps_its_files_and_a_second_launch_keeps_the_collectors_log(job_file, sshd, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/collector.log").write_text("why it ended last time\n")
    client = "head -c 3000000 /dev/zero > 'a\nb'; printf 1 > \"$(printf '\\377')\"; exit 3"
    commands = {"server": f"echo 1 > $TMPDIR/state; {LISTENS}", "client": client}
    result = command("bofl", *job_file(app="app", commands=commands, boards=[sshd]))
    assert (result.returncode, "node-0 ended with status 3" in result.stderr) == (1, True), result.stderr
    sizes = {path.name: path.stat().st_size for path in tmp_path.glob("logs/*/node-0/app/*")}
    assert sizes == {"a\nb": 3_000_000, os.fsdecode(b"\xff"): 1}
    assert list(texts(tmp_path, "logs/*/tmp/state").values()) == ["1\n"]
    assert (tmp_path / "logs/collector.log").read_text().startswith("why it ended last time\n")


@pytest.fixture
def running(job_file, sshd, tmp_path):
    """A launch whose one client has saved a file, and saves another when it is told to stop."""
    (tmp_path / "app").mkdir()
    client = "sh -c \"trap 'sleep 0.5; echo 2 > last; exit' TERM; echo 1 > first; echo up; sleep 600 & wait\"; true"
    job = job_file(app="app", commands={"server": LISTENS, "client": client}, boards=[sshd], restarts=0)
    with subprocess.Popen(
        [sys.executable, "-m", "bofl", *job], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as launcher:
        try:
            wait_for(lambda: any("up" in log.read_text() for log in tmp_path.glob("logs/*/node-0.log")))
            yield launcher, next(tmp_path.glob("logs/*/node-0.log")).parent
        finally:
            launcher.terminate()


def test_ctrl_c_keeps_a_boards_files_with_what_it_saves_as_it_stops(running, tmp_path):
    launcher, folder = running
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait(60) == 130
    assert (texts(folder / "node-0/app", "*"), on_the_board(tmp_path)) == ({"first": "1\n", "last": "2\n"}, [])


def test_files_stay_on_a_board_that_is_cut_off_and_the_next_launch_fetches_them(running, job_file, sshd, tmp_path):
    launcher, folder = running
    (tmp_path / "user.pub").rename(tmp_path / "away")
    next(one for one in psutil.Process(launcher.pid).children() if one.name() == "ssh").kill()
    said = launcher.communicate(timeout=60)[0].decode()
    (left,) = on_the_board(tmp_path)
    assert (launcher.returncode, f"still in {sshd['ssh']}:{left}" in said) == (1, True), said
    wait_for(lambda: not remote._locked(left / remote.PID_FILE))
    (tmp_path / "away").rename(tmp_path / "user.pub")
    command("bofl", *job_file(app="app", commands={"server": "false", "client": "true"}, boards=[sshd]))
    assert (texts(folder / "node-0/app", "*"), on_the_board(tmp_path)) == ({"first": "1\n", "last": "2\n"}, [])


@pytest.fixture
def board_that_prints(sshd, tmp_path):
    """A board whose Python is a script that prints this, and notes what it was asked for."""

    def make(output):
        (tmp_path / "output").write_bytes(output)
        (python := tmp_path / "python").write_text(f"#!/bin/sh\necho $3 >> {tmp_path}/asked; cat {tmp_path}/output\n")
        python.chmod(0o700)
        return {**sshd, "python": str(python)}

    return make


def test_a_board_whose_release_would_delete_the_files_is_refused(job_file, board_that_prints, tmp_path):
    board = board_that_prints(b'{"ports": [1, 2], "one_port": true, "problem": "no agent"}\n')
    result = command("bofl", *job_file(app=".", commands={"server": LISTENS, "client": "true"}, boards=[board]))
    assert (result.returncode, "same release of BoFL" in result.stderr) == (1, True)
    assert (tmp_path / "asked").read_text() == "probe\n"


def test_a_board_that_never_answers_is_given_up(board_that_prints, tmp_path, monkeypatch):
    monkeypatch.setattr(ssh, "SILENCE_SECONDS", 1.0)
    board = Board(**board_that_prints(b""))
    (tmp_path / "python").write_text("#!/bin/sh\nexec sleep 5\n")
    with pytest.raises(TestbedError, match="did not answer within 1 s"):
        RealBoard(board, {}).probe()


def announced(name, size=0, link=None):
    return json.dumps({"name": name, "link": link, "size": size, "mode": 0o644, "modified_at": 1}).encode() + b"\n"


@pytest.mark.parametrize(
    "sent",
    [
        announced("model", 9) + b"half",
        announced("../model"),
        announced("up", link="..") + announced("up/model"),
        b"not a file\n",
    ],
    ids=["cut short", "above", "through a link", "nonsense"],
)
def test_a_board_keeps_its_files_unless_all_came_whole_and_inside_the_nodes_folder(board_that_prints, tmp_path, sent):
    board = RealBoard(Board(**board_that_prints(b"Welcome!\n" + remote.STARTED + sent)), {})
    board.facts["folders"] = "/jobs"
    with pytest.raises(TestbedError, match="still in"):
        board.fetch("job_node-0", tmp_path / "job/node-0")
    assert (list(tmp_path.rglob("model")), (tmp_path / "asked").read_text()) == ([], "send\n")


def test_no_two_jobs_of_a_large_sweep_share_an_id(tmp_path):
    jobs = [Job(app=".", boards=[Board()], name=f"{'a long name ' * 4} seed={seed}") for seed in range(2000)]
    assert len({entry.id for entry in Progress.new(jobs, None, {}, tmp_path).entries}) == 2000
