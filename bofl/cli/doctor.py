"""Check a device, and explain each problem with its fix. Without --exercise it only reads."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any, Iterator

from bofl import protocol
from bofl.cli import agent
from bofl.cli.errors import CommandError
from bofl.cli.output import table

EXTRA = "agent"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--root", type=Path, default="/", metavar="DIR", help="put before /sys, /proc and /etc for the board's files")
    add("--bundle", type=Path, metavar="FILE", help="save the board's relevant files, for a bug report")
    add("--exercise", action="store_true", help="have the agent pin, verify and restore each clock; time the sensor")
    add("--config", type=Path, metavar="FILE", help="the agent's, for its meter; default: /etc/bofl/agent.toml")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.doctor.checkup import checkup
    from bofl_sysfs import RealFiles, bundle

    if not options.root.is_dir():
        raise CommandError(f"--root {options.root} is not a folder")
    if options.config and not options.config.is_file():
        raise CommandError(f"--config {options.config} is not a file")
    files = RealFiles(options.root)
    if options.exercise and options.bundle and agent.ask(options, "status")["emulated"]:
        raise CommandError("the agent's board is emulated, so it has no files to save: leave out --bundle")
    result = _exercise(options) if options.exercise else checkup(files, options.socket, options.config)
    if options.bundle:
        bundle.write_bundle(files, options.bundle)
    print(json.dumps(result, indent=2) if options.json else "\n".join(_lines(result, options.bundle)))
    if result["problems"]:
        raise SystemExit(1)


def _exercise(options: argparse.Namespace) -> dict[str, Any]:
    from bofl.doctor.exercise import exercise, idle_status
    from bofl.doctor.model import best_model
    from bofl.doctor.model.cuda import CudaError

    try:
        model, problems = best_model(use_gpu=not idle_status(options.socket)["emulated"])
        result, _ = exercise(options.socket, model)
    except (protocol.AgentError, CudaError) as error:
        raise CommandError(error) from error
    return {**result, "problems": [*result["problems"], *problems]}


def _lines(result: dict[str, Any], bundle: Path | None) -> Iterator[str]:
    from bofl.doctor import words

    yield from words.labelled(words.device_facts(result))
    if result.get("pins"):
        yield f"\n{table(*words.pin_table(result), text_columns=[0])}\n"
    yield from words.closing_lines(result)
    if bundle:
        yield f"Saved {bundle}."
