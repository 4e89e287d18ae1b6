"""The sums that a job's page reads, which the collector keeps in tables so that no page goes over every record.

Each is one query. The collector runs it for the groups that have new records, a migration runs it for all, and a reader
of an earlier database has it as a view.
"""

from dataclasses import dataclass, field

from bofl.testbed.timeline import JOULES

PHASES = ("exploration", "construction", "exploitation")
_PHASE_RANKS = " ".join(f"WHEN '{phase}' THEN {rank}" for rank, phase in enumerate(PHASES))
# Of the records that should have an energy. Those of a board with no meter are left out of a sum, and do not spoil it.
_METERED = "COUNT(COALESCE(covers, CASE WHEN joules IS NOT NULL THEN '' END))"
# As a total lists it. A training is charged only the cards that it uses, so it may cover less than its board's samples.
_LISTED = "CASE WHEN MIN({0}) < MAX({0}) THEN MIN({0}) || ', ' || MAX({0}) ELSE MIN({0}) END"
_TEXTS = {"covers": _LISTED.format("covers"), "power_modes": _LISTED.format("power_mode")}
_EDP = "joules * (ended_at - began_at)"
TRAINING_COUNTS = {
    "trainings": "COUNT(*)",
    "metered": _METERED,
    "measured": "COUNT(joules)",
    "stepped": "COUNT(CASE WHEN batches > 0 THEN joules END)",
    "late": "COUNT(CASE WHEN late THEN 1 END)",
}
TRAINING_AMOUNTS = {
    **{name: f"SUM({name})" for name in ("joules", "top_joules", "governors_joules")},
    "joules_beside_top": "SUM(CASE WHEN top_joules IS NOT NULL THEN joules END)",
    "joules_beside_governors": "SUM(CASE WHEN governors_joules IS NOT NULL THEN joules END)",
    "seconds": "SUM(ended_at - began_at)",
    "edp": f"SUM({_EDP})",
    "batch_edp": f"SUM({_EDP} / NULLIF(batches, 0) / batches)",
}


@dataclass(frozen=True)
class Sums:
    """A table with a row for each `key` of those rows of `source` that meet the `condition`."""

    source: str
    key: tuple[str, ...]
    counts: dict[str, str]  # by column: the SQL of a whole number
    amounts: dict[str, str]  # of any other
    condition: str = "TRUE"
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, str]:
        """The SQL of each column but the key's."""
        return {**self.counts, **self.amounts, **self.texts}

    def query(self, of_one_key: bool = False) -> str:
        """The table's rows, or the one whose key is given in parameters named as its columns."""
        key = ", ".join(self.key)
        figures = ", ".join(f"{sql} AS {name}" for name, sql in self.columns.items())
        rows = " AND ".join(f"{name} = :{name}" if of_one_key else f"{name} IS NOT NULL" for name in self.key)
        return f"SELECT {key}, {figures} FROM {self.source} WHERE {rows} AND {self.condition} GROUP BY {key}"


_ROUND, _DID_WORK = ("job", "round"), "(batches > 0 OR late)"
SUMS = {
    "board_trainings": Sums("trainings", ("job", "board"), TRAINING_COUNTS, TRAINING_AMOUNTS, _DID_WORK, _TEXTS),
    "round_trainings": Sums(
        "trainings",
        _ROUND,
        {**TRAINING_COUNTS, "phase": f"MIN(CASE phase {_PHASE_RANKS} END)"},  # of the least advanced board
        {**TRAINING_AMOUNTS, "ended_at": "MAX(ended_at)"},
        _DID_WORK,
    ),
    "round_evaluations": Sums(
        "stages",
        _ROUND,
        {},
        {"joules": f"CASE WHEN COUNT(joules) = {_METERED} THEN SUM(joules - COALESCE(shared_joules, 0)) END"},
        "stage = 'evaluate'",
    ),
    "round_energies": Sums(
        "energies", _ROUND, {"measured": "COUNT(joules)"}, {name: f"SUM({name})" for name in ("joules", *JOULES)}
    ),
    "traffic": Sums(
        "messages",
        (*_ROUND, "stage"),
        {
            **{f"{way}s": f"COUNT({way}_bytes)" for way in ("download", "upload")},
            **{f"{way}_bytes": f"CAST(SUM({way}_bytes) AS BIGINT)" for way in ("download", "upload")},
        },
        {},
    ),
}
