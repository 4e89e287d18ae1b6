"""How long `select="energy"` takes in a large fleet."""

from __future__ import annotations

import time

import numpy as np

from bofl.flower import messages
from bofl.flower.compression.serialised import to_file
from bofl.flower.fleet import Fleet

NODES, PLACES, ROUNDS = 10_000, 100, 10
KINDS, WEIGHTS = 10, 200  # of data that the nodes mix, and of the model
FRONT = [messages.FrontPoint(1 + step / 10, 0.75 + 0.25 / (1 + step)) for step in range(12)]


def choosing_seconds() -> float:
    """The most processor time that the choice and the plan of a round take, once every node is known."""
    fleet, draw, nodes, times = Fleet(select="energy"), np.random.default_rng(0), range(NODES), list[float]()
    examples, speeds = draw.lognormal(5.5, 0.7, NODES), draw.choice([0.05, 0.15], NODES)
    updates = draw.dirichlet([0.3] * KINDS, NODES) @ draw.normal(size=(KINDS, WEIGHTS))
    for number in range(1, ROUNDS + 1):
        began, now = time.process_time(), 1000.0 * number
        round_, _ = fleet.begin(number, fleet.choose(number, nodes, PLACES) if times else nodes, now, 0.0, None)
        times.append(time.process_time() - began)
        for node in map(int, round_.nodes):
            work = float(examples[node] * speeds[node])
            figures = (now + work, work, [messages.RoundTimes(work, 0)], work, 15 * work, 15 * work, 3.0)
            text = messages.encode(messages.NodeReport(*figures, True, None, None, front=FRONT))
            metrics = {"num-examples": examples[node], "loss": draw.uniform(0.2, 1)}
            fleet.replied(round_, node, text, now + work + 8, used=True, metrics=metrics)
            fleet.selector.learn_update(node, {0: to_file(np.zeros(WEIGHTS))}, {0: to_file(updates[node])})
        fleet.end(round_, now + 999)
    return max(times[1:])
