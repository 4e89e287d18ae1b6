"""Deadlines over Flower: `Paced` on the server, and `pace_mod` or `paced_client` on each node."""

from bofl.flower.client import pace_mod, paced_client
from bofl.flower.fleet import NodeRound
from bofl.flower.strategy import Paced

__all__ = ["NodeRound", "Paced", "pace_mod", "paced_client"]
