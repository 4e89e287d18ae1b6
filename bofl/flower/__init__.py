"""Deadlines over Flower: `Paced` on the server, and `pace_mod` or `paced_client` on each node.

On the server, `strategy` puts one of the `transports` between the user's strategy and Flower. That asks `fleet` for
each node's instruction, and tells it of each reply. Behind `fleet`, `planner` shares out the time, `sharing` relays
costs among like nodes, and `accounts` works out the savings. On a node, `client` takes the instruction out of the
message, and `handler` makes it the hook's budget. `messages` is what the two sides exchange.
"""

from bofl.flower.client import pace_mod, paced_client
from bofl.flower.report import FleetReport, NodeRound, Totals
from bofl.flower.selection import Candidate, Prediction
from bofl.flower.strategy import Paced

__all__ = ["Candidate", "FleetReport", "NodeRound", "Paced", "Prediction", "Totals", "pace_mod", "paced_client"]
