"""All that the dashboard's tests look at: made-up jobs, a sweep, and a fleet of several pages."""

import json
import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from benchmarks.collector import rig
from bofl.telemetry.channel import Channel, Endpoint

NASTY = '<img src=x onerror=alert(1)><a href="x">"\\&amp;%{x}'
ACCURACIES = [0.5, 0.91, 0.85, 0.9, 0.92, 0.93, 0.94]
LOST, LOSSY_ROUNDS = range(4, 11), 12
GAP = (40, 48)  # seconds into the lossy job, in which the board "cut-off" has no samples
SWEEP_SCALES = {"max": [1.0, 1.1, 1.2], "adaptive": [0.7, 0.85, 0.85]}  # of the training's power, by seed
IDLE_BOARDS = 30


def push(collector, name, records, device="orin-nano", **header):
    channel = Channel(Endpoint(collector.address), 60)
    head = {"version": 1, "name": name, "device": device, "stream": uuid.uuid4().hex, **header}
    assert "error" not in json.loads(channel.exchange(rig.lines([head, *records])))
    channel.close()


def server_records(job, name, began_at, accuracies, boards=2):
    """As the rig's, with a loss and a score beside the accuracy."""
    for record in rig.server_records(job, name, began_at, accuracies, boards):
        if record["kind"] == "step" and (accuracy := record["accuracy"]):
            record["metrics"] = {"accuracy": accuracy, "loss": -math.log(accuracy), NASTY: record["round"]}
        yield record


def launch(job, name, at, rate=0.03, **sweep):
    sweep = {"id": job, "name": name, "case": {}, "cases": [{}], "repeats": 1, "seed": None, "baseline": None, **sweep}
    facts = {"config": {"learning-rate": rate, NASTY: NASTY}, "app": {"commit": "0a1b2c3", "changed": False}}
    provenance = {"sweep": sweep, **facts, "server": {"packages": {"flwr": "1.30.0", "torch": "2.5.1"}}}
    return {"kind": "launch", "at": at, "job": job, "name": name, "provenance": provenance}


def healthy(collector, job, name, began_at, boards, scale=1.0, rate=0.03):
    """Its second board draws twice as much in training."""
    records = [launch(job, name, began_at - 1, rate), *server_records(job, name, began_at, ACCURACIES)]
    push(collector, "server", records, None)
    for node, (board, device) in enumerate(zip(boards, ("orin-nano", "tx2"), strict=True)):
        records = rig.board_records(job, began_at, len(ACCURACIES), NASTY, scale * (1 + node), node)
        about = {"kind": "about", "at": began_at, "power_mode": "15W"}
        push(collector, board, [about, *records], device)


def lossy(collector, began_at):
    """Rounds 4 to 10 lose every update: one board falls behind, and the other's replies never come."""
    accuracies, records = [0.5, 0.7, 0.8, *[0.8] * len(LOST), 0.95, 0.989], []
    for record in server_records("lossy", "lossy", began_at, accuracies):
        if record.get("round") in LOST and record["kind"] == "round":
            record.update(lost=2, past_deadline=2)
        if record.get("round") in LOST and record["kind"] == "message" and record["stage"] == "train":
            record.update(outcome="missing", late=True, seconds=None, upload_bytes=None)
        records.append(record)
    event = {"kind": "event", "at": began_at + 100, "job": "lossy", "what": "node lost", "text": NASTY, "board": "slow"}
    push(collector, "server", [*records, event], None)
    push(collector, "slow", _falling_behind(began_at))
    records = rig.board_records("lossy", began_at, LOSSY_ROUNDS, node=1)
    push(collector, "cut-off", [one for one in records if not GAP[0] < one["at"] - began_at < GAP[1]], "tx2")


def _falling_behind(began_at):
    """A board that needs 38 s for each of rounds 4 to 7, and works through every message in turn."""
    records, spans, free_at = [], [], 0.0
    for number in range(1, LOSSY_ROUNDS + 1):
        sent_at, seconds = (number - 1) * rig.ROUND_SECONDS, 38.0 if 4 <= number <= 7 else 18.0
        start = max(free_at, sent_at + 3)
        spans.append((start, free_at := start + seconds))
        work = {"at": began_at + free_at, "seconds": seconds, "job": "lossy", "round": number}
        allowed, joules = sent_at + 22 - start, rig.TRAINING_WATTS * seconds
        told = {"policy": "adaptive", "batches": 100, "paced": True, "deadline": allowed, "late": seconds > allowed}
        energy = {"joules": joules, "top_joules": joules, "governors_joules": joules, "idle_watts": rig.IDLE_WATTS}
        records.append({"kind": "span", **work, "stage": "training"})
        records.append({"kind": "stage", **work, "node": "0", "stage": "train"})
        records.append({"kind": "training", **work, **told, **energy})
    for count in range(round(LOSSY_ROUNDS * rig.ROUND_SECONDS / rig.SAMPLE_SECONDS) + 2):
        at = count * rig.SAMPLE_SECONDS
        trains = any(start < at <= end for start, end in spans)
        records.append(rig.sample(began_at + at, rig.TRAINING_WATTS if trains else rig.IDLE_WATTS, count))
    return sorted(records, key=lambda record: record["at"])


def sweep(collector, began_at):
    """Two policies with three seeds each, on emulated boards."""
    cases = [{"policy": policy} for policy in SWEEP_SCALES]
    for case in cases:
        for seed, scale in enumerate(SWEEP_SCALES[case["policy"]]):
            job, name = f"digits-{case['policy']}-{seed}", f"digits policy={case['policy']}"
            about = {"id": "sweep", "case": case, "cases": cases, "repeats": 3, "seed": seed, "baseline": cases[0]}
            records = [launch(job, "digits", began_at - 1, **about) | {"name": name}]
            records += server_records(job, name, began_at, [0.6 + 0.05 * seed, 0.91, 0.93 + 0.01 * seed], 1)
            push(collector, "server", records, None)
            push(collector, "emulated", rig.board_records(job, began_at, 3, scale=scale), emulated=True)
            began_at += 100


def mixed(collector, began_at):
    """A job on boards with unlike meters, and with none."""
    push(collector, "server", rig.server_records("mixed", "mixed", began_at, [0.9] * 3, 3), None)
    for node, (name, covers) in enumerate({"orin": "board", "desk": "package+card", "vm": None}.items()):
        records = rig.with_meter(rig.board_records("mixed", began_at, 3, node=node), covers)
        push(collector, name, records, "orin-nano" if covers == "board" else "pc")


def seed(collector):
    now = time.time()
    healthy(collector, "first", NASTY, now - 3000, (NASTY, "b"))
    healthy(collector, "second", NASTY, now - 2500, (NASTY, "b"), scale=0.8, rate=0.1)
    lossy(collector, now - 2000)
    sweep(collector, now - 1500)
    mixed(collector, now - 500)
    sample = rig.sample(now - 400)
    training = next(one for one in rig.board_records("veteran", now, 1) if one["kind"] == "training")
    push(collector, "veteran", [*({**training, "job": None, "at": now - 2400 + 30 * n} for n in range(60)), sample])
    with ThreadPoolExecutor(IDLE_BOARDS) as pool:  # together, since the collector gathers pushes before it answers
        records = [sample, {"kind": "stop", "at": now - 399}]
        list(pool.map(lambda number: push(collector, f"spare-{number:02}", records), range(IDLE_BOARDS)))
