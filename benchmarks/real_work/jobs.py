"""Jobs as untidy as users' own: uneven minibatches, loaders, validation, faulty sensors and governors.

The measured tables give the costs. What is added to them here is made up. The tests use these jobs too.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from benchmarks.as_agent import AgentReplay
from bofl.lab.replay import REALISTIC, Instruments, Replay, Work
from bofl.pacing import GOVERNORS, Cost, Pacer, Setting, Space
from bofl.pacing.planner import lower_hull
from bofl.pacing.sensor import MeterTraits
from bofl.tables import Table, top_cost
from bofl_sysfs.emulator import idle_watts

BATCHES, JITTER, WARM_UP = 200, 0.02, 5.0  # the warm-up is in minibatches
WORKERS = 4  # of a loader. They finish together, and each keeps two batches ready, as torch's do.
LOADER_POLL_SECONDS = 0.01
Draw = Callable[[random.Random, int, int], float]  # of the round's number, and of the minibatch's, both from 0


@dataclass(frozen=True)
class Job:
    """A job, by how it differs from even minibatches. Times are in minibatches at the top setting."""

    table: Callable[[Table], Table] = dict
    size: Draw = lambda draw, round_, batch: 1.0
    wait: Draw = lambda draw, round_, batch: 0.0  # before a minibatch, at idle power, whatever the setting
    loading: float = 0.0  # for each batch, by a loader that follows the CPU's clock
    passes: int = 1
    validation: float = 0.0  # after each pass, of the other table's work
    batches: int = BATCHES
    reading: Callable[[random.Random, int, float], float] = lambda draw, round_, watts: watts
    instruments: Instruments = REALISTIC
    governors: Callable[[Table], Cost] | None = None
    rounds: int = 40
    ratios: tuple[float, float] = (1.15, 2.5)  # deadlines are drawn between these multiples of top clocks' time
    hurry: bool = False


class Row(NamedTuple):
    """How one round went, in seconds and joules. What the pacer reports is None where it does not know."""

    deadline: float
    seconds: float
    joules: float
    oracle_joules: float
    top_joules: float
    governors_joules: float | None
    reported_joules: float | None
    reported_top_joules: float | None
    reported_governors_joules: float | None


class UntidyReplay(Replay):
    """A replay with waits, a loader, other work from a second table, and a sensor that errs."""

    job, other = Job(), dict[Setting, Cost]()
    round_, waits = 0, list[float]()
    _taken, _loaded = 0, 0.0  # batches

    def _do_minibatch(self, number: int, size: float) -> None:
        idle = defaultdict[Setting, Cost](lambda: Cost(1.0, self._idle_watts))
        self._taken, self._loaded = number - 1, self._loaded if number > 1 else 2 * WORKERS
        self._do_work(self.waits[number - 1], idle)
        while self.job.loading and self._loaded // WORKERS * WORKERS < number:
            self._do_work(LOADER_POLL_SECONDS, idle)
        self._taken = number
        self._do_work(size, self.table)

    def _advance(self, seconds: float, cost: Cost) -> None:
        super()._advance(seconds, cost)
        if self.job.loading:
            loaded = self._loaded + seconds / loader_seconds(self.job, self.table, self._setting)
            self._loaded = min(loaded, self._taken + 2 * WORKERS)

    def _do_other_work(self, amount: float) -> None:
        self._do_work(amount, self.other)

    def _as_read(self, watts: float) -> float:
        return self.job.reading(self._random, self.round_, super()._as_read(watts))


class UntidyAgentReplay(UntidyReplay, AgentReplay):
    """The same, with what the agent adds."""


def loader_seconds(job: Job, table: Table, setting: Setting) -> float:
    return job.loading * top_cost(table).seconds * (max(table).cpu / setting.cpu if setting else 1.0)


def run(job: Job, table: Table, other: Table, seed: int, kind: type[UntidyReplay] = UntidyReplay) -> list[Row]:
    """Replay a job from a cold start. `other` has the costs of validation, at the same settings."""
    table, other = job.table(table), job.table(other)
    space, idle, top_seconds = Space.spanning(table), idle_watts(table), top_cost(table).seconds
    if job.governors:
        table, other = ({**one, GOVERNORS: job.governors(one)} for one in (table, other))
    meter, governors = job.instruments.meter, bool(job.governors)
    pacer = Pacer(space, seed=seed, meter=meter, governors=governors, inline_search=kind.inline_search)
    replay, draw, rows = kind(table, pacer, job.instruments, seed), random.Random(seed), []
    replay.job, replay.other = job, other
    loaded = _with_loader(job, table, idle) if job.loading else table
    hulls = [list(lower_hull(one).values()) for one in (loaded, other)]
    for number in range(job.rounds):
        sizes = [job.size(draw, number, batch) * draw.gauss(1, JITTER) for batch in range(job.batches)]
        sizes[:1] = [size + WARM_UP for size in sizes[:1]]
        replay.round_, replay.waits = number, [job.wait(draw, number, n) * top_seconds for n in range(job.batches)]
        validation = job.validation * draw.gauss(1, JITTER / 2)
        amounts, waited = (sum(sizes), job.passes * validation), Cost(sum(replay.waits), idle * sum(replay.waits))
        fixed = {
            setting: Cost(*(np.dot(amounts, [loaded[setting], other[setting]]) + waited).tolist())
            for setting in table.keys() & {space.top, GOVERNORS}
        }
        deadline = fixed[space.top].seconds * draw.uniform(*job.ratios)
        pauses = {done * job.batches // job.passes: validation for done in range(1, job.passes)}
        outcome = replay.run(Work(sizes, deadline, pauses, validation, job.hurry), job.rounds - number - 1)
        least = waited.joules + _least_joules(amounts, hulls, deadline - waited.seconds)
        true = (fixed[space.top].joules, fixed[GOVERNORS].joules if job.governors else None)
        told = (outcome.reported.joules, outcome.reported.top_joules, outcome.reported.governors_joules)
        rows.append(Row(deadline, outcome.seconds, outcome.joules, least, *true, *told))
    return rows


def _with_loader(job: Job, table: Table, idle: float) -> Table:
    """A minibatch's cost together with its wait for the loader."""
    waits = {setting: max(0.0, loader_seconds(job, table, setting) - cost.seconds) for setting, cost in table.items()}
    return {one: Cost(table[one].seconds + wait, table[one].joules + idle * wait) for one, wait in waits.items()}


