"""One round of a job, as a timeline of the server's steps and of each node's stages."""

import json

from sqlalchemy import Connection

from bofl.testbed import store
from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row
from bofl.testbed.timeline import sampled_timeline
from bofl.testbed.views import causes, paging, rounds, summaries
from bofl.testbed.views.metrics import BOARD_OF_NODE

_OF_ROUND = "WHERE job = :job AND round = :round"
_MESSAGE = ("node", "outcome", "seconds", "download_bytes", "upload_bytes", "codec")
# The nodes that were sent the training, and then the job's other boards, which waited.
_NODES = f"""(
    WITH sent AS (
        SELECT m.node, {BOARD_OF_NODE} AS board, CASE WHEN {store.TROUBLED} THEN 0 ELSE 1 END AS place
        FROM messages m {_OF_ROUND} AND stage = 'train'
    )
    SELECT * FROM sent UNION ALL
    SELECT NULL, board, 2 FROM members
    WHERE job = :job AND board NOT IN (SELECT board FROM sent WHERE board IS NOT NULL)
) AS nodes"""
_MESSAGES = f"SELECT *, 0 AS place FROM messages {_OF_ROUND} AND stage = 'train' AND node IN :nodes"
_REPLIES = f"SELECT * FROM replies {_OF_ROUND} AND stage IN ('train', 'evaluate') AND node IN :nodes"
_BOARDS = """
    SELECT m.board, m.client, m.has_spans, b.number, COALESCE(m.emulated, b.emulated) AS emulated, e.joules
    FROM members m JOIN boards b ON b.board = m.board
    LEFT JOIN energies e ON e.job = m.job AND e.round = :round AND e.board = m.board
    WHERE m.job = :job AND m.board IN :boards"""
_STEPS = f"SELECT name, began_at, ended_at FROM steps {_OF_ROUND} ORDER BY began_at"


def job_round(connection: Connection, job_id: str, number: int, offset: int = 0, limit: int = paging.ROWS) -> Row:
    """A row of the job's `by_round`, with the server's `steps` and a page of its `nodes`, the late ones first.

    A board that was not sent the round's training has a row with no node.
    """
    job, key = summaries.summary(connection, job_id), {"job": job_id, "round": number}
    every = rounds.by_round(connection, job, rounds.traffic(connection, job_id))
    if not (row := next((one for one in every if one["round"] == number), None)):
        raise TestbedError(f"job {job_id!r} has no round {number} that has ended")
    causes.add_to(connection, job_id, [row])
    found = paging.page(connection, "*", _NODES, "place, board, node", offset, limit, **key)
    nodes, names = ([one[name] or "" for one in found["rows"]] or [""] for name in ("node", "board"))
    messages = {one["node"]: one for one in causes.handled(connection, _MESSAGES, nodes=nodes, **key)}
    boards = {one["board"]: one for one in store.rows(connection, _BOARDS, boards=names, **key)}
    replies = store.rows(connection, _REPLIES, nodes=nodes, **key)
    for node in found["rows"]:
        board = boards.get(node["board"])
        node.update(_sent(messages.get(node["node"]), row, troubled=node.pop("place") == 0))
        node.update(_on_board(connection, job_id, board, row))
        if board and node["client"] is None:
            node["client"] = board["client"]
        own = (one for one in replies if one["node"] == node["node"])
        node["metrics"] = {
            f"{one['stage']}/{name}": value for one in own for name, value in json.loads(one["metrics"]).items()
        }
    return {
        **row,
        **{name: job[name] for name in ("name", "emulated", "coverage", "unmeasured_note")},
        "deadline_at": row["sent_at"] + row["deadline"] if row["sent_at"] and row["deadline"] else None,
        "earlier": max((one["round"] for one in every if one["round"] < number), default=None),
        "later": min((one["round"] for one in every if one["round"] > number), default=None),
        "steps": store.rows(connection, _STEPS, **key),
        "nodes": found,
    }


def _sent(message: Row | None, round_: Row, troubled: bool) -> Row:
    """What came of a node's message."""
    if message is None:
        return {**dict.fromkeys((*_MESSAGE, "client", "handler_seconds", "words")), "late": False}
    judged = message["late"] is not None and round_["past_deadline"] is not None  # by the server
    late = troubled or bool(not judged and round_["late"] and message["training_late"])
    return {
        **{name: message[name] for name in (*_MESSAGE, "client")},
        "handler_seconds": message["ended_at"] and message["ended_at"] - message["began_at"],
        "late": late,
        "words": causes.of_message(message, round_)["words"] if late else None,
    }


def _on_board(connection: Connection, job_id: str, board: Row | None, round_: Row) -> Row:
    """A board's energy and stages in the round."""
    if board is None:
        return {"joules": None, "emulated": None, "timeline": []}
    spans = sampled_timeline(connection, job_id, board, round_["began_at"], round_["ended_at"])
    return {
        "joules": board["joules"],
        "emulated": bool(board["emulated"]),
        "timeline": [one._asdict() for one in spans],
    }
