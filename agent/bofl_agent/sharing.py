"""Passes costs between this board's pacers and those of like boards, by way of a Flower job's messages."""

import json
import logging
from collections import deque
from typing import Any

from bofl import protocol
from bofl_agent import profiles
from bofl_agent.profiles import Task

_log = logging.getLogger(__name__)
OFFERS_KEPT = 32  # until their task's next round: those of four of the largest messages


class CostSharing:
    """Holds other boards' costs until their task runs. An `emulated` board is like no real one."""

    def __init__(self, emulated: bool) -> None:
        self._prefix = "emulated-" if emulated else ""
        self._offers: deque[tuple[int, str, str]] = deque(maxlen=OFFERS_KEPT)  # user, kind and costs

    def own_costs(self, task: Task) -> dict[str, Any]:
        """What like boards may start from, as JSON text. With nothing to tell, the kind alone asks for theirs."""
        data = task.pacer.shared_costs()
        text = data and json.dumps(data, separators=(",", ":"))
        return {"kind": self._kind(task), "costs": text, "weight": data["weight"] if data else 0.0}

    def offer(self, uid: int, kind: str, costs: str) -> None:
        """Keep another board's costs for this user's task of that kind."""
        if (uid, kind, costs) not in self._offers:
            self._offers.append((uid, kind, costs))

    def apply_offers(self, task: Task) -> None:
        """Give the task's pacer what was offered for it. It checks that for itself."""
        for offer in [offer for offer in self._offers if offer[:2] == (task.uid, self._kind(task))]:
            self._offers.remove(offer)
            try:
                task.pacer.take_shared_costs(protocol.json_object(offer[2]) or {})
            except ValueError as error:
                cause = protocol.plain_text(str(error))
                _log.warning("another board's costs for %r are ignored: %s", task.header.task, cause)

    def _kind(self, task: Task) -> str:
        return self._prefix + profiles.kind(task.header)
