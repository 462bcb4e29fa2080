"""Links on the caller's own SQLAlchemy engine, blocking or asyncio, whatever its client library.

Statements run on the DBAPI connection, so the engine's `echo` never logs a message.
"""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from threading import Lock, Timer
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from chatkeep.drivers.sql.address import OPTIONS
from chatkeep.drivers.sql.links import Link, Rows, Source, Statement, Values
from chatkeep.errors import ConfigError
from chatkeep.store.driver import DriverSettings
from chatkeep.store.runtime import reset_after_fork
from chatkeep.store.urls import refuse_unknown_options

T = TypeVar("T")


def borrow(settings: DriverSettings) -> Source:
    """The source for `client=`."""
    refuse_unknown_options(settings.url, OPTIONS)
    client = settings.client
    # Not imported here: it needs greenlet, which whoever made an AsyncEngine has.
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    if isinstance(client, Engine) and not client.dialect.is_async:
        return _Borrowed(client, settings.timeout)
    if not (extension and isinstance(client, extension.AsyncEngine)):
        kind = type(client).__name__
        raise ConfigError(f"client= must be a SQLAlchemy Engine or AsyncEngine, not this {kind}")
    if not settings.asynchronous:
        raise ConfigError("an AsyncEngine needs chatkeep.aio.open_store")
    return _BorrowedAsync(client.sync_engine, settings.timeout)


class _Borrowed(Source):
    borrowed = True

    def __init__(self, engine: Engine, timeout: float) -> None:
        self.dialect, self._engine, self._timeout = engine.dialect, engine, timeout
        url = engine.url
        in_memory = ":memory:" in (url.database or ":memory:") or url.query.get("mode") == "memory"
        if self.dialect.name == "sqlite" and in_memory:
            raise ConfigError("client= must be an engine on a SQLite file; or else use memory://")
        reset_after_fork(self)

    def reset(self) -> None:
        """Leave the parent's connections to the parent."""
        self._engine.dispose(close=False)

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses the engine."""
        return function(*args)

    async def execute(self, link: "_Link", statement: Statement, values: Values) -> Any:
        """Run a statement within the timeout."""
        descriptor = _descriptor(link.connection.connection.driver_connection)
        if descriptor is None:
            return link.execute(statement, values)
        # No setting bounds the wait of every blocking client, but each notices a shut socket.
        with socket.socket(fileno=socket.dup(descriptor)) as duplicate:
            running = Lock()

            def hang_up() -> None:
                with running, suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)

            timer = Timer(self._timeout, hang_up)
            timer.daemon = True
            timer.start()
            try:
                return link.execute(statement, values)
            finally:
                timer.cancel()
                with running:
                    duplicate.close()

    async def take(self) -> Link:
        try:
            return await self.call(_Link, self, self._engine)
        except DBAPIError as error:
            raise (error.orig or error) from None

    async def give(self, link: "_Link", sound: bool) -> None:
        await self.call(link.hand_back, sound)


class _BorrowedAsync(_Borrowed):
    blocking = False

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        from sqlalchemy.util import greenlet_spawn  # how an AsyncEngine runs its own Engine

        async with asyncio.timeout(self._timeout):
            return await greenlet_spawn(function, *args)

    async def execute(self, link: "_Link", statement: Statement, values: Values) -> Any:
        return await self.call(link.execute, statement, values)


class _Link(Link):
    def __init__(self, source: _Borrowed, engine: Engine) -> None:
        self._source = source
        self._undo: Statement | None = None
        self.connection: Connection = engine.connect()
        try:
            # SQLAlchemy puts the engine's own level back when the connection is returned.
            self.connection.execution_options(isolation_level="AUTOCOMMIT")
            if engine.dialect.name == "sqlite":
                [(setting,)] = self.execute(Statement("PRAGMA secure_delete"), {})[0]
                self._undo = Statement(f"PRAGMA secure_delete = {('OFF', 'ON', 'FAST')[setting]}")
                self.execute(Statement("PRAGMA secure_delete = ON"), {})
        except BaseException:
            self.hand_back(False)
            raise

    def execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        """The statement's rows, and how many it changed."""
        positional = self.connection.dialect.positional
        parameters = tuple([values[name] for name in statement.names]) if positional else values
        with closing(self.connection.connection.cursor()) as cursor:
            cursor.execute(statement.sql, parameters)
            rows = cursor.fetchall() if cursor.description else ()
            return [tuple(map(_plain, row)) for row in rows], cursor.rowcount

    def hand_back(self, sound: bool) -> None:
        """Return the connection to its pool as it was, or else have the pool replace it."""
        try:
            if not sound:
                self.connection.invalidate()
            elif self._undo:
                self.execute(self._undo, {})
        finally:
            self.connection.close()

    async def rows(self, statement: Statement, values: Values) -> Rows:
        rows: Rows = (await self._source.execute(self, statement, values))[0]
        return rows

    async def change(self, statement: Statement, values: Values) -> int:
        return int((await self._source.execute(self, statement, values))[1])


def _plain(cell: object) -> object:
    return bytes(cell) if isinstance(cell, memoryview | bytearray) else cell


def _descriptor(connection: Any) -> int | None:
    """The socket of psycopg, psycopg2, mysqlclient or PyMySQL."""
    holder = getattr(connection, "_sock", connection)
    return int(holder.fileno()) if hasattr(holder, "fileno") else None
