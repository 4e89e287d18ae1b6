"""Says why an update was late or lost, from what the server saw of its message and the node's board of its work.

The words for a node follow its name, as in: orin-1 was still busy with round 4 until 9.0 s after the send.
"""

from collections import defaultdict

from sqlalchemy import Connection

from bofl.testbed import store
from bofl.testbed.store import Row
from bofl.testbed.views.metrics import BOARD_OF_NODE
from bofl.testbed.views.rounds import CLOCK_ERROR_SECONDS

CAUSES_NAMED = 3  # of a round's
MARGIN_SECONDS = 5.0  # around the time to look at on a board's page
_LATEST = "FROM stages {0} WHERE {0}.job = m.job AND {0}.node = m.node AND {0}.stage || '' = 'train'"
# For messages `m` of training: `own` is the node's handler of that message, and `before` its last of an earlier round.
# Where a restart repeated a round, its latest comes last. The || keeps SQLite to the index by node.
_HANDLED = f"""
    SELECT m.*, {BOARD_OF_NODE} AS board, own.client, own.returned, own.began_at, own.ended_at,
        before.round AS before_round, before.ended_at AS before_ended_at, t.top_seconds, t.reason AS training_reason,
        t.late AS training_late, t.deadline AS allowed_seconds, t.ended_at - t.began_at AS training_seconds,
        t.began_at - own.began_at AS loading_seconds
    FROM ({{}}) m
    LEFT JOIN stages own ON own.job = m.job AND own.node = m.node AND own.round = m.round AND own.stage || '' = 'train'
    LEFT JOIN stages before ON before.job = m.job AND before.node = m.node AND before.stage || '' = 'train'
        AND before.round = (SELECT p.round {_LATEST.format("p")} AND p.round < m.round ORDER BY p.round DESC LIMIT 1)
    LEFT JOIN trainings t ON t.board = own.board AND t.ended_at > own.began_at AND t.ended_at < own.ended_at + 1
        AND t.job || '' = m.job AND t.round = m.round
    ORDER BY m.place, own.ended_at, before.ended_at, t.ended_at"""
_TROUBLED = f"""
    SELECT * FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY round ORDER BY outcome = 'used', node) AS place
        FROM messages WHERE job = :job AND {store.TROUBLED} AND stage = 'train'
    ) AS ranked WHERE place <= {CAUSES_NAMED}"""
_LATE_TRAININGS = f"""
    SELECT * FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY round ORDER BY board) AS place
        FROM trainings WHERE job = :job AND late
    ) AS ranked WHERE place <= {CAUSES_NAMED} ORDER BY place"""


def add_to(connection: Connection, job_id: str, rounds: list[Row]) -> None:
    """Give each round its `cause` in a sentence, and the `causes` of the first few of its late or lost updates."""
    messages, trainings = defaultdict[int, list[Row]](list), defaultdict[int, list[Row]](list)
    for row in handled(connection, _TROUBLED, job=job_id):
        messages[row["round"]].append(row)
    for row in store.rows(connection, _LATE_TRAININGS, job=job_id):
        trainings[row["round"]].append(row)
    for round_ in rounds:
        found = [of_message(one, round_) for one in messages[round_["round"]]]
        if len(found) < round_["late"]:  # the server has not said which replies were late
            named = {one["board"] for one in found}
            found += [_of_late_training(one) for one in trainings[round_["round"]] if one["board"] not in named]
        round_["causes"] = found = found[:CAUSES_NAMED]
        round_["more_causes"] = max(0, max(round_["lost"], round_["late"]) - len(found))
        round_["cause"] = _in_a_sentence(round_)


def handled(connection: Connection, messages: str, **values: object) -> list[Row]:
    """The messages that a query selects, in the order of its column `place`, with what their boards did."""
    rows = store.rows(connection, _HANDLED.format(messages), **values)
    return list({(row["round"], row["node"]): row for row in rows}.values())


def of_message(message: Row, round_: Row) -> Row:
    """Why a row of `handled` was late or lost, and the time to look at on its board's page."""
    sent_at = round_["sent_at"] or round_["began_at"]
    if message["ended_at"] and message["ended_at"] < sent_at - CLOCK_ERROR_SECONDS:  # for a server that has since died
        message = {**message, "began_at": None, "ended_at": None}
    until = max(round_["ended_at"], message["ended_at"] or 0.0)
    return {
        **{name: message[name] for name in ("board", "node", "outcome")},
        "words": _words(message, sent_at, round_["deadline"]),
        "since": sent_at - MARGIN_SECONDS,
        "until": until + MARGIN_SECONDS,
    }


