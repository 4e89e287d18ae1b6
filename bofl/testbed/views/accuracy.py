"""A job's accuracy: that of the server's own evaluation if it gave one after any round, and else the clients'.

One source holds for the whole job. A server that evaluates every fifth round would otherwise give a curve that is
neither its own nor the clients'.
"""

from collections.abc import Mapping

from sqlalchemy import Connection

from bofl.flower.metrics import name_of
from bofl.testbed import store
from bofl.testbed.store import Row
from bofl.testbed.targets import accuracy_percent, main_metric
from bofl.testbed.views import metrics

# Each source's last accuracy in a round that has ended, and its greatest. The server's comes last.
_LAST = f"""
    SELECT s.job, s.name, s.round, s.accuracy, known.greatest FROM steps s JOIN (
        SELECT job, name, MAX(round) AS round, MAX(accuracy) AS greatest FROM steps t
        WHERE job IN :jobs AND name IN {tuple(metrics.SOURCES)} AND accuracy IS NOT NULL
        AND (round = 0 OR {metrics.ROUND_ENDED})
        GROUP BY job, name HAVING MAX(round) > 0
    ) AS known ON known.job = s.job AND known.round = s.round AND known.name = s.name ORDER BY s.name"""
_BY_ROUND = "SELECT round, name, accuracy FROM steps WHERE job = :job AND accuracy IS NOT NULL"


def of_jobs(connection: Connection, job_ids: list[str]) -> dict[str, Row]:
    """Each job's last accuracy and its source or, with none, its `main_metric`. One that ended on NaN has none."""
    last = {step["job"]: step for step in store.rows(connection, _LAST, jobs=job_ids)}
    reported, found = metrics.latest(connection, job_ids), {}
    for job in job_ids:
        step = last.get(job, {})
        source = metrics.SOURCES[step["name"]] if step else None
        accuracy = step["accuracy"] if step and not _is_nan(reported[job], source) else None
        found[job] = {
            "accuracy": accuracy,
            "accuracy_percent": accuracy_percent(accuracy, step.get("greatest")),
            "accuracy_source": source,
            "main_metric": main_metric(reported[job]) if accuracy is None else None,
        }
    return found


def add_to(connection: Connection, job: Row, rounds: list[Row]) -> None:
    """Give each round its accuracy. With none, `accuracy_is_nan` tells a model that diverged from no evaluation."""
    steps, source = store.rows(connection, _BY_ROUND, job=job["job"]), job["accuracy_source"]
    own = {step["round"]: step["accuracy"] for step in steps if metrics.SOURCES.get(step["name"], "") == source}
    for row in rounds:
        row["accuracy"] = own.get(row["round"])
        row["accuracy_is_nan"] = row["accuracy"] is None and _is_nan(row["metrics"], source)


def _is_nan(numbers: Mapping[str, float | None], source: str | None) -> bool:
    """Whether that source gave an accuracy that is not finite, which `metrics` has as None."""
    own = {name.partition("/")[2]: one for name, one in numbers.items() if name.partition("/")[0] == source}
    if None not in own.values():
        return False
    name = name_of(dict.fromkeys(own, 0.0), "accuracy")
    return name is not None and own[name] is None
