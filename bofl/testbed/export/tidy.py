"""Writes a job as tidy CSV files, with a row for each thing and units in the columns' names."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sqlalchemy import Connection, text

from bofl.figures.spreadsheets import iso_time, write_csv
from bofl.testbed import store, views
from bofl.testbed.store import Row
from bofl.testbed.timeline import JOULES, SECONDS, sampled_timeline

_TRAINING = "trainings late_trainings train_seconds train_joules top_joules saving_percent "
_TRAINING += "edp_joule_seconds batch_edp_joule_seconds"
_SAVING = "training_saving_governors_percent training_saving_top_percent"
_STAGES = " ".join(JOULES + SECONDS)
# New columns go last, for the sake of scripts that count them.
TIDY_SUMMARIES = {
    "rounds": "round began_at ended_at seconds reply_seconds deadline chosen lost accuracy joules "
    "joules_above_idle train_joules evaluate_joules wait_joules top_joules saving_percent phase late_trainings "
    f"past_deadline governors_joules {_SAVING} {' '.join(JOULES)} download_bytes upload_bytes covers "
    "known_joules lower_bound bridged_seconds total_seconds total_joules total_joules_above_idle total_lower_bound "
    "late cause restarts repeated_seconds",
    "boards": f"board device emulated node client idle_watts joules gaps {_TRAINING} "
    f"governors_joules {_SAVING} {_STAGES} covers train_covers power_mode software",
    "devices": f"device {_TRAINING} governors_joules {_SAVING} covers measured_trainings",
}
JOB_COLUMNS = (
    "job name outcome rounds boards accuracy seconds joules lower_bound lost_updates past_deadline "
    f"job_saving_governors_percent job_saving_top_percent {_SAVING} "
    "job_joules job_governors_joules job_top_joules job_seconds job_governors_seconds job_top_seconds "
    f"measured_share job_unmeasured_nodes train_joules governors_joules top_joules {_STAGES} "
    "download_bytes upload_bytes note covers job_covers train_covers coverage state emulated restarts sweep_id"
)
TIDY_TABLES = {
    "board_rounds": store.energies,
    "trainings": store.trainings,
    "evaluations": store.evaluations,
    "training_stages": store.training_stages,
    "stages": store.stages,
    "server_steps": store.steps,
}
METRIC_COLUMNS = ["round", "source", "node", "board", "name", "value"]
_MESSAGE_COLUMNS = "round stage node board outcome seconds download_bytes upload_bytes late reason codec undone"
_BEFORE_KNOBS = ("board", "at", "seconds", "watts", "cpu_percent", "gpu_percent", "celsius")
_AFTER_KNOBS = ("memory_bytes", "client_bytes", "sent_bytes", "received_bytes", "joules", "covers")


def write_tidy(connection: Connection, job: Row, parent: Path) -> Path:
    """Write the tidy files of a job from `views.job` to a folder in `parent`, and return that folder."""
    folder = parent / f"bofl-{job['job']}"
    folder.mkdir(parents=True, exist_ok=True)

    def write(name: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        write_rows(folder / f"{name}.csv", columns, rows)

    def samples() -> Iterator[Row]:
        return (sample for board in job["by_board"] for sample in samples_of(connection, job, board))

    write("job", JOB_COLUMNS.split(), [job])
    for name, columns in TIDY_SUMMARIES.items():
        write(name, columns.split(), ({"covers": job["covers"], **row} for row in job[f"by_{name[:-1]}"]))
    for name, table in TIDY_TABLES.items():
        query = table.select().where(table.c.job == job["job"]).order_by(table.c.round, *table.c[:4])
        stored = [one.name for one in table.c if one.name not in ("job", "metrics")]  # those have their own file
        write(name, stored, map(dict, connection.execute(query).mappings()))
    write("metrics", METRIC_COLUMNS, views.metric_rows(connection, job["job"]))
    write("events", ["at", "what", "board", "text"], job["events"])
    write_json(folder / "provenance.json", job["provenance"])
    write("messages", _MESSAGE_COLUMNS.split(), _messages(connection, job))
    write("timeline", ["board", "stage", "began_at", "ended_at"], _timelines(connection, job))
    rails = (row | {"rail": rail, "watts": w} for row in samples() for rail, w in json.loads(row["rails"]).items())
    write("rails", ["board", "at", "rail", "watts"], rails)

    # Each knob of any board is a column. One such as cpu_percent must not pass for the load of that name.
    knobs = dict.fromkeys(knob for row in samples() for knob in store.knobs_of(row))
    headings = [f"knob_{knob}" if knob in store.samples.c else knob for knob in knobs]
    rows = (row | dict(zip(headings, map(store.knobs_of(row).get, knobs), strict=True)) for row in samples())
    write("samples", [*_BEFORE_KNOBS, *headings, *_AFTER_KNOBS], rows)
    return folder


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write these columns of the rows. One that a row lacks is empty."""
    times = {column for column in columns if re.fullmatch(r"(\w+_)?at", column)}
    cells = ([iso_time(row.get(one)) if one in times else row.get(one) for one in columns] for row in rows)
    write_csv(path, ["deadline_seconds" if one == "deadline" else one for one in columns], cells)


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _messages(connection: Connection, job: Row) -> Iterator[Row]:
    """The job's messages, each with its node's board if that is known. A node that restarts gets another id."""
    nodes = store.rows(connection, "SELECT DISTINCT node, board FROM stages WHERE job = :job", job=job["job"])
    boards = {row["node"]: row["board"] for row in (*job["by_board"], *nodes)}
    for table in (store.messages, store.undone_messages):
        query = table.select().where(table.c.job == job["job"])
        for row in connection.execute(query.order_by(table.c.round, table.c.stage.desc(), table.c.node)).mappings():
            yield {**row, "board": boards.get(row["node"]), "undone": table is store.undone_messages}


def _timelines(connection: Connection, job: Row) -> Iterator[Row]:
    for board in job["by_board"] if job["by_round"] else ():
        since, until = job["by_round"][0]["began_at"], job["by_round"][-1]["ended_at"]
        for span in sampled_timeline(connection, job["job"], board, since, until):
            yield {"board": board["board"], **span._asdict()}


def samples_of(connection: Connection, job: Row, board: Row) -> Iterator[Row]:
    """A board's samples during a job, read a few at a time, since there may be millions."""
    query = text("SELECT * FROM samples WHERE number = :number AND at BETWEEN :since AND :until ORDER BY at")
    values = {"number": board["number"], "since": job["began_at"] or 0.0, "until": job["seen_at"]}
    for sample in connection.execute(query, values, execution_options={"yield_per": 5000}):
        yield sample._asdict() | {"board": board["board"]}
