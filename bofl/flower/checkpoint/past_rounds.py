"""The rounds behind the job's report, saved so that the report of a restarted job covers the whole of it."""

from __future__ import annotations

import dataclasses
import json
import os
import time
import zlib
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from bofl.figures import LONGEST_OUTAGE_SECONDS
from bofl.flower.checkpoint.values import Blobs, add_blob, decode, encode
from bofl.flower.messages import EnergyCount
from bofl.flower.report import NodeRound
from bofl.flower.rounds import Readings, ServerRound

_SAVED_APART = ("sent_at", "spell", "rows", "readings")


class _Packed(NamedTuple):
    rows: list[NodeRound]  # as they were then: a late reply replaces one
    seconds: float | None
    name: str
    data: bytes


class PastRounds:
    """Saves a fleet's list of rounds, and packs each only once."""

    def __init__(self, rounds: list[ServerRound]) -> None:
        self._rounds = rounds
        self._packed: dict[int, _Packed] = {}  # by place in the list

    def save(self, blobs: Blobs) -> dict[str, Any]:
        """Each round's time is saved as its age, since the monotonic clock of the next process may be another."""
        now, listed = time.monotonic(), []
        for place, round_ in enumerate(list(self._rounds)):
            rows, packed = list(round_.rows.values()), self._packed.get(place)
            if packed is None or (packed.seconds, packed.rows) != (round_.seconds, rows):
                data = _pack(round_)
                packed = self._packed[place] = _Packed(rows, round_.seconds, add_blob(data, blobs), data)
            blobs[packed.name] = packed.data
            listed.append({"data": packed.name, "age_seconds": now - round_.sent_at, "spell": round_.spell})
        return {"saved_at": time.time(), "rounds": listed}

    def restore(self, saved: dict[str, Any], blobs: Blobs) -> None:
        rounds = [_unpack(blobs[one["data"]]) for one in saved["rounds"]]
        away_seconds = time.time() - saved["saved_at"]
        longest = max((round_.seconds or 0.0 for round_ in rounds), default=0.0)
        resumed = float(os.environ.get("BOFL_RESUMED_AT") or 0) > saved["saved_at"]  # `bofl launch --resume` sets it
        # The server died within a round of its last save.
        stopped = resumed or not 0 <= away_seconds <= longest + LONGEST_OUTAGE_SECONDS
        saved_at = time.monotonic() - (0.0 if stopped else away_seconds)
        for round_, one in zip(rounds, saved["rounds"]):
            round_.sent_at, round_.spell = saved_at - one["age_seconds"], one["spell"] - stopped
        self._rounds[:], self._packed = rounds, {}


def _pack(round_: ServerRound) -> bytes:
    """Fields go by their names, so that a later release can add some."""
    own = {name: value for name, value in vars(round_).items() if name not in _SAVED_APART}
    own["nodes"] = list(round_.nodes)
    plain = {
        "round": {name: encode(value, {}) for name, value in own.items()},
        "rows": [vars(row) for row in round_.rows.values()],
        "readings": [[node, readings._asdict()] for node, readings in round_.readings.items()],
    }
    return zlib.compress(json.dumps(plain).encode())


def _unpack(data: bytes) -> ServerRound:
    plain = json.loads(zlib.decompress(data))
    own = {name: decode(value, {}) for name, value in plain["round"].items()}
    round_ = ServerRound(**_known(own, _names(dataclasses.fields(ServerRound))))
    names = _names(dataclasses.fields(NodeRound))
    round_.rows = {row["node"]: NodeRound(**_known(row, names)) for row in plain["rows"]}
    for node, readings in plain["readings"]:
        counts = tuple(EnergyCount(*count) for count in readings["counts"])
        round_.readings[node] = Readings(**_known({**readings, "counts": counts}, Readings._fields))
    return round_


def _names(fields: Iterable[dataclasses.Field[Any]]) -> list[str]:
    return [one.name for one in fields]


def _known(values: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}
