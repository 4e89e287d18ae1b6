"""The two savings, each against two baselines: the board's own governors, and top clocks.

The *training's saving* compares the joules of the training with those of the same minibatches at the baseline. No
waiting is in it. The *whole job's saving* compares every joule of every board, from the job's start to its end, with
the same job run at the baseline, whose rounds may be shorter. It is the one to lead with: it is what the bill shows.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple, Optional, Tuple

from bofl.figures import percent_text, pooled_saving_percent, saving_percent, sum_if_all_known

Energies = Iterable[Tuple[Optional[float], Optional[float], Optional[float]]]  # each in the order of `Energy`


class Energy(NamedTuple):
    """What something took, and what it would have taken at each baseline."""

    joules: float | None
    governors_joules: float | None
    top_joules: float | None


class Saving(NamedTuple):
    """The percent of energy saved against each baseline. It is negative for a loss, and None if unknown."""

    governors: float | None = None
    top: float | None = None

    def columns(self, of: str) -> dict[str, float | None]:
        """The two figures under the names that every table gives them. `of` is "job" or "training"."""
        return {f"{of}_saving_{baseline}_percent": percent for baseline, percent in self._asdict().items()}

    def __str__(self) -> str:
        governors, top = ("unknown" if one is None else percent_text(one) for one in self)
        return f"{governors} against the governors, {top} against top clocks"


def training_saving(trainings: Energies) -> Saving:
    """The training's saving. Against each baseline, it is over the trainings for which that baseline is known."""
    listed = list(trainings)
    return Saving(
        governors=pooled_saving_percent((joules, governors) for joules, governors, _ in listed),
        top=pooled_saving_percent((joules, top) for joules, _, top in listed),
    )


def job_energy(boards: Energies) -> Energy:
    """The sum over a job's boards. A baseline that is unknown for one of them is unknown for the job."""
    listed = list(boards)
    return Energy(*(sum_if_all_known(board[column] for board in listed) for column in range(len(Energy._fields))))


def job_saving(boards: Energies) -> Saving:
    """The whole job's saving, from each board's `board_joules` in the job and in the job at each baseline."""
    joules, governors, top = job_energy(boards)
    return Saving(saving_percent(joules, governors), saving_percent(joules, top))


def board_joules(job_seconds: float, known_seconds: float, known_joules: float, idle_watts: float) -> float:
    """A board's energy in a job: `known_joules` in `known_seconds` of it, and its idle power for the rest."""
    return known_joules + idle_watts * (job_seconds - known_seconds)
