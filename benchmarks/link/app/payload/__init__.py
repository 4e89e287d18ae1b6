"""Runs FedAvg on a ResNet-18's arrays with each codec in turn, and writes what each reply took."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from bofl.flower import Paced, pace_mod

client_app = ClientApp(mods=[pace_mod])
server_app = ServerApp()


def resnet_18() -> list[tuple[int, ...]]:
    """The shapes of its weights for CIFAR-10, with the four vectors of each batch normalisation."""
    convolutions, before = [(64, 3, 3, 3)], 64
    for width in (64, 128, 256, 512):
        convolutions += [(width, before, 3, 3), *[(width, width, 3, 3)] * 3, *[(width, before, 1, 1)] * (width > 64)]
        before = width
    return [*convolutions, *[shape[:1] for shape in convolutions] * 4, (10, 512), (10,)]


def moved(arrays: list[Any], by: float) -> ArrayRecord:
    """No two are alike, since Flower sends like arrays only once."""
    draw = np.random.default_rng()
    return ArrayRecord([one + by * draw.standard_normal(one.shape, np.float32) for one in arrays])


@client_app.train()
def train(message: Message, context: Context) -> Message:
    arrays = moved(message.content.array_records["arrays"].to_numpy_ndarrays(), 0.01)
    metrics = MetricRecord({"num-examples": 1, "link": int(context.node_config["link"]), "at": time.monotonic()})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


class _Watched(FedAvg):
    """Notes when each handler returned, by the clock that all share here, and what its interface has sent since."""

    def __init__(self, pids: list[int]) -> None:
        super().__init__(fraction_evaluate=0.0, min_train_nodes=len(pids), min_available_nodes=len(pids))
        self._pids = pids
        self.notes: dict[tuple[int, Any], dict[str, float]] = {}

    def configure_train(self, *args: Any, **kwargs: Any) -> Any:
        messages = super().configure_train(*args, **kwargs)
        self._sent_at, self._sent_bytes = time.monotonic(), [_sent_bytes(pid) for pid in self._pids]
        return messages

    def aggregate_train(self, server_round: int, replies: Any) -> Any:
        for reply in (replies := list(replies)):
            link, returned_at = (reply.content["metrics"][name] for name in ("link", "at"))
            self.notes[server_round, reply.metadata.src_node_id] = {
                "link": link,
                "until_return_seconds": returned_at - self._sent_at,
                "wire_bytes": _sent_bytes(self._pids[link]) - self._sent_bytes[link],
            }
        return super().aggregate_train(server_round, replies)


def _sent_bytes(pid: int) -> int:
    (line,) = (line for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines() if "uplink:" in line)
    return int(line.partition(":")[2].split()[8])


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    plan, rows = json.loads(str(context.run_config["plan"])), []
    for compress, rounds in plan["runs"]:
        strategy = Paced(watched := _Watched(plan["pids"]), compress=compress)
        strategy.start(grid, moved([np.zeros(shape, np.float32) for shape in resnet_18()], 1.0), rounds)
        rows += [{**vars(row), **watched.notes[row.round, row.node], "compress": compress} for row in strategy.report]
    Path(plan["out"] + ".partial").write_text(json.dumps(rows))
    Path(plan["out"] + ".partial").rename(plan["out"])
