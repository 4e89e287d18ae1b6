"""The messages between the hook and the agent: one JSON object a line, and one reply to each request.

A connection carries at most one round, or one call of a Flower handler. docs/agent.md describes the exchange.
Flower's messages share the validator.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
from typing import Any, Callable, Mapping

VERSION = 1
DEFAULT_SOCKET = "/run/bofl/agent.sock"
LARGEST_REQUEST_BYTES = 4096
LONGEST_NAME, LONGEST_REASON = 200, 500
JOB_ID = "[A-Za-z0-9][A-Za-z0-9._-]{0,79}"  # it names folders
LARGEST_PROFILE_BYTES = 2 * 10**6
SHORT_KEY = 8  # characters of a profile's key that name it
MOST_CARDS = 32  # that one client names
MOST_SURVEYED = 32  # settings in one request
LARGEST_COUNT = 10**12
LONGEST_SECONDS = 10**8  # three years: anything longer is a date, not a duration
CLOCK_DRIFT = 1e-4  # between two machines: twice what a common crystal is off by
# The agent answers in milliseconds, but its first answer waits for a sync to what may be an SD card.
PATIENCE_SECONDS = 2.0
Check = Callable[[Any], bool]


class ProtocolError(Exception):
    """A message that breaks the protocol."""


class AgentError(Exception):
    """The agent cannot be reached, or refused a request. The message names the cause and the fix."""


def validated(message: Mapping[str, Any], checks: Mapping[str, Check], kind: str) -> dict[str, Any]:
    """The fields that `checks` names, of a received message. An absent one is None, and unknown ones are dropped."""
    for name, is_valid in checks.items():
        if not is_valid(message.get(name)):
            raise ProtocolError(f"{kind}: {name} is missing or not valid")
    return {name: message.get(name) for name in checks}


def of_type(kind: type) -> Check:
    return lambda value: isinstance(value, kind)


def optional(check: Check) -> Check:
    return lambda value: value is None or check(value)


def number_within(least: float, most: float) -> Check:
    return lambda value: type(value) in (int, float) and least <= value <= most


def list_of(check: Check, least: int = 0, most: int = LARGEST_COUNT) -> Check:
    return lambda value: isinstance(value, list) and least <= len(value) <= most and all(map(check, value))


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= LARGEST_COUNT


def is_name(value: Any) -> bool:
    printable = isinstance(value, str) and 0 < len(value) <= LONGEST_NAME and value.isprintable()
    # No file is ever named after a task. One that climbs out of a folder is refused for the sake of users' own tools.
    return printable and ".." not in value.replace("\\", "/").split("/")


def is_card(value: Any) -> bool:
    """A card's UUID in any of NVIDIA's spellings, or the start of one. An index is none: each process has its own."""
    return isinstance(value, str) and bool(re.fullmatch(r"(GPU-|MIG-)[\w/-]{1,60}|[0-9a-f]{32}", value, re.ASCII))


is_text, is_flag = of_type(str), of_type(bool)
is_seconds = number_within(-LONGEST_SECONDS, LONGEST_SECONDS)
_is_figure = number_within(-LARGEST_COUNT, LARGEST_COUNT)
_is_settings = list_of(lambda knobs: isinstance(knobs, dict) and all(map(is_count, knobs.values())), 0, MOST_SURVEYED)
_WORK = {"task": optional(is_name), "batches": optional(is_count), "cards": optional(list_of(is_card, 0, MOST_CARDS))}
REQUESTS: dict[str, dict[str, Check]] = {
    "begin": {
        **_WORK,
        "seconds": optional(is_seconds),
        "passes": is_count,
        "rounds_left": optional(is_count),
        "policy": optional(is_name),
        "hurry": is_flag,
        "count_wait": optional(is_flag),
        "job": optional(is_name),
        "round": optional(is_count),
        "done_before": optional(is_count),
        "evaluation": optional(is_flag),
    },
    "progress": {**_WORK, "done": is_count, "last": optional(is_flag)},
    "pause": {"done": is_count, "seconds_ago": is_seconds, "broken": is_flag, "enclosed": optional(is_flag)},
    "resume": {},
    "peek": {},
    "hold": {"settings": _is_settings},
    "end": {
        "done": is_count,
        "shrunk": optional(is_name),
        **dict.fromkeys(("irregular", "cancel"), optional(is_flag)),
    },
    "enter": {
        **dict.fromkeys(("job", "node"), optional(is_name)),
        **dict.fromkeys(("round", "client"), optional(is_count)),
        "stage": lambda stage: stage in (None, "train", "evaluate"),
        "startup_seconds": optional(number_within(0, LONGEST_SECONDS)),
    },
    "offer": {"of": is_name, "costs": is_text},
    "leave": {},
    "stage": {
        **dict.fromkeys(("job", "node", "stage"), is_name),
        **dict.fromkeys(("examples", "loss", "accuracy"), optional(_is_figure)),
        "round": is_count,
        "seconds": is_seconds,
        "client": optional(is_count),
    },
    "status": {},
    "export": {"task": is_name, "user": optional(is_count)},
    "import": {"part": is_text, "last": is_flag, "replace": is_flag, "user": optional(is_count)},
    "forget": {"task": is_name, "user": optional(is_count)},
    "survey": {"task": is_name, "settings": _is_settings},
}


def socket_path() -> str:
    return os.environ.get("BOFL_SOCKET") or DEFAULT_SOCKET


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps({"version": VERSION, **message}).encode() + b"\n"


def json_object(text: bytes | str) -> dict[str, Any] | None:
    """The JSON object in `text`, or None if it holds anything else."""
    with contextlib.suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(text), dict) else None
    return None


def decode(line: bytes | str, version: int = VERSION) -> dict[str, Any]:
    if (message := json_object(line)) is None:
        raise ProtocolError("a message must be one JSON object on one line")
    if message.pop("version", None) != version:
        raise ProtocolError(f"this side speaks version {version} of the protocol: give hook and agent the same release")
    return message


def decode_request(line: bytes) -> tuple[str, dict[str, Any]]:
    """The request's type and its validated fields."""
    message = decode(line)
    kind = message.get("type")
    if not isinstance(kind, str) or kind not in REQUESTS:
        raise ProtocolError(f"a request's type must be one of {', '.join(REQUESTS)}")
    return kind, validated(message, REQUESTS[kind], kind)


