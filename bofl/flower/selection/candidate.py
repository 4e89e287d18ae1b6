"""What a selector is told of a node, with its predicted time and energy at any deadline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence

from bofl.flower.messages import FrontPoint
from bofl.flower.report import Node

TOP_CLOCKS = FrontPoint(1.0, 1.0)


class Prediction(NamedTuple):
    """A node's part in a round of some deadline."""

    seconds: float  # from the send to the reply's arrival; above the deadline if the node cannot meet it
    joules: float | None  # of its training
    joules_above_idle: float | None  # the same, less what the board would have drawn had it not been chosen


@dataclass(frozen=True)
class Candidate:
    """One node that a round may use. A figure is None until the node has reported it."""

    node: Node  # Flower's id for it
    device: str | None = None  # its type, such as "orin-nano"
    need_seconds: float | None = None  # from a send to the reply's arrival at top clocks, transfer included
    top_seconds: float | None = None  # these two: of its training at top clocks
    top_joules: float | None = None
    idle_watts: float | None = None
    front: Sequence[FrontPoint] = ()  # fastest first
    examples: float | None = None  # these two: from the metrics of its latest training
    loss: float | None = None
    direction: Sequence[float] = ()  # of its updates, beside the others'; nodes with like data have like directions
    answering: bool = True  # its latest update was used
    rounds_chosen: int = 0
    rounds_waited: int = 0  # that it could have been chosen for, since it last was
    even_rounds: float = 0.0  # that it would have had so far, had every node been chosen equally often

    def predict(self, deadline: float) -> Prediction | None:
        """What the node takes if it is paced to `deadline`, in seconds from the send. None until it has been timed."""
        if self.need_seconds is None:
            return None
        if not self.top_seconds:
            return Prediction(self.need_seconds, None, None)
        point = _on_front(self.front or [TOP_CLOCKS], 1 + (deadline - self.need_seconds) / self.top_seconds)
        seconds = self.need_seconds + (point.time - 1) * self.top_seconds
        if self.top_joules is None:
            return Prediction(seconds, None, None)
        joules = point.energy * self.top_joules
        idle_joules = self.idle_watts and self.idle_watts * point.time * self.top_seconds
        return Prediction(seconds, joules, None if idle_joules is None else max(0.0, joules - idle_joules))


def _on_front(front: Sequence[FrontPoint], time: float) -> FrontPoint:
    """The mix of two neighbouring settings that takes `time`, or the end of the front that comes nearest."""
    if time <= front[0].time:
        return front[0]
    for faster, slower in zip(front, front[1:]):
        if time < slower.time:
            share = (time - faster.time) / (slower.time - faster.time)
            return FrontPoint(time, faster.energy + share * (slower.energy - faster.energy))
    return front[-1]
