"""How a report states a command. Reports get passed on, so they hold no token and no whole path."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterator, Sequence

LEFT_OUT = "..."
_OPTION, _NUMBER = r"--[a-z][a-z_-]*|-[a-zA-Z]", r"-?[\d.]{1,10}(e-?\d+)?"
_SECRET_NAMES = r"key|pass|pin\b|secret|token"


def short_path(path: str | Path) -> str:
    """A path as it was typed, or only the end of an absolute one, whose start would tell of its owner."""
    parts = Path(path).parts
    return _text(Path(LEFT_OUT, *parts[-2:]) if Path(path).is_absolute() and len(parts) > 2 else path)


def without_secrets(command: Sequence[str]) -> Iterator[str]:
    """A user's own command: its program, files, module, options and numbers. Any other word might be a token."""
    yield _text(Path(command[0]).name)
    for before, word in zip(command, command[1:]):
        name, equals, value = word.partition("=") if re.match(r"--[\w.-]+=|[\w.]{1,24}=[^=]", word) else ("", "", word)
        secret = re.search(_SECRET_NAMES, name or before, re.IGNORECASE)
        if re.fullmatch(_OPTION, word) or (not secret and (before == "-m" or re.fullmatch(_NUMBER, value))):
            yield word
        else:
            yield name + equals + (_text(Path(value).name) if os.path.isfile(value) else LEFT_OUT)


def _text(path: str | Path) -> str:
    """A file's name need not be Unicode, but a PDF's properties must be."""
    return os.fsencode(path).decode(errors="replace")
