"""The plots that only the dashboard has: a round's timeline, and a board's history and Pareto front."""

from collections.abc import Iterator, Sequence
from typing import Any

from bofl.figures.plot import COLOURS, INK, Panel, Plot, Rule, Series, Shade
from bofl.testbed.plots import RED, STAGE_STYLES
from bofl.testbed.store import Row
from bofl.testbed.web.knobs import Knob, setting_in_words

SERVER = "(server)"
# The server's steps that are not its own work, and how those that are look.
_WAITS = {"train": ("awaits updates", "#b9c3cf"), "evaluate": ("awaits evaluations", "#e9d5e0")}
_WORK = ("server's work", "#14304a")


def timeline(round_: Row) -> Plot:
    """What the server and each node did in a round from `views.job_round`, in seconds since its start."""
    start, nodes = round_["began_at"], round_["nodes"]
    rows = dict[str, list[Row]]()
    for node in nodes["rows"]:  # two nodes on one board share its row
        rows.setdefault(node["board"] or f"node {node['node']}", node["timeline"])

    def spans(name: str, placed: Sequence[tuple[str, Row]], **look: Any) -> Series:
        since, until = ([span[end] - start for _, span in placed] for end in ("began_at", "ended_at"))
        labels = [f"{span.get('name', name)}, {span['ended_at'] - span['began_at']:,.1f} s" for _, span in placed]
        return Series(name, "spans", since, [row for row, _ in placed], x_end=until, labels=labels, **look)

    series = [
        spans(
            name, [(SERVER, one) for one in round_["steps"] if _WAITS.get(one["name"], _WORK)[0] == name], colour=colour
        )
        for name, colour in (_WORK, *_WAITS.values())
    ]
    # Rows take their order from the first series that names them, and a node with no board is in no other.
    series.append(Series("", "spans", [0.0] * len(rows), list(rows), x_end=[0.0] * len(rows)))
    for stage, look in STAGE_STYLES.items():
        series.append(
            spans(stage, [(row, one) for row, own in rows.items() for one in own if one["stage"] == stage], **look)
        )
    rules = [Rule("deadline", x=round_["deadline_at"] - start, colour=RED)] if round_["deadline_at"] else []
    note = "Each row has all that a board did in this time, whichever round that work was for."
    if nodes["total"] > len(nodes["rows"]):
        note += f" These are {len(nodes['rows'])} of the round's {nodes['total']:,} nodes, as in the table."
    end = 1.01 * (max(round_["ended_at"], round_["deadline_at"] or start) - start)
    panel = Panel("", [one for one in series if one.x], rules)
    return Plot(
        f"Timeline of round {round_['round']}", "Time since the round began (s)", [panel], note=note, x_range=(0, end)
    )


def history(board: Row, rounds: int) -> Plot:
    """Power, then the knobs of each unit, then load, of a board from `views.board` that ran so many `rounds`."""
    lines = dict[str, list[Series]]()
    for panel, line in _lines(board):
        if any(value is not None for value in line.y):  # a board may have no meter, GPU or thermometer
            lines.setdefault(panel, []).append(line)
    trainings = board["trainings"]
    shades = [
        Shade("training", "#dcecf6", _spans([row for row in trainings if not row["late"]])),
        Shade("late training", "#f8d9d6", _spans([row for row in trainings if row["late"]])),
        Shade("evaluation", "#f7dfa8", _spans(board["evaluations"])),
    ]
    panels = [Panel(label, series) for label, series in lines.items()]
    note = f"Only the last {len(trainings)} of these {rounds:,} rounds are shaded." * (len(trainings) < rounds)
    return Plot(
        "History", "", panels, "time", note, [one for one in shades if one.spans], (board["since"], board["until"])
    )


def _lines(board: Row) -> Iterator[tuple[str, Series]]:
    """Each line that a board may have, with its panel's label."""
    points, power, load = board["series"], f"Power (W{_emulated(board)})", "Load (%), °C"
    times = [point["at"] for point in points]

    def line(name: str, key: str, colour: str, dash: str = "solid") -> Series:
        return Series(name, "line", times, [point.get(key) for point in points], colour=colour, dash=dash)

    for index, rail in enumerate(dict.fromkeys(name for point in points for name in point["rails"])):
        watts, dash = [point["rails"].get(rail) for point in points], "dash" if index < 4 else "dashdot"
        yield power, Series(rail, "line", times, watts, colour=COLOURS[3 + index % 4], dash=dash)
    yield power, line(board["meter"] or "power", "watts", INK)
    for index, knob in enumerate(map(Knob, dict.fromkeys(name for point in points for name in point["knobs"]))):
        panel, name = ("Clocks", f"{knob.name} clock") if knob.is_clock else ("Knobs", knob.name)
        levels = [knob.level(point["knobs"]) for point in points]
        yield f"{panel} ({knob.unit})", Series(name, "step", times, levels, colour=COLOURS[index % len(COLOURS)])
    yield load, line("CPU load", "cpu_percent", COLOURS[0], "dot")
    yield load, line("GPU load", "gpu_percent", COLOURS[1], "dashdot")
    yield load, line("temperature", "celsius", RED)


def _spans(rows: Sequence[Row]) -> list[tuple[float, float]]:
    return [(row["began_at"], row["ended_at"]) for row in rows]


def front(board: Row, measured: Row) -> Plot:
    """What a minibatch of one task costs at each setting that the board has measured."""
    points = sorted(measured["points"], key=lambda point: point["seconds"])

    def series(name: str, kind: Any, own: Sequence[Row], **look: Any) -> Series:
        x, y = ([point[cost] for point in own] for cost in ("seconds", "joules"))
        return Series(name, kind, x, y, labels=[setting_in_words(point["knobs"]) for point in own], **look)

    pinned = [point for point in points if point["knobs"]]  # the governors are the setting that sets no knob
    top = sorted(pinned, key=lambda point: sum(filter(None, point["knobs"].values())))[-1:]
    drawn = [
        series("settings measured", "points", points, colour="#b0b0b0"),
        series("Pareto front", "points", [point for point in points if point["on_front"]], colour=COLOURS[0]),
        series("hull: the best mixes", "line", [point for point in points if point["on_hull"]], colour=COLOURS[0]),
        series("top clocks", "points", top, colour=COLOURS[1], marker="star"),
        series("governors", "points", [one for one in points if not one["knobs"]], colour=COLOURS[2], marker="diamond"),
    ]
    panel = Panel(f"Energy of a minibatch (J{_emulated(board)})", [one for one in drawn if one.x], from_zero=False)
    return Plot(
        "Pareto front",
        "Time of a minibatch (s)",
        [panel],
        note=f"Task {measured['task']}, policy {measured['policy']}.",
    )


def _emulated(board: Row) -> str:
    return ", emulated" if board["emulated"] else ""
