"""Chooses each round's nodes. `selector` keeps what is known of them, `candidate` predicts a node's time and energy
at any deadline, and `programme` is the choice that `select="energy"` makes.
"""

from bofl.flower.selection.candidate import Candidate, Prediction
from bofl.flower.selection.selector import Select, Selector

__all__ = ["Candidate", "Prediction", "Select", "Selector"]
