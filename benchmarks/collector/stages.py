"""How near the collector's energy by stage comes to the truth, on a simulated board whose every joule is known."""

import math
import random
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.collector import rig
from benchmarks.targets import Scoreboard
from bofl.pacing.sensor import SENSOR, SENSOR_LAG_SECONDS, MeterTraits
from bofl.telemetry import sender
from bofl.testbed import store, timeline, views
from bofl.testbed.collector.intake import Intake, Push
from bofl.testbed.collector.records import Header
from bofl_agent.sample_energy import SampleEnergy
from bofl_agent.transfers import TransferFinder

JOB, BEGAN_AT, ROUNDS = "job", 1.7e9, 40
STEP_SECONDS, NOISE = 0.01, 0.01  # of the simulation, and of a reading as a share of it
LINK_BYTES_PER_SECOND = 2.5e6  # 20 Mbit/s
CHATTER_BYTES, CHATTER_SECONDS = 4_000, 2.0  # a push of samples, and Flower's polls
# A round's stages, each with its usual seconds and its watts.
ROUND = [
    *[("idle", 1.5, 4.0), ("transfer", 2.0, 5.0), ("start-up", 4.0, 7.0), ("loading", 1.5, 8.0)],
    *[("training", 8.0, 14.0), ("validation", 2.0, 11.0), ("training", 8.0, 14.0), ("wrap-up", 1.0, 7.0)],
    *[("transfer", 2.0, 5.0), ("search", 1.5, 7.5), ("idle", 3.0, 4.0), ("transfer", 2.0, 5.0)],
    *[("start-up", 4.0, 7.0), ("evaluation", 1.0, 11.0), ("idle", 2.0, 4.0)],
]


class Stretch(NamedTuple):
    """What the board truly does for a while."""

    stage: str
    seconds: float
    watts: float


def drawn_round(draw: random.Random) -> list[Stretch]:
    return [Stretch(stage, round(seconds * draw.uniform(0.7, 1.3), 2), watts) for stage, seconds, watts in ROUND]


