"""What a pacer has learnt, as it is stored."""

import json
from pathlib import Path

import pytest

from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.pacing import Pacer, Space
from bofl.tables import profiles
from rigs import formula_table

TABLE = formula_table(every=3)
LEVELS = Space.spanning(TABLE).levels
SAMPLES = Path(__file__).with_name("profiles-1")  # written by the first release


@pytest.fixture(scope="module")
def pacer():
    board = Replay(TABLE, Pacer(LEVELS), REALISTIC)
    for _ in range(3):
        board.run(Work([1.0] * 160, 70.0))
    return board.pacer


def test_knobs_are_matched_by_name_not_by_order(pacer):
    reordered = Pacer(dict(reversed(LEVELS.items())))
    reordered.restore(json.loads(json.dumps(pacer.state())))
    assert {setting[::-1]: cost for setting, cost in reordered.costs.items()} == pacer.costs


def test_costs_can_be_taken_without_the_local_state(pacer):
    board = Replay(TABLE, Pacer(LEVELS), REALISTIC)
    board.pacer.restore({name: part for name, part in pacer.state().items() if name != "local"})
    assert board.pacer.costs.keys() == pacer.costs.keys()
    assert board.run(Work([1.0] * 160, 70.0)).joules < 0.9 * 160 * TABLE[pacer.top].joules


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("costs", {"measured": [[[1, 2, 3], 0.0, 1.0, 0.0, 1.0, 1]]}, "no setting"),
        ("costs", {"failed": [[1]]}, "shorter"),
        ("costs", {"measured": [], "failed": [min(TABLE)]}, "no measurement at the top"),
        ("costs", {"phase": "rest"}, "phase"),
        ("local", {"drift": [float("nan"), 0]}, "drift"),
        ("local", {"past_rounds": [[10, [0.0], [0.0]]]}, "past_rounds"),
    ],
)
def test_a_damaged_state_is_refused(pacer, part, change, message):
    state = pacer.state()
    with pytest.raises(ValueError, match=message):
        Pacer(LEVELS).restore({**state, part: {**state[part], **change}})


@pytest.mark.parametrize(("name", "knobs"), [("adaptive", ["cpu", "gpu"]), ("paper", ["cpu", "gpu", "emc"])])
def test_a_profile_of_the_first_release_opens_whole(name, knobs):
    old = json.loads((SAMPLES / f"{name}.json").read_text())
    profile = profiles.decode(profiles.encode(profiles.decode(json.dumps(old))))
    assert (old["version"], profile.space.levels) == (1, {knob: old["levels"][knob] for knob in knobs})
    assert (profile.totals.rounds, profile.totals.joules) == (old["totals"]["rounds"], old["totals"]["joules"])
    new = json.loads(json.dumps(profile.pacer().state()))
    assert len(old["state"]["measured"]) > 5
    for key, before in old["state"].items():
        after = {**new["costs"], **new["local"], "priors": new["costs"]["predictions"]}[key]
        if key in ("measured", "priors", "first_costs"):
            before = [[row[: len(knobs)], *row[3:]] for row in before]
        elif key == "deadlines":  # they go through a histogram
            before = [pytest.approx(row) for row in before]
        elif key == "jitter":  # its weight is capped, so that this board soon outweighs it
            before, after = before[0], after[0]
        assert after == before, key
