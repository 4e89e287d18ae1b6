"""Writes a job as the testbed CoLExT does (github.com/sands-lab/colext): its raw files, and the two that it derives.

CoLExT knows clients, and not boards. Clients that share a board each get an even share of its power and its traffic,
so that a sum over the clients counts every joule once.
"""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection

from bofl.figures.spreadsheets import iso_time, write_csv
from bofl.testbed import metering, store
from bofl.testbed.export.tidy import samples_of
from bofl.testbed.store import Row

MIB = 2**20
STAGES = {"train": "FIT", "evaluate": "EVAL"}
# The names by which CoLExT's plots order the kinds of board. They leave out any other.
DEVICE_TYPES = {"agx-orin": "JetsonAGXOrin", "orin-nano": "JetsonOrinNano", "xavier-nx": "JetsonXavierNX"}
DEVICE_TYPES["nano"] = "JetsonNano"
# Each column of a sample, with its name in the cleaned file and the size of that one's unit.
_HARDWARE = {
    "cpu_util": ("CPU Util (%)", 1),
    "mem_util": ("Mem Util (MiB)", MIB),
    "gpu_util": ("GPU Util (%)", 1),
    "power_consumption": ("Power (W)", 1000),
    "n_bytes_sent": ("Sent (MiB)", MIB),
    "n_bytes_rcvd": ("Rcvd (MiB)", MIB),
    "net_usage_out": ("Upload (MiB/s)", MIB),
    "net_usage_in": ("Download (MiB/s)", MIB),
}
_LOADS = ("CPU Util (%)", "GPU Util (%)", "Mem Util (MiB)", "Upload (MiB/s)", "Download (MiB/s)")
_TRAFFIC = {"Data sent in round (MiB)": "Sent (MiB)", "Data rcvd in round (MiB)": "Rcvd (MiB)"}
_STEPS = ("eval", "configure", "aggregate")
_HANDLER = ["client_id", "round_number", "stage", "start_time", "end_time", "num_examples", "loss", "accuracy"]
COLUMNS = {
    "hw_metrics": ["client_id", "time", *_HARDWARE],
    "round_metrics": [
        *("round_number", "start_time", "end_time", "Round time (s)", "dist_accuracy", "srv_accuracy", "stage"),
    ],
    "client_round_metrics": _HANDLER,
    "server_round_metrics": [
        *("round_number", "stage", *(f"{step.capitalize()} time (s)" for step in _STEPS)),
        *(f"{step}_time_{end}" for step in _STEPS for end in ("start", "end")),
    ],
    "client_info": ["client_id", "device_name", "dev_type"],
    "hw_metrics_cleaned": [
        *("client_id", "time", *(name for name, _ in _HARDWARE.values())),
        *("delta_t_sec", "Energy (KJ)", "state", "round_number", "stage"),
    ],
    "client_rounds_summary": [
        *(*_HANDLER, "Round time (s)", "Training time (s)", "Energy training (J)"),
        *(f"{kind} {load}" for load in _LOADS for kind in ("Avg", "Max")),
        *("Energy in round (J)", *_TRAFFIC, "EDP (J*s)", "Training time ps (ms)", "Energy ps (mJ)", "EDP ps (mJ*ms)"),
        *("device_name", "dev_type"),
    ],
    "bofl_meters": ["client_id", "covers", "share", "emulated"],  # CoLExT has no columns for these
}


@dataclass
class _Client:
    """One client on a board, with the calls of its handlers in order."""

    board: Row
    id: int | None
    calls: list[Row] = field(default_factory=list)
    share: float = 1.0  # of its board


def write_colext(connection: Connection, job: Row, parent: Path) -> Path:
    """Write the files of a job from `views.job` to CoLExT's folder in `parent`, and return that folder."""
    folder = parent / "colext_metrics" / str(job["job"]) / "raw"
    folder.mkdir(parents=True, exist_ok=True)
    clients, stages = _clients(connection, job), _server_stages(connection, job)
    named = [
        {"client_id": one.id, "device_name": one.board["board"], "dev_type": one.board["device"]} for one in clients
    ]
    by_board = sorted(clients, key=lambda one: one.board["board"])
    files = {
        "hw_metrics": (row for one in clients for row in _hardware(connection, job, one)),
        "round_metrics": stages,
        "client_round_metrics": (_call(one, call) for one in by_board for call in one.calls),
        "server_round_metrics": stages,
        "client_info": named,
        "hw_metrics_cleaned": (row for one in clients for row in _cleaned(connection, job, one, stages)),
        "client_rounds_summary": (row for one in clients for row in _summaries(connection, job, one, stages)),
        "bofl_meters": ({**one.board, "client_id": one.id, "share": one.share} for one in clients),
    }
    for name, rows in files.items():
        write_csv(folder / f"{name}.csv", COLUMNS[name], (map(row.get, COLUMNS[name]) for row in rows))
    return folder


