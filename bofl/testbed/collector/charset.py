"""Fits text to a PostgreSQL database that is not UTF-8, where one refused name would hold up every record after it."""

from __future__ import annotations

from msgspec import Struct
from sqlalchemy import Engine, literal, select
from sqlalchemy.exc import DataError

_HOLD_ANY_TEXT = ("UTF8", "SQL_ASCII")  # the second stores bytes as they come


class Charset:
    """The characters that a database can store, found by asking it about each as it first appears."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._stored_as = engine, dict[str, str]()
        with engine.connect() as connection:
            encoding = (
                "UTF8" if engine.name == "sqlite" else connection.exec_driver_sql("SHOW server_encoding").scalar()
            )
        self._whole = encoding in _HOLD_ANY_TEXT

    def escape(self, record: Struct) -> None:
        """Write the others as Python does, such as \\u677f, in place. Nested text is stored as ASCII JSON anyway."""
        for name in () if self._whole else record.__struct_fields__:
            if isinstance(text := getattr(record, name), str) and not text.isascii():
                setattr(record, name, "".join(map(self._stored, text)))

    def _stored(self, character: str) -> str:
        if character not in self._stored_as:
            try:
                with self._engine.connect() as connection:
                    connection.execute(select(literal(character)))
                self._stored_as[character] = character
            except DataError:
                self._stored_as[character] = character.encode("ascii", "backslashreplace").decode()
        return self._stored_as[character]
