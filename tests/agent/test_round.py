"""The round's states and stages, in virtual time, with a real pacer."""

import pytest

from bofl.pacing import Pacer, Space
from bofl.tables.profiles import LearntProfile, TaskTotals
from bofl_agent.accounting import RoundAccount
from bofl_agent.profiles import Task
from bofl_agent.round import LONGEST_SILENCE_SECONDS, Round, RoundRequest
from bofl_agent.scopes import Scope
from bofl_agent.spans import Spans
from bofl_agent.states import Event, State

SPACE = Space.of({"gpu": [300, 900], "mem": [100, 200]})
SCOPE = Scope(SPACE, "b", "board")
LOW = SPACE.settings[0]
# Written out apart from the product's table. A dash is an event that is refused.
EXPECTED = """
           PACE   HOLD  RELEASE    OVERLAP  MOVED    KNOB_FAILED  DEVICE_FAILED  END
MEASURING  -      HELD  -          -        -        -            -              ENDED
WAITING    PACED  -     -          -        WAITING  WAITING      FAULT          ENDED
PACED      -      -     -          TOP      WAITING  WAITING      FAULT          ENDED
TOP        -      -     -          -        WAITING  WAITING      FAULT          ENDED
HELD       -      HELD  MEASURING  FAULT    -        FAULT        FAULT          ENDED
FAULT      -      -     -          -        WAITING  -            -              ENDED
ENDED      -      -     -          -        -        -            -              -
"""
EVENTS, *ROWS = [line.split() for line in EXPECTED.strip().splitlines()]
OUTCOMES = {(row[0], event): after for row in ROWS for event, after in zip(EVENTS, row[1:], strict=True)}
WAYS_IN = {
    "PACED": ["PACE"],
    "TOP": ["PACE", "OVERLAP"],
    "HELD": ["HOLD"],
    "FAULT": ["DEVICE_FAILED"],
    "ENDED": ["END"],
}


def new_round(record=lambda kind, fields: None, **fields):
    asked = {"pid": 1, "uid": 0, "task": "t", "batches": 10, "seconds": 60, "passes": 1, **fields}
    request = RoundRequest(**{**dict.fromkeys(RoundRequest._fields), **asked})
    round_ = Round(
        request, SCOPE, RoundAccount(0.0, Spans(record), lag_seconds=0.0), silence_seconds=5.0, idle_watts=None
    )
    if round_.ready:
        header = LearntProfile(board="b", task="t", policy="adaptive", knobs=SPACE.knobs, totals=TaskTotals(), state={})
        round_.join(Task(0, "key", header, Pacer(SPACE, inline_search=False)))
    return round_


def happen(round_, event):
    if event == "PACE":
        round_.pace(0.0)
    else:
        round_.fire(Event[event], event, LOW if event == "HOLD" else None)


def round_in(state):
    round_ = new_round(policy="governor" if state in ("MEASURING", "HELD") else None)
    for event in WAYS_IN.get(state, []):
        happen(round_, event)
    assert round_.state is State[state]
    return round_


def test_the_expected_table_covers_every_state_and_event():
    assert set(OUTCOMES) == {(state.name, event.name) for state in State for event in Event}


@pytest.mark.parametrize(("state", "event"), OUTCOMES)
def test_each_event_leads_to_its_state_or_is_refused_and_changes_nothing(state, event):
    round_, after = round_in(state), OUTCOMES[state, event]
    before = dict(vars(round_))
    happen(round_, event)
    if after == "-":
        assert vars(round_) == before
        return
    summary = round_.summary(1.0)
    assert round_.state is State[after]
    assert round_.wanted_setting(1.0, hot=False) == {"PACED": SPACE.top, "TOP": SPACE.top, "HELD": LOW}.get(after)
    assert (summary["paced"], round_.pacer is not None) == (after == "PACED",) * 2
    assert summary["fault"] == (after == "FAULT")
    assert summary["reasons"] == ([] if event == "PACE" else [event])


@pytest.mark.parametrize(
    ("fields", "state", "reason"),
    [
        ({"policy": "governor"}, State.MEASURING, "the policy is governor"),
        ({"seconds": None}, State.MEASURING, "the round has no deadline"),
        ({"batches": None}, State.WAITING, "the round has no count of minibatches"),
        ({"batches": None, "seconds": None, "hurry": True}, State.WAITING, "the round has no count of minibatches"),
    ],
)
def test_a_round_that_cannot_be_paced_says_what_it_lacks(fields, state, reason):
    round_ = new_round(**fields)
    assert (round_.state, round_.ready, round_.summary(1.0)["reasons"]) == (state, False, [f"only measured: {reason}"])


def test_after_a_knob_has_failed_the_round_joins_a_task_afresh():
    round_ = round_in("PACED")
    round_.fire(Event.KNOB_FAILED, "no gpu")
    assert (round_.task, round_.ready) == (None, True)


def test_reasons_are_listed_and_joined():
    round_ = new_round()
    for _ in range(2):
        round_.task.pacer.counts.add(10, 4, instead_of=0)
    round_.join(round_.task)
    round_.pace(0.0)
    round_.fire(Event.OVERLAP, "overlap")
    summary = round_.summary(1.0)
    assert summary["reasons"] == ["overlap", "planned for 4 minibatches, as in earlier rounds"]
    assert summary["reason"] == "overlap; planned for 4 minibatches, as in earlier rounds"


