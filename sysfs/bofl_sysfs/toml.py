"""TOML, which the standard library reads only from Python 3.11."""

import sys
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def parse_toml(text: str) -> dict[str, Any]:
    return dict(tomllib.loads(text))
