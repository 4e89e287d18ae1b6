"""The demo's job, sized so that the search starts, settles and pays back within about five minutes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from bofl.tables import Table, read_full_table
from bofl.tables.formulas import formula_table

BOARDS = ("agx-xavier", "orin-nano")
WORKLOAD = "vit"
IMAGES_OF_A_NODE = 720
TRAINING_SECONDS = 10.0  # of a round at top clocks, on the slower board
LEAST_MINIBATCHES = 12
MOST_BATCHES_AN_EPOCH = 30  # so that a batch has 24 images or more
# Flower takes 8 s a round on a quiet machine and up to 30 s on a busy one, so no deadline in seconds suits both.
# `Paced` finds each from the nodes' times instead. With this much more, even the slower board has time to save in.
SLACK = 0.5


@dataclass(frozen=True)
class Job:
    tables: dict[str, Table]  # by board
    source: str  # where the figures come from
    epochs: int
    batch_size: int
    rounds: int


def make_job(table_path: Path | None, rounds: int) -> Job:
    if table_path is None:
        tables = {board: formula_table(board, WORKLOAD) for board in BOARDS}
        source = "emulated from a formula"
    else:
        tables = dict.fromkeys(BOARDS, read_full_table(table_path))
        source = f"emulated from the measured table {table_path.name}"
    batch_seconds = max(table[max(table)].seconds for table in tables.values())
    wanted = max(LEAST_MINIBATCHES, round(TRAINING_SECONDS / batch_seconds))
    epochs = max(2, math.ceil(wanted / MOST_BATCHES_AN_EPOCH))
    batch_size = round(IMAGES_OF_A_NODE * epochs / wanted)
    return Job(tables, source, epochs, batch_size, rounds)
