"""All that a pacer learns of one task and keeps from round to round. `state` stores it, and no policy need know how."""

from dataclasses import dataclass, field
from typing import Literal

from bofl.pacing.cost_model import CostModel, Estimate
from bofl.pacing.deadlines import DeadlineHistogram
from bofl.pacing.overhead import OverheadHistory
from bofl.pacing.progress import Counts
from bofl.pacing.sensor import SENSOR, MeterTraits, Sensor
from bofl.pacing.sizes import SizeProfile
from bofl.pacing.space import Cost, Setting, Space
from bofl.pacing.stalls import StallRecord
from bofl.pacing.window import Jitter, Wander

Phase = Literal["top", "exploration", "construction", "exploitation"]
OtherStage = Literal["validation", "wrap-up"]


@dataclass
class SearchRecord:
    """How far a policy has come. A policy that keeps its progress here goes on from there after a restart."""

    phase: Phase = "exploration"
    rounds: int = 0  # since the search began
    failed: set[Setting] = field(default_factory=set)  # probed, with no result
    first_costs: dict[Setting, Cost] = field(default_factory=dict)  # for policies that never revise a measurement
    predictions: dict[Setting, tuple[Estimate, Estimate]] = field(default_factory=dict)  # of time and power
    searched_with: int = 0  # settings measured when it last ran
    own_search: int = 0  # the same, but 0 if a like board's search stands in for it


class Learnt:
    """The parts of what is learnt. The first two are costs, which hold on a like device too, and the rest is local."""

    def __init__(self, space: Space, meter: MeterTraits = SENSOR) -> None:
        self.space = space
        self.model, self.record = CostModel(space.top), SearchRecord()
        self.jitter, self.sensor = Jitter(), Sensor(meter)
        self.overheads, self.counts, self.deadlines = OverheadHistory(), Counts(), DeadlineHistogram()
        self.sizes, self.stalls, self.wander = SizeProfile(), StallRecord(), Wander()
        self.other_work: dict[OtherStage, Learnt] = {}  # each has costs of its own
