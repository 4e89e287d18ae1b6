"""Random faults, through FUSE with the real daemon. It needs root, for a small disk to fill."""

from __future__ import annotations

import collections
import concurrent.futures
import multiprocessing
import random
import traceback
from collections.abc import Sequence

from benchmarks.faults.kinds import KINDS
from benchmarks.faults.rig import Rig, trained_profile
from benchmarks.targets import Scoreboard
from bofl_sysfs import profiles

FAULTS = 1000
RESTORED_WITHIN_SECONDS = 2.0

Outcome = tuple[str, float | None, str | None]  # the kind, the seconds from a client's death to the restore, a failure


def run_faults(board: str, profile: bytes, kinds: Sequence[str], seed: int) -> list[Outcome]:
    """One after another on one board and state folder, so that each also meets what the last left behind."""
    outcomes: list[Outcome] = []
    while len(outcomes) < len(kinds):
        with Rig(board, profile, random.Random(f"{seed} {len(outcomes)}")) as rig:
            for kind in kinds[len(outcomes) :]:
                try:
                    seconds = KINDS[kind](rig)
                    rig.check_all_is_well()
                    outcomes.append((kind, seconds, None))
                except Exception:
                    outcomes.append(
                        (kind, None, f"{board}: {traceback.format_exc()}{rig.agent.log.read_text()[-1500:]}")
                    )
                    break
    return outcomes


def faults(scores: Scoreboard, count: int = FAULTS) -> None:
    boards, draw = profiles.names("boards"), random.Random(0)
    kinds = draw.choices(list(KINDS), k=count)
    # A process for each board. They mostly sleep, so there can be more of them than cores.
    with concurrent.futures.ProcessPoolExecutor(len(boards), multiprocessing.get_context("spawn")) as pool:
        learnt = [trained_profile(name) for name in boards]
        shares = [kinds[lane :: len(boards)] for lane in range(len(boards))]
        outcomes = [one for lane in pool.map(run_faults, boards, learnt, shares, range(len(boards))) for one in lane]
    failures = collections.Counter(kind for kind, _, failure in outcomes if failure)
    for failure in filter(None, (failure for _, _, failure in outcomes)):
        print(failure)
    rows: list[list[object]] = [[kind, kinds.count(kind), scores.at_most(failures[kind], 0, "{}")] for kind in KINDS]
    slowest = max(seconds for _, seconds, _ in outcomes if seconds is not None)
    restored = scores.at_most(slowest, RESTORED_WITHIN_SECONDS, "{:.2f} s")
    rows.append(["Longest from a client's death to the restore", "", restored])
    scores.table("Faults", ["Fault", "Runs", "Failures"], rows)
