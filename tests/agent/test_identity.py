"""What an agent tells a Flower server of its board: which it is, and what slower clocks save there."""

import time

import pytest

import bofl
from benchmarks.agents import profile_of
from bofl.flower import handler, messages
from bofl.lab.replay import Replay, Work
from bofl.pacing import Cost, Pacer, Space
from bofl_agent import identity


def report_of(node_config=None):
    def train():
        for _ in bofl.paced(range(3), task="t"):
            time.sleep(0.01)

    text = messages.encode(messages.Instruction("run", 0.0))
    return messages.decode_report(handler.handle(text, {}, [], train, lambda _: {}, node_config)[1])


def test_a_board_keeps_its_name_through_a_restart_and_its_clients_have_their_own(start_agent, tree):
    agent = start_agent("--root", tree.root)
    first, second = report_of({"partition-id": 0}), report_of({"partition-id": 1})
    assert (first.board, first.device) == (second.board, agent.status()["board"])
    assert first.client != second.client
    agent.stop()
    agent = start_agent("--root", tree.root)
    again = report_of({"partition-id": 0})
    assert (again.board, again.client) == (first.board, first.client)
    agent.stop()
    start_agent("--root", tree.root, config='name = "another"')
    assert report_of().board not in (first.board, None)


def test_boards_with_cloned_cards_differ_by_their_serial_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "SOURCES", [tmp_path / "machine-id", tmp_path / "serial", tmp_path / "absent"])
    (tmp_path / "machine-id").write_text("cloned")
    names = set()
    for serial in ("1423", "1424", "1423"):
        (tmp_path / "serial").write_text(serial)
        names.add(identity.board_id("ubuntu"))
    assert len(names) == 2


def test_the_learnt_front_reaches_the_server_as_shares_of_top_clocks(agent):
    space = Space.of(agent.status()["levels"])
    shares = {one: min(own / top for own, top in zip(one, space.top, strict=True)) for one in space.settings}
    table = {setting: Cost(0.1 / share, (5 + 15 * share**3) * 0.1 / share) for setting, share in shares.items()}
    board = Replay(table, Pacer(space, inline_search=False))
    for _ in range(3):
        board.run(Work([1.0] * 600, 600 * 0.2))
    agent.import_profile(profile_of(board.pacer, space, "t"))
    front = report_of().front
    assert front[0].time == pytest.approx(1, abs=0.01)
    assert min(point.energy for point in front) < 0.8
    for slower, energy in front:
        assert energy == pytest.approx((5 + 15 / slower**3) * slower / 20, rel=0.02)
