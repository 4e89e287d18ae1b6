import json
import os
import shutil
import signal
import time

import pytest

import bofl
from benchmarks.agents import wait_for
from bofl.pacing.planner import pareto_front
from bofl.tables import read_table
from bofl_agent.profiles import CACHED_BYTES, ProfileStore
from rigs import REPOSITORY, command, put

# The first release wrote both. The second is of an Orin Nano without debugfs, so its memory clock has the one level 0.
SAMPLE = REPOSITORY / "tests/agent/profiles-1/agx-xavier.json"
NO_MEMORY_CLOCK = SAMPLE.with_name("e12d320ec62e65bb6cadaccac41be343.json")
NO_GOVERNORS = {"governors_joules": None, "joules_beside_governors": None}


def train(task="t"):
    with bofl.Round(batches=14, deadline=0, task=task) as pace:
        for _ in range(14):
            time.sleep(0.1)
            pace.step()
    return pace.report


def profiles(*words):
    return command("bofl", "profiles", *words)


def listed():
    return [
        (one["name"], one["rounds"], one["settings_measured"])
        for one in json.loads(profiles("--json").stdout)["profiles"]
    ]


def stored_file(agent):
    return wait_for(lambda: next(agent.state.glob("profiles/*/*.json"), None))


def test_what_was_learnt_survives_a_kill(agent, start_agent, tree):
    train("a/b c")
    stored_file(agent)
    agent.stop()
    start_agent("--root", tree.root)
    assert listed() == [("a/b c", 1, 1)]
    train("a/b c")
    assert listed() == [("a/b c", 2, 1)]


def test_export_forget_and_import(agent, tmp_path):
    train()
    path, file = stored_file(agent), tmp_path / "t.json"
    assert profiles("export", "t", file).returncode == 0
    assert "pass --replace" in profiles("export", "t", file).stderr
    assert "pass --replace" in profiles("import", file).stderr
    exported, learnt = (json.loads(command("bofl", "pareto", one, "--json").stdout)["top"] for one in (file, "t"))
    assert (exported, exported["seconds"] >= 0.1) == (learnt, True)
    train()
    assert (profiles("import", "--replace", file).returncode, listed()) == (0, [("t", 2, 1)])
    assert profiles("forget", profiles().stdout.splitlines()[1].split()[0]).returncode == 0
    wait_for(lambda: not path.exists())
    assert (listed(), "no task named 't'" in profiles("forget", "t").stderr) == ([], True)
    assert profiles("import", file).stdout == "Imported 't'.\n"
    assert listed() == [("t", 0, 1)]
    assert json.loads(stored_file(agent).read_text())["state"] == json.loads(file.read_text())["state"]


def test_a_profile_of_format_1_opens_whole(agent, start_agent, tree):
    before = json.loads(SAMPLE.read_text())
    agent.stop()
    put(agent.state, f"profiles/{os.getuid()}", **{"sample.json": SAMPLE.read_text()})
    start_agent("--root", tree.root)
    after = json.loads(profiles("export", "sample").stdout)
    state = {**after["state"]["costs"], **after["state"]["local"]}
    for key in ("past_rounds", "phase", "drift"):
        assert state[key] == before["state"][key] != []
    for key, old_key in (("measured", "measured"), ("predictions", "priors")):
        assert [[*setting, *belief] for setting, *belief in state[key]] == before["state"][old_key] != []
    totals = {**before["totals"], **NO_GOVERNORS}
    assert (after["totals"], after["board"], after["measured_on"]) == (totals, "agx-xavier", None)


def test_a_profile_with_a_clock_left_alone_is_found_by_its_next_round_and_gains_no_twin(start_agent, tree, short_dir):
    shutil.rmtree(tree.path("/sys/kernel/debug"))
    (short_dir / "state").mkdir(mode=0o700)
    put(short_dir / "state", f"profiles/{os.getuid()}", **{NO_MEMORY_CLOCK.name: NO_MEMORY_CLOCK.read_text()})
    for rounds in (2, 3):  # the second agent reads what the first has written
        agent = start_agent("--root", tree.root)
        list(bofl.paced([1], deadline=0, task="t"))
        assert (listed(), agent.status()["tasks"][0]["top"].keys()) == ([("t", rounds, 1)], {"cpu", "gpu"})
        assert "pass --replace" in profiles("import", NO_MEMORY_CLOCK).stderr
        agent.process.terminate()
        agent.process.wait()
        (file,) = agent.state.glob("profiles/*/*")
        assert (file.name, json.loads(file.read_text())["totals"]["rounds"]) == (NO_MEMORY_CLOCK.name, rounds)