def _clients(connection: Connection, job: Row) -> list[_Client]:
    """The job's clients, in the order of their ids. One with no id, or with another's, gets the least that is free."""
    query = "SELECT * FROM stages WHERE job = :job AND returned IS NOT FALSE ORDER BY began_at"
    calls: dict[str, dict[str, list[Row]]] = defaultdict(dict)
    for row in store.rows(connection, query, job=job["job"]):
        calls[row["board"]].setdefault(row["node"], []).append(row)
    clients = [one for board in job["by_board"] for one in _clients_on(board, list(calls[board["board"]].values()))]
    given = {one.id: one for one in reversed(clients) if one.id is not None}
    free = (number for number in range(len(clients)) if number not in given)
    for one in clients:
        one.id = one.id if given.get(-1 if one.id is None else one.id) is one else next(free)
    return sorted(clients, key=lambda one: one.id or 0)


def _clients_on(board: Row, nodes: Sequence[list[Row]]) -> list[_Client]:
    """A board's clients, from the calls of each Flower node on it.

    A node that restarts gets another id from Flower. It is the same client if it has that one's CoLExT id or, where no
    ids are known, if it began in a later step of the job than that one ended in.
    """

    def goes_on(client: _Client, first: Row) -> bool:
        if first["client"] is not None or client.id is not None:
            return bool(first["client"] == client.id)
        return bool(_step(client.calls[-1]) < _step(first))

    clients = list[_Client]()
    for calls in nodes:
        if (client := next((one for one in clients if goes_on(one, calls[0])), None)) is None:
            clients.append(client := _Client(board, calls[0]["client"]))
        client.calls += calls
    if len(clients) < 2:
        clients = [_Client(board, board["client"], clients[0].calls if clients else [])]
    for client in clients:  # of a step that a restart repeated, the last attempt is the one that counted
        last = {_step(call): call for call in sorted(client.calls, key=lambda call: call["began_at"])}
        client.calls, client.share = sorted(last.values(), key=lambda call: call["began_at"]), 1 / len(clients)
    return clients


def _step(call: Row) -> tuple[int, bool]:
    return call["round"], call["stage"] != "train"


def _server_stages(connection: Connection, job: Row) -> list[Row]:
    """A row for each round's FIT and EVAL. The server's own evaluation is part of EVAL, and is all of round 0."""
    steps: dict[int, dict[str, Row]] = defaultdict(dict)
    for row in store.rows(connection, "SELECT * FROM steps WHERE job = :job ORDER BY round", job=job["job"]):
        steps[row["round"]][row["name"]] = row
    stages = []
    for round_, named in steps.items():
        for stage, label in STAGES.items():
            own = {step: named.get(f"{step}_{stage}") for step in _STEPS}
            own["eval"] = named.get("server_evaluate") if stage == "evaluate" else None
            if own["aggregate"] or own["eval"]:
                stages.append(_server_stage(round_, label, {step: row for step, row in own.items() if row}))
    if stages and stages[0]["round_number"]:  # CoLExT has a round 0 even where the server evaluates nothing
        start = dict.fromkeys(("began_at", "ended_at"), stages[0]["began_at"])
        stages.insert(0, {"round_number": 0, "stage": "EVAL", **_timed(start, "Round time (s)")})
    return stages


def _server_stage(round_: int, label: str, steps: dict[str, Row]) -> Row:
    whole = {end: pick(one[end] for one in steps.values()) for end, pick in (("began_at", min), ("ended_at", max))}
    row = {"round_number": round_, "stage": label, **_timed(whole, "Round time (s)")}
    for name, step in steps.items():
        row[f"{name.capitalize()} time (s)"] = _seconds(step)
        row[f"{name}_time_start"], row[f"{name}_time_end"] = iso_time(step["began_at"]), iso_time(step["ended_at"])
    accuracies = {name: step["accuracy"] for name, step in steps.items()}
    return {**row, "dist_accuracy": accuracies.get("aggregate"), "srv_accuracy": accuracies.get("eval")}


def _call(client: _Client, call: Row) -> Row:
    row = {"client_id": client.id, "round_number": call["round"], "stage": STAGES[call["stage"]]}
    row.update(num_examples=call["examples"] and round(call["examples"]), loss=call["loss"], accuracy=call["accuracy"])
    return {**row, **_timed(call, "Training time (s)")}


def _timed(span: Row, heading: str) -> Row:
    ends = {"began_at": span["began_at"], "ended_at": span["ended_at"], heading: _seconds(span)}
    return {**ends, "start_time": iso_time(span["began_at"]), "end_time": iso_time(span["ended_at"])}


def _seconds(span: Row) -> float:
    return round(float(span["ended_at"] - span["began_at"]), 6)


