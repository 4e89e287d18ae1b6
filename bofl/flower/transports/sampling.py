"""Puts the fleet's choice of nodes in place of a strategy's random sample. The strategy still says how many."""

from __future__ import annotations

import contextlib
from typing import Any, Iterable, Iterator

from bofl.flower.fleet import Fleet
from bofl.flower.rounds import TRAIN
from bofl.flower.transports.grid import PacedGrid
from bofl.flower.wrapping import argument, replacing


class SelectingGrid:
    """Readdresses each round's training. Strategies of the Message API sample with `random`, out of our reach."""

    def __init__(self, grid: PacedGrid, fleet: Fleet) -> None:
        self._grid, self._fleet = grid, fleet

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Any], *, timeout: float | None = None) -> Iterable[Any]:
        messages = list(messages or ())
        if messages and all(one.metadata.message_type.partition(".")[0] == TRAIN for one in messages):
            if any(one.content is not messages[0].content and one.content != messages[0].content for one in messages):
                advice = "have it choose for itself, from Paced.candidates(grid.get_node_ids())"
                raise ValueError(
                    f"select cannot change the nodes of a strategy that sends each its own message: {advice}"
                )
            available = [*self._grid.get_node_ids()] or [one.metadata.dst_node_id for one in messages]
            chosen = self._fleet.choose(self._grid.round_of(messages[0], TRAIN), available, len(messages))
            messages = messages[: len(chosen)]
            for message, node in zip(messages, chosen):
                message.metadata.dst_node_id = node
        return self._grid.send_and_receive(messages, timeout=timeout)


@contextlib.contextmanager
def selecting(client_manager: Any, fleet: Fleet, number: int) -> Iterator[list[Any]]:
    """Meanwhile an older strategy's `sample` gives the fleet's choice for that round. Yields a list of them."""
    own_sample, samples = client_manager.sample, []

    def sample(*args: Any, **kwargs: Any) -> Any:
        if not (sampled := own_sample(*args, **kwargs)):  # it also waits for enough clients
            return sampled
        criterion = argument(args, kwargs, 2, "criterion")
        proxies = {one.cid: one for one in (*client_manager.all().values(), *sampled)}
        available = [cid for cid, proxy in proxies.items() if criterion is None or criterion.select(proxy)]
        samples.append(chosen := fleet.choose(number, available, len(sampled)))
        # A cyclic strategy asks for all, and takes one by its place in the manager's order.
        return sampled if set(chosen) == {one.cid for one in sampled} else [proxies[cid] for cid in chosen]

    with replacing(client_manager, {"sample": sample}):
        yield samples
