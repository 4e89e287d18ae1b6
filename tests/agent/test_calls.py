"""What the agent records of a Flower handler, whose message has a process of its own."""

import itertools
import json
import subprocess
import sys

import pytest

from benchmarks.agents import wait_for
from bofl import protocol
from bofl.flower import messages
from bofl.testbed.launch.machine import free_ports

PASSES = ["training", "validation", "training"]
CLIENT = """
import os, sys, time, bofl
from bofl.flower import handler, messages

def train():
    time.sleep(0.2)
    if sys.argv[2] == "dies":
        os._exit(0)
    loader = bofl.paced(range(4), epochs=2)
    for epoch in range(2 * (sys.argv[2] == "paced")):
        for _ in loader:
            time.sleep(0.05)
        time.sleep(0.35)

time.sleep(0.3)
told = messages.Instruction("run", 0.0, stage=sys.argv[1], job="job", round=3, node="7", pace_evaluation=True)
print(handler.handle(messages.encode(told), {}, [], train, lambda _: {})[1])
time.sleep(0.2)
"""


@pytest.fixture
def call(start_agent, tree, tmp_path):
    """Runs one message, and gives its report, its spans and the record of its handler. No collector takes them away."""
    agent = start_agent("--root", tree.root, config=f'collector = "tcp://127.0.0.1:{next(free_ports(1))}"')
    (program := tmp_path / "flwr-clientapp").write_text(CLIENT)

    def spooled(kind):
        lines = (line for path in sorted(agent.state.glob("spool/*.jsonl")) for line in path.read_text().splitlines())
        return [record for record in map(json.loads, lines) if record.get("kind") == kind]

    def run(stage, how, last_stage):
        printed = subprocess.run([sys.executable, program, stage, how], capture_output=True, text=True, check=True)
        wait_for(lambda: spooled("stage") and last_stage in [span["stage"] for span in spooled("span")])
        spans = sorted(spooled("span"), key=lambda span: span["at"])
        assert {(span["job"], span["round"]) for span in spans} == {("job", 3)}
        for earlier, later in itertools.pairwise(spans):
            assert later["at"] - later["seconds"] == pytest.approx(earlier["at"], abs=1e-6)
        by_stage = itertools.groupby(spans, lambda span: span["stage"])
        stages = [(stage, sum(span["seconds"] for span in group)) for stage, group in by_stage]
        return messages.decode_report(printed.stdout), stages, *spooled("stage")

    return run


def test_its_spans_follow_each_other_without_a_hole_and_its_report_counts_the_boards_energy(call):
    report, stages, record = call("train", "paced", "transfer")
    least = [("start-up", 0.3), ("loading", 0.25), ("training", 0.1), ("validation", 0.3), ("training", 0.15)]
    least += [("wrap-up", 0.34), ("transfer", 0.2)]
    assert [stage for stage, _ in stages] == [stage for stage, _ in least]
    assert all(seconds >= bound for (_, seconds), (_, bound) in zip(stages, least, strict=True)), stages
    entered, returned = report.counts
    assert (entered.name, record.get("returned", True)) == (returned.name, True)
    assert returned.seconds - entered.seconds > report.train_seconds + 0.19
    watts = (returned.joules - entered.joules) / (returned.seconds - entered.seconds)
    assert watts == pytest.approx(report.joules / report.train_seconds, rel=0.05)


@pytest.mark.parametrize(
    ("stage", "how", "expected"),
    [
        ("evaluate", "plain", ["start-up", "evaluation", "transfer"]),
        ("evaluate", "paced", ["start-up", "evaluation", "loading", *PASSES, "wrap-up", "evaluation", "transfer"]),
        ("train", "plain", ["start-up", "training", "transfer"]),
        ("train", "dies", ["start-up", "loading"]),
    ],
)
def test_an_evaluation_a_loop_that_is_not_paced_and_a_death_are_recorded_as_such(call, stage, how, expected):
    _, stages, record = call(stage, how, expected[-1])
    assert [stage for stage, _ in stages] == expected
    assert (record["stage"], record["node"], record.get("returned", True)) == (stage, "7", how != "dies")


def test_a_handler_enters_once_and_leaves_once(agent):
    for requests in (["leave"], ["enter", "enter"], ["enter", "leave", "leave"]):
        with agent.connect() as client:
            for request in requests[:-1]:
                client.ask(request, stage="train")
            with pytest.raises(protocol.AgentError, match="handler"):
                client.ask(requests[-1], stage="train")
