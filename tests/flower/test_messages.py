"""Servers and nodes of the release b022690 must understand those of today. It wrote the two messages here."""

import dataclasses
import json

import pytest

from bofl.flower import messages

INSTRUCTION = (
    '{"version": 1, "run": "5fcb7c79dbfb4185963a367e33334bb9", "server_sent_at": 120.0, "stale_seconds": 60.0, '
    '"seconds": 57.25, "sent_at": 1020.0, "usual_entry_at": 1028.0, "expected": [[10.0, 1.5]], "timed": true, '
    '"count_wait": false, "rounds_left": 2, "policy": null, "stage": "train", "job": "job", "round": 2, "node": "7"}'
)
REPORT = (
    '{"version": 1, "returned_at": 1020.0, "handler_seconds": 12.0, "stretches": [[10.0, 1.5]], '
    '"train_seconds": 10.5, "joules": 200.0, "top_joules": 240.0, "idle_watts": 2.5, "paced": true, '
    '"phase": "exploration", "reason": null, "share": 1.0}'
)


def test_released_messages_are_read_and_written_as_they_were():
    instruction, report = messages.decode_instruction(INSTRUCTION), messages.decode_report(REPORT)
    assert (instruction.expected[0].wrap_up_seconds, report.top_seconds) == (1.5, 10.0)
    assert (messages.encode(instruction), messages.encode(report)) == (INSTRUCTION, REPORT)


@pytest.mark.parametrize(
    "change",
    [{"version": 2}, {"run": None}, {"seconds": 1.8e9}, {"expected": [[1, -1]]}, {"round": "2"}, {"job": "../up"}],
)
def test_a_malformed_instruction_is_not_followed(change):
    assert messages.decode_instruction(json.dumps(json.loads(INSTRUCTION) | change)) is None


def test_a_field_of_a_later_release_is_ignored():
    assert messages.decode_report(json.dumps(json.loads(REPORT) | {"bytes": 9})) == messages.decode_report(REPORT)


@pytest.mark.parametrize("covers", [3, ["board"], "<b>", "card+" * 999 + "card"], ids=range(4))
def test_a_malformed_coverage_is_not_known_and_costs_the_report_nothing_else(covers):
    report = messages.decode_report(json.dumps(json.loads(REPORT) | {"covers": covers, "counts_cover": "wall"}))
    assert (report.covers, report.counts_cover, report.joules) == (None, "wall", 200)


def test_counts_baselines_and_shared_costs_arrive_as_they_were_sent():
    costs = (messages.SharedCosts("orin", '{"a":[1]}', 3), messages.SharedCosts("orin evaluation"))
    counts = (messages.EnergyCount("a", 1, 20), messages.EnergyCount("a", 13, 250, 4))
    more = {"governors_seconds": 11.0, "governors_joules": 230.0, "fixed_schedule": True, "counts": counts}
    report = dataclasses.replace(messages.decode_report(REPORT), costs=costs, **more)
    instruction = dataclasses.replace(messages.decode_instruction(INSTRUCTION), costs=costs, pace_evaluation=True)
    assert messages.decode_report(messages.encode(report)) == report
    assert messages.decode_instruction(messages.encode(instruction)) == instruction


@pytest.mark.parametrize(
    "bad", [7, [], ["kind", {"a": 1}, 1], ["kind", "x" * 4001, 1], ["kind", "\u00e9", 1], ["kind", "{}", float("inf")]]
)
def test_malformed_shared_costs_cost_a_report_nothing_else(bad):
    report = messages.decode_report(json.dumps(json.loads(REPORT) | {"costs": [bad, ["good", "{}", 1]], "counts": bad}))
    assert (report.joules, report.costs, report.counts) == (200, (("good", "{}", 1),), ())


def test_an_instruction_with_the_most_and_longest_costs_is_still_followed():
    longest = messages.SharedCosts("\U0001f600" * 200, '"' * messages.LONGEST_COSTS, 1)
    told = messages.Instruction("run", 0.0, costs=(longest,) * messages.MOST_KINDS * messages.OFFERS_A_KIND)
    assert messages.decode_instruction(messages.encode(told)).costs == told.costs
