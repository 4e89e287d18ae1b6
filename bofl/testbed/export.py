"""Writes a job as CSV files: tidy ones, with a row for each thing and units in the columns' names, or CoLExT's."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from sqlalchemy import Connection, text

from bofl.figures.spreadsheets import write_csv
from bofl.testbed import metering, store
from bofl.testbed.store import Row
from bofl.testbed.timeline import JOULES, SECONDS, board_timeline

_TRAINING = "trainings late_trainings train_seconds train_joules top_joules saving_percent "
_TRAINING += "edp_joule_seconds batch_edp_joule_seconds"
_SAVING = "training_saving_governors_percent training_saving_top_percent"
_STAGES = " ".join(JOULES + SECONDS)
# New columns go last, for the sake of scripts that count them.
TIDY_SUMMARIES = {
    "rounds": "round began_at ended_at seconds reply_seconds deadline chosen lost accuracy joules "
    "joules_above_idle train_joules evaluate_joules wait_joules top_joules saving_percent phase late_trainings "
    f"past_deadline governors_joules {_SAVING} {' '.join(JOULES)} download_bytes upload_bytes covers",
    "boards": f"board device emulated node client idle_watts joules gaps {_TRAINING} "
    f"governors_joules {_SAVING} {_STAGES} covers train_covers",
    "devices": f"device {_TRAINING} governors_joules {_SAVING} covers measured_trainings",
}
JOB_COLUMNS = (
    "job name outcome rounds boards accuracy seconds joules lower_bound lost_updates past_deadline "
    f"job_saving_governors_percent job_saving_top_percent {_SAVING} "
    "job_joules job_governors_joules job_top_joules job_seconds job_governors_seconds job_top_seconds "
    f"measured_share job_unmeasured_nodes train_joules governors_joules top_joules {_STAGES} "
    "download_bytes upload_bytes note covers job_covers train_covers coverage"
)
TIDY_TABLES = {
    "board_rounds": store.energies,
    "trainings": store.trainings,
    "evaluations": store.evaluations,
    "training_stages": store.training_stages,
    "stages": store.stages,
    "server_steps": store.steps,
}
_MESSAGE_COLUMNS = "round stage node board outcome seconds download_bytes upload_bytes"
_BEFORE_KNOBS = ("board", "at", "seconds", "watts", "cpu_percent", "gpu_percent", "celsius")
_AFTER_KNOBS = ("memory_bytes", "client_bytes", "sent_bytes", "received_bytes", "joules", "covers")
COLEXT_STAGES = {"train": "FIT", "evaluate": "EVAL"}
COLEXT_COLUMNS = {
    "hw_metrics": "client_id,time,cpu_util,mem_util,gpu_util,power_consumption,n_bytes_sent,n_bytes_rcvd,"
    "net_usage_out,net_usage_in",
    "round_metrics": "round_number,start_time,end_time,Round time (s),dist_accuracy,srv_accuracy,stage",
    "client_round_metrics": "client_id,round_number,stage,start_time,end_time,num_examples,loss,accuracy",
    "server_round_metrics": "round_number,stage,Eval time (s),Configure time (s),Aggregate time (s),eval_time_start,"
    "eval_time_end,configure_time_start,configure_time_end,aggregate_time_start,aggregate_time_end",
    "client_info": "client_id,device_name,dev_type",
    "bofl_meters": "client_id,covers",  # CoLExT has no column for it
}
_NO_STEP = dict.fromkeys(("began_at", "ended_at", "accuracy"))


def write_tidy(connection: Connection, job: Row, parent: Path) -> Path:
    """Write the tidy files of a job from `views.job` to a folder in `parent`, and return that folder."""
    folder = parent / f"bofl-{job['job']}"
    folder.mkdir(parents=True, exist_ok=True)

    def write(name: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        times = {column for column in columns if column == "at" or column.endswith("_at")}
        cells = ([_iso_time(row[one]) if one in times else row[one] for one in columns] for row in rows)
        write_csv(folder / f"{name}.csv", ["deadline_seconds" if one == "deadline" else one for one in columns], cells)

    def samples() -> Iterator[Row]:
        return (sample for board in job["by_board"] for sample in _samples(connection, job, board))

    write("job", JOB_COLUMNS.split(), [job])
    for name, columns in TIDY_SUMMARIES.items():
        write(name, columns.split(), ({"covers": job["covers"], **row} for row in job[f"by_{name[:-1]}"]))
    for name, table in TIDY_TABLES.items():
        query = table.select().where(table.c.job == job["job"]).order_by(table.c.round, *table.c[:4])
        write(name, [one.name for one in table.c if one.name != "job"], map(dict, connection.execute(query).mappings()))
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


def write_colext(connection: Connection, job: Row, parent: Path) -> Path:
    """As `write_tidy`, but CoLExT's five files (github.com/sands-lab/colext), and one on what each meter covers."""
    folder, boards = parent / "colext_metrics" / str(job["job"]) / "raw", job["by_board"]
    folder.mkdir(parents=True, exist_ok=True)
    given = [board["client"] for board in boards]
    numbers = given if len(set(given) - {None}) == len(given) else range(len(given))
    ids = {board["board"]: number for board, number in zip(boards, numbers, strict=True)}
    rounds = list(_server_stages(connection, job))
    query = "SELECT * FROM stages WHERE job = :job AND returned IS NOT FALSE ORDER BY board, began_at"
    stages = store.rows(connection, query, job=job["job"])
    files: dict[str, Iterable[Iterable[object]]] = {
        "hw_metrics": ([ids[one["board"]], *row] for one in boards for row in _hardware(connection, job, one)),
        "round_metrics": (_round(*one) for one in rounds),
        # A board may have joined since the job was read.
        "client_round_metrics": ([ids[row["board"]], *_handler(row)] for row in stages if row["board"] in ids),
        "server_round_metrics": (
            [round_, stage, *map(_seconds, steps), *(time for step in steps for time in _span(step))]
            for round_, stage, *steps in rounds
        ),
        "client_info": ([ids[board["board"]], board["board"], board["device"]] for board in boards),
        "bofl_meters": ([ids[board["board"]], board["covers"]] for board in boards),
    }
    for name, rows in files.items():
        write_csv(folder / f"{name}.csv", COLEXT_COLUMNS[name].split(","), rows)
    return folder


