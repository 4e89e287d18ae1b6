"""Random faults, through FUSE with the real daemon. It needs root, for a small disk to fill."""

from __future__ import annotations

import collections
import concurrent.futures
import multiprocessing
import random
import traceback
from collections.abc import Mapping, Sequence

from benchmarks.faults.kinds import CARD_LOCKED, KINDS
from benchmarks.faults.rig import Rig, trained_profile
from benchmarks.targets import Scoreboard
from bofl_sysfs import profiles

FAULTS = 1000
LANES = 8  # processes. They mostly sleep, so there can be more of them than cores.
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


def kinds_for(board: str) -> list[str]:
    """The faults that can befall this emulated device."""
    return [kind for kind in KINDS if kind != CARD_LOCKED or "card" in profiles.board_profile(board).emulation]


def run_lane(drawn: Sequence[tuple[str, str]], learnt: Mapping[str, bytes], seed: int) -> list[Outcome]:
    """Faults by board and kind, one board after another."""
    kinds = {board: [kind for one, kind in drawn if one == board] for board, _ in drawn}
    return [outcome for board in kinds for outcome in run_faults(board, learnt[board], kinds[board], seed)]


def faults(scores: Scoreboard, count: int = FAULTS) -> None:
    boards, draw = profiles.names("boards") + profiles.names("machines"), random.Random(0)
    places = [boards[number * len(boards) // count] for number in range(count)]  # so a lane meets few boards
    drawn = [(board, draw.choice(kinds_for(board))) for board in places]
    kinds, learnt = [kind for _, kind in drawn], {board: trained_profile(board) for board in dict.fromkeys(places)}
    shares = [drawn[lane * count // LANES : (lane + 1) * count // LANES] for lane in range(LANES)]
    with concurrent.futures.ProcessPoolExecutor(LANES, multiprocessing.get_context("spawn")) as pool:
        outcomes = [one for lane in pool.map(run_lane, shares, [learnt] * LANES, range(LANES)) for one in lane]
    failures = collections.Counter(kind for kind, _, failure in outcomes if failure)
    for failure in filter(None, (failure for _, _, failure in outcomes)):
        print(failure)
    rows: list[list[object]] = [[kind, kinds.count(kind), scores.at_most(failures[kind], 0, "{}")] for kind in KINDS]
    slowest = max(seconds for _, seconds, _ in outcomes if seconds is not None)
    restored = scores.at_most(slowest, RESTORED_WITHIN_SECONDS, "{:.2f} s")
    rows.append(["Longest from a client's death to the restore", "", restored])
    scores.table("Faults", ["Fault", "Runs", "Failures"], rows)
