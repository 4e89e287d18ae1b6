"""What each page of the dashboard shows: views of the database, one page of each long list, and the plots.

A list is paged by a parameter of its own, such as `rounds_from`. static/pages/ lays the answers out.
"""

import math
from collections.abc import Callable, Sequence

from bofl.figures.words import rounds_in_words
from bofl.testbed import views
from bofl.testbed.cases import value_text
from bofl.testbed.comparison import compare
from bofl.testbed.errors import TestbedError
from bofl.testbed.plots import STAGE_STYLES, compare_plots, job_plots
from bofl.testbed.store import Row
from bofl.testbed.targets import Curve, Target, metric_names, to_target
from bofl.testbed.timeline import column
from bofl.testbed.web import plots
from bofl.testbed.web.knobs import setting_in_words
from bofl.testbed.web.question import Question

ROWS = 25  # on one page of a list
DEFAULT_SECONDS = 300.0  # of a board's history
STAGES = [
    {"name": name, "colour": look["colour"], **{unit: column(name, unit) for unit in ("joules", "seconds")}}
    for name, look in STAGE_STYLES.items()
]


def jobs_page(asked: Question) -> Row:
    search = asked.text("search").strip()
    jobs = _paged(asked, "jobs", views.jobs_page, asked.now, search, stalled=asked.stalled)
    return {"jobs": jobs, "stages": STAGES}


def job_page(asked: Question) -> Row:
    job = views.job(asked.connection, asked.text("id"), boards=False, stalled=asked.stalled)
    target, refusal = _target(asked)
    result, rounds = to_target(job, target), job["by_round"]
    curves = [curve for name in metric_names(job) if (curve := Curve.of(job, name))]
    chosen = next((curve for curve in curves if curve.name == result["metric"]), None)
    listed = [{**row, "value": chosen and _value_text(chosen, chosen.values[i])} for i, row in enumerate(rounds)]
    if asked.text("only") == "late":
        listed = [row for row in listed if row["late"] or row["lost"] or row["cause"]]
    return {
        "job": {**job, "by_round": None},
        "trouble": _trouble(rounds),
        "target": result,
        "refusal": result["words"] if result["state"] in ("refused", "no metric") else refusal,
        "metric_names": [curve.name for curve in curves],
        "metrics": _slice(asked, "metrics", list(map(_metric_row, curves))),
        "rounds": _slice(asked, "rounds", listed),
        "events": _slice(asked, "events", job["events"]),
        "boards": _paged(asked, "boards", views.job_boards, job["job"], asked.text("search").strip()),
        "plots": job_plots(job, target),
        "stages": STAGES,
    }


def round_page(asked: Question) -> Row:
    round_ = views.job_round(asked.connection, asked.text("id"), asked.count("round"), asked.count("nodes_from"), ROWS)
    round_["nodes"]["limit"] = ROWS
    return {"round": round_, "plots": {"timeline": plots.timeline(round_)}}


def compare_page(asked: Question) -> Row:
    target, refusal = _target(asked)
    try:
        comparison = compare(asked.connection, asked.texts("id"), target, asked.text("baseline"))
    except TestbedError as error:  # an unknown baseline, which the page lets its reader choose again
        comparison, refusal = compare(asked.connection, asked.texts("id"), target), str(error)
    unused = dict.fromkeys(("by_round", "provenance", "traffic"))
    configs = _differences([job["provenance"].get("config") or {} for job in comparison["jobs"]])
    jobs = [{**job, **unused, "config": config} for job, config in zip(comparison["jobs"], configs, strict=True)]
    return {
        **comparison,
        "jobs": _slice(asked, "jobs", jobs),
        "hold": target.hold,
        "refusal": refusal or comparison["refusal"],
        "plots": compare_plots(comparison),
        "stages": STAGES,
    }


def fleet_page(asked: Question) -> Row:
    search, state = asked.text("search").strip(), asked.text("state") or None
    fleet = _paged(asked, "boards", views.fleet_page, asked.now, search, state, stalled=asked.stalled)
    for board in fleet["rows"]:
        board["setting"] = setting_in_words(board["knobs"])
    return {"fleet": fleet}


def board_page(asked: Question) -> Row:
    board = board_view(asked)
    span = (board["name"], board["since"], board["until"])
    trainings = _paged(asked, "rounds", views.board_trainings, *span)
    history = plots.history(board, trainings["total"])
    fronts = {f"{one['task']} ({one['policy']})": one for one in board["fronts"]}
    front = fronts.get(asked.text("front")) or next(iter(fronts.values()), None)
    return {
        "board": {name: value for name, value in board.items() if not isinstance(value, list)},
        "trainings": trainings,
        "messages": _paged(asked, "messages", views.board_messages, *span),
        "fronts": list(fronts),
        "plots": {"history": history, **({"front": plots.front(board, front)} if front else {})},
    }


def board_view(asked: Question) -> Row:
    seconds = asked.number("seconds") or DEFAULT_SECONDS
    return views.board(asked.connection, asked.text("name"), seconds, asked.number("until"), stalled=asked.stalled)


PAGES: dict[str, Callable[[Question], Row]] = {
    **{"jobs": jobs_page, "job": job_page, "round": round_page, "compare": compare_page},
    **{"fleet": fleet_page, "board": board_page},
}


def _paged(asked: Question, name: str, view: Callable[..., Row], *given: object, **named: object) -> Row:
    """One page of a list that the database pages."""
    return {**view(asked.connection, *given, offset=asked.count(f"{name}_from"), limit=ROWS, **named), "limit": ROWS}


def _slice(asked: Question, name: str, rows: Sequence[Row]) -> Row:
    """One page of a list that is at hand. An offset past its end gives the last page."""
    offset = min(asked.count(f"{name}_from"), max(0, len(rows) - 1) // ROWS * ROWS)
    return {"rows": rows[offset : offset + ROWS], "total": len(rows), "offset": offset, "limit": ROWS}


def _target(asked: Question) -> tuple[Target, str | None]:
    """The target, or none and why. A slip in that field must not take the rest of the page away."""
    try:
        return asked.target(), None
    except ValueError as error:
        return Target(metric=asked.text("metric") or None), str(error)


def _differences(configs: Sequence[Row]) -> list[str]:
    """For each config, its values of the keys on which not all agree."""
    keys = dict.fromkeys(key for config in configs for key in config)
    differing = [key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)]
    return [", ".join(f"{key}={value_text(one[key])}" for key in differing if key in one) for one in configs]


def _metric_row(curve: Curve) -> Row:
    known = [value for value in (curve.initial, *curve.values) if value is not None]
    ends = {"first": known[0], "last": known[-1]} if known else {}
    numbers = [value for value in known if not math.isnan(value)]
    extremes = {"least": min(numbers), "greatest": max(numbers)} if numbers else {}
    return {"name": curve.name, **{name: _value_text(curve, value) for name, value in (ends | extremes).items()}}


def _value_text(curve: Curve, value: float | None) -> str | None:
    return None if value is None else curve.text(value)


def _trouble(rounds: Sequence[Row]) -> list[str]:
    """Which rounds went wrong, in a sentence for each way."""
    ways = dict[str, list[int]]()
    for row in rounds:
        if row["lost"]:
            ways.setdefault("lost every update" if row["lost"] >= row["chosen"] else "lost some updates", []).append(
                row["round"]
            )
        elif row["late"]:
            ways.setdefault("had late replies, which were still used", []).append(row["round"])
        if row["restarts"]:
            ways.setdefault("had a restart of the server", []).append(row["round"])
    return [f"{rounds_in_words(numbers)} {way}." for way, numbers in ways.items()]