def _messages(connection: Connection, job: Row) -> Iterator[Row]:
    """The job's messages, each with its node's board if that is known. A node that restarts gets another id."""
    nodes = store.rows(connection, "SELECT DISTINCT node, board FROM stages WHERE job = :job", job=job["job"])
    boards = {row["node"]: row["board"] for row in (*job["by_board"], *nodes)}
    query = text("SELECT * FROM messages WHERE job = :job ORDER BY round, stage DESC, node")
    for row in connection.execute(query, {"job": job["job"]}).mappings():
        yield {**row, "board": boards.get(row["node"])}


def _timelines(connection: Connection, job: Row) -> Iterator[Row]:
    for board in job["by_board"] if job["by_round"] else ():
        since, until = job["by_round"][0]["began_at"], job["by_round"][-1]["ended_at"]
        spans = board_timeline(connection, job["job"], board["board"], since, until, bool(board["has_spans"]))
        totals = metering.totals_at(connection, board["number"], [since], [span.ended_at for span in spans])
        for span in spans:
            sampled = totals[span.ended_at].since(totals[span.began_at])
            yield {"board": board["board"], **span._asdict(), "stage": span.stage_given(sampled)}


def _server_stages(connection: Connection, job: Row) -> Iterator[tuple[int, str, Row, Row, Row]]:
    """Round, stage, and its three steps: the server's own evaluation, which goes with FIT, configure and aggregate."""
    steps: dict[int, dict[str, Row]] = defaultdict(dict)
    for row in store.rows(connection, "SELECT * FROM steps WHERE job = :job ORDER BY round", job=job["job"]):
        steps[row["round"]][row["name"]] = row
    for round_, named in steps.items():
        for stage, label in COLEXT_STAGES.items():
            if (configure := named.get(f"configure_{stage}")) and (aggregate := named.get(f"aggregate_{stage}")):
                evaluation = named.get("server_evaluate", _NO_STEP) if stage == "train" else _NO_STEP
                yield round_, label, evaluation, configure, aggregate


def _round(round_: int, stage: str, evaluation: Row, configure: Row, aggregate: Row) -> list[object]:
    whole = {"began_at": configure["began_at"], "ended_at": aggregate["ended_at"]}
    return [round_, *_span(whole), _seconds(whole), aggregate["accuracy"], evaluation["accuracy"], stage]


def _handler(row: Row) -> list[object]:
    examples = None if row["examples"] is None else round(row["examples"])
    return [row["round"], COLEXT_STAGES[row["stage"]], *_span(row), examples, row["loss"], row["accuracy"]]


def _hardware(connection: Connection, job: Row, board: Row) -> Iterator[list[object]]:
    """A board's samples. Bytes count from the job's start, since the board's own counters start again at a reboot."""
    totals, before = [0, 0], None
    for sample in _samples(connection, job, board):
        rates: list[float | None] = [None, None]
        for way, name in enumerate(("sent_bytes", "received_bytes")):
            if before is not None and None not in (before[name], sample[name]):
                totals[way] += (more := max(0, sample[name] - before[name]))
                rates[way] = round(more / (sample["at"] - before["at"]), 1)
        before, milliwatts = sample, sample["watts"] and round(1000 * sample["watts"])
        counted = [None, None] if sample["sent_bytes"] is None else totals
        use = [sample["cpu_percent"], sample["client_bytes"], sample["gpu_percent"]]
        yield [_iso_time(sample["at"]), *use, milliwatts, *counted, *rates]


def _span(row: Row) -> list[str | None]:
    return [_iso_time(row["began_at"]), _iso_time(row["ended_at"])]


def _seconds(row: Row) -> float | None:
    return None if row["began_at"] is None else round(float(row["ended_at"] - row["began_at"]), 6)


def _samples(connection: Connection, job: Row, board: Row) -> Iterator[Row]:
    """A board's samples during a job, read a few at a time, since there may be millions."""
    query = text("SELECT * FROM samples WHERE number = :number AND at BETWEEN :since AND :until ORDER BY at")
    values = {"number": board["number"], "since": job["began_at"] or 0.0, "until": job["seen_at"]}
    for sample in connection.execute(query, values, execution_options={"yield_per": 5000}):
        yield sample._asdict() | {"board": board["board"]}


def _iso_time(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="microseconds")
