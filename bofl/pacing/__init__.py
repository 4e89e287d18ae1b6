"""The controller: progress and power readings in, settings out. It has no I/O, no clock and no threads.

Read `pacer` and `round` first. docs/method.md explains the method.
"""

from bofl.pacing.pacer import Pacer
from bofl.pacing.policies import DEFAULT_POLICY, POLICIES
from bofl.pacing.space import GOVERNORS, Cost, Knob, Setting, Space

__all__ = ["DEFAULT_POLICY", "GOVERNORS", "POLICIES", "Cost", "Knob", "Pacer", "Setting", "Space"]