def anomalies(done: int, declared: int | None, energy_reason: str | None, finished: bool = True) -> list[str]:
    """What was unusual in a round's count and energy, in the words of the hook's report and of the agent's record."""
    miscount = f"ran {done} of {declared} declared minibatches{'' if finished else ' so far'}"
    return [miscount] * (declared not in (None, done)) + [f"unknown energy: {energy_reason}"] * bool(energy_reason)


def plain_text(text: str) -> str:
    """Another machine's words, fit for one line of a log."""
    return "".join(filter(str.isprintable, " ".join(text[:LONGEST_REASON].split())))


class Connection:
    """The client's end of the agent's socket. Every failure is an `AgentError`."""

    def __init__(self, path: str) -> None:
        self._path, self._received, self._replies_due = path, b"", 0
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.settimeout(PATIENCE_SECONDS)
        try:
            self._socket.connect(path)
        except OSError as error:
            self._socket.close()
            raise AgentError(_why_unreachable(path, error)) from error

    def ask(self, kind: str, **fields: Any) -> dict[str, Any]:
        self.tell(kind, **fields)
        return self.last_reply()

    def tell(self, kind: str, **fields: Any) -> None:
        """Send without waiting for the reply."""
        # A failure shows in the reply, where the agent may have left an error to read.
        with contextlib.suppress(OSError):
            # Scripts that restore the default for SIGPIPE must not be killed by a dead agent.
            self._socket.sendall(encode({"type": kind, **fields}), getattr(socket, "MSG_NOSIGNAL", 0))
        self._replies_due += 1

    def last_reply(self) -> dict[str, Any]:
        """Wait for the reply to the latest request. It is empty if that has been read."""
        if not self._replies_due:
            return {}
        try:
            # More than one is due after `tell`, or a KeyboardInterrupt in an earlier exchange.
            while self._received.count(b"\n") < self._replies_due:
                chunk = self._socket.recv(65536)
                if not chunk:
                    raise ConnectionResetError
                self._received += chunk
            line, self._received, self._replies_due = self._received.splitlines()[-1], b"", 0
            reply = decode(line)
        except socket.timeout as error:
            raise AgentError(f"the agent at {self._path} did not answer within {PATIENCE_SECONDS:g} s") from error
        except OSError as error:
            raise AgentError(f"the agent at {self._path} went away") from error
        except ProtocolError as error:
            raise AgentError(f"the agent at {self._path} is not understood: {error}") from error
        if "error" in reply:
            raise AgentError(f"the agent refused: {reply['error']}")
        return reply

    def close(self) -> None:
        self._socket.close()


def ask_once(path: str, kind: str, **fields: Any) -> dict[str, Any]:
    with contextlib.closing(Connection(path)) as connection:
        return connection.ask(kind, **fields)


def _why_unreachable(path: str, error: OSError) -> str:
    if isinstance(error, PermissionError):
        group = f" (gid {os.stat(path).st_gid})" if os.path.exists(path) else ""
        return f"cannot open {path}: add this user to the group bofl{group}"
    if isinstance(error, (FileNotFoundError, ConnectionRefusedError)):
        return f"no agent at {path}: start bofl-agent, or set BOFL_SOCKET to its socket"
    return f"cannot open {path}: {error}"
