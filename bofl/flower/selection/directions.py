"""Which way each node's data pulls the model, read from the updates that the server gets anyway.

Nodes with like data pull alike. A round whose nodes all pull one way drags the model aside, and later rounds must undo
that. So the programme looks for nodes whose pulls cancel, as the whole fleet's do.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Mapping, Sequence

import numpy as np

from bofl.flower.selection.candidate import Candidate
from bofl.flower.selection.unknowns import examples_of

Array = Any
LENGTH = 128  # of a direction; the angle between two is then true to about five degrees
SAMPLED = 4096  # numbers of each array, so that a large model costs the server little
# The main ways in which the nodes differ, along which a round is balanced. With more, a round of ten nodes has too few
# to cancel them all, and the solver is slower.
AXES = 8


def sketch(sent: Mapping[Any, Array], reply: Mapping[Any, Array]) -> Array | None:
    """A random projection of an update, of length 1. None if the update shows nothing.

    All arrays count alike, or those with the largest numbers, such as batch normalisation's, would hide the rest.
    """
    total = np.zeros(LENGTH)
    for place, (name, base) in enumerate(sent.items()):
        trained = reply.get(name)
        if trained is not None and base.shape == trained.shape and base.dtype.kind == trained.dtype.kind == "f":
            rows, bins, signs = _projection(place, base.size)
            with np.errstate(all="ignore"):
                change = _unit(trained.flat[rows].astype(float) - base.flat[rows].astype(float))
            if change is not None:
                total += np.bincount(bins, signs * change, LENGTH)
    return _unit(total)


def settle(nodes: Sequence[Candidate], sketches: Sequence[Array]) -> list[Candidate]:
    """A round's nodes, with the directions that their updates' sketches show.

    What the updates of one round share comes from the model that they began with. So only their differences are new,
    and their mean stays where it was.
    """
    new = np.array(sketches)
    new -= np.average(new - _directions(nodes), axis=0, weights=examples_of(nodes))
    return [dataclasses.replace(one, direction=tuple(row)) for one, row in zip(nodes, new.round(3).tolist())]


def pulls(nodes: Sequence[Candidate]) -> Array:
    """By node and axis, how far the node drags an average that weighs it by its examples, beside the whole fleet."""
    offsets, examples = _directions(nodes), examples_of(nodes)
    weights = examples / examples.mean() * offsets.any(axis=1)
    if not weights.any():
        return np.zeros((len(nodes), 0))
    offsets -= np.average(offsets, axis=0, weights=weights)
    weighted = weights[:, None] * offsets
    # An axis along which no node differs has only rounding errors. The solver would scale those up, and cycle.
    return (weighted @ np.linalg.eigh(weighted.T @ offsets)[1][:, -AXES:]).round(3)


def _directions(nodes: Sequence[Candidate]) -> Array:
    unknown = (0.0,) * LENGTH
    return np.array([one.direction or unknown for one in nodes])


def _unit(vector: Array) -> Array | None:
    length = np.linalg.norm(vector)
    return vector / length if 0 < length < np.inf else None


@functools.lru_cache(maxsize=1024)
def _projection(place: int, size: int) -> tuple[Array, Array, Array]:
    """The numbers of an array that are read, and the bin and sign of each."""
    draw = np.random.RandomState(place)  # whose numbers no release of NumPy changes, so saved directions stay valid
    rows = np.arange(size) if size <= SAMPLED else np.sort(draw.randint(size, size=SAMPLED))
    return rows, draw.randint(LENGTH, size=len(rows)).astype(np.int16), draw.choice([-1, 1], len(rows)).astype(np.int8)