class SimulatedMeter(NamedTuple):
    """A meter that lags, or else one that gives its mean over each period, as a counter and a plug do."""

    traits: MeterTraits = SENSOR
    lag_seconds: float = SENSOR_LAG_SECONDS
    sample_seconds: float = rig.SAMPLE_SECONDS

    def reading(self, powers: Sequence[float], sensed_watts: float) -> float:
        """What it shows after the true `powers`, one for each step. A slow meter's value is half a period old."""
        if not (self.traits.counts or self.traits.period_seconds):
            return sensed_watts
        steps = round(self.sample_seconds / STEP_SECONDS)
        until = len(powers) - (0 if self.traits.counts else steps // 2)
        return statistics.fmean(powers[max(0, until - steps) : until])


JETSON, COUNTER = SimulatedMeter(), SimulatedMeter(MeterTraits(counts=True))
PLUG = SimulatedMeter(MeterTraits(period_seconds=1.0), sample_seconds=1.0)


def board_records(stretches: Sequence[Stretch], meter: SimulatedMeter, noise: float = 0.0) -> Iterator[rig.Record]:
    """What an agent reports of them through the meter. It is told every stage but idle and transfer."""
    energy, transfers, draw = SampleEnergy(meter.traits), TransferFinder(), random.Random(0)
    powers, sensed_watts, link_bytes = list[float](), stretches[0].watts, 0.0
    for stretch in [*stretches, stretches[-1]._replace(stage="idle", seconds=2.0)]:
        for _ in range(round(stretch.seconds / STEP_SECONDS)):
            powers.append(stretch.watts)
            sensed_watts += (stretch.watts - sensed_watts) * (1 - math.exp(-STEP_SECONDS / meter.lag_seconds))
            link_bytes += LINK_BYTES_PER_SECOND * STEP_SECONDS * (stretch.stage == "transfer")
            link_bytes += CHATTER_BYTES * (len(powers) % round(CHATTER_SECONDS / STEP_SECONDS) == 0)
            if len(powers) % round(meter.sample_seconds / STEP_SECONDS) == 0:
                at, watts = BEGAN_AT + len(powers) * STEP_SECONDS, meter.reading(powers, sensed_watts)
                yield from energy.take(rig.sample(at, watts * draw.gauss(1, noise)) | {"seconds": meter.sample_seconds})
                if burst := transfers.add(at, round(link_bytes)):
                    yield span("transfer", burst[1], burst[1] - burst[0], job=None)
        if stretch.stage not in ("idle", "transfer"):
            job = None if stretch.stage == "search" else JOB
            yield span(stretch.stage, BEGAN_AT + len(powers) * STEP_SECONDS, stretch.seconds, job)
    yield from energy.release()


def span(stage: str, at: float, seconds: float, job: str | None = JOB) -> rig.Record:
    return {"kind": "span", "at": at, "seconds": seconds, "stage": stage, "job": job}


def server_records(round_seconds: Sequence[float]) -> Iterator[rig.Record]:
    at = BEGAN_AT
    for number, seconds in enumerate(round_seconds, 1):
        at += seconds
        yield {"kind": "round", "at": at, "seconds": seconds, "job": JOB, "round": number, "chosen": 1, "lost": 0}


def true_joules(stretches: Sequence[Stretch]) -> dict[str, float]:
    joules = dict.fromkeys(timeline.STAGES, 0.0)
    for stage, seconds, watts in stretches:
        joules[stage] += seconds * watts
    return joules


class Reporter:
    """Hands records to a collector's intake, with no network between, and reads the job's figures back."""

    def __init__(self, database: str) -> None:
        self.engine = store.open_database(database, create=True)
        self._intake, self._sent = Intake(self.engine), Counter[str]()

    def push(self, name: str, records: Sequence[rig.Record], emulated: bool = False) -> None:
        """Push as a board or, under a name that begins with "server", as a server."""
        header = Header(sender.VERSION, name, None if name.startswith("server") else "orin-nano", emulated, stream=name)
        header.first = self._sent[name]
        self._intake.store([Push(header, rig.lines(records))])
        self._sent[name] += len(records)

    def job(self) -> store.Row:
        return dict(self.view(views.job, JOB))

    def view(self, view: Callable[..., Any], *arguments: object, **options: object) -> Any:
        with self.engine.connect() as connection:
            return view(connection, *arguments, **options)


def measured_job(rounds: Sequence[Sequence[Stretch]], meter: SimulatedMeter, database: str) -> store.Row:
    reporter = Reporter(database)
    reporter.push("server", list(server_records([sum(one.seconds for one in round_) for round_ in rounds])))
    reporter.push("board", list(board_records([one for round_ in rounds for one in round_], meter, NOISE)))
    return reporter.job()


def by_stage(scores: Scoreboard) -> None:
    draw = random.Random(0)
    rounds = [drawn_round(draw) for _ in range(ROUNDS)]
    truth = true_joules([one for round_ in rounds for one in round_])
    with tempfile.TemporaryDirectory(prefix="bofl-") as folder:
        lagging = (SimulatedMeter(lag_seconds=lag) for lag in (STEP_SECONDS, 2 * SENSOR_LAG_SECONDS))
        meters = enumerate((JETSON, *lagging, COUNTER, PLUG))
        known, *others = (measured_job(rounds, meter, f"{folder}/{number}.db") for number, meter in meters)
    figures = {stage: (timeline.column(stage, "joules"), joules) for stage, joules in truth.items() if joules}
    rows = []
    for stage, (name, joules) in {**figures, "all": ("joules", sum(truth.values()))}.items():
        errors = [f"{100 * (job[name] / joules - 1):+.1f}%" for job in (known, *others)]
        rows.append(
            [stage, f"{joules:,.0f} J", scores.check(abs(known[name] / joules - 1) < 0.03, errors[0]), *errors[1:]]
        )
    headings = ["Stage", "True energy", "Error, lag known", "With no lag", "With twice the lag", "A counter", "A plug"]
    scores.table("Energy by stage", headings, rows)
