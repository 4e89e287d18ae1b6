"""A real `bofl collector` process, and made-up boards and jobs to report to it. The tests use them too."""

from __future__ import annotations

import json
import subprocess
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.agents import wait_for
from bofl.testbed import store
from bofl.testbed.launch.machine import LOOPBACK, free_ports, listening

Record = dict[str, Any]
SAMPLE_SECONDS = 0.3
# A made-up round: the board trains, waits, evaluates and waits again.
ROUND_SECONDS, TRAINING, EVALUATION = 30.0, (3.0, 21.0), (24.0, 27.0)
IDLE_WATTS, TRAINING_WATTS, EVALUATION_WATTS = 4.0, 12.0, 8.0
SPANS = [
    *[("transfer", 0.6, 1.2), ("start-up", 1.2, 3.0), ("loading", 3.0, 4.5), ("training", 4.5, 15.0)],
    *[("validation", 15.0, 18.0), ("wrap-up", 18.0, 21.0), ("transfer", 21.0, 21.6)],
    *[("start-up", 22.8, 24.0), ("evaluation", 24.0, 27.0)],
]
MODEL_BYTES, METRICS_BYTES = 5_000_000, 300


class Collector:
    """A collector on free ports of loopback, with its log and its database in `folder`."""

    def __init__(self, folder: Path, *options: object) -> None:
        self.port, self.web_port = free_ports(2)
        self.address, self.url = f"tcp://{LOOPBACK}:{self.port}", f"http://{LOOPBACK}:{self.web_port}"
        self.log = folder / "collector.log"
        given = dict(zip(options[::2], options[1::2], strict=True))
        self.database = str(given.get("--database", folder / "collector.db"))
        own = ["--port", self.port, "--web-port", self.web_port, "--database", self.database]
        self._command = [sys.executable, "-m", "bofl", "collector", *map(str, [*own, *options])]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or listening(self.web_port))
        self.get("/api/about")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def get(self, path: str, **query: object) -> bytes:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}{path}?{urllib.parse.urlencode(query)}", timeout=60) as answer:
            return bytes(answer.read())

    def view(self, view: str, **query: object) -> Any:
        return json.loads(self.get(f"/api/{view}", **query))

    def rows(self, query: str) -> list[Record]:
        with store.reading(self.database) as connection:
            return store.rows(connection, query)


def sample(at: float, watts: float | None = IDLE_WATTS, count: int = 0) -> Record:
    """A Jetson's sample, with every field that an agent sends."""
    busy = watts != IDLE_WATTS
    rails = {"VDD_IN": watts, "VDD_CPU_GPU_CV": watts * 0.4, "VDD_SOC": watts * 0.25} if watts else {}
    knobs = {"cpu_hz": 729_600_000 * (1 + busy), "gpu_hz": 306_000_000 * (1 + 2 * busy), "emc_hz": 2_133_000_000}
    use = {"cpu_percent": 3.0 + 120 * busy, "gpu_percent": 99.0 * busy, "celsius": 48.5, "memory_bytes": 3 * 10**9}
    link = {"client_bytes": 10**9, "sent_bytes": 10**6 + 300 * count, "received_bytes": 10**7 + 600 * count}
    power = {"seconds": SAMPLE_SECONDS, "watts": watts, "rails": rails, "covers": "board"}
    return {"kind": "sample", "at": at, **power, "knobs": knobs, **use, **link}


def board_records(
    job: str, began_at: float, rounds: int, task: str = "resnet50", scale: float = 1.0, node: int = 0
) -> Iterator[Record]:
    """All that a board reports of a job. Its power while training is multiplied by `scale`."""
    per_round = round(ROUND_SECONDS / SAMPLE_SECONDS)
    for count in range(rounds * per_round + 2):
        round_, into = count // per_round + 1, round(count % per_round * SAMPLE_SECONDS, 3)
        at, label = began_at + count * SAMPLE_SECONDS, {"job": job, "round": round_}
        trains, evaluates = (start < into <= end for start, end in (TRAINING, EVALUATION))
        yield sample(at, TRAINING_WATTS * scale if trains else EVALUATION_WATTS if evaluates else IDLE_WATTS, count)
        for stage, start, end in SPANS:
            if into == end:
                yield {"kind": "span", "at": at, "seconds": end - start, "stage": stage, **label}
        for stage, (start, end) in {"train": TRAINING, "evaluate": EVALUATION}.items():
            if into == end:
                span = {"at": at, "seconds": end - start, **label}
                yield {"kind": "stage", **span, "node": str(node), "stage": stage, "examples": 800, "loss": 1 / round_}
        if into == TRAINING[1]:
            joules = TRAINING_WATTS * (seconds := TRAINING[1] - TRAINING[0])
            told = {"task": task, "policy": "adaptive", "phase": "exploitation", "batches": 100, "deadline": 20.0}
            energy = {"joules": scale * joules, "top_joules": 1.25 * joules, "governors_joules": 1.125 * joules}
            yield {
                "kind": "training",
                "at": at,
                "seconds": seconds,
                **label,
                **told,
                **energy,
                "idle_watts": IDLE_WATTS,
                "paced": True,
                "late": False,
            }
    yield {"kind": "front", "at": at, "task": task, "policy": "adaptive", "points": list(map(_point, range(1, 13)))}


