"""The notes under a comparison, which could stand in a caption: its method, and each job that is unlike the others."""

from collections.abc import Callable, Iterator, Sequence

from bofl.figures import intervals
from bofl.testbed.cases import Case
from bofl.testbed.store import Row
from bofl.testbed.targets import ACCURACY, FINAL, Curve
from bofl.testbed.views.figures import some

MOST_NAMED = 5  # jobs in one sentence


def notes_of(cases: Sequence[Case], comparison: Row) -> list[str]:
    return [*_method_notes(comparison), *_job_notes(cases, comparison), *_energy_notes(comparison["jobs"])]


def _method_notes(comparison: Row) -> Iterator[str]:
    """How the figures were worked out."""
    figures = [one for case in comparison["cases"] for one in case["figures"].values()]
    if comparison["target"]:
        yield f"The target is {comparison['target']['goal']}."
    if any(one["low"] is not None for one in figures):
        yield f"Figures are means over repeats, with {intervals.CONFIDENCE:.0%} confidence intervals by Student's t."
    if ways := {one["difference"]["paired"] for one in figures if (one["difference"] or {}).get("low") is not None}:
        words = {True: "paired by seed", False: "Welch's where the two cases' seeds differ"}
        yield f"The interval of a difference is {', or '.join(words[way] for way in sorted(ways, reverse=True))}."


def _job_notes(cases: Sequence[Case], comparison: Row) -> Iterator[str]:
    """The jobs that a mean leaves out, or that are not like the others."""
    jobs, metric = comparison["jobs"], comparison["metric"]
    ended = [job for job in jobs if job["figures"]]

    def labels(holds: Callable[[Row], object]) -> list[str]:
        return [job["label"] for job in ended if holds(job)]

    def incomplete(job: Row) -> tuple[bool, ...]:
        """Whether its energy is, up to the target and in whole."""
        whole = job["figures"]["joules"]
        return tuple(bool(one["shortfall"]) for one in (job["figures"].get("joules_to_target", whole), whole))

    short = [case for case in cases if case.planned > len(case.jobs)]
    lists = {
        "In no mean": [f"{job['label']} ({job['job']}) {why}" for job in jobs if (why := job["left_out_because"])],
        "Jobs that have not begun": [f"{one.planned - len(one.jobs)} of {one.planned} of {one.label}" for one in short],
        "Did not reach the target, so that the case has only a lower bound, in which the whole job counts": labels(
            lambda job: job["to_target"]["state"] == "not reached"
        ),
        f"Never reported {metric}, so that the case has only a lower bound to the target": labels(
            lambda job: comparison["target"] and job["to_target"]["state"] == "no metric"
        ),
        "In no mean of energy, since some was not measured": labels(lambda job: all(incomplete(job))),
        "In no mean of the whole job's energy, since some after the target was not measured": labels(
            lambda job: incomplete(job) == (False, True)
        ),
        "In no mean of a figure that it lacks": [one for case in cases for one in _lacking(case, comparison)],
        "With a short gap in the samples, which was bridged": labels(lambda job: job["bridged_seconds"]),
        f"Without a final {metric}": labels(lambda job: metric and job["figures"][FINAL]["value"] is None),
        f"The final {metric} is from before the last round": list(filter(None, (_stale(job, metric) for job in ended))),
        "Lost updates": labels(lambda job: job["lost_updates"]),
        "Restarted, with the repeated work in the figures": labels(lambda job: job["restarts"]),
        "Every repeat gave the same metrics, as if the app did not read its seed": [
            case.label for case in cases if _seed_changed_nothing(case, metric)
        ],
    }
    yield from (f"{heading}: {_listed(names)}." for heading, names in lists.items() if names)
    if metric == ACCURACY and len({job["accuracy_source"] for job in ended} - {None}) > 1:
        clients = _listed(labels(lambda job: job["accuracy_source"] == "evaluate"))
        yield f"The accuracy is the server's own, but the clients' in {clients}."
    if len(codes := {(job["provenance"].get("app") or {}).get("sha256") for job in ended} - {None}) > 1:
        yield f"The jobs ran {len(codes)} versions of the app's files."


def _stale(job: Row, metric: str | None) -> str | None:
    """Names a job whose last rounds had no evaluation."""
    if not (curve := Curve.of(job, metric)) or curve.last is None or curve.values[-1] is not None:
        return None
    evaluated = max(row["round"] for row, one in zip(job["by_round"], curve.values, strict=True) if one is not None)
    return f"{job['label']} (round {evaluated} of {job['by_round'][-1]['round']})"


def _lacking(case: Case, comparison: Row) -> Iterator[str]:
    """The case's jobs that lack a figure which its others have, with the first such. The final metric has a note."""
    ended = [job for job in case.jobs if job["figures"]]

    def has(job: Row, figure: Row) -> bool:
        return job["figures"].get(figure["name"], {}).get("value") is not None

    figures = (one for one in comparison["figures"] + comparison["other_figures"] if one["name"] != FINAL)
    known = [one for one in figures if any(has(job, one) for job in ended)]
    for job in ended:
        if lacks := [one["label"] for one in known if not has(job, one)]:
            yield f"{job['label']} ({some(lacks[0], len(lacks))})"


def _seed_changed_nothing(case: Case, metric: str | None) -> bool:
    curves = [Curve.of(job, metric) for job in case.jobs if job["figures"]]
    return len(curves) > 1 and all(one and one == curves[0] for one in curves)


def _energy_notes(jobs: Sequence[Row]) -> Iterator[str]:
    """What the energies cover, and where they come from."""
    ended, coverages = [job for job in jobs if job["figures"]], dict[str, list[str]]()
    for job in ended:
        coverages.setdefault(job["coverage"], []).append(job["label"])
    for sentence, labels in coverages.items():
        yield sentence if len(coverages) == 1 else f"{_listed(labels)}: {sentence}"
    if silent := max((job["unmeasured_nodes"] for job in ended), default=0):
        yield f"Energy leaves out nodes that sent no data, up to {silent} in a job."
    if emulated := [job["label"] for job in jobs if job["emulated"]]:
        which = "" if len(emulated) == len(jobs) else f" in {_listed(emulated)}"
        yield f"Boards are emulated{which}: their energy comes from a formula or a table, and is no measurement."


def _listed(names: Sequence[str]) -> str:
    more = f"; and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return "; ".join(names[:MOST_NAMED]) + more
