"""Connections from the caller's SQLAlchemy engine, blocking or asyncio, whatever its client.

Statements run on the DBAPI connection, so the engine's `echo` never logs a message.
"""

import asyncio
import socket
import threading
import weakref
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from math import inf
from time import monotonic
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql.base import MySQLDialect
from sqlalchemy.util import greenlet_spawn  # how an AsyncEngine runs its own Engine

from chatkeep._concurrency.forks import reset_after_fork
from chatkeep.drivers.sql import connections
from chatkeep.drivers.sql.address import OPTIONS
from chatkeep.drivers.sql.connections import Connection, Rows, Statement, T, Values
from chatkeep.drivers.sql.faults import is_foreign
from chatkeep.errors import ConfigError
from chatkeep.store.driver import DriverSettings
from chatkeep.store.urls import refuse_unknown_options

_MYSQL = MySQLDialect(paramstyle="format")


class EngineSource(connections.ConnectionSource):
    """The source for `client=`. One thread hangs up on a server that has stopped answering."""

    def __init__(self, settings: DriverSettings) -> None:
        refuse_unknown_options(settings.url, OPTIONS)
        client = settings.client
        engine = getattr(client, "sync_engine", client)
        if not isinstance(engine, sa.Engine) or engine.dialect.is_async is (engine is client):
            kind = type(client).__name__
            raise ConfigError(
                f"client= must be a SQLAlchemy Engine or AsyncEngine, not this {kind}"
            )
        self.engine, self.blocking, self.timeout = engine, engine is client, settings.timeout
        if not (self.blocking or settings.asynchronous):
            raise ConfigError("an AsyncEngine needs chatkeep.aio.open_store")
        url = engine.url
        in_memory = ":memory:" in (url.database or ":memory:") or url.query.get("mode") == "memory"
        if engine.name == "sqlite" and in_memory:
            raise ConfigError("client= must be an engine on a SQLite file; or else use memory://")
        self._lent: set[_EngineConnection] = set()
        self._closed = threading.Event()
        self._watchdog: threading.Thread | None = None
        weakref.finalize(self, self._closed.set)
        reset_after_fork(self)

    def reset(self) -> None:
        """Leave the parent's connections to the parent."""
        self.engine.dispose(close=False)
        self._lent, self._closed, self._watchdog = set(), threading.Event(), None

    async def call(self, timeout: float, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses the engine."""
        if self.blocking:
            return function(*args)
        async with asyncio.timeout(timeout):
            return await greenlet_spawn(function, *args)

    async def lend(self, work: Callable[[Connection], Awaitable[T]], connect_timeout: float) -> T:
        if self._watchdog is None and self.engine.name != "sqlite":
            args = self._lent, self._closed, self.timeout / 10
            thread = threading.Thread(target=_watch, args=args, name="chatkeep", daemon=True)
            thread.start()
            self._watchdog = thread
        connection = _EngineConnection(self)
        try:
            self._lent.add(connection)
            await self.call(connect_timeout, connection.borrow)
            result = await work(connection)
            try:
                await self.call(self.timeout, connection.hand_back, True)
            except Exception as error:  # the outcome of the work stands
                if is_foreign(error):
                    raise
            return result
        finally:
            await self.call(self.timeout, connection.hand_back, False)  # unless it is back
            self._lent.discard(connection)

    def close(self) -> None:
        self._closed.set()
        if self._watchdog:
            self._watchdog.join()


def _watch(lent: set["_EngineConnection"], closed: threading.Event, interval: float) -> None:
    while not closed.wait(interval):
        for connection in lent.copy():
            connection.hang_up_if_overdue()


class _EngineConnection(Connection):
    def __init__(self, source: EngineSource) -> None:
        self._source, self._dialect = source, source.engine.dialect
        self.dialect = _MYSQL if isinstance(self._dialect, MySQLDialect) else self._dialect
        self._borrowed: Any = None
        self._restore = ""
        self._due, self._hanging_up = inf, threading.Lock()
        self._hang_up: Callable[[], object] | None = None
        self._socket: socket.socket | None = None

    def borrow(self) -> None:
        self._borrowed = self._source.engine.connect()
        # No setting bounds the wait of every client, but each notices a connection that is shut.
        client = self._borrowed.connection.driver_connection
        holder = getattr(client, "_sock", client)  # PyMySQL has no public way to its socket
        if hasattr(client, "terminate"):  # asyncpg
            loop = asyncio.get_running_loop()
            self._hang_up = lambda: loop.call_soon_threadsafe(client.terminate)
        elif hasattr(holder, "fileno"):
            self._socket = duplicate = socket.socket(fileno=socket.dup(holder.fileno()))
            self._hang_up = lambda: duplicate.shutdown(socket.SHUT_RDWR)
        # Not by an execution option: if undoing that fails, SQLAlchemy's pool loses the place.
        self._watch()
        self._dialect.set_isolation_level(self._borrowed.connection.dbapi_connection, "AUTOCOMMIT")
        if self._dialect.name == "sqlite":
            [(setting,)] = self._execute("PRAGMA secure_delete", {})[0]
            self._restore = f"PRAGMA secure_delete = {('OFF', 'ON', 'FAST')[setting]}"
            self._execute("PRAGMA secure_delete = ON", {})

    def hand_back(self, reusable: bool) -> None:
        """Return the connection to its pool as it was, or else have the pool replace it."""
        if self._borrowed and not self._borrowed.closed:
            self._watch()
            if reusable:
                if self._restore:
                    self._execute(self._restore, {})
                self._dialect.reset_isolation_level(self._borrowed.connection.dbapi_connection)
            else:
                self._borrowed.invalidate()
            self._borrowed.close()
        with self._hanging_up:
            self._hang_up = None
            if self._socket:
                self._socket.close()

    def _watch(self) -> None:
        # Ahead of asyncio's cancellation, on which clients would wait for the silent server again.
        self._due = monotonic() + self._source.timeout * 0.85

    def hang_up_if_overdue(self) -> None:
        with self._hanging_up, suppress(OSError, RuntimeError):
            if self._hang_up and monotonic() > self._due:
                self._hang_up()

    def _execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        self._watch()
        with closing(self._borrowed.connection.cursor()) as cursor:
            if self.dialect is _MYSQL:
                cursor.execute(connections.render_for_mysql(statement, values, _MYSQL))
            else:
                cursor.execute(*connections.render(statement, values, self.dialect))
            rows = cursor.fetchall() if cursor.description else ()
            return [tuple(map(_plain, row)) for row in rows], cursor.rowcount

    async def execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        return await self._source.call(self._source.timeout, self._execute, statement, values)

    async def commit(self, statement: Statement, *, erased: bool = False) -> None:
        await self.execute(statement, {})
        if erased and self._dialect.name == "sqlite":
            with suppress(self._dialect.loaded_dbapi.Error):  # the commit stands
                await self.execute("PRAGMA wal_checkpoint(TRUNCATE)", {})


def _plain(cell: object) -> object:
    return bytes(cell) if isinstance(cell, memoryview | bytearray) else cell
