"""The stored form of what a pacer has learnt. Its bounds make a foreign file safe to take.

A change here needs a new version in `bofl.tables.profiles`, and a migration. A setting is stored as its levels, in the
order of `knobs`, and the governors as none. A belief is four figures: log seconds, their variance, log watts, and
theirs.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from bofl.pacing.cost_model import Estimate
from bofl.pacing.learnt import Learnt, OtherStage, Phase, SearchRecord
from bofl.pacing.overhead import SLOTS, PastRound
from bofl.pacing.sensor import MeterTraits
from bofl.pacing.sizes import KNOTS, ROUNDS_COMPARED
from bofl.pacing.space import GOVERNORS, Cost, Setting, Space
from bofl.pacing.window import FEW_INTERVALS

Levels = tuple[int, ...]
Log = Annotated[float, Meta(ge=-30, le=30)]
Variance = Annotated[float, Meta(gt=0, le=1e4)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Batches = Annotated[int, Meta(ge=1, le=10**15)]
BySlot = Annotated[list[Annotated[float, Meta(ge=-1e9, le=1e9)]], Meta(min_length=SLOTS, max_length=SLOTS)]
ByKnot = Annotated[list[Annotated[float, Meta(ge=-10, le=10)]], Meta(min_length=KNOTS, max_length=KNOTS)]


class Costs(Struct):
    """What holds on a like device too."""

    measured: list[tuple[Levels, Log, Variance, Log, Variance, Batches]] = []  # a belief, and its windows
    predictions: list[tuple[Levels, Log, Variance, Log, Variance]] = []
    first_costs: list[tuple[Levels, Positive, Positive]] = []  # seconds, joules
    failed: list[Levels] = []
    phase: Phase = "exploration"
    searched_with: Count = 0
    borrowed: bool = False  # the predictions are a like board's
    include_waits: bool = False  # since they follow the setting


class Local(Struct):
    """What holds only on this device and in this job."""

    drift: tuple[Log, Log] = (0.0, 0.0)  # of time and of power
    jitter: tuple[Annotated[float, Meta(ge=0, le=1e4)], Batches] | None = None  # variance, intervals
    sensor: tuple[Positive, Variance] | None = None  # lag in seconds, noise
    past_rounds: Annotated[list[tuple[Batches, BySlot, BySlot]], Meta(max_length=1000)] = []
    # Of each past round, the waits and the work in its overhead. Without them, all of it counts as waits.
    past_parts: Annotated[list[tuple[BySlot, BySlot]], Meta(max_length=1000)] = []
    sizes: Annotated[list[ByKnot], Meta(max_length=1 + ROUNDS_COMPARED)] = []  # those in use, and of recent rounds
    counts: Annotated[list[tuple[Count, Batches]], Meta(max_length=1000)] = []  # minibatches declared, and run
    deadlines: Annotated[list[tuple[Positive, Positive]], Meta(max_length=1000)] = []  # slowdown, weight
    rounds: Count = 0


class Work(Struct, kw_only=True):
    """What is learnt of one kind of work."""

    costs: Costs
    local: Local = msgspec.field(default_factory=Local)


class State(Work):
    """What `Pacer.state` returns. Its own work is the training."""

    knobs: list[str]  # such as gpu_hz
    other_work: dict[OtherStage, Work] = {}


def dump(learnt: Learnt) -> dict[str, Any]:
    """What is learnt, as plain data."""
    other_work = {stage: _dump_work(own) for stage, own in learnt.other_work.items() if own.model.windows}
    return {"knobs": list(learnt.space.top.columns()), **_dump_work(learnt), "other_work": other_work}


def _dump_work(learnt: Learnt) -> dict[str, Any]:
    search, seconds, watts = learnt.record, learnt.model.seconds, learnt.model.watts
    costs = Costs(
        [(tuple(one), *seconds.at[one], *watts.at[one], windows) for one, windows in learnt.model.windows.items()],
        [(tuple(setting), *time, *power) for setting, (time, power) in search.predictions.items()],
        [(tuple(setting), *cost) for setting, cost in search.first_costs.items()],
        sorted(map(tuple, search.failed)),
        search.phase,
        search.searched_with,
        search.searched_with > 0 and not search.own_search,
        learnt.stalls.waits_follow_setting,
    )
    local = Local(
        (seconds.drift.mean, watts.drift.mean),
        (max(0.0, learnt.jitter.variance), learnt.jitter.intervals),
        (learnt.sensor.lag_seconds, learnt.sensor.noise_variance),
        [past[:3] for past in learnt.overheads.rounds],
        [past[3:] for past in learnt.overheads.rounds],
        [learnt.sizes.in_use, *learnt.sizes.rounds] if learnt.sizes.rounds else [],
        list(learnt.counts.past),
        learnt.deadlines.seen(),
        search.rounds,
    )
    return {"costs": msgspec.structs.asdict(costs), "local": msgspec.structs.asdict(local)}


def load(data: Mapping[str, Any], space: Space, meter: MeterTraits) -> Learnt:
    """Read what `dump` gave. Raises ValueError if it is damaged, or belongs to other knobs or levels.

    Nothing is taken on trust: the top setting is measured first, and each other before a deadline rests on it.
    """
    state = msgspec.convert(data if "knobs" in data else _from_three_clocks(data, space), State)
    learnt = _load_work(state, state.knobs, Learnt(space, meter))
    for stage, work in state.other_work.items():
        learnt.other_work[stage] = _load_work(work, state.knobs, Learnt(space))
    return learnt


def _load_work(work: Work, knobs: list[str], learnt: Learnt) -> Learnt:
    space, costs, local = learnt.space, work.costs, work.local
    model = learnt.model

    def setting(levels: Levels) -> Setting:
        return space.setting(dict(zip(knobs, levels, strict=True))) if levels else GOVERNORS

    for levels, *belief, windows in costs.measured:
        one = setting(levels)
        model.seconds.at[one], model.watts.at[one] = Estimate(*belief[:2]), Estimate(*belief[2:])
        model.windows[one] = windows
    search = learnt.record = SearchRecord(costs.phase, local.rounds, searched_with=costs.searched_with)
    learnt.stalls.waits_follow_setting = costs.include_waits
    search.own_search = 0 if costs.borrowed else costs.searched_with
    search.failed = set(map(setting, costs.failed))
    search.first_costs = {setting(levels): Cost(*cost) for levels, *cost in costs.first_costs}
    search.predictions = {
        setting(levels): (Estimate(*row[:2]), Estimate(*row[2:])) for levels, *row in costs.predictions
    }
    if any((model.windows, search.failed, search.first_costs, search.predictions)) and space.top not in model.windows:
        raise ValueError("it has no measurement at the top setting")

    model.seconds.drift, model.watts.drift = (Estimate(drift, 0.0) for drift in local.drift)
    if local.jitter and local.sensor:
        learnt.jitter.variance, learnt.jitter.intervals = local.jitter[0], min(local.jitter[1], FEW_INTERVALS)
        learnt.sensor.recall(*local.sensor)
    parts = local.past_parts or [(seconds, [0.0] * SLOTS) for _, seconds, _ in local.past_rounds]
    learnt.overheads.rounds.extend(PastRound(*past, *part) for past, part in zip(local.past_rounds, parts, strict=True))
    if local.sizes:
        learnt.sizes.in_use = local.sizes[0]
        learnt.sizes.rounds.extend(local.sizes[1:])
    learnt.counts.past.extend(local.counts)
    for slowdown, weight in local.deadlines:
        learnt.deadlines.add(slowdown, weight, kept=1.0)
    return learnt


def _from_three_clocks(old: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """Migrate formats 1 and 2, whose rows begin with a Jetson's three clocks, at 0 Hz where one was left alone."""
    columns = ("cpu_hz", "gpu_hz", "emc_hz")
    kept = [place for place, column in enumerate(columns) if column in space.top.columns()]
    old = {**old, "predictions": old.get("priors", [])}
    costs = {name: old[name] for name in Costs.__struct_fields__ if name in old}
    for name in ("measured", "predictions", "first_costs", "failed"):
        rows = msgspec.convert(old.get(name, []), list[Annotated[list[Any], Meta(min_length=3)]])
        if any(row[place] for row in rows for place in range(3) if place not in kept):
            raise ValueError("it sets a clock that is not among the knobs")
        rows = [[[row[place] for place in kept], *row[3:]] for row in rows]
        costs[name] = [row[0] for row in rows] if name == "failed" else rows
    return {"knobs": [columns[place] for place in kept], "costs": costs, "local": dict(old)}
