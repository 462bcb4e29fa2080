"""Connections to PostgreSQL, through psycopg's libpq layer.

A cursor is as fast, but its wait has no deadline, and holds up eventlet's other threads. Here the
wait for the socket is the one thing that differs between threads and asyncio.
"""

import asyncio
import sys
from math import ceil
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from chatkeep.drivers.sql.connections import (
    Rows,
    Statement,
    Values,
    compile_for,
    milliseconds,
    watch,
)
from chatkeep.drivers.sql.faults import FaultError
from chatkeep.drivers.sql.pool import Pool, PooledConnection
from chatkeep.drivers.sql.postgresql.address import connection_settings
from chatkeep.drivers.sql.postgresql.statements import PostgresqlStatements, fault_of
from chatkeep.errors import ConfigError
from chatkeep.store.driver import DriverSettings, Fault

_BYTEA, _BIGINT = 17, 20
_BINARY = 1
_FAILED = ExecStatus.FATAL_ERROR
_READ_ONLY = b"default_transaction_read_only"


def open_pool(settings: DriverSettings, size: int) -> Pool:
    """The pool for a `postgresql:` URL."""
    arguments = connection_settings(settings.url, settings.connect_timeout)

    async def connect(timeout: float) -> PooledConnection:
        bounded = {**arguments, "connect_timeout": min(arguments["connect_timeout"], ceil(timeout))}
        if pool.blocking:
            return _BlockingConnection(psycopg.Connection.connect(**bounded), settings.timeout)
        return _AsyncConnection(await psycopg.AsyncConnection.connect(**bounded), settings.timeout)

    pool = Pool(connect, size, settings.timeout)
    # Through threads, an asyncio turn took 25% longer. But Windows' default event loop cannot
    # watch a socket that it did not open.
    pool.blocking = not settings.asynchronous or sys.platform == "win32"
    return pool


class _BlockingConnection(PooledConnection):
    dialect = PostgresqlStatements.dialect

    def __init__(self, connection: psycopg.BaseConnection[Any], timeout: float) -> None:
        self._connection, self._timeout = connection, timeout
        self._libpq, self._socket = connection.pgconn, connection.pgconn.socket
        self._readable, self._patience = watch(self._socket), milliseconds(timeout)
        self._direct, self._first_mode = False, self._libpq.parameter_status(_READ_ONLY)
        self._loader = Transformer()
        self._prepared: dict[str, bytes] = {}

    async def set_up(self) -> None:
        """Find out whether the session is this connection's alone, and if so make use of it."""
        if self._libpq.parameter_status(b"crdb_version"):
            raise ConfigError(
                "CockroachDB is not supported: it refuses an insert and a delete on one table "
                "in one statement"
            )
        settings = {
            # Every statement has one good plan, however small the tables were when it was made.
            "plan_cache_mode": "force_generic_plan",
            **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "jit"), "off"),
            "default_transaction_isolation": "read committed",
            # The server gives up first, so that the outcome is known.
            "lock_timeout": milliseconds(self._timeout * 0.8),
        }
        calls = ", ".join(f"set_config('{k}', '{v}', false)" for k, v in settings.items())
        # A pooler gives its clients process ids of its own making.
        query = f"SELECT {calls} WHERE pg_backend_pid() = {self._libpq.backend_pid}"
        self._libpq.send_query(query.encode())
        self._direct = (await self._reply()).ntuples == 1

    async def prepare(self, statement: Statement) -> None:
        sql, _, binary, _ = compile_for(statement, self.dialect)
        if self._direct and sql not in self._prepared:
            name = b"chatkeep%d" % len(self._prepared)
            self._libpq.send_prepare(name, sql.encode(), _types(binary))
            await self._reply()
            self._prepared[sql] = name

    async def execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        result = await self._run(statement, values)
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)  # or an idle connection would hold a whole window
        return rows, result.command_tuples or 0

    async def finds(self, statement: Statement, values: Values) -> bool:
        return (await self._run(statement, values)).ntuples > 0

    async def _run(self, statement: Statement, values: Values) -> PGresult:
        libpq, (sql, names, binary, constants) = self._libpq, compile_for(statement, self.dialect)
        given = map((constants | values if constants else values).__getitem__, names)
        cells = [b"%d" % cell if type(cell) is int else cell for cell in given]
        if not cells:
            libpq.send_query(sql.encode())
        elif self._direct:
            if sql not in self._prepared:
                await self.prepare(statement)
            libpq.send_query_prepared(self._prepared[sql], cells, binary, _BINARY)
        else:
            libpq.send_query_params(sql.encode(), cells, _types(binary), binary, _BINARY)
        result = await self._reply()
        # A former primary would go on giving old answers.
        if libpq.parameter_status(_READ_ONLY) != self._first_mode:
            raise FaultError(Fault.LOST, "the server has changed between writable and read-only")
        return result

    async def _reply(self) -> PGresult:
        """Finish sending a request, and return its last result."""
        libpq = self._libpq
        results: list[PGresult] = []
        while True:
            if (unsent := libpq.flush()) or libpq.is_busy():
                if not await self._wait(unsent > 0):
                    said = f"the server did not answer in {self._timeout:.3g} s"
                    raise FaultError(Fault.LOST, said)
                libpq.consume_input()
            elif (result := libpq.get_result()) is None:
                return results[-1]
            elif result.status == _FAILED:
                raise _failure(result)
            else:
                results.append(result)

    async def _wait(self, writing: bool) -> object:
        return (watch(self._socket, writing=True) if writing else self._readable)(self._patience)

    def is_stale(self) -> bool:
        return bool(self._readable(0))  # a server speaks unasked when it ends the session

    def close(self) -> None:
        self._libpq.finish()


class _AsyncConnection(_BlockingConnection):
    async def _wait(self, writing: bool) -> bool:
        loop = asyncio.get_running_loop()
        ready: asyncio.Future[bool] = loop.create_future()

        def settle(value: bool) -> None:
            if not ready.done():
                ready.set_result(value)

        timer = loop.call_later(self._timeout, settle, False)
        try:
            loop.add_reader(self._socket, settle, True)
            if writing:
                loop.add_writer(self._socket, settle, True)
            return await ready
        finally:
            timer.cancel()
            loop.remove_reader(self._socket)
            if writing:
                loop.remove_writer(self._socket)


def _types(binary: list[bool]) -> list[int]:
    return [_BYTEA if is_bytes else _BIGINT for is_bytes in binary]


def _failure(result: PGresult) -> FaultError:
    def field(name: DiagnosticField) -> str:
        return (result.error_field(name) or b"").decode(errors="replace")

    severity = field(DiagnosticField.SEVERITY_NONLOCALIZED) or field(DiagnosticField.SEVERITY)
    # The error's detail is left out, since it can quote a row.
    message = field(DiagnosticField.MESSAGE_PRIMARY) or result.get_error_message()
    return FaultError(fault_of(field(DiagnosticField.SQLSTATE), severity), message)
