"""The page /metrics, for Prometheus. A figure that is unknown, or from a board gone quiet, is left out."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy import Connection

from bofl.figures.coverage import UNKNOWN
from bofl.figures.savings import Saving
from bofl.testbed import timeline, views
from bofl.testbed.store import Row

NO_METER = "none"
# By column: the metric's name and meaning. Prometheus's counters end in _total.
LIVE = {
    "watts": ("power_watts", "The power of what the board's meter covers."),
    "celsius": ("temperature_celsius", "The hottest thermal zone."),
    "cpu_percent": ("cpu_load_percent", "The CPU's load, 100 for each core."),
    "gpu_percent": ("gpu_load_percent", "The GPU's load."),
}
OF_BOARDS = {
    "seen_at": ("last_seen_timestamp_seconds", "When the board last reported."),
    "total_joules": ("energy_joules_total", "All energy sampled."),
    "joules": ("training_joules_total", "Energy of the rounds that have an estimate for top clocks."),
    "top_joules": ("top_clocks_joules_total", "That estimate."),
    "joules_beside_governors": (
        "training_beside_governors_joules_total",
        "Energy of the rounds that have an estimate for the governors.",
    ),
    "governors_joules": ("governors_joules_total", "That estimate."),
    "rounds": ("rounds_total", "Rounds of training."),
    "late_rounds": ("late_rounds_total", "Rounds that ended past their deadline."),
    "lost_records": ("lost_records_total", "Records that the board dropped, or that were malformed."),
}
# What the figures cover stands in metrics of its own, so that a change of meter starts no new series of the others.
OF_METERS = {"one": ("meter_info", f"1, with what the board's meter covers: {NO_METER} if it has none.")}
OF_STATES = {"one": ("state_info", "1, with its state, and whether its figures are emulated.")}
OF_JOBS_METERS = {
    "boards": ("boards", f"The job's boards by what their meters cover. Its energy leaves out {NO_METER}.")
}
OF_JOBS = {
    "rounds": ("rounds_total", "Rounds finished."),
    "lost_updates": ("lost_updates_total", "Updates left out of their round."),
    "joules": ("energy_joules_total", "The boards' energy during those rounds."),
    "lower_bound": ("energy_is_lower_bound", "1 if that energy leaves out a gap, a board or a node."),
    "accuracy": ("accuracy", "The latest accuracy."),
    "download_bytes": ("download_bytes_total", "Bytes of the messages to the nodes."),
    "upload_bytes": ("upload_bytes_total", "Bytes of their replies."),
}
# These are gauges, since a late span moves joules from one stage to another.
OF_STAGES = {"joules": ("stage_energy_joules", "The boards' energy during those rounds, by stage.")}
OF_BASELINES = {
    "job": ("whole_saving_ratio", "The whole job's saving against a baseline: 0.1 is 10%."),
    "training": ("training_saving_ratio", "The training's saving against a baseline."),
}


class _Snapshot:
    """The figures at one moment, as what prometheus_client calls a collector."""

    def __init__(self, connection: Connection) -> None:
        self._boards, self._jobs = views.fleet(connection), views.jobs(connection)

    def collect(self) -> Iterator[Metric]:
        fresh = [row for row in self._boards if row["state"] == "reporting"]
        levels = [{**row["knobs"], "board": row["board"], "device": row["device"]} for row in fresh]
        knobs = {knob: _knob_metric(knob) for row in fresh for knob in row["knobs"]}
        stages = [
            {"job": row["job"], "stage": stage, "joules": row[timeline.column(stage, "joules")]}
            for row in self._jobs
            for stage in timeline.STAGES
        ]
        savings = [_savings(row, baseline) for row in self._jobs for baseline in Saving._fields]
        meters = [
            {**row, "covers": row["covers"] or (UNKNOWN if row["meter"] else NO_METER), "one": 1}
            for row in self._boards
        ]
        jobs_meters = [
            {"job": row["job"], "covers": covers, "boards": count or None}
            for row in self._jobs
            for covers, count in {**row["meters"], NO_METER: len(row["left_out"])}.items()
        ]
        # Prometheus keeps the label "job" for itself.
        board_labels, job_labels = {"board": "board", "device": "device"}, {"job_id": "job"}
        state_labels = {"state": "state", "emulated": "emulated"}
        for subject, columns, rows, labels in (
            ("board", LIVE, fresh, board_labels),
            ("board", knobs, levels, board_labels),
            ("board", OF_BOARDS, self._boards, board_labels),
            ("board", OF_METERS, meters, {**board_labels, "covers": "covers"}),
            ("board", OF_STATES, list(map(_state, self._boards)), {**board_labels, **state_labels}),
            ("job", OF_STATES, list(map(_state, self._jobs)), {**job_labels, **state_labels}),
            ("job", OF_JOBS, self._jobs, job_labels),
            ("job", OF_JOBS_METERS, jobs_meters, {**job_labels, "covers": "covers"}),
            ("job", OF_STAGES, stages, {**job_labels, "stage": "stage"}),
            ("job", OF_BASELINES, savings, {"job_id": "job_id", "baseline": "baseline"}),
        ):
            for column, (name, meaning) in columns.items():
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                family = kind(f"bofl_{subject}_{name}", meaning, labels=list(labels))
                for row in rows:
                    if row.get(column) is not None:
                        family.add_metric([row[key] for key in labels.values()], row[column])
                yield family


def _state(row: Row) -> Row:
    return {**row, "emulated": str(row["emulated"]).lower(), "one": 1}


def _savings(job: Row, baseline: str) -> Row:
    percents = {of: job[f"{of}_saving_{baseline}_percent"] for of in OF_BASELINES}
    return {"job_id": job["job"], "baseline": baseline, **{of: one and one / 100 for of, one in percents.items()}}


def _knob_metric(column: str) -> tuple[str, str]:
    name, _, unit = column.rpartition("_")
    return f"{name}_clock_hertz" if unit == "hz" else f"{name}_level_{unit}", f"The level of the knob {name}."


def exposition(connection: Connection) -> bytes:
    return generate_latest(_Snapshot(connection))
