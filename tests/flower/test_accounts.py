"""The savings that `Paced` reports, against the same job simulated at each baseline, in virtual time.

The baseline jobs know nothing of BoFL, and every job's true energy is the integral of its boards' power.
"""

import csv
import json
import pickle
import random
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from bofl.flower import messages
from bofl.flower.checkpoint import past_rounds
from bofl.flower.fleet import Fleet

SPEEDS = {"top": (1.0, 1.0), "governors": (1.06, 0.85)}  # time and power above idle, as shares of top clocks'
SLOWEST_PACE, START_UP_WATTS, SEARCH_WATTS, BETWEEN_SECONDS = 1.8, 3.0, 4.0, 6.0


@dataclass
class Board:
    train_seconds: float
    watts: float  # above idle, at top clocks; it falls with the square of the speed
    idle_watts: float
    edit: object = lambda report, number: report  # None loses the reply
    upload: object = lambda number: 1.0
    search_seconds: float = 0.0  # after each paced training
    loads: list = field(default_factory=list)  # from when, for how long, and the watts above idle
    searched: float = 0.0

    def joules_until(self, at):
        return self.idle_watts * at + sum(watts * min(max(0, at - start), long) for start, long, watts in self.loads)

    def handle(self, mode, text, sent_at, stage, number, draw):
        """Returns the reply, when it arrives, and the work's joules."""
        start_up, at_top = draw.uniform(2, 6), self.train_seconds * draw.uniform(0.97, 1.03)
        at_top, entered_at = at_top if stage == "train" else at_top / 5, sent_at + start_up
        stretch, power = SPEEDS.get(mode, SPEEDS["top"])
        told = messages.decode_instruction(text)
        if told and told.timed and told.seconds:
            stretch = min(max(1, (told.sent_at + told.seconds - entered_at) / at_top), SLOWEST_PACE)
            power = stretch**-2
        seconds, returned_at = at_top * stretch, entered_at + at_top * stretch
        self.loads += [(sent_at, start_up, START_UP_WATTS), (entered_at, seconds, self.watts * power)]
        joules = seconds * (self.idle_watts + self.watts * power)
        at = {name: (at_top * s, at_top * s * (self.idle_watts + self.watts * p)) for name, (s, p) in SPEEDS.items()}
        counts = [(str(id(self)), at, self.joules_until(at), self.searched) for at in (entered_at, returned_at)]
        report = messages.NodeReport(
            *(returned_at, seconds, [(at_top, 0)], seconds, joules, at["top"][1], self.idle_watts, True, None, None),
            governors_seconds=at["governors"][0],
            governors_joules=at["governors"][1],
            counts=counts,
        )
        if told and stage == "train":
            self.loads.append((returned_at, self.search_seconds, SEARCH_WATTS))
            self.searched += self.search_seconds * SEARCH_WATTS
        report = self.edit(report, number)
        return report and messages.encode(report), returned_at + self.upload(number) if report else 1e9, joules


def simulate(
    boards, mode, rounds=20, chosen=None, deadline=None, period=None, node_id=lambda node, _: node, fleet=None
):
    """The job's true joules, its training's, its seconds, and the report if it was paced."""
    boards, draw = [replace(board, loads=[]) for board in boards], random.Random(0)
    fleet, now, trained = fleet or Fleet(deadline or "auto"), 0.0, 0.0
    for number in range(1, rounds + 1):
        for stage in ("train", "evaluate")[: 1 if period else 2]:
            nodes, texts = draw.sample(range(len(boards)), chosen or len(boards)), [None] * len(boards)
            ids = [node_id(node, number) for node in nodes]
            if mode == "paced":
                round_, texts = fleet.begin(number, ids, now, 0.75, None, message_type=stage)
            replies = [
                boards[n].handle(mode, text, now, stage, number, draw) for n, text in zip(nodes, texts, strict=False)
            ]
            trained += sum(joules for *_, joules in replies) if stage == "train" else 0
            limit = now + (deadline if deadline and stage == "train" else 80)
            ended_at = now + period if period else min(limit, max(at for _, at, _ in replies))
            if mode == "paced":
                deliver(fleet, round_, dict(zip(ids, replies, strict=True)), limit, ended_at)
            now = ended_at + BETWEEN_SECONDS
    return sum(board.joules_until(ended_at) for board in boards), trained, ended_at, fleet.report


