"""The controller's figures, replayed from the BoFL authors' tables."""

from __future__ import annotations

import itertools
import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.ablations import ABLATIONS, without
from benchmarks.as_agent import AgentReplay
from benchmarks.jobs import RATIOS, TABLES, published_job
from benchmarks.targets import Scoreboard
from benchmarks.variations import VARIATIONS
from bofl.lab.conditions import CONDITIONS
from bofl.lab.experiment.results import EARLY_ROUNDS
from bofl.lab.parallel import run_parallel
from bofl.lab.plots import COLOURS
from bofl.lab.replay import Replay
from bofl.lab.trial import Score, Trial, new_pacer, run_trial

# Regret, regret in the first ten rounds, and late rounds, all in percent.
TARGETS = {
    "exact": (0.4, 1.8, 0.0),
    "board": (0.75, 2.0, 0.0),
    "brief": (0.75, 2.0, 0.0),
    "rough": (2.0, 3.0, 0.2),
    "idle": (1.0, 3.3, 0.0),
}
AGENT_REGRET, WARM_EARLY_REGRET, CPU_RATIO = 1.2, 1.0, 1.5
SEEDS = (0, 1, 2)
PLOT = Path(__file__).parent.parent / "docs/regret.png"


class Case(NamedTuple):
    folder: Path
    jobs: str
    table: str
    ratio: str
    seed: int
    policy: str = "adaptive"
    as_agent: bool = False
    warm: bool = False  # after a restart, from the stored state of an earlier job
    ablation: str | None = None