def of_training(training: Row) -> str:
    """Why a row of `trainings` was late, by what its board knows."""
    seconds, allowed = training["ended_at"] - training["began_at"], training["deadline"] or 0.0
    return _overran(seconds, allowed, training["top_seconds"], training["reason"])


def _of_late_training(training: Row) -> Row:
    span = {"since": training["began_at"] - MARGIN_SECONDS, "until": training["ended_at"] + MARGIN_SECONDS}
    return {"board": training["board"], "node": None, "outcome": None, "words": of_training(training), **span}


def _overran(seconds: float, allowed: float, top_seconds: float | None, reason: str | None) -> str:
    if allowed <= 0:
        return "had no time left when it began to train"
    words = f"trained for {seconds:.1f} s of the {allowed:.1f} s that it was allowed"
    if top_seconds and top_seconds > allowed:
        return f"{words}, and even top clocks would have needed {top_seconds:.1f} s"
    return f"{words} ({reason})" if reason else words


def _words(message: Row, sent_at: float, deadline: float | None) -> str:
    """The first thing that went wrong. Times count from the server's send."""
    began, ended, busy = (
        message[name] and message[name] - sent_at for name in ("began_at", "ended_at", "before_ended_at")
    )
    if message["outcome"] == "failed":
        return f"failed: {(message['reason'] or 'no reason was given').removeprefix('the node failed: ')}"
    if busy and busy > CLOCK_ERROR_SECONDS:
        then = ", and then skipped this round" if message["outcome"] == "skipped" else ""
        return f"was still busy with round {message['before_round']} until {busy:.1f} s after the send{then}"
    if message["outcome"] == "skipped":
        return "got the message only after the deadline, and skipped the round"
    arrival = "never came" if message["outcome"] == "missing" else "was late"
    arrival = f"came after {message['seconds']:.1f} s" if message["seconds"] else arrival
    if ended is None:
        reply = "no reply in time" if message["outcome"] == "missing" else f"a reply that {arrival}"
        return f"sent {reply}, and no board has reported the end of its work"
    if message["returned"] is not None and not message["returned"]:
        return f"had its handler raise an error or die, {ended:.1f} s after the send"
    if deadline and began > deadline:
        return f"began only {began:.1f} s after the send, past the deadline of {deadline:.1f} s"
    if deadline and began + (loading := message["loading_seconds"] or 0.0) > deadline:
        return f"spent {loading:.1f} s in its handler before it began to train, past the deadline of {deadline:.1f} s"
    if message["training_late"]:
        times = message["training_seconds"], message["allowed_seconds"] or 0.0, message["top_seconds"]
        return f"began {max(0.0, began):.1f} s after the send and {_overran(*times, message['training_reason'])}"
    if deadline and ended > deadline:
        worked = f"worked from {max(0.0, began):.1f} s to {ended:.1f} s after the send"
        return f"{worked}, past the deadline of {deadline:.1f} s"
    return f"finished {ended:.1f} s after the send, but its reply {arrival}"


def _in_a_sentence(round_: Row) -> str | None:
    """What went wrong in a round, if anything did."""
    sentences = []
    if round_["restarts"]:
        times = "" if round_["restarts"] == 1 else f" {round_['restarts']} times"
        undone = f", which undid {_count(round_['undone_updates'])}" if round_["undone_updates"] else ""
        sentences.append(f"The server was restarted{times}{undone}.")
    if count := round_["lost"] or round_["late"]:
        what = f"{'was' if count == 1 else 'were'} {'lost' if round_['lost'] else 'late'}"
        first = next((f": {one['board'] or 'node ' + one['node']} {one['words']}" for one in round_["causes"]), "")
        sentences.append(f"{count} of {_count(max(count, round_['chosen']))} {what}{first.rstrip('.')}.")
    return " ".join(sentences) or None


def _count(updates: int) -> str:
    return f"{updates} update{'' if updates == 1 else 's'}"