def deliver(fleet, round_, replies, limit, ended_at):
    for node, (text, at, _) in replies.items():
        if at <= limit:
            fleet.replied(round_, node, text, at, used=True)
        else:
            fleet.missed(round_, node, "missing", "no reply")
    fleet.end(round_, ended_at)
    for node, (text, at, _) in replies.items():
        if text and at > limit:
            fleet.replied(round_, node, text, at, used=False)


def fleet_of(**changes):
    """Four boards. The changes are the second's, which has time to spare."""
    return [Board(40, 14, 4), Board(22, 20, 6, **changes), Board(28, 8, 2), Board(15, 25, 7)]


def in_rounds(numbers, **changes):
    return lambda report, number: replace(report, **changes) if number in numbers else report


def restarted(report, number):
    return replace(report, counts=[(f"{name} {number > 7}", *rest) for name, *rest in report.counts])


def rebooted(report, number):
    return replace(restarted(report, number), board="the second")


NO_ENERGY = {"joules": None, "top_joules": None, "governors_joules": None}
NO_GOVERNORS = {"governors_joules": None, "governors_seconds": None}
FIXED = [replace(board, edit=in_rounds(range(99), fixed_schedule=True)) for board in fleet_of()]
# The boards, the job, and by how many points the savings may be off. Work that no report prices is taken to have saved
# nothing, which is a tenth of one board's here.
JOBS = {
    "every node": (fleet_of(), {}, 0.1),
    "half of the nodes in each round": (fleet_of(), {"chosen": 2}, 0.1),
    "boards that wait for many rounds": (fleet_of(), {"chosen": 1, "rounds": 8}, 0.5),
    "a deadline that makes rounds longer": (fleet_of(), {"deadline": 70}, 0.1),
    "a deadline that the governors miss": (fleet_of(), {"deadline": 46}, 0.1),
    "late replies": (fleet_of(upload=lambda number: 1 if number % 7 else 12), {"deadline": 50}, 0.1),
    "lost replies": (fleet_of(edit=lambda report, number: report if number % 7 else None), {"deadline": 60}, 1),
    "a fixed schedule": (FIXED, {"deadline": 70, "period": 70}, 0.1),
    "a search that costs energy": (fleet_of(search_seconds=5), {}, 0.1),
    "rounds of unknown energy": (fleet_of(edit=in_rounds({4, 9}, **NO_ENERGY, counts=())), {}, 1),
    "reports with no readings, while the count runs on": (fleet_of(edit=in_rounds({1, 4, 20}, counts=())), {}, 0.1),
    "rounds before the governors were measured": (fleet_of(edit=in_rounds({1, 2, 3}, **NO_GOVERNORS)), {}, 0.5),
    "a node of the last release": (fleet_of(edit=in_rounds(range(99), **NO_GOVERNORS, counts=())), {}, 2),
    "an agent that restarts": (fleet_of(edit=restarted), {}, 0.1),
    "a board that reboots, with a new id and a new count": (
        fleet_of(edit=rebooted),
        {"node_id": lambda n, number: n + 9 * (n == 1 and number > 7)},
        0.1,
    ),
    "a node that restarts under a new id": (
        fleet_of(),
        {"node_id": lambda n, number: n + 9 * (n == 1 and number > 7)},
        0.1,
    ),
}


@pytest.mark.parametrize(("boards", "job", "points"), JOBS.values(), ids=JOBS)
def test_both_savings_are_those_against_the_same_job_run_at_each_baseline(boards, job, points):
    joules, trained, seconds, report = simulate(boards, "paced", **job)
    total, baselines = report.total, [simulate(boards, name, **job) for name in ("governors", "top")]
    assert total.job_saving == pytest.approx([100 * (1 - joules / one[0]) for one in baselines], abs=points)
    assert total.training_saving == pytest.approx([100 * (1 - trained / one[1]) for one in baselines], abs=points)
    assert (total.job_joules, total.job_seconds) == pytest.approx((joules, seconds), rel=max(0.003, points / 100))
    assert [total.job_governors_seconds, total.job_top_seconds] == pytest.approx(
        [one[2] for one in baselines], rel=0.01
    )
    assert (total.nodes, total.unmeasured_nodes) == (4, 0)


