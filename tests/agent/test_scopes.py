"""Each client is paced and charged on its own cards."""

import asyncio
import errno
import time

import pytest

from bofl.cli.status import status_lines
from bofl.tables import profiles
from bofl_agent.actuator import Actuator
from bofl_agent.states import State
from bofl_sysfs import discover
from bofl_sysfs.meters import Counter
from card_rigs import CORE_WATTS, HOST_WATTS, RAPL, RESTING_WATTS, TOP_MHZ, TwoCards, batch_seconds, card_watts

TOP_SECONDS = 600 * batch_seconds(TOP_MHZ)


def on_two_cards(test):
    def run(tmp_path, monkeypatch):
        async def in_a_loop():
            pc.start_agent(tmp_path)
            try:
                test(pc)
            finally:
                pc.agent.close()
            assert pc.locks() == [0, 0]

        pc = TwoCards()
        monkeypatch.setattr(time, "monotonic", lambda: pc.now)
        asyncio.run(in_a_loop())

    return run


def pinned(pc):
    return set(pc.agent.status(0)["pinned"] or ())


@on_two_cards
def test_two_clients_of_one_task_on_two_cards_are_paced_apart_and_share_the_host_joule_for_joule(pc):
    before = pc.host_joules + sum(pc.card_joules)
    roomy, tight = pc.begin([0]), pc.begin([1], seconds=TOP_SECONDS + 0.5)
    assert pinned(pc) == {"gpu0", "gpu1"}
    locks = pc.run(29)
    assert (any(first for first, _ in locks), any(second for _, second in locks)) == (True, False)
    so_far = [client.round.summary(pc.now)["joules"] for client in (roomy, tight)]
    assert sum(so_far) == pytest.approx(pc.host_joules + sum(pc.card_joules) - before, rel=1e-4)
    assert so_far[1] == pytest.approx(29 * (card_watts(TOP_MHZ) + HOST_WATTS / 2 + CORE_WATTS), rel=1e-4)
    pc.run(31)
    for summary in (roomy.summary, tight.summary):
        assert [summary[name] for name in ("paced", "late", "reason", "covers")] == [True, False, None, "package+card"]
    assert {name for use in tight.summary["by_setting"] for name in use["knobs"]} == {"gpu_hz"}


@on_two_cards
def test_the_estimate_for_top_clocks_counts_the_host_as_the_round_was_charged_it_and_no_strangers_card(pc):
    pc.foreign_watts[0] = 250.0
    client = pc.begin([1])
    locks = pc.run(60)
    assert (any(first for first, _ in locks), client.summary["seconds"] > 1.1 * TOP_SECONDS) == (False, True)
    at_top = TOP_SECONDS * (card_watts(TOP_MHZ) + HOST_WATTS + CORE_WATTS)
    assert client.summary["top_joules"] == pytest.approx(at_top, rel=0.01)
    assert client.summary["joules"] < 0.9 * at_top


@on_two_cards
def test_a_like_card_starts_from_what_the_first_has_learnt(pc):
    first = pc.begin([0])
    pc.run(60)
    learnt, second = first.round.task.pacer.state()["costs"]["measured"], pc.begin([1])
    assert second.round.task is not first.round.task
    assert second.round.task.pacer.state()["costs"]["measured"] == learnt != []
    shown = "\n".join(status_lines(pc.agent.status(0)))
    assert all(f"t on 0000:0{bus}:00.0 " in shown for bus in (1, 2))
    assert "Card     NVIDIA card at 0000:02:00.0: gpu1" in shown


@on_two_cards
def test_two_clients_on_one_card_overlap_and_share_it(pc):
    clients = [pc.begin([1], task=task) for task in "ab"]
    assert not any(map(any, pc.run(31)))
    for client in clients:
        assert "another round" in client.summary["reason"]
        halved = (card_watts(TOP_MHZ) + HOST_WATTS) / 2 + CORE_WATTS
        assert client.summary["joules"] == pytest.approx(halved * client.summary["seconds"], rel=0.005)


@on_two_cards
def test_a_client_on_the_cpu_sets_and_pays_for_no_card_and_never_slows_the_host_under_another(pc):
    on_cpu = pc.begin([], task="cpu")
    assert (pinned(pc), on_cpu.round.state) == ({"cpu"}, State.PACED)
    pc.run(1)
    summary = on_cpu.round.summary(pc.now)
    assert (summary["covers"], summary["joules"]) == ("package", pytest.approx(HOST_WATTS + CORE_WATTS))
    on_card = pc.begin([0])
    assert (on_cpu.round.state, on_card.round.state) == (State.TOP, State.PACED)
    pc.run(31)
    assert (on_cpu.summary is not None, "cpu" in pinned(pc), on_card.round.state) == (True, False, State.PACED)


@on_two_cards
def test_a_client_on_both_cards_moves_them_together_and_has_the_host_too(pc):
    client = pc.begin([0, 1])
    assert pinned(pc) == {"cpu", "gpu0", "gpu1"}
    assert list(client.round.scope.space.levels) == ["cpu", "gpu"]
    locks = pc.run(20)
    assert (any(map(any, locks)), all(first == second for first, second in locks)) == (True, True)


@on_two_cards
def test_a_client_that_names_no_card_is_found_on_it_even_if_it_starts_there_late(pc):
    client = pc.begin([], named=False)
    pc.run(1)
    client.cards = [1]
    pc.cards[1].pids.add(client.round.request.pid)
    pc.run(0.7)
    assert (pinned(pc), client.round.state, client.round.reason) == ({"gpu1"}, State.PACED, None)
    assert [task["cards"] for task in pc.agent.status(0)["tasks"]] == [["0000:02:00.0"]]


