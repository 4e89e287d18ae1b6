"""Chooses each round's nodes.

`selector` keeps what is known of them, `candidate` predicts a node's time and energy at any deadline, and `directions`
tells whose data is alike. `energy` is the choice that `select="energy"` makes: `floor` names the nodes that it must
take, and `programme` finds the others and the deadline.
"""

from bofl.flower.selection.candidate import Candidate, Prediction
from bofl.flower.selection.selector import Select, Selector

__all__ = ["Candidate", "Prediction", "Select", "Selector"]
