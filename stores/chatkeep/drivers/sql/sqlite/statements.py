"""SQLite's own SQL, and what its errors mean."""

import sqlite3
from collections.abc import Mapping
from typing import Any

from chatkeep.drivers.sql.links import Link
from chatkeep.drivers.sql.statements import Statements
from chatkeep.store.driver import Fault

_FAULTS = {
    sqlite3.SQLITE_BUSY: Fault.BUSY,
    sqlite3.SQLITE_LOCKED: Fault.BUSY,
    sqlite3.SQLITE_PROTOCOL: Fault.BUSY,
    sqlite3.SQLITE_IOERR_FSYNC: Fault.LOST,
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

    now = "CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
    greatest = "MAX"
    for_update = ""
    lanes = 1
    count_tables_sql = "SELECT COUNT(*) FROM sqlite_master WHERE name IN ('{heads}', '{frames}')"

    def begin_sql(self) -> list[str]:
        return ["BEGIN IMMEDIATE"]

    async def describe(self, link: Link) -> Mapping[str, Any]:
        query = "SELECT sqlite_version(), * FROM pragma_journal_mode, pragma_synchronous"
        [(version, journal, level)] = await link.rows(self.compile(query), {})
        durable = level >= 2 and journal not in ("off", "memory")
        setting = ("off", "normal", "full", "extra")[level]
        return {
            "backend": "sqlite",
            "version": version,
            "durability": f"journal_mode={journal}, synchronous={setting}",
            "durable": durable,
        }

    def classify(self, error: Exception, *, connecting: bool) -> Fault:
        if isinstance(error, UnicodeDecodeError) or str(error).startswith(_DAMAGE):
            return Fault.CORRUPT
        if isinstance(error, TimeoutError):
            return Fault.LOST
        code = getattr(error, "sqlite_errorcode", 0)
        return _FAULTS.get(code) or _FAULTS.get(code & 0xFF, Fault.REFUSED)


STATEMENTS = SqliteStatements