@pytest.mark.parametrize("away", ["restarted", "stopped for days", "resumed by the launcher", "its clock set back"])
def test_the_figures_of_a_job_whose_server_comes_back_with_another_clock(away, monkeypatch):
    """The boards' counts run on through a pause, in which they do other work."""
    pause = {"stopped for days": 3e5, "resumed by the launcher": 100}.get(away, 0)

    def after_the_pause(report, number):
        more = pause * (number > 10)
        counts = [(name, at + more, joules + 30 * more, search) for name, at, joules, search in report.counts]
        return replace(report, counts=counts)

    def clocks(monotonic, wall):
        monkeypatch.setattr(past_rounds, "time", SimpleNamespace(monotonic=lambda: monotonic, time=lambda: wall))

    boards = [replace(board, edit=after_the_pause) for board in fleet_of()]
    joules, _, seconds, _ = simulate(boards, "paced", fleet=(first := Fleet()))
    saved_at, second, blobs = first.rounds[20].sent_at - 5, Fleet(), {}
    clocks(saved_at, 1e9)
    saved = json.dumps(past_rounds.PastRounds(first.rounds[:20]).save(blobs))
    clocks(-7e5, 1e9 + 5 + pause - 3600 * (away == "its clock set back"))
    monkeypatch.setenv("BOFL_RESUMED_AT", str(1e9 + (90 if away == "resumed by the launcher" else -90)))
    past_rounds.PastRounds(second.rounds).restore(json.loads(saved), blobs)
    second.rounds += [replace(one, sent_at=one.sent_at - saved_at - 5 - 7e5) for one in first.rounds[20:]]
    total, paused = second.report.total, away != "restarted"
    assert total.job_seconds == pytest.approx(seconds - 5 * paused)
    assert (total.job_joules, total.nodes) == (pytest.approx(joules, rel=0.01), 4)
    assert total.note == ("it leaves out the pause in which the job was stopped" if paused else None)


def impossible(report, number):
    return replace(report, counts=[(name, at, 1e5 * at, 0) for name, at, *_ in report.counts])


@pytest.mark.parametrize(
    "edit",
    [in_rounds(range(4, 99), **NO_ENERGY), in_rounds(range(99), idle_watts=None), impossible],
    ids=["a sensor that sticks", "no idle power", "an impossible count"],
)
def test_a_board_of_unknown_energy_is_left_out_of_the_jobs_figures_and_they_say_so(edit):
    report, sound = (simulate(boards, "paced")[3] for boards in (fleet_of(edit=edit), fleet_of()))
    assert report.total.job_joules == pytest.approx(sum(sound.by_node[node].job_joules for node in (0, 2, 3)))
    assert (report.by_node[1].job_joules, report.by_node[1].job_saving) == (None, (None, None))
    assert "(it leaves out 1 of 4 nodes, whose energy or idle power is unknown)" in str(report.total)


def test_the_totals_say_what_the_meters_cover_and_name_the_node_that_has_none():
    told = [{"covers": "board"}, {"covers": "package", "counts_cover": "package+card"}, {"covers": "board"}]
    told.append({**NO_ENERGY, "counts": (), "idle_watts": None, "paced": False})
    boards = [replace(board, edit=in_rounds(range(99), **own)) for board, own in zip(fleet_of(), told, strict=True)]
    report = simulate(boards, "paced", rounds=4)[3]
    total = report.total
    assert (total.job_covers, total.covers, None in total.job_saving) == (
        "board, package+card",
        "board, package",
        False,
    )
    assert str(total).endswith(
        "Energy is a sum over unlike meters (2 for the board; 1 for the processor package and a card),"
        " and leaves out node 3, whose energy is unknown."
    )
    assert {row.node: row.covers for row in report} == {0: "board", 1: "package", 2: "board", 3: None}
    assert report.by_node[0].coverage == "Energy covers the board."


