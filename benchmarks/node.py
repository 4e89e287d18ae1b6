"""`bofl node` beside plain `flower-supernode`, on the example app under the Flower that is installed."""

import contextlib
import dataclasses
import importlib.metadata
import json
import shutil
import statistics
import tempfile
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.targets import Scoreboard
from bofl.pacing import Cost
from bofl.tables import write_table
from bofl.tables.formulas import formula_table
from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.processes import START_SECONDS, Processes

EXAMPLE = Path(__file__).parents[1] / "examples/flower-digits"
NODES, ROUNDS = 2, 10
SPEED_UP = 100  # of the emulated boards, so that they hold no minibatch back
MESSAGE_SECONDS, SHORTER_PERCENT = 0.5, 30.0
# Added to the example, so that it notes its weights and its times after each round.
_ADDED = {
    "client_app.py": """
import os, time

def train_fn(*arguments, train=train_fn):
    began, loss = time.process_time(), train(*arguments)
    with open(os.environ["NOTES"] + "/training", "a") as stream:
        print(time.process_time() - began, file=stream)
    return loss
""",
    "server_app.py": """
import hashlib, json, os, time

def global_evaluate(server_round, arrays, evaluate=global_evaluate):
    weights = hashlib.sha256(b"".join(array.data for array in arrays.values())).hexdigest()
    with open(os.environ["NOTES"] + "/rounds", "a") as stream:
        print(json.dumps({"at": time.monotonic(), "weights": weights}), file=stream)
    return evaluate(server_round, arrays)
""",
}


class _PlainFlower(Deployment):
    """Flower as it comes."""

    NODE = ("flower-supernode",)
    POLLS: Mapping[str, str] = {}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One job's figures. Processor time is that of a node's processes: SuperNode, SuperExec and all below them."""

    first_processor_seconds: float  # from the first message's arrival to the second's
    processor_seconds: float  # from each later one's to the next's
    training_seconds: float  # the part of that in the app's training function
    first_round_seconds: float
    round_seconds: float  # the mean of the later rounds
    weights: list[str]  # a digest, before the first round and after each


def node(scores: Scoreboard) -> None:
    plain, warm = (run_example(kind, ROUNDS) for kind in (_PlainFlower, Deployment))
    shorter = 100 * (1 - warm.round_seconds / plain.round_seconds)
    same = warm.weights == plain.weights and len(set(plain.weights)) == ROUNDS + 1
    # The plain node's training function also holds the optimiser's lazy imports, so the warm one's is the work itself.
    plain_cost, warm_cost = (one.processor_seconds - warm.training_seconds for one in (plain, warm))
    rows = [
        ["Processor time of a message after the first", *(f"{one.processor_seconds:.2f} s" for one in (plain, warm))],
        ["Without the training itself", f"{plain_cost:.2f} s", scores.at_most(warm_cost, MESSAGE_SECONDS, "{:.2f} s")],
        ["A round after the first", f"{plain.round_seconds:.1f} s", f"{warm.round_seconds:.1f} s"],
        ["Shorter by", "", scores.check(shorter >= SHORTER_PERCENT, f"{shorter:.0f}% ({SHORTER_PERCENT:g}%)")],
        ["Processor time of the first message", *(f"{one.first_processor_seconds:.1f} s" for one in (plain, warm))],
        ["The first round", *(f"{one.first_round_seconds:.1f} s" for one in (plain, warm))],
        ["The same weights after every round, bit for bit", "", scores.check(same, "yes" if same else "no")],
    ]
    title = f"The example app on two nodes for {ROUNDS} rounds, under Flower {importlib.metadata.version('flwr')}"
    scores.table(title, ["", "`flower-supernode`", "`bofl node`"], rows)


def run_example(kind: type[Deployment], rounds: int) -> Outcome:
    """Run the example, with nodes that train at this machine's own speed."""
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, Processes(Path(scratch, "logs"), {}) as processes:
        app = shutil.copytree(EXAMPLE, Path(scratch, "app"), ignore=shutil.ignore_patterns("__pycache__", "bofl-logs"))
        for name, text in _ADDED.items():
            with (app / "digits" / name).open("a") as stream:
                stream.write(text)
        (notes := Path(scratch, "rounds")).touch()
        fast = {key: Cost(*(one / SPEED_UP for one in cost)) for key, cost in formula_table("agx-orin", "vit").items()}
        write_table(table := Path(scratch, "table.json"), fast)
        boards = [Board(emulate=f"agx-orin:{table}", name=f"board-{one}") for one in range(NODES)]
        job = Job(
            app=str(app),
            boards=boards,
            config={"num-server-rounds": rounds},
            env={"NOTES": scratch, "PYTHONDONTWRITEBYTECODE": ""},  # an installed package has its bytecode
            policy="max",
        )
        kind(job, "node", processes, Path(scratch), lambda *_: "", print).start()

        spent: dict[str, list[float]] = {f"node-{one}": [] for one in range(NODES)}  # when each message arrived

        def ended() -> bool:
            for name, readings in spent.items():
                if processes.log_path(name).read_text().count("Receiving: ") > len(readings):
                    readings.append(_processor_seconds(processes.running[name].pid))
            return notes.read_text().count("\n") > rounds

        processes.wait_until(ended, START_SECONDS * rounds, SERVER)
        ends = [json.loads(line) for line in notes.read_text().splitlines()]
        training = list(map(float, Path(scratch, "training").read_text().split()))[NODES:]
    seconds = [later["at"] - earlier["at"] for earlier, later in pairwise(ends)]
    return Outcome(
        first_processor_seconds=statistics.mean(one[1] - one[0] for one in spent.values()),
        processor_seconds=statistics.mean((one[-1] - one[1]) / (rounds - 2) for one in spent.values()),
        training_seconds=statistics.mean(training),
        first_round_seconds=seconds[0],
        round_seconds=statistics.mean(seconds[1:]),
        weights=[one["weights"] for one in ends],
    )


def _processor_seconds(pid: int) -> float:
    """Of a process and all its descendants, with those that have ended."""
    total, root = 0.0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