def _least_joules(amounts: Sequence[float], hulls: Sequence[Sequence[Cost]], seconds: float) -> float:
    """A linear programme: how much of each kind of work runs at each point of its hull."""
    times, energies = np.vstack(hulls).T
    kinds = np.repeat(np.eye(len(hulls)), [len(hull) for hull in hulls], axis=1)
    return float(linprog(energies, [times], [seconds + 1e-9], kinds, amounts).fun)


def _thriftiest(table: Table) -> Cost:
    """Governors that no setting beats: as fast as top clocks, on the least energy of any."""
    return Cost(top_cost(table).seconds, min(cost.joules for cost in table.values()))


def race_to_idle(table: Table) -> Table:
    """The same board, with a power that falls so little that every slower setting costs more energy."""
    top = top_cost(table)
    return {one: Cost(cost.seconds, top.joules * (cost.seconds / top.seconds) ** 0.5) for one, cost in table.items()}


def _governors(time: float, energy: float) -> Callable[[Table], Cost]:
    return lambda table: Cost(time * top_cost(table).seconds, energy * top_cost(table).joules)


def _spikes(times: float) -> Job:
    return Job(reading=lambda draw, _, watts: watts * (times if draw.random() < 0.01 else 1))


def _metered(period_seconds: float, counts: bool, noise: float, step_watts: float = 0.0) -> Job:
    meter = MeterTraits(period_seconds, counts)
    return Job(instruments=replace(REALISTIC, noise=noise, step_watts=step_watts, meter=meter))


