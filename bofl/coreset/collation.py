"""Finds out whether a loader's `collate_fn` sorts its samples, as those for recurrent networks do.

A batch's rows would then not be the samples that the sampler named.
"""

from __future__ import annotations

import copy
from typing import Any, Iterator, Mapping, Sequence

import torch
from torch.utils.data import default_collate


def sorts(loader: Any, rows: Sequence[Any]) -> bool:
    """Whether the same samples, handed over backwards, tend to stay in their rows rather than to swap."""
    if getattr(loader, "collate_fn", default_collate) is default_collate:
        return False
    try:
        samples = [loader.dataset[row] for row in rows]
        forwards, backwards = (
            list(_tensors(loader.collate_fn(copy.deepcopy(one)))) for one in (samples, samples[::-1])
        )
    except Exception:  # the user's code, on a call that training does not depend on
        return False
    pairs = [pair for pair in zip(forwards, backwards) if pair[0].shape == pair[1].shape and pair[0].ndim]
    by_sample = [pair for pair in pairs if len(pair[0]) == len(rows)]
    stayed = sum(sum(map(torch.equal, one, other)) for one, other in by_sample)
    swapped = sum(sum(map(torch.equal, one, other.flip(0))) for one, other in by_sample)
    return stayed > swapped


def _tensors(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, (Mapping, list, tuple)):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _tensors(part)
