"""SQLite's own SQL, and what its errors mean."""

import sqlite3
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from chatkeep.drivers.sql.connections import Connection, Statement, Values
from chatkeep.drivers.sql.sqlite.procedures import procedure
from chatkeep.drivers.sql.statements import Statements
from chatkeep.store.driver import Commit, Fault

_FAULTS = {
    sqlite3.SQLITE_BUSY: Fault.BUSY,
    sqlite3.SQLITE_LOCKED: Fault.BUSY,
    sqlite3.SQLITE_PROTOCOL: Fault.BUSY,
    sqlite3.SQLITE_IOERR_FSYNC: Fault.LOST,
    sqlite3.SQLITE_IOERR_WRITE: Fault.REFUSED,
    sqlite3.SQLITE_FULL: Fault.REFUSED,
    sqlite3.SQLITE_CORRUPT: Fault.CORRUPT,
    sqlite3.SQLITE_NOTADB: Fault.CORRUPT,
    sqlite3.SQLITE_CONSTRAINT: Fault.CORRUPT,  # a frame is stored beyond its head's end
    sqlite3.SQLITE_ERROR: Fault.CONFIG,  # a table or column is missing
    sqlite3.SQLITE_CANTOPEN: Fault.CONFIG,
    sqlite3.SQLITE_PERM: Fault.CONFIG,
    sqlite3.SQLITE_READONLY: Fault.CONFIG,
}
_DAMAGE = ("Could not decode", "unsupported file format")


class SqliteStatements(Statements):
    """A transaction takes the file's one write lock at its start."""

    dialect = sqlite.dialect()
    now = sa.literal_column("CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)")
    greatest = sa.func.max
    lanes = 1
    begin = ("BEGIN IMMEDIATE",)

    def __init__(self, heads: sa.Table, frames: sa.Table, timeout: float, own: bool) -> None:
        super().__init__(heads, frames, timeout, own)
        self._own = own
        self.count_tables = (
            f"SELECT COUNT(*) FROM sqlite_master WHERE name IN ('{heads}', '{frames}')"
        )

    def insert_unless_present(self) -> sa.Insert:
        return sqlite.insert(self.heads).on_conflict_do_nothing()

    def takes_at_once(self, commit: Commit) -> bool:
        only_adds = commit.expected is not None and not (commit.drop or commit.erases)
        return self._own and only_adds and len(commit.add) == 1

    def usual_writes(self) -> Sequence[Statement]:
        in_steps = super().usual_writes()
        return (*in_steps, self.at_once(False, 1, False)) if self._own else in_steps

    def _at_once(self, creates: bool, adds: int, drops: bool) -> Statement:
        return procedure("add_frame", self.move_head, self.add_frames(adds))

    async def commit_at_once(
        self, connection: Connection, request: Statement, values: Values
    ) -> bool:
        return await connection.change(request, values) > 0

    async def describe(self, connection: Connection) -> Mapping[str, Any]:
        settings = "pragma_journal_mode, pragma_synchronous, pragma_fullfsync"
        rows = await connection.rows(f"SELECT sqlite_version(), * FROM {settings}", {})
        [(version, journal, level, full)] = rows
        reaches_disk = bool(full) or sys.platform != "darwin"  # whose fsync stops at a cache
        setting = ("off", "normal", "full", "extra")[level]
        return {
            "backend": "sqlite",
            "version": version,
            "durability": f"journal_mode={journal}, synchronous={setting}",
            "durable": level >= 2 and journal not in ("off", "memory") and reaches_disk,
        }

    def classify(self, error: Exception, *, connecting: bool) -> Fault:
        if isinstance(error, UnicodeDecodeError) or str(error).startswith(_DAMAGE):
            return Fault.CORRUPT
        if isinstance(error, TimeoutError):
            return Fault.LOST
        code = getattr(error, "sqlite_errorcode", 0)
        return _FAULTS.get(code) or _FAULTS.get(code & 0xFF, Fault.UNKNOWN)


STATEMENTS = SqliteStatements
