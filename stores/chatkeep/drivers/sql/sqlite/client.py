"""Connections to a SQLite file, through the standard library."""

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet, finalize

from chatkeep._concurrency.runtime import BLOCKING, run_blocking
from chatkeep.drivers.disk import make_folder, pause_for_lock
from chatkeep.drivers.sql.address import OPTIONS
from chatkeep.drivers.sql.connections import Rows, Statement, Values, render
from chatkeep.drivers.sql.faults import FaultError, is_foreign
from chatkeep.drivers.sql.pool import Pool, PooledConnection
from chatkeep.drivers.sql.sqlite.procedures import Procedure
from chatkeep.drivers.sql.sqlite.statements import SqliteStatements
from chatkeep.errors import ConfigError, MissingSchemaError
from chatkeep.store.driver import DriverSettings, Fault
from chatkeep.store.urls import folder_of, refuse_unknown_options

_LOG_BYTES = 2 * 1024 * 1024
_LOG_AND_FRAME_HEADER_BYTES = 32 + 24
_SETUP = """
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;  -- on macOS, a plain fsync stops at the disk's cache
    PRAGMA secure_delete = ON;
    PRAGMA cell_size_check = ON;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA temp_store = MEMORY;  -- so that a procedure needs no file
"""
_LONGEST_WAIT = 2_000_000  # seconds; SQLite counts milliseconds in 32 bits
_SECONDS_FOR_READERS = 0.5


def open_pool(settings: DriverSettings, size: int) -> Pool:
    """The pool for a `sqlite:` URL."""
    location = settings.url.partition("://")[2].partition("?")[0]
    if location in ("", "/") or location.endswith(":memory:") or "mode=memory" in settings.url:
        raise ConfigError(
            "the URL names no SQLite file; write sqlite:///chat.db, or memory:// to keep "
            "conversations in this process alone"
        )
    if not location.startswith("/"):
        raise ConfigError("write sqlite:///relative.db or sqlite:////absolute.db")
    refuse_unknown_options(settings.url, (*OPTIONS, "check_same_thread"))
    return _FilePool(folder_of(f"sqlite://{location[1:]}"), settings, size)


class _FilePool(Pool):
    """The connections to one file, and what they share."""

    def __init__(self, path: Path, settings: DriverSettings, size: int) -> None:
        super().__init__(self._open, size, min(settings.timeout, _LONGEST_WAIT))
        self.path, self._create, self._found = path, settings.create_schema, False
        # Threads queue here, since the wait for SQLite's lock is a series of sleeps.
        self.writer = threading.RLock()  # which knows its holder, whatever cut a call short
        self.log_holds_erased_text = False
        with _FORKING:
            _POOLS.add(self)

    def connect(self) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(
            uri, timeout=self.timeout, isolation_level=None, check_same_thread=False, uri=True
        )

    async def _open(self, timeout: float) -> PooledConnection:
        if not self._found:
            self._find_or_create()
            self._found = True
        return _SqliteConnection(self)

    def _find_or_create(self) -> None:
        # The log lies beside the file itself, not beside a link to it.
        self.path = path = Path(os.path.realpath(self.path))
        try:
            with _CREATING:
                if self._create and not path.exists():
                    make_folder(str(path.parent))
                    with suppress(FileExistsError):
                        path.touch(0o600, exist_ok=False)  # SQLite gives its log the same mode
                exists, is_file = path.exists(), path.is_file()
        except OSError as error:
            if error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE):
                raise
            raise ConfigError(f"cannot create {path}: {error.strerror}") from error
        if not exists:
            raise MissingSchemaError(f"{path} is missing, and create_schema is off")
        if not is_file:
            raise ConfigError(f"{path} is not a file")


