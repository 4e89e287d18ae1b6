"""What a request asks. A value that cannot be used raises ValueError, in words for the user."""

import contextlib
import time
from dataclasses import dataclass, field

from sqlalchemy import Connection
from starlette.datastructures import QueryParams

from bofl.testbed.targets import Target

LARGEST_NUMBER = 10**10  # as a time, it is still a date


@dataclass(frozen=True)
class Question:
    """A request's query, and the database to answer it from. A `stalled` collector is not storing what it is sent."""

    connection: Connection
    query: QueryParams
    stalled: bool
    now: float = field(default_factory=time.time)

    def texts(self, name: str) -> list[str]:
        return [text.replace("\0", "") for text in self.query.getlist(name)]  # PostgreSQL refuses NUL

    def text(self, name: str) -> str:
        return next(iter(self.texts(name)), "")

    def number(self, name: str) -> float | None:
        if not self.text(name):
            return None
        with contextlib.suppress(ValueError):
            if 0 <= (number := float(self.text(name))) <= LARGEST_NUMBER:
                return number
        raise ValueError(f"{name} must be a number from 0 to {LARGEST_NUMBER:,}")

    def count(self, name: str) -> int:
        return int(self.number(name) or 0)

    def target(self) -> Target:
        return Target.parse(self.text("target"), self.text("metric"), self.text("hold"))
