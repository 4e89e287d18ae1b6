"""List, export, import and forget what the agent has learnt."""

from __future__ import annotations

import argparse
import base64
import contextlib
import json
import pwd
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.cli import agent
from bofl.cli.errors import CommandError
from bofl.cli.output import table
from bofl.cli.status import on_cards
from bofl.figures.coverage import in_words

EXTRA = None
PART_BYTES = 2880  # in base 64, it just fits a request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [list | export TASK [FILE] | import FILE | forget TASK]"
    add = parser.add_argument
    add("action", nargs="?", choices=list(ACTIONS), default="list")
    add("words", nargs="*", metavar="TASK | FILE", help="a task is given by its name or its id")
    add("--user", type=_uid, metavar="NAME", help="for root: whose profiles")
    add("--replace", action="store_true", help="let import overwrite a profile, or export a file")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    action, counts = ACTIONS[options.action]
    if len(options.words) not in counts:
        raise CommandError("pass list, export TASK [FILE], import FILE or forget TASK; quote a name with spaces")
    result, text = action(options, *options.words)
    print(json.dumps(result, indent=2) if options.json else text)


def _uid(user: str) -> int:
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        raise argparse.ArgumentTypeError(f"there is no user {user!r}") from None


def _list(options: argparse.Namespace) -> tuple[Any, str]:
    tasks = [task for task in agent.ask(options, "status")["tasks"] if options.user in (None, task["uid"])]
    rows = [
        [
            task["key"][: protocol.SHORT_KEY],
            task["name"] + on_cards(task),
            *(task[name] for name in ("uid", "policy", "phase", "settings_measured", "rounds")),
            agent.shown_setting(task["top"], task["units"]),
            task["measured_on"] or "",
        ]
        for task in tasks
    ]
    headings = ["Id", "Task", "User", "Policy", "Phase", "Measured", "Rounds", "Top setting", "Imported from"]
    text = table(headings, rows, text_columns=(0, 1, 3, 4, 7, 8)) if rows else "Nothing is learnt yet."
    return {"profiles": tasks}, text


def _export(options: argparse.Namespace, task: str, file: str | None = None) -> tuple[Any, str]:
    text = agent.ask(options, "export", task=task, user=options.user)["profile"]
    if file is None:
        return json.loads(text), text.strip()
    try:
        with open(file, "w" if options.replace else "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise CommandError(f"{file} exists: pass --replace to overwrite it") from None
    return {"file": file}, f"Wrote {file}."


def _import(options: argparse.Namespace, file: str) -> tuple[Any, str]:
    with Path(file).open("rb") as stream:
        data = stream.read(protocol.LARGEST_PROFILE_BYTES + 1)
    try:
        with contextlib.closing(protocol.Connection(options.socket)) as connection:
            for start in range(0, max(1, len(data)), PART_BYTES):
                end = start + PART_BYTES
                part, last = base64.b64encode(data[start:end]).decode(), end >= len(data)
                task = connection.ask("import", part=part, last=last, replace=options.replace, user=options.user)
    except protocol.AgentError as error:
        raise CommandError(f"{file} was not imported: {error}") from error
    unfit = " It was learnt with other clock levels, and is used only when the board has those."
    if task.get("covers") != task.get("meter_covers"):
        unfit = f" It was learnt with a meter that covers {in_words(task['covers'])}, and is used only with such a one."
    return task, f"Imported {task['name']!r}." + ("" if task["fits"] else unfit)


def _forget(options: argparse.Namespace, task: str) -> tuple[Any, str]:
    result = agent.ask(options, "forget", task=task, user=options.user)
    return result, f"Forgot {result['forgotten']} profile{'s' * (result['forgotten'] > 1)}."


ACTIONS: dict[str, tuple[Any, tuple[int, ...]]] = {
    "list": (_list, (0,)),
    "export": (_export, (1, 2)),
    "import": (_import, (1,)),
    "forget": (_forget, (1,)),
}