def _slowdown(times: float, after_batches: float, ratio: float) -> Job:
    return Job(
        size=lambda _, round_, batch: times if round_ * BATCHES + batch >= after_batches else 1.0,
        rounds=3,
        ratios=(ratio, ratio),
    )


UNEVEN = {
    "Lengths vary by 40%": Job(size=lambda draw, *_: draw.lognormvariate(-0.08, 0.4)),
    "30% are four times as long": Job(size=lambda draw, *_: 4.0 if draw.random() < 0.3 else 1.0),
    "Sorted by length, from 0.5 to 1.5": Job(size=lambda _, __, batch: 0.5 + batch / BATCHES),
    "Every fourth waits for 2.5 minibatches": Job(wait=lambda _, __, batch: 2.5 * (batch % 4 == 3)),
    "5% wait for 5 minibatches": Job(wait=lambda draw, *_: 5.0 * (draw.random() < 0.05)),
}
HARDER = {
    "Lengths vary by 40%, and 5% wait": Job(
        size=lambda draw, *_: draw.lognormvariate(-0.08, 0.4),
        wait=lambda draw, *_: draw.expovariate(0.2) * (draw.random() < 0.05),
    ),
    "Four passes, each from long to short": Job(size=lambda _, __, batch: 1.5 - batch % 50 / 50, passes=4),
    "Sorted within groups of 40 that fall anywhere": Job(
        size=lambda _, round_, batch: 1.5 - (batch + 17 * round_) % 40 / 40
    ),
    "Ten passes, each with a small last batch": Job(
        size=lambda _, __, batch: 0.2 if batch % 20 == 19 else 1.0, passes=10
    ),
    "A loader that keeps up only at high CPU clocks": Job(loading=0.8),
    "A loader that never keeps up": Job(loading=1.4),
}
OTHER_WORK = {
    "Validation, a fifth of each of four passes": Job(passes=4, validation=BATCHES / 16, rounds=60),
    "An evaluation, with no minibatches": Job(batches=0, validation=BATCHES / 4, rounds=60),
}
SENSORS = {
    "1% of readings doubled": _spikes(2),
    "1% of readings ten times as high": _spikes(10),
    "1% of readings a tenth": _spikes(0.1),
    "Stuck from the 11th round": Job(reading=lambda _, round_, watts: 9.0 if round_ >= 10 else watts),
}
METERS = {
    "A counter that steps every millisecond": _metered(0.001, True, 0.007),
    "A counter that steps every 90 ms": _metered(0.09, True, 0.007),
    "A plug: a value a second, in tenths of a watt": _metered(1.0, False, 0.007, 0.1),
    "A plug: a value a second, in whole watts": _metered(1.0, False, 0.007, 1.0),
}
METERS["That first plug, and 5% wait"] = replace(
    METERS["A plug: a value a second, in tenths of a watt"], wait=UNEVEN["5% wait for 5 minibatches"].wait
)
SLOWDOWNS = {
    **{f"{times}x from the second round": _slowdown(times, BATCHES, 1.2) for times in (1.4, 2, 3)},
    "1.4x from the middle of the second round": _slowdown(1.4, 1.5 * BATCHES, 1.3),
}
NOTHING_TO_SAVE = {
    "Ten rounds; as fast, and every slower setting costs more": Job(
        race_to_idle, governors=_governors(1, 0.97), rounds=10
    ),
    "Ten rounds; as fast, and as cheap as the cheapest setting": Job(governors=_thriftiest, rounds=10),
}
WITH_GOVERNORS = {
    "20% slower than top clocks, 5% cheaper": Job(governors=_governors(1.2, 0.95)),
    "As fast, 10% cheaper": Job(governors=_governors(1.0, 0.9)),
    "The same, for the slowest node": Job(governors=_governors(1.0, 0.9), ratios=(1.02, 1.02), hurry=True),
    **NOTHING_TO_SAVE,
}
