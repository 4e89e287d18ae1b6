"""How both formats write a time."""

from __future__ import annotations

from datetime import datetime, timezone


def iso_time(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="microseconds")
