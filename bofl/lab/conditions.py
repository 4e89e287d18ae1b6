"""What stands between a table and the pacer in a replay: jitter, warm-up, stalls, heat and the instruments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bofl.lab.replay import IDEAL, REALISTIC, Instruments, Work
from bofl_sysfs.emulator.load import JITTER

STALL_SIZE = 3.0  # minibatches
HOT_PART = (0.3, 0.6)  # of the job; the heat comes and goes within a round


@dataclass(frozen=True)
class Conditions:
    """How far a replayed board and its work are from the table's ideal."""

    summary: str
    instruments: Instruments = IDEAL
    jitter: float = 0.0  # spread of a minibatch's time, as a share of it
    warm_up_seconds: float = 0.0  # at top clocks, in the first minibatch; the deadline allows for it
    stalls: float = 0.0  # share of the minibatches
    heat: float = 0.0  # slowdown
    split: int = 1  # minibatches for each of the table's
    rounds_known: bool = True
    count_idle: bool = False  # the wait until the deadline is counted, and the pacer knows the idle power
    # Where top clocks would be late too, a round may outlast theirs by this share before that counts as avoidable.
    allowance: float = 0.01

    def rounds(self, batches: int, top_seconds: float, deadlines: Sequence[float], seed: int) -> Iterator[Work]:
        """A round of `batches` for each deadline in seconds. A minibatch takes `top_seconds` at top clocks."""
        draw, count = np.random.default_rng(seed), batches * self.split
        warms, cools = (round(share * len(deadlines)) for share in HOT_PART)
        for number, deadline in enumerate(deadlines):
            sizes = np.exp(self.jitter * draw.standard_normal(count) - self.jitter**2 / 2) / self.split
            sizes[draw.random(count) < self.stalls] *= STALL_SIZE
            when = number + np.arange(count) / count
            sizes *= 1 + self.heat * (np.clip(when - warms, 0, 1) - np.clip(when - cools, 0, 1))
            sizes[0] += self.warm_up_seconds / top_seconds
            yield Work(sizes.tolist(), deadline + self.warm_up_seconds)


_BOARD = Conditions("2% jitter, a noisy sensor that lags, 1 s of warm-up", REALISTIC, JITTER, 1.0, allowance=0.03)
CONDITIONS = {
    "exact": Conditions("no noise, as in the BoFL authors' runs"),
    "board": _BOARD,
    "brief": replace(_BOARD, summary="board, with minibatches 32 times as short", split=32, rounds_known=False),
    "rough": replace(_BOARD, summary="board, with stalls and heat", stalls=0.01, heat=0.15, allowance=0.1),
    "idle": replace(_BOARD, summary="board, with the wait until the deadline counted", count_idle=True),
}