def _hardware(connection: Connection, job: Row, client: _Client) -> Iterator[Row]:
    """A client's samples. Bytes count from the job's start, since the board's own counters start again at a reboot."""
    totals, before = [0.0, 0.0], None
    for sample in samples_of(connection, job, client.board):
        rates: list[float | None] = [None, None]
        for way, name in enumerate(("sent_bytes", "received_bytes")):
            if before is not None and None not in (before[name], sample[name]):
                totals[way] += (more := client.share * max(0, sample[name] - before[name]))
                rates[way] = round(more / (sample["at"] - before["at"]), 1)
        before, milliwatts = sample, sample["watts"] and round(1000 * client.share * sample["watts"])
        counted = [None if sample["sent_bytes"] is None else round(total) for total in totals]
        figures = [sample["cpu_percent"], sample["client_bytes"], sample["gpu_percent"], milliwatts, *counted, *rates]
        row = {"client_id": client.id, "time": iso_time(sample["at"]), **dict(zip(_HARDWARE, figures, strict=True))}
        yield {**row, "at": sample["at"], "total_joules": client.share * sample["total_joules"]}


def _cleaned(connection: Connection, job: Row, client: _Client, stages: Sequence[Row]) -> Iterator[Row]:
    """A client's samples from the start of round 1 on, in larger units, each with its round and the energy so far."""
    rounds, first, before = [one for one in stages if one["round_number"]], None, None
    for sample in _hardware(connection, job, client) if rounds else ():
        if not rounds[0]["began_at"] <= sample["at"] < rounds[-1]["ended_at"]:
            continue
        first, before = first or sample, before or sample
        row = {name: sample[raw] and sample[raw] / unit for raw, (name, unit) in _HARDWARE.items()}
        joules = sample["total_joules"] - first["total_joules"]
        row["Energy (KJ)"] = None if sample["power_consumption"] is None else joules / 1000
        stage, call = _during(rounds, sample["at"]), _during(client.calls, sample["at"])
        row.update({name: stage[name] for name in ("round_number", "stage") if stage}, state="run" if call else "idle")
        row.update(delta_t_sec=round(sample["at"] - before["at"], 6), call=call and _step(call))
        yield {**sample, **row}
        before = sample


def _during(spans: Sequence[Row], at: float) -> Row | None:
    """The one of these spans, which are in order, that holds a moment."""
    index = bisect.bisect_right(spans, at, key=lambda span: span["began_at"]) - 1
    return spans[index] if index >= 0 and at <= spans[index]["ended_at"] else None


def _summaries(connection: Connection, job: Row, client: _Client, stages: Sequence[Row]) -> Iterator[Row]:
    """A row for each call of a client's handlers. Its energies are the collector's own.

    A thinned sample may reach past a call's ends and has lost its peaks, so such a call's loads are left empty.
    """
    thinned = store.rows(connection, "SELECT until FROM thinned WHERE number = :number", number=client.board["number"])
    loads: dict[tuple[object, str], list[float]] = defaultdict(list)
    traffic: dict[tuple[object, ...], float] = defaultdict(float)
    before = None
    for row in _cleaned(connection, job, client, stages):
        for load in _LOADS if row["call"] else ():
            loads[row["call"], load] += [row[load]] * (row[load] is not None)
        for heading, total in _TRAFFIC.items():
            if before and None not in (before[total], row[total]):
                traffic[row.get("round_number"), row.get("stage"), heading] += row[total] - before[total]
        before = row
    by_key, device = {(one["round_number"], one["stage"]): one for one in stages}, client.board["device"]
    for call in client.calls:
        row = _call(client, call)
        if (stage := by_key.get(key := (row["round_number"], row["stage"]))) is None:
            continue  # the job has not got to the end of that step
        if not thinned or stage["began_at"] > thinned[0]["until"]:
            for load in _LOADS:
                if values := loads[_step(call), load]:
                    row[f"Avg {load}"], row[f"Max {load}"] = statistics.fmean(values), max(values)
        row.update({heading: traffic.get((*key, heading)) for heading in _TRAFFIC})
        whole, _ = metering.energy_between(connection, client.board["number"], stage["began_at"], stage["ended_at"])
        row["Energy in round (J)"] = whole and client.share * whole
        row["Round time (s)"] = stage["Round time (s)"]
        row.update(_costs(row["Training time (s)"], call["joules"] and client.share * call["joules"], call["examples"]))
        yield {**row, "device_name": client.board["board"], "dev_type": DEVICE_TYPES.get(device, device)}


def _costs(seconds: float, joules: float | None, examples: float | None) -> Row:
    """A call's energy and energy-delay product, and the same for one of its samples ("ps")."""
    milliseconds, millijoules = (1000 * one / examples if one and examples else None for one in (seconds, joules))
    return {
        "Energy training (J)": joules,
        "EDP (J*s)": joules and joules * seconds,
        "Training time ps (ms)": milliseconds,
        "Energy ps (mJ)": millijoules,
        "EDP ps (mJ*ms)": milliseconds and millijoules and milliseconds * millijoules,
    }