def with_meter(records: Iterable[Record], covers: str | None) -> Iterator[Record]:
    """A Jetson's records as those of a board whose meter covers something else, or that with None has no meter."""
    unknown = dict.fromkeys(("joules", "top_joules", "governors_joules", "idle_watts"))
    without: dict[str, Record] = {"sample": {"watts": None, "seconds": 0, "rails": {}}, "training": unknown}
    for record in records:
        if record["kind"] in without:
            yield {**record, "covers": covers, **({} if covers else without[record["kind"]])}
        elif covers or record["kind"] != "front":
            yield record


def _point(step: int) -> Record:
    knobs = {"cpu_hz": step * 10**8, "gpu_hz": 10**9, "emc_hz": 10**9}
    cost = {"seconds": 0.6 / step + 0.1, "joules": 2 + (step - 4) ** 2 / 30}
    return {"knobs": knobs, **cost, "on_front": step > 3, "on_hull": step > 3}


def server_records(job: str, name: str, began_at: float, accuracies: Iterable[float], boards: int) -> Iterator[Record]:
    at, steps = began_at, {"configure_train": 0.5, "train": 21.5, "aggregate_train": 1.0}
    steps |= {"configure_evaluate": 0.5, "evaluate": 4.5, "aggregate_evaluate": 0.5, "server_evaluate": 1.5}
    yield {"kind": "job", "at": at, "job": job, "name": name, "settings": {"strategy": "FedAvg", "deadline": "auto"}}
    for round_, accuracy in enumerate(accuracies, 1):
        label = {"job": job, "round": round_}
        for step, seconds in steps.items():
            found = accuracy if step == "server_evaluate" else None
            yield {
                "kind": "step",
                "at": (at := at + seconds),
                "seconds": seconds,
                **label,
                "name": step,
                "accuracy": found,
            }
        for node in range(boards):
            for stage, reply_bytes in {"train": MODEL_BYTES, "evaluate": METRICS_BYTES}.items():
                message = {"stage": stage, "node": str(node), "outcome": "used", "seconds": steps[stage]}
                sizes = {"download_bytes": MODEL_BYTES, "upload_bytes": reply_bytes}
                yield {"kind": "message", "at": at, **label, **message, **sizes}
        figures = {"chosen": boards, "lost": 0, "past_deadline": 0, "deadline": 22.0, "accuracy": accuracy}
        yield {"kind": "round", "at": at, "seconds": ROUND_SECONDS, **label, **figures}
        yield {"kind": "totals", "at": at, **label, **totals(round_, boards)}
    yield {"kind": "end", "at": at, "job": job, "outcome": "ended"}


def totals(rounds: int, boards: int) -> Record:
    """What the server says of so many made-up rounds."""
    training, whole = 216.0 * rounds * boards, 276.0 * rounds * boards
    return {
        **{"joules": training, "governors_joules": 1.125 * training, "top_joules": 1.25 * training},
        **{"job_joules": whole, "job_governors_joules": whole / 0.92, "job_top_joules": whole / 0.85},
        **dict.fromkeys(("job_seconds", "job_governors_seconds", "job_top_seconds"), rounds * ROUND_SECONDS),
        **{"job_saving_governors_percent": 8.0, "job_saving_top_percent": 15.0},
        **{"training_saving_governors_percent": 100 / 9, "training_saving_top_percent": 20.0},
        **{"nodes": boards, "unmeasured_nodes": 0, "measured_share": 1.0},
    }


def lines(records: Iterable[Record]) -> bytes:
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)
