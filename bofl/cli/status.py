"""Show what the agent is doing and has saved."""

from __future__ import annotations

import argparse
import json
from typing import Any, Iterator

from bofl.cli import agent
from bofl.cli.output import figure, table
from bofl.figures import percent_text
from bofl.figures.coverage import in_words

EXTRA = None
add_arguments = agent.add_socket_argument


def run(options: argparse.Namespace) -> None:
    status = agent.ask(options, "status")
    print(json.dumps(status, indent=2) if options.json else "\n".join(status_lines(status)))


def status_lines(status: dict[str, Any]) -> Iterator[str]:
    """The agent's reply to `status`, for people."""
    yield f"Board    {status['title']}"
    yield f"Levels   {agent.shown_levels(status['levels'], status['units'])}"
    if status["pinned"]:
        setting = agent.shown_setting(status["pinned"], status["units"])
        yield f"Clocks   pinned at {setting}; the board's own are saved in {status['saved_settings']}"
    else:
        yield "Clocks   the board's own"
    if "meter" in status:  # an older agent does not say
        yield f"Meter    {_meter(status)}"
    for card in status.get("cards", ()):
        yield f"Card     {card['title']} at {card['address']}: {', '.join(card['knobs']) or 'no knob'}"
    if collector := status["collector"]:
        yield f"Reports  to {collector['address']}, with {collector['waiting_bytes'] / 1000:.0f} kB waiting"
    for problem in status["problems"]:
        yield f"Problem  {problem}"
    for round_ in status["rounds"]:
        counted = f"{round_['done']} of {round_['batches'] or '?'} minibatches, " * (round_["stage"] != "evaluation")
        progress = f"{counted}in {round_['stage']}"
        left = "no deadline" if round_["seconds_left"] is None else f"{round_['seconds_left']:.1f} s left"
        yield f"Round    {round_['task'] or 'starting'} (pid {round_['pid']}{on_cards(round_)}): {progress}, {left}"
    search = status["search"]
    if search["searches"] or search["busy"]:
        state = "running" if search["busy"] else "idle"
        yield f"Search   {state}; {search['searches']} so far, {search['joules']:.0f} J outside rounds"
    yield ""
    yield _task_table(status["tasks"]) if status["tasks"] else "No round has been paced yet."
    for task in status["tasks"]:
        if board := task["measured_on"]:
            yield f"\n{task['name']!r} was first measured on {board}; its rounds and energy are this board's."


def on_cards(item: dict[str, Any]) -> str:
    """Where a round or a task runs, to follow its name."""
    return f" on {', '.join(item['cards'])}" if item.get("cards") else ""


def _meter(status: dict[str, Any]) -> str:
    if status["meter"] is None:
        return "none, so rounds are only timed"
    allowance = f"; plans allow {status['missed_watts']:.3g} W for what it misses" if status["missed_watts"] else ""
    return f"{status['meter']}, which covers {in_words(status['covers'])}{allowance}"


def _task_table(tasks: list[dict[str, Any]]) -> str:
    headings = ["Task", "User", "Policy", "Phase", "Measured", "Rounds", "Late", "Energy"]
    headings += ["Saving vs governors", "Saving vs top clocks", "Covers"]
    counts = ("uid", "policy", "phase", "settings_measured", "rounds", "late_rounds")
    rows = [
        [
            task["name"] + on_cards(task),
            *(task[key] for key in counts),
            figure(task["joules"], "{:.0f} J"),
            *(_saving(task.get(key)) for key in ("governors_saving_percent", "saving_percent")),
            task.get("covers", "board"),
        ]
        for task in tasks
    ]
    return table(headings, rows, text_columns=(0, 2, 3, 10))


def _saving(percent: float | None) -> str:
    return figure(None, "") if percent is None else percent_text(percent)
