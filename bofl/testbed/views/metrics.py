"""The metrics that an app reported: its server's own, those that its strategy aggregated, and each node's."""

import json
from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import Connection, text

from bofl.testbed import store
from bofl.testbed.store import Row

SOURCES = {"server_evaluate": "server", "aggregate_evaluate": "evaluate", "aggregate_train": "train"}  # by step
NOT_FINITE = ("nan", "inf", "-inf")  # stored as text, since JSON has no such numbers
# The board of the node in a row `m`. A node that starts again has another id, and so a board may have several.
BOARD_OF_NODE = "(SELECT board FROM stages n WHERE n.job = m.job AND n.node = m.node LIMIT 1)"
_STEPS = f"SELECT * FROM steps WHERE job = :job AND name IN {tuple(SOURCES)} {{}} ORDER BY round, name DESC"
ROUND_ENDED = "EXISTS (SELECT 1 FROM rounds r WHERE r.job = t.job AND r.round = t.round)"  # of a step `t`
_LAST_STEPS = f"""
    SELECT s.* FROM steps s JOIN (
        SELECT job, name, MAX(round) AS round FROM steps t
        WHERE job IN :jobs AND name IN {tuple(SOURCES)} AND metrics IS NOT NULL AND {ROUND_ENDED} GROUP BY job, name
    ) AS latest ON latest.job = s.job AND latest.round = s.round AND latest.name = s.name ORDER BY s.name DESC"""
_REPLIES = f"SELECT m.*, {BOARD_OF_NODE} AS board FROM replies m WHERE job = :job ORDER BY round, stage DESC, node"


def by_round(connection: Connection, job_id: str) -> dict[int, dict[str, float | None]]:
    """Each round's numbers from the server and the strategy, named as in "server/loss". One not finite is None."""
    found = defaultdict[int, dict[str, float | None]](dict)
    for step in store.rows(connection, _STEPS.format(""), job=job_id):
        found[step["round"]].update(_numbers(step))
    return found


def latest(connection: Connection, job_ids: list[str]) -> dict[str, dict[str, float | None]]:
    """For each of these jobs, the numbers that each source gave last in a round that ended, as `by_round` has them."""
    found = defaultdict[str, dict[str, float | None]](dict)
    for step in store.rows(connection, _LAST_STEPS, jobs=job_ids):
        found[step["job"]].update(_numbers(step))
    return found


def initial(connection: Connection, job_id: str) -> Row | None:
    """Round 0: the server's evaluation of the model before any training, if it made one."""
    for step in store.rows(connection, _STEPS.format("AND round = 0"), job=job_id):
        if step["accuracy"] is not None or step["metrics"]:
            return {
                **{name: step[name] for name in ("round", "began_at", "ended_at", "accuracy")},
                "metrics": _numbers(step),
            }
    return None


def metric_rows(connection: Connection, job_id: str) -> Iterator[Row]:
    """Every value, be it a number or text. The server's and the strategy's come first, and have no node."""
    for step in store.rows(connection, _STEPS.format(""), job=job_id):
        label = {"round": step["round"], "source": SOURCES[step["name"]], "node": None, "board": None}
        yield from ({**label, "name": name, "value": value} for name, value in _stored(step).items())
    for reply in connection.execute(text(_REPLIES), {"job": job_id}, execution_options={"yield_per": 5000}):
        label = {"round": reply.round, "source": reply.stage, "node": reply.node, "board": reply.board}
        yield from ({**label, "name": name, "value": value} for name, value in json.loads(reply.metrics).items())


def _stored(step: Row) -> dict[str, float | str]:
    """A step's metrics. An earlier server sent only the accuracy."""
    if step["metrics"]:
        return dict(json.loads(step["metrics"]))
    return {} if step["accuracy"] is None else {"accuracy": step["accuracy"]}


def _numbers(step: Row) -> dict[str, float | None]:
    return {
        f"{SOURCES[step['name']]}/{name}": None if isinstance(value, str) else value
        for name, value in _stored(step).items()
        if not isinstance(value, str) or value in NOT_FINITE
    }
