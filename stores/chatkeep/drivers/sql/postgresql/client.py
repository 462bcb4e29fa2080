"""Connections to PostgreSQL, through psycopg's libpq layer.

A cursor has no deadline when blocking, and costs as much as the statements that it would run.
Here the wait for the socket is the one thing that differs between threads and asyncio.
"""

import asyncio
import sys
from collections.abc import Sequence
from functools import lru_cache
from struct import Struct
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from chatkeep.drivers.sql.links import FaultError, Rows, Statement, Values, watch
from chatkeep.drivers.sql.pool import OwnLink, Pool
from chatkeep.drivers.sql.postgresql.address import connection_settings
from chatkeep.drivers.sql.postgresql.statements import fault_of, milliseconds
from chatkeep.drivers.sql.statements import holds_bytes
from chatkeep.store.driver import DriverSettings, Fault

_DIALECT = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
_BYTEA, _BIGINT = 17, 20
_BINARY = 1
_FAILED = ExecStatus.FATAL_ERROR
_pack = Struct("!q").pack
_LONGEST_WAIT = 2_000_000  # seconds; poll() counts milliseconds in 32 bits


def open_pool(settings: DriverSettings, size: int) -> Pool:
    """The pool for a `postgresql:` URL."""
    timeout = min(settings.timeout, _LONGEST_WAIT)
    arguments = connection_settings(settings.url, timeout)
    # Windows' default event loop cannot watch a socket that it did not open.
    blocking = not settings.asynchronous or sys.platform == "win32"

    async def connect() -> _Link:
        link: _Link
        if blocking:
            link = _Link(psycopg.Connection.connect(**arguments), timeout)
        else:
            link = _AsyncLink(await psycopg.AsyncConnection.connect(**arguments), timeout)
        try:
            await link.set_up()
        except BaseException:
            link.close()
            raise
        return link

    return Pool(_DIALECT, connect, size, timeout, blocking=blocking)


class _Link(OwnLink):
    def __init__(self, connection: psycopg.BaseConnection[Any], timeout: float) -> None:
        self._connection, self._timeout = connection, timeout
        self._libpq = connection.pgconn
        self._socket = self._libpq.socket
        self._select = watch(self._socket)
        self._direct = False
        self._prepared: dict[Statement, bytes] = {}

    async def set_up(self) -> None:
        """Find out whether the session is this connection's alone, and if so make use of it."""
        # A pooler gives its clients process ids of its own making.
        own = f"pg_backend_pid() = {self._libpq.backend_pid}"
        settings = {
            # Every statement has one good plan, however small the tables were when it was made.
            "plan_cache_mode": "force_generic_plan",
            "enable_seqscan": "off",
            "enable_bitmapscan": "off",
            "jit": "off",
            "default_transaction_isolation": "read committed",
            # The server gives up first, so that the outcome is known.
            "lock_timeout": milliseconds(self._timeout * 0.8),
        }
        calls = ", ".join(f"set_config('{k}', '{v}', false)" for k, v in settings.items())
        result = await self._run(Statement(f"SELECT {calls} WHERE {own}"), {})
        self._direct = result.ntuples == 1

    async def rows(self, statement: Statement, values: Values) -> Rows:
        result = await self._run(statement, values)
        get, rows = result.get_value, range(result.ntuples)
        columns = []
        for column in range(result.nfields):
            cells: list[Any] = [get(row, column) for row in rows]
            if result.ftype(column) != _BYTEA:
                cells = [cell and int.from_bytes(cell, signed=True) for cell in cells]
            columns.append(cells)
        return list(zip(*columns, strict=True))

    async def finds(self, statement: Statement, values: Values) -> bool:
        return (await self._run(statement, values)).ntuples > 0

    async def change(self, statement: Statement, values: Values) -> int:
        return (await self._run(statement, values)).command_tuples or 0

    async def begin(self, statements: Sequence[Statement]) -> None:
        await self._run(Statement("; ".join(statement.sql for statement in statements)), None)

    async def _run(self, statement: Statement, values: Values | None) -> PGresult:
        libpq = self._libpq
        if values is None:
            libpq.send_query(statement.sql.encode())
            return await self._reply()
        types, formats, integers = _parameters(statement)
        cells = list(statement.pick(values))
        for at in integers:
            if cells[at] is not None:
                cells[at] = _pack(cells[at])
        if self._direct and cells:
            name = self._prepared.get(statement) or await self._prepare(statement, types)
            libpq.send_query_prepared(name, cells, formats, _BINARY)
        else:
            libpq.send_query_params(statement.sql.encode(), cells, types, formats, _BINARY)
        return await self._reply()

    async def _prepare(self, statement: Statement, types: list[int]) -> bytes:
        name = b"chatkeep%d" % len(self._prepared)
        self._libpq.send_prepare(name, statement.sql.encode(), types)
        await self._reply()
        self._prepared[statement] = name
        return name

    async def _reply(self) -> PGresult:
        libpq = self._libpq
        while libpq.flush():
            await self._wait(writing=True)
            libpq.consume_input()
        last = None
        while True:
            while libpq.is_busy():
                await self._wait()
                libpq.consume_input()
            if (result := libpq.get_result()) is None:
                assert last is not None  # every request has a result
                return last
            if result.status == _FAILED:
                raise _failure(result)
            last = result

    async def _wait(self, writing: bool = False) -> None:
        select = watch(self._socket, writing=True) if writing else self._select
        if not select(self._timeout * 1000):
            raise self._silence()

    def _silence(self) -> FaultError:
        return FaultError(Fault.LOST, f"the server did not answer in {self._timeout:.3g} s")

    def stale(self) -> bool:
        return bool(self._select(0))  # a server speaks unasked when it ends the session

    def close(self) -> None:
        self._libpq.finish()


class _AsyncLink(_Link):
    async def _wait(self, writing: bool = False) -> None:
        loop = asyncio.get_running_loop()
        ready: asyncio.Future[bool] = loop.create_future()
        timer = loop.call_later(self._timeout, _settle, ready, False)
        loop.add_reader(self._socket, _settle, ready, True)
        if writing:
            loop.add_writer(self._socket, _settle, ready, True)
        try:
            if not await ready:
                raise self._silence()
        finally:
            timer.cancel()
            loop.remove_reader(self._socket)
            if writing:
                loop.remove_writer(self._socket)


def _settle(future: "asyncio.Future[bool]", value: bool) -> None:
    if not future.done():
        future.set_result(value)


@lru_cache(maxsize=512)
def _parameters(statement: Statement) -> tuple[list[int], list[int], list[int]]:
    """The types and formats of a statement's parameters, and the places of the integers."""
    types = [_BYTEA if holds_bytes(name) else _BIGINT for name in statement.names]
    return types, [_BINARY] * len(types), [at for at, kind in enumerate(types) if kind == _BIGINT]


def _failure(result: PGresult) -> FaultError:
    # The error's detail is left out, since it can quote a row.
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    sqlstate = result.error_field(DiagnosticField.SQLSTATE)
    fault = fault_of(sqlstate.decode()) if sqlstate else Fault.LOST
    return FaultError(fault, message.decode(errors="replace").strip())