class Runs:
    """Replays each case once, however many tables show it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._trials = folder, dict[Case, Trial]()

    def of(self, jobs: str, seeds: Sequence[int] = SEEDS, **options: object) -> list[Trial]:
        grid = itertools.product(TABLES, RATIOS if jobs in CONDITIONS else RATIOS[:1], seeds)
        cases = [Case(self.folder, jobs, *job, **options) for job in grid]  # type: ignore[arg-type]
        if new := [case for case in cases if case not in self._trials]:
            self._trials.update(zip(new, run_parallel(_replay, new, jobs), strict=True))
        return [self._trials[case] for case in cases]


def pacing(scores: Scoreboard, folder: Path) -> None:
    runs, published = Runs(folder), _published(folder)
    rows = [["exact", "the authors' own runs", *_figures(published)[:-1], "-"]]
    for name, (regret, early, late_percent) in TARGETS.items():
        trials = runs.of(name)
        late, rounds = _late(trials)
        rows.append(
            [name, "`paper`", *_figures(runs.of(name, SEEDS if name == "exact" else SEEDS[:1], policy="paper"))]
        )
        checked = scores.at_most(_regret(trials), regret), scores.at_most(_regret(trials, EARLY_ROUNDS), early)
        lateness = scores.check(100 * late <= late_percent * rounds, f"{late}/{rounds} ({late_percent:g}%)")
        rows.append([name, "`adaptive`", _figures(trials)[0], *checked, lateness])
    scores.table("Energy", ["Conditions", "Policy", "Saving", "Regret", "First ten rounds", "Late"], rows)

    adaptive, paper = runs.of("exact"), runs.of("exact", policy="paper")
    cpu, paper_cpu = (statistics.fmean(trial.cpu_seconds for trial in trials) for trials in (adaptive, paper))
    searching = [_last_search(trial) for trial in runs.of("board")]
    as_agent, warm = runs.of("board", as_agent=True), runs.of("board", warm=True)
    rows = [
        [
            f"Processor time of an `exact` job, against `paper`'s {paper_cpu:.1f} s",
            scores.at_most(cpu / paper_cpu, CPU_RATIO, "{:.2f}x"),
        ],
        [
            "Last round of construction in `board`: median, latest",
            f"{statistics.median(searching):g}, {max(searching)}",
        ],
        ["Regret in `board`, as under the agent", scores.at_most(_regret(as_agent), AGENT_REGRET)],
        [
            "Regret of the first ten rounds of `board`, from a stored profile",
            scores.at_most(_regret(warm, EARLY_ROUNDS), WARM_EARLY_REGRET),
        ],
        ["Late rounds in those two", scores.at_most(_late(as_agent + warm)[0], 0, "{}")],
    ]
    scores.table("The search", ["Figure", "Measured"], rows)

    rows = []
    for name, variation in VARIATIONS.items():
        trials = runs.of(name, SEEDS[:1])
        last = [Trial(trial.rounds[-(variation.rounds // 3) :], {}) for trial in trials]
        late, rounds = _late(trials)
        lateness = scores.check(late == 0, f"{late}/{rounds}")
        rows.append([name, variation.rounds, *_figures(trials)[:2], f"{_regret(last):.2f}%", lateness])
    scores.table("Other jobs", ["Job", "Rounds", "Saving", "Regret", "Last third", "Late"], rows)
    _plot({"published BoFL": published, "adaptive": adaptive})


def ablation(scores: Scoreboard, folder: Path) -> None:
    runs, rows = Runs(folder), []
    for name, (jobs, _) in ABLATIONS.items():
        seeds = SEEDS[:1] if jobs in CONDITIONS else SEEDS
        both = runs.of(jobs, seeds), runs.of(jobs, seeds, ablation=name)
        pairs: list[list[float]] = [
            [_regret(one) for one in both],
            [_regret(one, EARLY_ROUNDS) for one in both],
            [_late(one)[0] for one in both],
            [_mean(map(_last_search, one)) for one in both],
        ]
        cells = [
            f"{kept:.{places}f} → {gone:.{places}f}" for (kept, gone), places in zip(pairs, (2, 2, 0, 1), strict=True)
        ]
        rows.append([scores.check(any(gone > kept for kept, gone in pairs), name), jobs, *cells])
    headings = ["Without", "Jobs", "Regret, %", "First ten rounds, %", "Late rounds", "Last round of construction"]
    scores.table("Ablation", headings, rows)


def _replay(case: Case) -> Trial:
    job = published_job(case.folder, case.table, case.ratio)
    seed = 100 * case.seed + 10 * TABLES.index(case.table) + RATIOS.index(case.ratio)
    with without(case.ablation):
        if case.jobs in VARIATIONS:
            return VARIATIONS[case.jobs].run(job.table, job.batches, seed)
        conditions = CONDITIONS[case.jobs]
        works = list(conditions.rounds(job.batches, job.table[max(job.table)].seconds, job.deadlines, seed))
        pacer = new_pacer(job.table, case.policy, seed, inline_search=not case.as_agent)
        if case.warm:
            run_trial(job.table, pacer, conditions, works[-30:], seed + 1)
            state, pacer = json.loads(json.dumps(pacer.state())), new_pacer(job.table, case.policy, seed)
            pacer.restore(state)
            works = works[:30]
        return run_trial(job.table, pacer, conditions, works, seed, AgentReplay if case.as_agent else Replay)


def _published(folder: Path) -> list[Trial]:
    trials = []
    for job in (published_job(folder, *pair) for pair in itertools.product(TABLES, RATIOS)):
        columns = zip(job.deadlines, *(job.joules[key] for key in ("BoFL", "Baseline", "Oracle")), strict=True)
        trials.append(Trial([Score(due, due, spent, top, least, late=False) for due, spent, top, least in columns], {}))
    return trials


def _mean(values: Iterable[float | None]) -> float:
    return statistics.fmean(values)  # type: ignore[arg-type]  # a replay knows every figure


def _regret(trials: Sequence[Trial], rounds: int | None = None) -> float:
    return _mean(trial.regret_percent(rounds) for trial in trials)


def _last_search(trial: Trial) -> int:
    return max((number for number, one in enumerate(trial.rounds, 1) if one.phase != "exploitation"), default=0)


def _late(trials: Sequence[Trial]) -> tuple[int, int]:
    late = [one.late for trial in trials for one in trial.rounds]
    return sum(late), len(late)


def _figures(trials: Sequence[Trial]) -> list[object]:
    saving = _mean(trial.saving_percent() for trial in trials)
    return [
        f"{saving:.1f}%",
        f"{_regret(trials):.2f}%",
        f"{_regret(trials, EARLY_ROUNDS):.2f}%",
        "{}/{}".format(*_late(trials)),
    ]


def _plot(curves: dict[str, list[Trial]]) -> None:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    panel = figure.subplots()
    for (name, trials), colour in zip(curves.items(), (COLOURS["paper"], COLOURS["adaptive"]), strict=True):
        lengths = range(1, len(trials[0].rounds) + 1)
        panel.plot(lengths, [_regret(trials, rounds) for rounds in lengths], color=colour, lw=2, label=name)
    panel.set(xlabel="Rounds so far", ylabel="Energy above an oracle", yscale="log", xlim=(0, lengths[-1]))
    panel.set_yticks(ticks := [0.2, 0.5, 1, 2, 5, 10, 20, 50], [f"{tick:g}%" for tick in ticks])
    panel.minorticks_off()
    panel.set_title("Twelve jobs, replayed without noise from the BoFL authors' tables", loc="left", fontsize=11)
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)
    figure.savefig(PLOT, dpi=110)