@pytest.mark.parametrize(
    ("state", "seconds", "kept_until"), [("PACED", 60, 65), ("PACED", 1e6, LONGEST_SILENCE_SECONDS), ("HELD", 60, 5)]
)
def test_a_silent_client_loses_its_setting(state, seconds, kept_until):
    round_ = new_round(seconds=seconds, policy="governor" if state == "HELD" else None)
    happen(round_, WAYS_IN[state][0])
    wanted = [round_.wanted_setting(kept_until + offset, hot=False) for offset in (-0.1, 0.1)]
    assert [setting is not None for setting in wanted] == [True, False]


def run(round_, events, until):
    """Tick at a steady 10 W, and make each call at its second."""
    for tenth in range(10 * until + 1):
        round_.account.meter.add(now := tenth / 10, 10.0)
        if now in events:
            name, *arguments = events[now]
            getattr(round_, name)(now, *arguments)
        round_.follow(now, round_.wanted_setting(now, hot=False))


def test_time_and_energy_are_kept_by_stage_and_a_pause_counts_from_when_it_began():
    round_ = round_in("TOP")
    run(round_, {2: ("progress", 1), 6: ("pause", 5, 1.0, False), 9: ("resume",), 14: ("progress", 10)}, until=15)
    summary = round_.end(15.0, finished=True, learn_count=True)
    seconds = {"loading": 2, "training": 8, "validation": 4, "wrap-up": 1}
    assert summary["stages"] == {name: pytest.approx({"seconds": s, "joules": 10 * s}) for name, s in seconds.items()}
    assert summary["by_setting"] == [{"knobs": {"gpu_hz": 900, "mem_hz": 200}, "batches": 10, "seconds": 15}]
    assert (summary["joules"], summary["governors_joules"]) == (pytest.approx(150), None)


def test_a_round_that_ends_in_a_pause_ended_when_the_pause_began():
    round_ = round_in("PACED")
    run(round_, {1: ("progress", 1), 4: ("pause", 10, 1.0, True)}, until=70)
    summary = round_.end(70.0, finished=True, learn_count=True)
    assert (list(summary["stages"]), summary["seconds"], summary["late"]) == (["loading", "training"], 3, False)
    assert summary["joules"] == pytest.approx(30)


def test_a_stages_energy_is_unknown_without_readings():
    assert round_in("PACED").summary(3.0)["stages"] == {"loading": {"seconds": 3.0, "joules": None}}


def paced_seconds(round_, began_at, **how):
    """For how many whole seconds a pause keeps the device."""
    round_.pause(began_at, round_.done + 1, 0.0, **{"broken": False, **how})
    return sum(round_.wanted_setting(began_at + second + 0.5, hot=False) is not None for second in range(30))


def roomy_round():
    """A round with so much time that its pacer never hurries."""
    round_ = new_round(seconds=1000, batches=100)
    round_.pace(0.0)
    for tenth in range(1, 40):
        round_.tick(tenth / 10, 10 + tenth % 2 / 100, round_.wanted_setting(tenth / 10, hot=False))
        round_.progress(tenth / 10, tenth)
    assert not round_.pacer.hurried
    return round_


def test_a_pause_that_may_be_the_loops_end_keeps_the_device_only_as_long_as_earlier_ones_suggest():
    round_ = roomy_round()
    assert paced_seconds(round_, 4.0) == 0
    round_.resume(6.0)
    assert paced_seconds(round_, 7.0) == 3 * 2
    assert round_.wanted_setting(8.0, hot=False, alone=False) is None
    round_.resume(9.0)
    assert paced_seconds(round_, 10.0, broken=True) == 0


@pytest.mark.parametrize("broken", [False, True])
def test_a_pause_in_a_round_that_is_sure_to_be_ended_is_paced_from_the_first(broken):
    assert paced_seconds(roomy_round(), 4.0, broken=broken, enclosed=True) == 30


def test_a_loop_that_stops_short_of_its_count_goes_on_to_its_wrap_up():
    round_ = roomy_round()
    round_.progress(4.0, 40, last=True)
    assert (round_.stage, round_.in_other_work) == ("wrap-up", True)
    assert round_.end(6.0, finished=True, learn_count=True)["seconds"] == 6


def test_time_is_kept_for_a_wrap_up_that_the_pacer_has_not_seen(monkeypatch):
    measured, given = new_round(batches=None), []
    measured.progress(5.0, 10, last=True)
    measured.follow(5.0, None)
    measured.end(25.0, finished=True, learn_count=True)
    begin = Pacer.begin_round
    monkeypatch.setattr(
        Pacer, "begin_round", lambda *some, **more: given.append(more["seconds"]) or begin(*some, **more)
    )
    for _ in range(2):
        (round_ := new_round()).join(measured.task)
        round_.pace(0.0)
        round_.progress(5.0, 10, last=True)
        round_.follow(5.0, None)
        round_.end(25.0, finished=True, learn_count=True)
    assert given == pytest.approx([60 - 0.1 - 20, 60 - 0.1])
