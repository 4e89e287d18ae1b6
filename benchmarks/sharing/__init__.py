"""What like boards gain by sharing their costs, and what wrong or hostile costs can do to them.

For tuning, `python -m benchmarks.sharing` runs a part of it.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.jobs import TABLES
from benchmarks.sharing.replay import ALONE, LIES, SHARED, Case, Result, replay_case
from benchmarks.targets import Scoreboard
from bofl.lab.progress import run_parallel

MOST_NEWCOMER_PERCENT, MOST_SEARCH_SHARE = 2.0, 0.5
HEADINGS = [
    "Costs shared",
    "Searches",
    "Search's processor time",
    "Fleet above its oracle",
    "Newcomer, rounds 1-3",
    "Its first three paced",
    "Avoidably late",
]


def sharing(
    scores: Scoreboard,
    folder: Path,
    tables: Sequence[str] = TABLES,
    fleets: Sequence[str] = (ALONE, SHARED, *LIES),
    seeds: int = 2,
) -> None:
    """Figures are means over the tables and seeds, and late rounds their sum. The lies are told on the first table."""
    cases = [
        Case(folder, table, fleet, seed)
        for fleet in fleets
        for table in (tables[:1] if fleet in LIES else tables)
        for seed in range(seeds)
    ]
    results = run_parallel(replay_case, cases, "fleets")
    by_fleet = {fleet: [results[case] for case in cases if case.fleet == fleet] for fleet in fleets}
    means = {fleet: Result(*map(statistics.fmean, zip(*own, strict=True))) for fleet, own in by_fleet.items()}
    rows = []
    for fleet, mean in means.items():
        seconds, paced = f"{mean.search_seconds:.0f} s", f"{mean.newcomer_paced_percent:.2f}%"
        if fleet == SHARED:
            paced = scores.at_most(mean.newcomer_paced_percent, MOST_NEWCOMER_PERCENT)
            if ALONE in means:
                share = mean.search_seconds / means[ALONE].search_seconds
                seconds += f", {scores.at_most(share, MOST_SEARCH_SHARE, '{:.0%}')}"
        late, rounds = (sum(getattr(one, name) for one in by_fleet[fleet]) for name in ("late", "rounds"))
        regrets = (f"{percent:.2f}%" for percent in (mean.fleet_percent, mean.newcomer_percent))
        rows.append(
            [fleet, f"{mean.searches:.0f}", seconds, *regrets, paced, scores.check(not late, f"{late}/{rounds} (0)")]
        )
    scores.table("Learning once for a kind of board", HEADINGS, rows)
