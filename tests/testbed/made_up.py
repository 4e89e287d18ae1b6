"""Records of made-up jobs on boards that draw 10 W, with times in seconds from the job's start."""

from benchmarks.collector import rig
from benchmarks.collector.stages import BEGAN_AT, JOB, span
from bofl.flower import metrics

WATTS = 10.0


def record(kind, at, **fields):
    return {"kind": kind, "at": BEGAN_AT + at, "job": JOB, **fields}


def samples(since, until):
    times = (BEGAN_AT + half / 2 for half in range(2 * since + 1, 2 * until + 1))
    return [{**rig.sample(at, WATTS), "seconds": 0.5} for at in times]


def during(stage, since, until, job=JOB):
    return span(stage, BEGAN_AT + until, until - since, job)


def handler(stage, since, until, **more):
    return {**during(stage, since, until), "kind": "stage", "round": 1, "node": "1", **more}


def training(since, until, **more):
    figures = {"policy": "adaptive", "batches": 5, "paced": True, "late": False, "joules": WATTS * (until - since)}
    return {**during("train", since, until), "kind": "training", "round": 1, **figures, **more}


def trained(round_, since, until, node="1", **more):
    """All that a board with an idle power of 4 W says of one training."""
    own = training(since, until, round=round_, idle_watts=4.0, **more)
    return [during("training", since, until), own, handler("train", since, until, round=round_, node=node)]


def start(at):
    return record("job", at, name="made up", settings={})


def sent(round_, at):
    return record("step", at, round=round_, name="configure_train", seconds=0.0)


def served(round_, since, until, outcomes=(("1", "used"),), deadline=8.0, **message):
    """All that a server says of one round. Each message has 100 bytes."""
    label, late = {"round": round_}, sum(outcome != "used" for _, outcome in outcomes)
    label_and_size = {**label, "stage": "train", "download_bytes": 100, **message}
    counts = {"chosen": len(outcomes), "lost": late, "past_deadline": late}
    return [
        sent(round_, since),
        *(record("message", until - 1, **label_and_size, node=node, outcome=outcome) for node, outcome in outcomes),
        record("step", until - 1, **label, name="train", seconds=until - 1 - since),
        record("step", until, **label, name="server_evaluate", seconds=0.0, metrics={"at": until}),
        record("round", until, **label, seconds=until - since, **counts, deadline=deadline),
    ]


def reported(job, began_at, rounds, nodes=1):
    """All that a server says of a job, in which each round is a mapping from its steps to their metrics."""
    records = list(rig.server_records(job, job, began_at, [None] * len(rounds), nodes))
    for step in (one for one in records if one["kind"] == "step"):
        own = rounds[step["round"] - 1].get(step["name"], {})
        step["metrics"] = metrics.storable(own)[0]
        step["accuracy"] = metrics.find(own, "accuracy") if step["name"].endswith("_evaluate") else None
    return records
