"""Who may report, and who may look."""

import dataclasses
import json
import time

import pytest
import zmq
from starlette.testclient import TestClient

from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.telemetry.channel import Channel, Endpoint
from bofl.testbed import store
from bofl.testbed.web.app import make_app
from rigs import command, ports


def push(endpoint, patience=10, **head):
    channel = Channel(endpoint, patience)
    reply = channel.exchange(rig.lines([{"version": 1, "stream": str(time.time()), **head}, rig.sample(time.time())]))
    channel.close()
    return reply and json.loads(reply).get("error", "stored")


def test_only_listed_keys_report_and_each_only_as_itself(start_collector, start_agent, tmp_path):
    made = json.loads(command("bofl", "keys", tmp_path / "keys", "--address", "127.0.0.1", "a", "b", "--json").stdout)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("keys/**/*")} == {0}
    collector = start_collector("--keys", tmp_path / "keys")
    a, server = (
        dataclasses.replace(Endpoint.named(path), address=collector.address)
        for path in (made["boards"]["a"], made["server"])
    )
    public, secret = (key.decode() for key in zmq.curve_keypair())
    assert push(a, name="b", device="tx2") == "stored"
    assert "not listed as a server's" in push(a, name="server")
    assert "not listed as a board's" in push(server, name="b", device="tx2")
    for stranger in (Endpoint(collector.address), dataclasses.replace(a, public_key=public, secret_key=secret)):
        assert not push(stranger, 1, name="b", device="tx2")
    assert [board["board"] for board in collector.view("fleet")["boards"]] == ["a"]
    assert public in collector.log.read_text()

    (tmp_path / "keys/boards/a.key").unlink()
    command("bofl", "keys", tmp_path / "keys", "c", check=True)
    key = tmp_path / "keys/boards/c.key"
    key.write_text(key.read_text().replace(made["address"], collector.address))
    start_agent("--emulate", "tx2", config=f'collector = "{key}"\nname = "b"')
    wait_for(lambda: [board["board"] for board in collector.view("fleet")["boards"]] == ["a", "c"])
    assert not push(a, 1, name="a", device="tx2")


def test_nothing_leaves_loopback_without_keys(tmp_path):
    result = command("bofl", "collector", "--host", "0.0.0.0", *ports(), timeout=60)
    assert (result.returncode, "needs --keys" in result.stderr) == (1, True)
    (tmp_path / "agent.toml").write_text('collector = "tcp://collector.invalid:7421"')
    result = command("bofl-agent", "--emulate", "tx2", "--config", tmp_path / "agent.toml", timeout=60)
    assert (result.returncode, "name a key file" in result.stderr) == (1, True)


def test_a_key_cannot_be_named_out_of_its_folder(tmp_path):
    result = command("bofl", "keys", tmp_path / "keys", "../../x", "--address", "127.0.0.1")
    assert (result.returncode, list(tmp_path.rglob("x.key"))) == (1, [])


@pytest.fixture
def engine(tmp_path):
    return store.open_database(str(tmp_path / "collector.db"), create=True)


@pytest.mark.parametrize(
    "path", ["/", "/api/fleet", "/page/jobs", "/api/about", "/metrics", "/app.js", "/plotly.min.js"]
)
def test_with_a_token_every_path_needs_it(engine, path):
    client = TestClient(make_app(engine, "right", {}), "http://lab")
    assert [client.get(path, params={"token": "wröng"}).status_code, client.get(path).status_code] == [401, 401]
    assert client.get(path, headers={"Authorization": "Bearer right"}).status_code == 200
    assert client.get("/?token=right").url == "http://lab/"
    assert (client.get(path).status_code, client.post(path).status_code) == (200, 405)


def test_without_a_token_only_loopbacks_names_are_served_and_bad_questions_are_named(engine):
    client = TestClient(make_app(engine, None, {}), "http://localhost:7420")
    assert client.get("/api/fleet", headers={"Host": "rebound.example"}).status_code == 403
    assert client.get("/api/board", params={"name": "' OR ''='"}).status_code == 404
    assert "seconds must be a number" in client.get("/api/board?name=a&seconds=nan").text
