"""A job as it is shown and stored: without its secrets, since logs, databases and exports are passed around."""

import re
from collections.abc import Mapping
from typing import Any

from bofl.testbed.launch.job import Job
from bofl.testbed.store import without_password

HIDDEN = "..."
_SECRET_NAME = re.compile(r"secret|passw|passphrase|credential|(token|apikey|(?<![a-z])(key|auth|pass|pwd))(?![a-z])")
_IN_URL = re.compile(r"(?<=://)[^/\s]*@|(?<=[?&])[^\s&'\"=]+=[^\s&'\"]*")  # credentials, and a query that may sign it
_NAMED_VALUE = re.compile(r"""(?<![\w.-])(--?[\w.-]+[= ]+(?!-)|[\w.-]+=)("[^"]*"|'[^']*'|\S+)""")


def is_secret(key: str, value: object) -> bool:
    """Whether its name says that this is a secret, or it is a URL that may hold one."""
    return bool(_without_secrets(key, value) != value)


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _without_secrets(key, value) for key, value in values.items()}


def shown(job: Job) -> dict[str, Any]:
    """The job without its secrets, and without keys that are unset or say nothing."""
    data = job.model_dump(exclude={"sweep"})
    for key in ("boards", "standby"):
        data[key] = [_section(board, "count", "python" if board["emulate"] else "") for board in data[key]]
    database = without_password(job.collector.database or "") or None
    data["collector"] = _section({**data["collector"], "database": database})
    if job.commands:
        data["commands"].update(server=_command(job.commands.server), client=_command(job.commands.client))
        data["commands"] = _section(data["commands"])
    return _section(data)


def _section(section: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    kept = {key: value for key, value in section.items() if value not in (None, {}, []) and key not in left_out}
    for key in kept.keys() & {"config", "node_config", "env"}:
        kept[key] = without_secrets(kept[key])
    if "env" in kept:  # where secrets belong, under any name
        kept["env"] = {key: HIDDEN if isinstance(value, str) else value for key, value in kept["env"].items()}
    return kept


def _without_secrets(key: str, value: Any) -> Any:
    if _SECRET_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower()) and not isinstance(value, bool):
        return HIDDEN
    return _IN_URL.sub(_hidden_in_url, value) if isinstance(value, str) and "://" in value else value


def _hidden_in_url(found: re.Match[str]) -> str:
    return f"{HIDDEN}@" if found[0].endswith("@") else f"{found[0].partition('=')[0]}={HIDDEN}"


def _command(text: str) -> str:
    """A shell command without the values of options and variables such as --token."""
    return str(_without_secrets("", _NAMED_VALUE.sub(lambda found: found[1] + _without_secrets(*found.groups()), text)))
