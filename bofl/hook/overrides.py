"""Environment variables that outrank the code, so that a script can be measured and compared with no edit."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
from typing import NamedTuple

from bofl.hook import arguments
from bofl.hook.report import Report

_log = logging.getLogger("bofl")


class Overrides(NamedTuple):
    deadline: float | None
    task: str | None
    policy: str | None


def read() -> Overrides:
    deadline, task, policy = (os.environ.get(f"BOFL_{name.upper()}") or None for name in Overrides._fields)
    try:
        seconds = None if deadline is None else arguments.checked_deadline(float(deadline))
        return Overrides(seconds, arguments.checked_task(task), arguments.checked_policy(policy))
    except ValueError as error:
        raise ValueError(f"BOFL_DEADLINE, BOFL_TASK or BOFL_POLICY is not valid: {error}") from None


def record(report: Report) -> None:
    """Add the report as a line of JSON to the file that BOFL_REPORTS names, if any."""
    if path := os.environ.get("BOFL_REPORTS"):
        try:
            with open(path, "a") as reports:
                reports.write(json.dumps(dataclasses.asdict(report)) + "\n")
        except OSError as error:
            _log.warning("BoFL cannot add to BOFL_REPORTS: %s", error)
