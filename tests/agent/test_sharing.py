"""Costs pass between like boards in Flower's messages, and bad ones harm nothing."""

import json

from msgspec.structs import replace

import bofl
from bofl.flower import handler, messages
from bofl.flower.messages import SharedCosts
from bofl.pacing import Pacer
from bofl.tables import profiles
from bofl_agent.profiles import Task
from bofl_agent.sharing import CostSharing
from rigs import REPOSITORY


def test_costs_go_once_to_the_same_users_task_of_the_same_kind(monkeypatch):
    profile = profiles.decode((REPOSITORY / "tests/agent/profiles-1/agx-xavier.json").read_bytes())
    veteran, sharing, taken = Task(0, "key", profile, profile.pacer()), CostSharing(emulated=False), []
    told = sharing.own_costs(veteran)
    assert (told["weight"] > 0, len(told["costs"]) <= messages.LONGEST_COSTS) == (True, True)
    assert told["kind"] != CostSharing(emulated=True).own_costs(veteran)["kind"]
    assert profile.task not in told["kind"] + told["costs"]
    take = Pacer.take_shared_costs
    monkeypatch.setattr(Pacer, "take_shared_costs", lambda pacer, data: taken.append(data) or take(pacer, data))
    sharing.offer(7, told["kind"], told["costs"])
    counts = []
    for uid, header in ((8, profile), (7, replace(profile, task="another")), (7, profile), (7, profile)):
        sharing.apply_offers(Task(uid, "key", header, Pacer(profile.space)))
        counts.append(len(taken))
    assert (counts, taken) == ([0, 0, 1, 1], [json.loads(told["costs"])])


def test_a_newcomer_reports_its_kind_and_is_paced_whatever_it_is_offered(agent):
    def train(*offers):
        told = messages.encode(messages.Instruction("run", 0.0, costs=offers))
        return messages.decode_report(handler.handle(told, {}, [], lambda: list(bofl.paced(range(3))), dict)[1])

    (own,) = train().costs
    assert (own.costs, own.weight) == (None, 0)
    offers = [SharedCosts(own.kind, text, 9) for text in ('"' * 3999, "[" * 3000, '{"stage": "training"}')]
    report = train(*offers, SharedCosts("another", "{}", 9))
    assert (report.paced, report.costs, len(report.counts)) == (True, (own,), 2)
    assert agent.log.read_text().count("another board's costs") == 2
