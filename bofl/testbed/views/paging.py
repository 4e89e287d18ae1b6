"""Takes one page of a long list from the database."""

from sqlalchemy import Connection, text

from bofl.testbed import store
from bofl.testbed.store import Row

ROWS, MOST_ROWS = 50, 1000  # on a page


def page(
    connection: Connection, columns: str, source: str, order: str, offset: int, limit: int, **values: object
) -> Row:
    """`limit` rows of the `source`, which is all that follows FROM. An offset past the end gives the last page."""
    if offset < 0 or not 0 < limit <= MOST_ROWS:
        raise ValueError(f"a page has an offset of 0 or more, and 1 to {MOST_ROWS} rows")
    total = connection.scalar(text(f"SELECT COUNT(*) FROM {source}"), values)
    offset = offset if offset < total else max(0, total - 1) // limit * limit
    query = f"SELECT {columns} FROM {source} ORDER BY {order} LIMIT :limit OFFSET :offset"
    return {
        "rows": store.rows(connection, query, limit=limit, offset=offset, **values),
        "total": total,
        "offset": offset,
    }


def holds_search(*columns: str) -> str:
    """The SQL for: one of these columns holds the text that `pattern` made the parameter `search` of."""
    return "(" + " OR ".join(f"LOWER({name}) LIKE LOWER(:search) ESCAPE '!'" for name in columns) + ")"


def pattern(search: str) -> str:
    return "%" + "".join(f"!{letter}" if letter in "!%_" else letter for letter in search.strip()) + "%"
