"""PostgreSQL's own SQL, and what its errors mean."""

import re
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from chatkeep.drivers.sql.connections import Connection, Statement, milliseconds
from chatkeep.drivers.sql.statements import ONE, Statements, frame_row
from chatkeep.store.driver import Fault

# By SQLSTATE, or by its first two characters.
_CODES = {
    Fault.BUSY: (
        "25006",  # read-only, as a former primary is
        "26000",  # a prepared statement is gone; a new connection prepares it again
        "40",  # a deadlock or a serialization failure
        *("53300", "57P03"),  # too many connections, or starting up
        *("55P03", "57014"),  # lock_timeout, statement_timeout or cancelled
    ),
    Fault.LOST: (
        *("08", "58000", "XX000"),  # the connection, or a pooler's connection to the server
        *("57", "25P03", "25P04"),  # a shutdown, or a session that timed out
        "40003",  # completion unknown
    ),
    Fault.REFUSED: ("53", "54"),  # a full disk, or another limit
    Fault.CONFIG: ("0A", "28", "3D", "3F", "42"),  # no such feature, account, table or right
    Fault.CORRUPT: ("23505", "XX001", "XX002"),  # the first: a frame beyond its head's end
}
_FAULTS = {code: fault for fault, codes in _CODES.items() for code in codes}
# libpq gives no SQLSTATE for a failure to connect. The last few are PgBouncer's words.
_MISCONFIGURED = re.compile(
    r"authentication|password|pg_hba\.conf|does not exist|not permitted|permission denied for"
    r"|certificate|private key|SSL was required|invalid |unrecognized |could not match|weak sslmode"
    r"|definition of service|no such (database|user)|SSL required|unsupported startup"
)


def fault_of(sqlstate: str | None, severity: str | None) -> Fault:
    """What an error means. One that ends the session may follow a commit, whatever its code."""
    if not sqlstate or severity in ("FATAL", "PANIC"):
        return Fault.LOST
    return _FAULTS.get(sqlstate) or _FAULTS.get(sqlstate[:2], Fault.UNKNOWN)


class PostgresqlStatements(Statements):
    """An ordinary commit is one statement. Nothing depends on the session, for poolers' sake."""

    dialect = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    now = sa.literal_column("CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)")
    lock_schema = (f"SELECT 1 FROM pg_advisory_xact_lock({int.from_bytes(b'chatkeep')})",)
    frames_at_once = 8

    def __init__(self, heads: sa.Table, frames: sa.Table, timeout: float, own: bool) -> None:
        super().__init__(heads, frames, timeout, own)
        names = map(self.dialect.identifier_preparer.format_table, (heads, frames))
        self.count_tables = "SELECT " + " + ".join(f"COUNT(to_regclass('{n}'))" for n in names)
        # The timeout frees the locks of a client that vanished without closing its connection.
        begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds(max(timeout, 1))}",
        )
        self.begin = [begin] if own else begin

    def insert_unless_present(self) -> sa.Insert:
        return insert(self.heads).on_conflict_do_nothing()

    def _at_once(self, creates: bool, adds: int, drops: bool) -> Statement:
        head = self.create_head_if_no_frames if creates else self.move_head
        moved = sa.select(ONE).select_from(head.returning(ONE.label("one")).cte("moved"))
        steps = [self.drop_span.where(moved.exists()).cte("dropped")] if drops else []
        if adds:
            rows = sa.union_all(*(moved.with_only_columns(*frame_row(i)) for i in range(adds)))
            steps.append(self.frames.insert().from_select(list(self.frames.c), rows).cte("added"))
        return moved.add_cte(*steps)

    async def describe(self, connection: Connection) -> Mapping[str, Any]:
        names = ("server_version", "fsync", "synchronous_commit")
        query = ", ".join(f"convert_to(current_setting('{name}'), 'UTF8')" for name in names)
        [row] = await connection.rows(f"SELECT {query}", {})
        version, fsync, synchronous = (value.decode() for value in row)
        return {
            "backend": "postgresql",
            "version": version,
            "durability": f"fsync={fsync}, synchronous_commit={synchronous}",
            "durable": "off" not in (fsync, synchronous),
        }

    def classify(self, error: Exception, *, connecting: bool) -> Fault:
        sqlstate = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        if connecting:
            wrong = not sqlstate and _MISCONFIGURED.search(str(error))
            return Fault.CONFIG if wrong else fault_of(sqlstate, None)
        details = getattr(error, "diag", error.__cause__ or error)  # psycopg's, or asyncpg's
        return fault_of(sqlstate, getattr(details, "severity", None))


STATEMENTS = PostgresqlStatements
