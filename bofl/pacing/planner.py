"""The planner: the Pareto front of time and energy, and the mix of settings that meets a deadline on least energy."""

from collections.abc import Mapping

from ortools.linear_solver import pywraplp

from bofl.pacing.space import Cost, Setting

RELATIVE_GAP = 1e-7  # far below the error of any measured cost
# A round waits for its plan. The limit is on nodes, not time, so that the same input gives the same plan.
SOLVER_SETTINGS = "limits/totalnodes = 500\nnumerics/feastol = 1e-9"


def above_idle(costs: Mapping[Setting, Cost], idle_watts: float) -> dict[Setting, Cost]:
    """Costs less what the device would have drawn anyway."""
    return {setting: Cost(seconds, joules - idle_watts * seconds) for setting, (seconds, joules) in costs.items()}


def pareto_front(costs: Mapping[Setting, Cost]) -> dict[Setting, Cost]:
    """The settings that no other beats in both time and energy, fastest first. Of equals, the first stays."""
    front: dict[Setting, Cost] = {}
    least_joules = float("inf")
    for setting, cost in sorted(costs.items(), key=lambda item: item[1]):
        if cost.joules < least_joules:
            front[setting], least_joules = cost, cost.joules
    return front


def hypervolume(costs: Mapping[Setting, Cost], reference: Cost) -> float:
    """The area, in seconds x joules, that the front dominates below `reference`."""
    area, ceiling = 0.0, reference.joules
    for cost in pareto_front(costs).values():
        if cost.seconds < reference.seconds and cost.joules < ceiling:
            area += (reference.seconds - cost.seconds) * (ceiling - cost.joules)
            ceiling = cost.joules
    return area


def lower_hull(costs: Mapping[Setting, Cost]) -> dict[Setting, Cost]:
    """The front less every setting that a mix of two others beats, fastest first. Long rounds need no others."""
    hull: list[tuple[Setting, Cost]] = []
    for setting, cost in pareto_front(costs).items():
        while len(hull) > 1 and not _bends_up(hull[-2][1], hull[-1][1], cost):
            hull.pop()
        hull.append((setting, cost))
    return dict(hull)


def plan(costs: Mapping[Setting, Cost], batches: int, seconds: float) -> dict[Setting, int] | None:
    """The ILP: minibatches at each setting, fastest first, for the least energy in `seconds`. None if nothing fits."""
    front = pareto_front(costs)
    fastest, thriftiest = next(iter(front)), next(reversed(front))
    if batches * front[fastest].seconds > seconds:
        return None
    if batches * front[thriftiest].seconds <= seconds:
        return {thriftiest: batches}

    solver = pywraplp.Solver.CreateSolver("SCIP")
    solver.SetSolverSpecificParametersAsString(SOLVER_SETTINGS)
    counts = {setting: solver.IntVar(0, batches, "") for setting in front}
    solver.Add(sum(counts.values()) == batches)
    solver.Add(sum(count * front[setting].seconds for setting, count in counts.items()) <= seconds)
    solver.Minimize(sum(count * front[setting].joules for setting, count in counts.items()))
    parameters = pywraplp.MPSolverParameters()
    parameters.SetDoubleParam(parameters.RELATIVE_MIP_GAP, RELATIVE_GAP)
    if solver.Solve(parameters) not in (solver.OPTIMAL, solver.FEASIBLE):
        return {fastest: batches}
    chosen = {setting: round(count.solution_value()) for setting, count in counts.items()}
    return {setting: count for setting, count in chosen.items() if count}


def mix(hull: Mapping[Setting, Cost], batches: int, seconds: float) -> dict[Setting, int] | None:
    """`plan` in closed form, to within one minibatch: it mixes the two neighbours on the lower hull."""
    faster = None
    for setting, cost in hull.items():
        if batches * cost.seconds > seconds:
            if faster is None:
                return None
            slow = int((seconds - batches * hull[faster].seconds) / (cost.seconds - hull[faster].seconds))
            return {one: count for one, count in ((faster, batches - slow), (setting, slow)) if count}
        faster = setting
    return None if faster is None else {faster: batches}


def _bends_up(first: Cost, middle: Cost, last: Cost) -> bool:
    """Whether the slope rises at `middle`. Both slopes are multiplied by both spans of time."""
    before = (middle.joules - first.joules) * (last.seconds - middle.seconds)
    return before < (last.joules - middle.joules) * (middle.seconds - first.seconds)