def test_a_card_that_the_training_does_not_use_counts_as_much_at_the_baselines():
    def beside_an_idle_card(report, number):
        less = {"joules": "train_seconds", "top_joules": "top_seconds", "governors_joules": "governors_seconds"}
        seconds = {**vars(report), "top_seconds": report.rounds[0][0]}
        own = {name: getattr(report, name) - 4 * seconds[less[name]] for name in less}
        return replace(report, **own, covers="package+card", counts_cover="package+card", unused_watts=4)

    part, whole = (simulate(one, "paced")[3].total for one in (fleet_of(edit=beside_an_idle_card), fleet_of()))
    assert part.job_saving == pytest.approx(whole.job_saving)


def test_two_clients_on_one_machine_save_what_they_would_on_two_with_half_of_its_idle_power():
    def on_one_machine(report, number):
        return replace(report, idle_watts=12, unused_watts=6, counts=[("one", 0, 0, 0)] * 2)

    def fleet_with(edit):
        return [Board(40, 14, 4), Board(28, 20, 6, edit), Board(28, 20, 6, edit)]

    shared, apart = (simulate(fleet_with(one), "paced")[3].total for one in (on_one_machine, in_rounds(())))
    assert (shared.nodes, apart.nodes) == (2, 3)
    assert shared.job_top_joules - shared.job_joules == pytest.approx(apart.job_top_joules - apart.job_joules)
    assert shared.wait_joules == pytest.approx(apart.wait_joules)


def test_a_machine_is_counted_once_though_its_second_clients_first_report_has_no_count():
    def on_one_machine(report, number):
        return replace(report, counts=[("one", *rest) for _, *rest in report.counts])

    def at_first_without(report, number):
        return on_one_machine(report, number) if number > 1 else replace(report, counts=())

    boards = [Board(28, 20, 6, on_one_machine), Board(28, 20, 6, at_first_without)]
    assert simulate(boards, "paced", rounds=3)[3].total.nodes == 1


def test_a_server_with_eight_cards_is_believed():
    joules, _, _, report = simulate([Board(40, 9000, 1500)], "paced", rounds=4)
    assert report.total.job_joules == pytest.approx(joules, rel=0.01)


def test_a_search_whose_count_falls_by_noise_is_taken_as_free():
    def falling(report, number):
        return replace(report, counts=[(*count[:3], 1 / number) for count in report.counts])

    noisy, sound = (simulate(boards, "paced", rounds=5)[3].total for boards in (fleet_of(edit=falling), fleet_of()))
    assert noisy.job_saving == pytest.approx(sound.job_saving)


def test_a_baseline_that_the_nodes_never_measured_is_unknown():
    total = simulate([Board(40, 14, 4, in_rounds(range(99), **NO_GOVERNORS))], "paced")[3].total
    assert (total.job_saving.governors, total.job_governors_seconds, total.training_saving.governors) == (None,) * 3
    assert (total.job_saving.top is not None, total.note) == (True, "0% of the training has a figure for the governors")


def test_time_that_no_meter_covered_shows_in_the_measured_share():
    counted, trained_only = (
        simulate([Board(40, 14, 4, edit)], "paced")[3] for edit in (Board.edit, in_rounds(range(99), counts=()))
    )
    assert counted.total.measured_share > 0.99
    metered = sum(row.joules for row in (*trained_only, *trained_only.evaluations))
    assert trained_only.total.measured_share == pytest.approx(metered / trained_only.total.job_joules)


def test_the_csv_has_the_rows_of_training_and_the_savings_of_the_total(tmp_path):
    report = simulate(fleet_of(), "paced", rounds=4)[3]
    report.write_csv(tmp_path / "report.csv")
    with (tmp_path / "report.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == len(report.evaluations) == 16
    assert {float(row["job_saving_top_percent"]) for row in rows} == {report.total.saving_percent}
    joules, top_joules = (sum(float(row[name]) for row in rows) for name in ("joules", "top_joules"))
    assert float(rows[0]["training_saving_top_percent"]) == pytest.approx(100 * (1 - joules / top_joules))


def test_a_report_that_is_pickled_keeps_its_figures():
    report = simulate(fleet_of(), "paced", rounds=4)[3]
    assert pickle.loads(pickle.dumps(report)).total.job_joules == report.total.job_joules > 0


def test_a_job_that_has_not_begun_has_no_figures():
    total = Fleet().report.total
    assert (total.job_joules, total.job_seconds, total.job_saving, total.measured_share) == (
        None,
        None,
        (None, None),
        None,
    )
