"""FedCore (Guo et al., ICC 2024): a straggler trains one full epoch, and the rest on a weighted coreset.

It runs in the training environment: Python 3.8 or later, with PyTorch and NumPy.
"""

from bofl.coreset.gradients import LastLayer
from bofl.coreset.loader import paced
from bofl.coreset.selection import Coreset, select

__all__ = ["Coreset", "LastLayer", "paced", "select"]