def test_a_round_after_a_restart_does_not_wait_for_the_disk(agent, start_agent, tree):
    list(bofl.paced([1], deadline=0, task="t"))
    path = stored_file(agent)
    agent.stop()
    start_agent("--root", tree.root)
    path.unlink()
    os.mkfifo(path)  # to read it would never end
    list(bofl.paced([1], deadline=0, task="t"))
    assert listed() == [("t", 2, 0)]


def test_an_imported_profile_says_where_it_was_measured_and_brings_no_totals(agent, start_agent, tree, tmp_path):
    assert "other clock levels" in profiles("import", SAMPLE).stdout
    agent.process.terminate()
    agent.process.wait()
    agent = start_agent("--root", tree.root)
    profiles("export", "sample", file := tmp_path / "sample.json")
    exported = json.loads(file.read_text())
    assert (exported["board"], exported["measured_on"]) == ("orin-nano", "agx-xavier")
    assert exported["totals"] == {"rounds": 0, "late_rounds": 0, "joules": None, "top_joules": None, **NO_GOVERNORS}
    for words in (
        ["status"],
        ["profiles"],
        ["pareto", "sample"],
        ["pareto", file, "--csv"],
        ["pareto", file, "--json"],
    ):
        assert "agx-xavier" in command("bofl", *words).stdout, words
    command("bofl", "pareto", file, "--plot", tmp_path / "front.svg", "--csv", tmp_path / "front.csv", check=True)
    assert "First measured on agx-xavier, and imported to orin-nano" in (tmp_path / "front.svg").read_text()
    assert read_table(tmp_path / "front.csv") == pareto_front(read_table(SAMPLE))
    profiles("import", "--replace", file)  # as on a third board
    assert [task["measured_on"] for task in agent.status()["tasks"]] == ["agx-xavier"]


def test_the_dashboard_says_where_an_imported_front_was_measured(start_agent, collector, quick_table, tmp_path):
    start_agent("--emulate", f"agx-xavier:{quick_table}", "--window", 1, config=f'collector = "{collector.address}"')
    list(bofl.paced(range(200), deadline=30, task="t"))
    foreign = {**json.loads(profiles("export", "t").stdout), "board": "tx2", "task": "theirs"}
    (tmp_path / "p.json").write_text(json.dumps(foreign))
    profiles("import", tmp_path / "p.json")
    train("theirs")
    (front,) = wait_for(lambda: collector.rows("SELECT task FROM fronts WHERE task != 't'"))
    assert (front["task"], listed()[-1][:2]) == ("theirs, first measured on tx2", ("theirs", 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole profile"),
        ('{"format": "bofl-profile", "version": 99}', "format 99"),
        (" " * 3 * 10**6, "at most"),
    ],
    ids=range(3),
)
def test_a_file_that_is_no_profile_is_not_imported(agent, tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    assert message in profiles("import", tmp_path / "p.json").stderr
    assert listed() == []


@pytest.mark.parametrize(
    ("spoil", "kept_as"),
    [
        (lambda text: text[:200], ".damaged-1"),
        (lambda text: text.replace('"drift":[', '"drift":[1,'), ".damaged-1"),
        (lambda text: json.dumps({**json.loads(text), "version": 99}), ""),
    ],
)
def test_a_damaged_or_newer_profile_is_kept_and_training_goes_on(agent, start_agent, tree, spoil, kept_as):
    train()
    path = stored_file(agent)
    agent.stop()
    path.write_text(text := spoil(path.read_text()))
    agent = start_agent("--root", tree.root)
    assert train().paced
    assert str(path) in agent.status()["problems"][0]
    agent.process.send_signal(signal.SIGTERM)
    assert agent.process.wait() == 0
    assert path.with_name(path.name + kept_as).read_text() == text


def test_tasks_whose_pacers_have_left_the_memory_come_back(agent):
    train("first")
    for number in range(20):
        list(bofl.paced([1], deadline=0, task=f"task {number}"))
    train("first")
    assert (len(listed()), listed()[-1]) == (21, ("first", 2, 1))


def test_a_file_that_has_left_the_cache_is_read_from_disk(tmp_path):
    store = ProfileStore(tmp_path)
    for key in "abc":
        store.write(0, key, key.encode() * (CACHED_BYTES // 2))
    store.close()
    for key in "ac":
        (tmp_path / f"profiles/0/{key}.json").write_text("disk")
    assert [store.read(0, key)[:4] for key in "ca"] == [b"cccc", b"disk"]