class _SqliteConnection(PooledConnection):
    dialect = SqliteStatements.dialect

    def __init__(self, pool: _FilePool) -> None:
        self._pool, self._path = pool, str(pool.path)
        self._connection = pool.connect()
        self._cursor = self._connection.cursor()
        self._inode: int | None = None  # stale until it is set up
        self._log: int | None = None  # a descriptor; the log is not removed while we are connected
        self._close_log: Callable[[], object] = lambda: None
        self._procedures: set[Procedure] = set()  # those that it has defined

    async def set_up(self) -> None:
        log = f"PRAGMA journal_size_limit = {_LOG_BYTES}; PRAGMA journal_mode = WAL;"
        inode = os.stat(self._path).st_ino
        self._connection.executescript(f"{_SETUP} {log} PRAGMA busy_timeout = 0;")
        self._inode = inode

    def _run(self, sql: str, cells: Any = ()) -> sqlite3.Cursor:
        """Run a statement, and wait for any lock that it needs.

        SQLite's own pauses grow to 100 ms, so whoever had waited longest would get the lock last.
        """
        deadline = None
        while True:
            try:
                return self._cursor.execute(sql, cells)
            except sqlite3.OperationalError as error:
                deadline = deadline or time.monotonic() + self._pool.timeout
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            pause_for_lock()

    async def prepare(self, statement: Statement) -> None:
        if not isinstance(statement, Procedure):
            await super().prepare(statement)
        elif statement not in self._procedures:
            self._run(statement.view)
            self._run(statement.trigger)
            self._cursor.executemany(statement.call, ())
            self._procedures.add(statement)

    async def change(self, statement: Statement, values: Values) -> int:
        if not isinstance(statement, Procedure):
            return await super().change(statement, values)
        await self.prepare(statement)
        self._start_writing()
        before = self._connection.total_changes
        cells = [values[name] for name in statement.parameters.split()]
        self._commit_by(statement.call, cells, erased=False)
        return self._connection.total_changes - before

    async def execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        cursor = self._run(*render(statement, values, self.dialect))
        return cursor.fetchall(), cursor.rowcount

    async def begin(self, statements: Sequence[Statement]) -> None:
        self._start_writing()
        await super().begin(statements)

    async def commit(self, statement: Statement, *, erased: bool = False) -> None:
        self._commit_by(str(statement), (), erased)

    def _start_writing(self) -> None:
        if not self._pool.writer.acquire(True, self._pool.timeout):
            raise FaultError(Fault.BUSY, "database is locked")

    def _commit_by(self, sql: str, cells: Any, erased: bool) -> None:
        """Run the statement that ends a write, and tidy the log."""
        pool = self._pool
        # If a reader outlasted the last wait, each commit tries once, and none waits again.
        patience = 0 if pool.log_holds_erased_text else min(_SECONDS_FOR_READERS, pool.timeout)
        pool.log_holds_erased_text |= erased
        self._run(sql, cells)
        try:
            if pool.log_holds_erased_text:
                pool.log_holds_erased_text = not self._empty_log(time.monotonic() + patience)
            elif self._log_size() > _LOG_BYTES:
                with closing(pool.connect()) as other:
                    self._checkpoint(other)
        except (OSError, sqlite3.Error) as error:  # the commit stands, and a later one tidies up
            if is_foreign(error):
                raise
        pool.writer.release()

    def _log_size(self) -> int:
        # Not by `stat` or `open`: Linux would give the next write a new time, and sync that too.
        if self._log is None:
            log = os.open(f"{self._path}-wal", os.O_RDONLY)
            self._log, self._close_log = log, (closer := finalize(self, os.close, log))
            closer.atexit = False  # a later exit handler may still write
        return os.lseek(self._log, 0, os.SEEK_END)

    def _checkpoint(self, other: sqlite3.Connection) -> None:
        """Copy the log into the file, so that the next write starts the log again.

        Before SQLite 3.51.3, a checkpoint that overlaps another connection's commit can corrupt
        the file. So none is automatic, and `other` runs this one while we hold the write lock.
        """
        with self._connection:
            self._run("BEGIN IMMEDIATE")
            other.executescript(f"{_SETUP} PRAGMA wal_checkpoint(PASSIVE);")

    def _empty_log(self, deadline: float) -> bool:
        """Cut off the log's old pages, by starting it again with a write that changes nothing.

        That fails while someone reads from the log. A truncating checkpoint would do the same,
        but goes on without the write lock if it cannot get it.
        """
        with closing(self._pool.connect()) as other:
            other.executescript("PRAGMA journal_size_limit = 0")
            while True:
                self._checkpoint(other)
                other.execute("BEGIN IMMEDIATE")
                query = "SELECT * FROM pragma_user_version, pragma_page_size"
                [(version, page_size)] = other.execute(query).fetchall()
                other.execute(f"PRAGMA user_version = {version}")
                other.commit()
                emptied = self._log_size() <= _LOG_AND_FRAME_HEADER_BYTES + page_size
                if emptied or time.monotonic() >= deadline:
                    return bool(emptied)
                time.sleep(0.005)

    def is_stale(self) -> bool:
        # SQLite would go on acknowledging writes to a file that was deleted or replaced.
        try:
            return os.stat(self._path).st_ino != self._inode
        except FileNotFoundError:
            return True

    def recover(self) -> bool:
        # Worth keeping: on a full disk, a new connection could not even read.
        try:
            self._cursor.execute("")  # a cursor left mid-query would keep its lock
            self._connection.rollback()
        except sqlite3.Error:
            return False
        self._stop_writing()
        return True

    def close(self) -> None:
        self._close_log()  # first, or Windows would not let SQLite remove the log
        self._connection.close()
        self._stop_writing()

    def _stop_writing(self) -> None:
        with suppress(RuntimeError):  # this thread is not the writer
            self._pool.writer.release()


# Closing any descriptor of a file drops all of the process's locks on it, so a file is not
# opened by SQLite while it is being created.
_CREATING = threading.Lock()
_FORKING = threading.Lock()
_POOLS: WeakSet[_FilePool] = WeakSet()
_WITHHELD: list[_FilePool] = []  # once for each place


def _before_fork() -> None:
    # SQLite in a child believes that it holds the locks of every connection open at the fork,
    # even for new connections. The parent could then delete the log that the child writes to.
    _FORKING.acquire()
    for pool in _POOLS:
        for _ in range(pool.size):
            if not run_blocking(pool.places.acquire("", BLOCKING, pool.timeout)):
                break
            _WITHHELD.append(pool)
        pool.replace_connections()


def _after_fork() -> None:
    while _WITHHELD:
        _WITHHELD.pop().places.release("")
    _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
