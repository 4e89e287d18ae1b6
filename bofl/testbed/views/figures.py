"""Figures that several views work out from the stored sums."""

import math
from typing import Any

from sqlalchemy import Connection

from bofl.figures import sum_of_known
from bofl.figures.coverage import in_words
from bofl.figures.savings import Energy, Saving, training_saving
from bofl.testbed import store
from bofl.testbed.store import Row
from bofl.testbed.sums import TRAINING_AMOUNTS, TRAINING_COUNTS
from bofl.testbed.timeline import JOULES, SECONDS

# Of a member `m` with no energy in any round, which the job's totals leave out: its meter has failed, or it has none.
LEFT_OUT = "(m.joules = 0 AND m.gaps > 0)"


def by_round(connection: Connection, table: str, job_id: str) -> dict[int, Row]:
    """A job's rows in one of the tables of `SUMS`."""
    return {row["round"]: row for row in store.rows(connection, f"SELECT * FROM {table} WHERE job = :job", job=job_id)}


def meter(covers: str | None, measured: float | None) -> str | None:
    """What a board's meter covers, in words, or None if it has none."""
    return " or ".join(map(in_words, (covers or "").split(", "))) if covers or measured else None


def saving(sums: Row) -> Row:
    """The training's saving, from each baseline's sum and the measured joules of the same trainings."""
    saved = training_saving(
        [
            Energy(sums["joules_beside_governors"], sums["governors_joules"], None),
            Energy(sums["joules_beside_top"], None, sums["top_joules"]),
        ]
    )
    return {**saved.columns("training"), "saving_percent": saved.top}


def energy(row: Row) -> Row:
    """The energy that `members` sums. A stage from which all was moved to another may keep an error of rounding."""
    return {
        "joules": row["joules"] or None,
        **{name: row[name] and round(row[name], 6) + 0.0 for name in JOULES + SECONDS},
    }


def training(groups: list[Row]) -> Row:
    """Sum rows of `board_trainings` or `round_trainings`."""
    sums = groups[0] if len(groups) == 1 else {one: _total(groups, one) for one in TRAINING_COUNTS | TRAINING_AMOUNTS}
    return {
        "trainings": sums["trainings"] or 0,
        "measured_trainings": sums["measured"] or 0,
        "late_trainings": sums["late"] or 0,
        "train_seconds": sums["seconds"],
        "train_joules": sums["joules"] if sums["measured"] == sums["metered"] else None,
        **{
            f"{baseline}_joules": sums[f"{baseline}_joules"] if _covers_all(sums, baseline) else None
            for baseline in Saving._fields
        },
        **saving(sums),
    }


def edp(groups: list[Row]) -> Row:
    """The mean energy-delay products in rows of `board_trainings`: of a training, and of its minibatch."""
    measured, stepped = _total(groups, "measured"), _total(groups, "stepped")
    return {
        "edp_joule_seconds": _total(groups, "edp") / measured if measured else None,
        "batch_edp_joule_seconds": _total(groups, "batch_edp") / stepped if stepped else None,
    }


def some(first: str, count: int) -> str:
    """Names one of so many: "orin-1", or "orin-1 and 2 more"."""
    return first if count == 1 else f"{first} and {count - 1:,} more"


def energy_note(gaps: Row) -> str | None:
    """What an energy lacks, and what of it is estimated. `gaps` has a count and a board for each kind of gap."""
    wordings = {
        "unknown": "The energy of {} is unknown in part, for a long gap in the samples, and is left out there.",
        "unreported": "Samples have not come from {} up to the end.",
        "bridged": "A gap of {seconds:.0f} s in all in the samples of {} is bridged with the mean power around it.",
    }
    notes = (
        words.format(some(gaps[f"{kind}_board"], gaps[kind]), seconds=gaps.get("bridged_seconds"))
        for kind, words in wordings.items()
        if gaps.get(kind)
    )
    return " ".join(notes) or None


def counted(kind: str, condition: str) -> str:
    """The SQL of the columns for `energy_note` of one kind of gap, over members `m`."""
    board = f"CASE WHEN {condition} THEN m.board END"
    return f"COUNT({board}) AS {kind}, MIN({board}) AS {kind}_board"


def _covers_all(sums: Row, baseline: str) -> bool:
    """Whether every measured training has that baseline. A sum over fewer would be taken for that of the same work."""
    return math.isclose(sums[f"joules_beside_{baseline}"] or 0.0, sums["joules"] or 0.0)


def _total(groups: list[Row], name: str) -> Any:
    return sum_of_known(group[name] for group in groups)
