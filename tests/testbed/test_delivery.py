"""Nothing is lost or counted twice, with real agents and collectors."""

import contextlib
import ctypes
import itertools
import json
import random
import signal
import socket
import struct
import time

import psutil
import pytest

import bofl
from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.telemetry import channel as channel_module
from bofl.telemetry.channel import Channel, Endpoint
from bofl.testbed.collector import service
from bofl.testbed.launch.machine import free_ports
from rigs import command, needs_root
from telemetry.cable import Cable

COUNT = "SELECT COUNT(*) AS count FROM samples"


def spooled_samples(agent):
    """By stream and number."""
    found = set()
    for path in (agent.state / "spool").glob("*.jsonl"):
        head, *records = map(json.loads, path.read_text().split("\n")[:-1])
        found |= {(head["stream"], n) for n, one in enumerate(records, head["first"]) if one["kind"] == "sample"}
    return found


def test_kills_of_either_side_and_a_cut_lose_nothing_double_nothing_and_delay_no_round(
    start_agent, start_collector, database
):
    collector, draw, made = start_collector("--database", database), random.Random(0), set()
    cable = Cable(collector.port)

    def start():
        config = f'collector = "{cable.address}"\nsample_seconds = 0.1\nname = "orin"'
        return start_agent("--emulate", "agx-orin", config=config)

    def train_and_kill(agent):
        loader = bofl.paced(range(10), deadline=30)
        assert (len(list(loader)), loader.report.paced, loader.report.met) == (10, True, True)
        time.sleep(draw.uniform(0.3, 1))
        agent.stop()
        made.update(spooled_samples(agent))
        return start()

    def stored():
        return collector.rows(COUNT)[0]["count"]

    agent = start()
    wait_for(stored)
    agent = train_and_kill(agent)
    wait_for(lambda: stored() > len(made))
    before, cable.deaf = stored(), True  # so the next push is stored, and never confirmed
    wait_for(lambda: stored() > before)
    cable.cut()
    agent = train_and_kill(agent)
    cable.deaf, cable.whole = False, True
    collector.process.send_signal(signal.SIGSTOP)
    agent = train_and_kill(agent)
    collector.stop()
    time.sleep(1)
    collector.start()
    wait_for(lambda: stored() > len(made))
    collector.stop()
    agent.stop()
    made.update(spooled_samples(agent))
    collector.start()
    last = start_agent(
        "--emulate", "agx-orin", config=f'collector = "{cable.address}"\nsample_seconds = 60\nname = "orin"'
    )
    wait_for(lambda: last.status()["collector"]["waiting_bytes"] == 0)

    (board,) = collector.view("fleet")["boards"]
    assert (stored(), board["rounds"], board["lost_records"]) == (len(made), 3, 0)
    times = [row["at"] for row in collector.rows("SELECT at FROM samples ORDER BY at")]
    steps = sorted(later - earlier for earlier, later in itertools.pairwise(times))
    assert steps[len(steps) // 10] > 0.05, "a backlog was placed by when it was sampled, not when it came"


def test_an_agent_reports_its_samples_rounds_and_front_and_pushes_the_last_as_it_stops(
    start_agent, collector, quick_table
):
    agent = start_agent(
        "--emulate", f"orin-nano:{quick_table}", "--window", 1, config=f'collector = "{collector.address}"'
    )
    time.sleep(1)
    list(loader := bofl.paced(range(200), deadline=12, task="t"))
    agent.process.terminate()
    assert agent.process.wait() == 0
    board = collector.view("board", name=socket.gethostname())
    (training,) = board["trainings"]
    during = [
        point for point in board["series"] if training["began_at"] + 0.4 < point["at"] < training["ended_at"] - 0.4
    ]
    assert (training["joules"], training["batches"], board["emulated"]) == (loader.report.joules, 200, True)
    assert sum(point["watts"] for point in during) / len(during) == pytest.approx(
        training["joules"] / loader.report.seconds, rel=0.2
    )
    assert {(point["gpu_percent"], point["celsius"], "VDD_IN" in point["rails"]) for point in during} >= {
        (99, 48, True)
    }
    assert {point["knobs"]["gpu_hz"] for point in during} <= {use.gpu for use in loader.report.settings}
    assert len(board["fronts"][0]["points"]) >= 2
    assert (board["state"], board["watts"], board["software"][:4]) == ("stopped", None, "L4T ")
    assert board["power_mode"] == collector.rows("SELECT * FROM trainings")[0]["power_mode"] == "MAXN"
    assert collector.rows("SELECT MAX(client_bytes) AS most FROM samples")[0]["most"] > 10**7
    assert list((agent.state / "spool").glob("*.jsonl")) == []


@needs_root
def test_no_process_of_root_touches_the_network_and_a_killed_relay_comes_back(start_agent, collector):
    agent = start_agent("--emulate", "orin-nano", config=f'collector = "{collector.address}"')
    before = wait_for(lambda: collector.rows(COUNT)[0]["count"])
    daemon = psutil.Process(agent.process.pid)
    (relay,) = daemon.children()
    assert (daemon.net_connections(), relay.username(), len(relay.net_connections())) == ([], "nobody", 1)
    relay.kill()
    wait_for(lambda: collector.rows(COUNT)[0]["count"] > before + 10)


def test_bad_records_and_gaps_are_counted_and_hold_up_nothing(start_collector, database):
    collector, now = start_collector("--database", database), time.time()
    channel = Channel(Endpoint(collector.address))
    head = {"version": 2, "name": "a", "device": "tx2", "stream": "s", "first": 5}
    bad = [
        rig.sample(now, 1e30),
        rig.sample(now + 1e6),
        {**rig.sample(now), "knobs": {"cpu_hz": 2**70}},
        {"kind": "end"},
        [],
    ]
    bad += [{"kind": "front", "at": now, "task": "a\0b", "policy": "p", "points": []}]
    push = rig.lines([head, *bad]) + b"\xff{\n" + b"[" * 10**5 + b"\n" + rig.lines([rig.sample(now)])
    assert ["error" in json.loads(channel.exchange(push)) for _ in range(2)] == [False, False]
    assert (collector.rows(COUNT)[0]["count"], collector.view("fleet")["boards"][0]["lost_records"]) == (1, 5 + 8)
    for nonsense in (b"", b"\xff", rig.lines([{**head, "version": 4}]), rig.lines([{**head, "name": "a\0"}])):
        assert "error" in json.loads(channel.exchange(nonsense))


def test_a_second_collector_on_a_database_ends_the_first(start_collector, report, database):
    first, second = start_collector("--database", database), start_collector("--database", database)
    Channel(Endpoint(first.address), 1).exchange(rig.lines([{"version": 2, "name": "a"}]))
    assert (first.process.wait(30), "another collector" in first.log.read_text()) == (1, True)
    report(second, "a", [rig.sample(time.time())])


def test_a_second_board_of_one_name_is_refused_and_its_backlog_never_joins_the_firsts(collector, report):
    channel, now = Channel(Endpoint(collector.address)), time.time()

    def push(machine):
        head = {"version": 2, "name": "ubuntu", "device": "tx2", "machine": machine, "stream": machine}
        return json.loads(channel.exchange(rig.lines([head, rig.sample(now)]))).get("error")

    assert (push("one"), "another board is reporting as 'ubuntu'" in push("two"), push("one")) == (None, True, None)
    report(collector, "ubuntu", [rig.sample(now - 600), rig.sample(now + 1)])
    assert (collector.rows(COUNT)[0]["count"], collector.view("fleet")["boards"][0]["lost_records"]) == (2, 1)


def test_the_connection_of_a_board_that_lost_power_is_closed_and_a_quiet_boards_is_not(monkeypatch):
    monkeypatch.setattr(service, "SILENCE_SECONDS", 4)
    port = next(free_ports(1))

    def peers():
        return {one.raddr.port for one in psutil.Process().net_connections() if one.raddr and one.laddr.port == port}

    with contextlib.closing(service.Listener("127.0.0.1", port, None)):
        cable = Cable(port)
        boards = [channel_module.connect(Endpoint(cable.address)) for _ in range(2)]
        wait_for(lambda: len(peers()) == len(cable.far_ends) == 2)
        time.sleep(1)  # for the handshakes, which have a time limit of their own
        quiet, dead = cable.far_ends
        # A socket filter that drops every packet: the kernel neither acknowledges nor resets, as with no power.
        drop_all, attach_filter = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0)), 26
        dead.setsockopt(socket.SOL_SOCKET, attach_filter, struct.pack("HP", 1, ctypes.addressof(drop_all)))
        wait_for(lambda: dead.getsockname()[1] not in peers(), 20)
        assert peers() == {quiet.getsockname()[1]}
        for board in boards:
            board.close()


@pytest.mark.parametrize(("encoding", "stored"), [("SQL_ASCII", "é板"), ("LATIN1", "é\\u677f"), ("EUC_KR", "\\xe9板")])
def test_a_postgresql_database_that_is_not_utf_8_takes_every_record(
    start_collector, postgres, report, report_job, tmp_path, encoding, stored
):
    collector = start_collector("--database", url := postgres(encoding))
    report_job(collector, boards=("é板", "b"), name="é板", task="é板")
    collector.stop()
    collector.start()
    report(collector, "é板", [rig.sample(time.time())])
    job, board = collector.view("job", id="job"), collector.view("board", name=stored)
    assert (job["name"], job["rounds"], job["boards"], job["lower_bound"]) == (stored, 7, 2, False)
    assert (board["task"], board["rounds"], board["lost_records"]) == (stored, 7, 0)
    command("bofl", "export", "job", "--database", url, "--out", tmp_path, check=True)
    assert stored in (tmp_path / "bofl-job/boards.csv").read_text("utf-8")
