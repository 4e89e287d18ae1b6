import json
import signal
import time

import pytest

import bofl
from benchmarks.agents import wait_for
from rigs import REPOSITORY, command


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
    assert profiles("import", "--replace", file).returncode == 0
    assert profiles("forget", profiles().stdout.splitlines()[1].split()[0]).returncode == 0
    wait_for(lambda: not path.exists())
    assert (listed(), "no task named 't'" in profiles("forget", "t").stderr) == ([], True)
    assert profiles("import", file).stdout == "Imported 't'.\n"
    assert listed() == [("t", 1, 1)]
    assert json.loads(stored_file(agent).read_text()) == json.loads(file.read_text())


def test_a_profile_of_format_1_opens_whole(agent):
    sample = REPOSITORY / "tests/agent/profile-1.json"
    assert "other clock levels" in profiles("import", sample).stdout
    before, after = json.loads(sample.read_text()), json.loads(profiles("export", "sample").stdout)
    for key in ("measured", "priors", "past_rounds", "phase", "drift"):
        assert after["state"][key] == before["state"][key] != []
    assert after["totals"] == before["totals"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole profile"),
        ('{"format": "bofl-profile", "version": 2}', "format 2"),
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
        (lambda text: text.replace('"version":1', '"version":2'), ""),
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


def test_tasks_that_leave_the_memory_come_back_from_disk(agent):
    train("first")
    for number in range(20):
        list(bofl.paced([1], deadline=0, task=f"task {number}"))
    train("first")
    assert (len(listed()), listed()[-1]) == (21, ("first", 2, 1))
