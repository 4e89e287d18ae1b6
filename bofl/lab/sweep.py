"""Measures a table: the agent runs each setting for a window while the user's command trains."""

import hashlib
import itertools
import json
import random
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.hook.arguments import SWEEP_POLICY
from bofl.lab.progress import progress_bar
from bofl.lab.training import Reports, covered_by_meter, scratch_task, train_until
from bofl.pacing import Cost, Knob, Setting, Space
from bofl.tables import Table, TableError, authors, covers_note, read_table, render_table, write_table
from bofl.testbed.processes import ProcessError

PATIENCE_ROUNDS = 10  # so many in a row may measure nothing before the sweep gives up


def sweep(
    command: Sequence[str], socket: str, path: Path | None, sample: int | None, seed: int, resume: bool
) -> dict[str, Any]:
    """Add the settings that the table at `path` lacks, saving it after each, and return what it then holds.

    Without a path, it is table.json or, if that has no place for the knobs or the meter's coverage, table.csv.
    `sample` limits them to so many, drawn with `seed`. `resume` adds to a table whatever command began it.
    """
    status = protocol.ask_once(socket, "status")
    space = Space([Knob.named(name, levels, status["units"][name]) for name, levels in status["levels"].items()])
    if not space.knobs:
        raise TableError(f"this {status['title']} has no knob that the agent can set: bofl doctor says why")
    notes = covers_note(covers := covered_by_meter(status))
    path = path or Path("table.csv" if notes or authors.misfits(space.settings) else "table.json")
    table = _table_so_far(path, space)
    stamp, origin = path.with_name(f".{path.name}.sweep"), _origin(command, status["title"], *notes.values())
    notes = {"board": status["title"], **notes}
    if table and not resume and not (stamp.exists() and stamp.read_text() == origin):
        fix = "choose another --out, or pass --resume if it is the same workload"
        raise TableError(f"{path} was not measured with this command on this board and its meter: {fix}")
    with tempfile.TemporaryFile(dir=path.parent) as trial:  # before any time is spent on what cannot be saved
        trial.write(render_table(path, dict.fromkeys(space.settings, Cost(1.0, 1.0))))
    # In random order, so that a board that warms up does not tilt the table, and any part of it is a fair sample.
    wanted = [space.top, *random.Random(seed).sample(space.settings[:-1], space.size - 1)][:sample]
    waiting = [setting for setting in wanted if setting not in table]
    failed: list[Setting] = []
    last_result_round = 0

    def finished(reports: Reports) -> bool:
        nonlocal waiting, last_result_round
        asked = [setting.columns() for setting in waiting[: protocol.MOST_SURVEYED]]
        reply = protocol.ask_once(socket, "survey", task=task, settings=asked)
        if reply["measured"] or reply["failed"]:
            for row in reply["measured"]:
                table[space.setting(row["knobs"])] = Cost(row["seconds"], row["joules"])
            failed.extend(map(space.setting, reply["failed"]))
            if table:
                write_table(path, table, **notes)
                stamp.write_text(origin)
            waiting = [setting for setting in waiting if setting not in table and setting not in failed]
            last_result_round = len(reports)
            progress.update(bar, completed=len(wanted) - len(waiting))
        if len(reports) > last_result_round + PATIENCE_ROUNDS:
            reason = reports[-1]["reason"] or "its rounds may be too short; give them a few seconds of minibatches"
            raise ProcessError(f"nothing was measured in {PATIENCE_ROUNDS} rounds: {reason}")
        return not waiting

    if waiting:
        with progress_bar() as progress, scratch_task(socket) as task:
            bar = progress.add_task("settings", total=len(wanted), completed=len(wanted) - len(waiting))
            progress.console.print(f"Measuring {len(waiting)} settings into {path}. Stop with Ctrl-C at any time.")
            if table and path.read_bytes() != render_table(path, table, **notes):
                progress.console.print(f"{path} has more than its figures, so it is kept as {_keep_copy(path)}.")
            train_until(finished, command, path.with_name(f"{path.name}.logs"), socket, task, SWEEP_POLICY)
    counts = {"knobs": list(space.top.columns()), "settings": space.size, "measured": len(table)}
    return {"table": str(path), "board": status["title"], "covers": covers, **counts, "failed": failed}


def _table_so_far(path: Path, space: Space) -> Table:
    table = read_table(path) if path.exists() else {}
    renamed = {"emc_hz": "mem_hz"} if "mem" in space.levels else {}  # beside cpu and gpu, a table's mem is read as emc
    try:
        return {
            space.setting({renamed.get(name, name): level for name, level in setting.columns().items()}): cost
            for setting, cost in table.items()
        }
    except ValueError:
        fix = "choose another --out"
        raise TableError(f"{path} has settings that this board, in this power mode, does not: {fix}") from None


def _keep_copy(path: Path) -> Path:
    """Copy a table that is about to be written anew, and would lose its notes, other columns or layout."""
    names = (path.with_stem(f"{path.stem}.earlier-{number}") for number in itertools.count(1))
    shutil.copy2(path, copy := next(name for name in names if not name.exists()))
    return copy


def _origin(command: Sequence[str], *device: str) -> str:
    """What tells one sweep from another. It is a digest, since a command may hold a token."""
    return hashlib.sha256(json.dumps([*command, *device]).encode()).hexdigest()
