"""What a reader of another library's store yields, and how that is put in order."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

TIMEOUT = 30.0  # seconds, for each wait on the source


class Row(NamedTuple):
    """One message, or a whole conversation."""

    memory_id: object
    data: object  # JSON, as text or bytes, unless the store is damaged
    position: float = 0  # rows that tie stay in the order in which they were read
    created_at: float | None = None  # these two are seconds since the epoch
    expires_at: float | None = None


def grouped(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Each id's rows, in order, with the id and data as bytes.

    They are sorted in a private temporary file. So the source is let go of before the first write,
    sorts nothing, and cannot merge two ids by its collation.
    """
    with closing(sqlite3.connect("")) as spool:
        spool.execute(f"CREATE TABLE spool ({', '.join(Row._fields)})")
        spool.executemany(
            "INSERT INTO spool VALUES (?, ?, ?, ?, ?)",
            ((_as_bytes(row.memory_id), _as_bytes(row.data), *row[2:]) for row in rows),
        )
        spool.execute("CREATE INDEX in_order ON spool (memory_id, position)")
        in_order = spool.execute("SELECT * FROM spool ORDER BY memory_id, position, rowid")
        for _, group in groupby(in_order, lambda row: row[0]):
            yield [Row(*row) for row in group]


def _as_bytes(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    return b"" if value is None else str(value).encode(errors="surrogatepass")
