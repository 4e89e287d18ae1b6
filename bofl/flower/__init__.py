"""Deadlines over Flower: `Paced` on the server, and `pace_mod` or `paced_client` on each node."""

from bofl.flower.client import pace_mod, paced_client
from bofl.flower.report import FleetReport, NodeRound, Totals
from bofl.flower.strategy import Paced

__all__ = ["FleetReport", "NodeRound", "Paced", "Totals", "pace_mod", "paced_client"]