@on_two_cards
def test_a_name_that_fits_no_card_is_never_taken_for_the_first(pc):
    client = pc.begin([], named=False)
    client.round.describe(None, 600, ["GPU-ffff"])
    pc.run(0.1)
    assert (pinned(pc), "GPU-ffff" in client.round.reason) == ({"cpu"}, True)


@on_two_cards
def test_a_card_that_throttles_or_refuses_troubles_only_its_own_client(pc):
    sound, troubled = pc.begin([0]), pc.begin([1], seconds=200)
    pc.cards[1].heat(True)
    assert not any(second for _, second in pc.run(10))
    assert ("a card was throttling" in troubled.round.reason, troubled.round.pacer.costs) == (True, {})
    pc.cards[1].heat(False)
    pc.cards[1].clocks["gpu"].refusal = errno.ENOTSUP
    pc.run(50)
    assert (troubled.summary["paced"], "the card refuses" in troubled.summary["reason"]) == (False, True)
    assert (sound.summary["paced"], sound.summary["late"], sound.summary["reason"]) == (True, False, None)


@on_two_cards
def test_the_wait_for_a_deadline_is_counted_without_other_cards_idle_power(pc):
    scope = pc.begin([0]).round.scope
    assert pc.agent.energy.idle_watts_in(scope) == pytest.approx(HOST_WATTS + RESTING_WATTS)


@on_two_cards
def test_a_round_says_how_much_of_the_idle_power_it_was_not_charged(pc):
    alone = pc.begin([0])
    pc.run(60)
    assert alone.summary["unused_watts"] == pytest.approx(RESTING_WATTS, rel=0.01)
    both = [pc.begin([card]).round for card in (0, 1)]
    pc.run(5)
    unused = [round_.summary(pc.now)["unused_watts"] for round_ in both]
    assert unused == pytest.approx([RESTING_WATTS + HOST_WATTS / 2] * 2, rel=0.01)


@on_two_cards
def test_what_was_learnt_under_one_meter_is_neither_used_nor_shared_under_another(pc):
    first = pc.begin([0])
    pc.run(60)
    del pc.readers[RAPL], pc.contents[RAPL]
    second = pc.begin([0])
    assert (second.round.scope.covers, second.round.task.pacer.settings_measured) == ("card", 0)
    assert len({pc.agent.sharing.own_costs(one.round.task)["kind"] for one in (first, second)}) == 2
    assert profiles.decode(first.round.task.encode()).covers == "package+card"
    pc.run(1)
    assert second.round.summary(pc.now)["joules"] == pytest.approx(card_watts(TOP_MHZ), rel=0.01)
    on_cpu = pc.begin([], task="cpu").round.summary(pc.now)
    assert (on_cpu["paced"], on_cpu["joules"], on_cpu["covers"]) == (False, None, None)
    assert "the meter covers only cards" in on_cpu["reason"]


@on_two_cards
def test_an_evaluation_is_paced_on_its_card_and_its_measurements_are_counted(pc):
    evaluation = pc.begin([1], named=False, batches=0, evaluation=True, task="evaluation")
    pc.run(5)
    assert pinned(pc) == {"gpu1"}
    pc.agent.end_round(evaluation.round, finished=True)
    assert [task["settings_measured"] for task in pc.agent.status(0)["tasks"]] == [1]


class Wall(Counter):
    name, covers = "wall meter", "wall"

    def __init__(self, pc):
        self._pc = pc

    def joules(self):
        return self._pc.host_joules + sum(self._pc.card_joules)


@on_two_cards
def test_under_a_meter_at_the_wall_the_rounds_pay_for_all_of_it_and_plan_with_the_cards_at_rest(pc):
    wall = pc.agent.actuator.device.meter_choice.follow(Wall(pc))
    pc.rest()
    for cards_by_client in ([[]], [[1]], [[], [1]], [[0], [1]]):
        before, clients = wall.joules(), [pc.begin(cards) for cards in cards_by_client]
        pc.run(2)
        for client in clients:
            client.summary = pc.agent.end_round(client.round, finished=True)
        assert {client.summary["covers"] for client in clients} == {"wall"}
        assert sum(client.summary["joules"] for client in clients) == pytest.approx(wall.joules() - before)
    scope, energy = pc.begin([1], seconds=None).round.scope, pc.agent.energy
    pc.foreign_watts[0] = 250.0
    pc.run(1)
    assert energy.idle_watts_in(scope) == pytest.approx(HOST_WATTS + 2 * RESTING_WATTS)
    shown = energy.watts_in(scope, energy.latest_reading[1])
    assert shown == pytest.approx(card_watts(TOP_MHZ) + HOST_WATTS + RESTING_WATTS, rel=1e-4)


def test_cards_whose_driver_loads_after_the_agent_are_metered_as_well_as_set(tmp_path):
    names = (pc := TwoCards()).names
    pc.names = lambda folder: [] if folder.startswith(("/nvml", "/proc/driver")) else names(folder)
    actuator = Actuator(device := discover(pc), tmp_path, {})
    assert (device.meter.covers, list(actuator.space.levels)) == ("package", ["cpu"])
    pc.names = names
    actuator.refresh()
    assert (device.meter.covers, list(actuator.space.levels)) == ("package+card", ["cpu", "gpu0", "gpu1"])
