"""A job as it is shown and stored: without its secrets, since logs, databases and exports are passed around."""

from collections.abc import Mapping
from typing import Any

from bofl.telemetry.provenance import HIDDEN, redacted
from bofl.telemetry.provenance import shown as shown_value
from bofl.testbed.launch.job import Job
from bofl.testbed.store import without_password


def is_secret(key: str, value: object) -> bool:
    """Whether its name says so, or it holds a password, as a URL or a command may."""
    return not isinstance(value, bool) and shown_value(key, str(value)) == HIDDEN


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as JSON can hold them. Text is kept whole, unless it is a secret."""
    return {
        key: (HIDDEN if is_secret(key, value) else value) if isinstance(value, str) else shown_value(key, value)
        for key, value in values.items()
    }


def shown(job: Job) -> dict[str, Any]:
    """The job without its secrets, and without keys that are unset or say nothing."""
    data = job.model_dump(exclude={"sweep"})
    for key in ("boards", "standby"):
        data[key] = [_section(board, "count", "python" if board["emulate"] else "") for board in data[key]]
    database = without_password(job.collector.database or "") or None
    data["collector"] = _section({**data["collector"], "database": database})
    if job.commands:
        data["commands"].update(server=redacted(job.commands.server), client=redacted(job.commands.client))
        data["commands"] = _section(data["commands"])
    return _section(data)


def _section(section: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    kept = {key: value for key, value in section.items() if value not in (None, {}, []) and key not in left_out}
    for key in kept.keys() & {"config", "node_config", "env"}:
        kept[key] = without_secrets(kept[key])
    if "env" in kept:  # where secrets belong, under any name
        hidden = (key for key, value in section["env"].items() if isinstance(value, str) or is_secret(key, value))
        kept["env"].update(dict.fromkeys(hidden, HIDDEN))
    return kept
