"""Connections to MySQL and MariaDB, through PyMySQL. asyncio reaches them through a thread."""

import socket
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from chatkeep.drivers.sql.connections import (
    Rows,
    Statement,
    Values,
    milliseconds,
    render_for_mysql,
    watch,
)
from chatkeep.drivers.sql.faults import FaultError
from chatkeep.drivers.sql.mysql.address import connection_settings, tls_settings
from chatkeep.drivers.sql.mysql.statements import MysqlStatements, whole_seconds
from chatkeep.drivers.sql.pool import Pool, PooledConnection
from chatkeep.errors import ConfigError
from chatkeep.store.driver import DriverSettings, Fault

_SECONDS_PER_CHECK = 10


def open_pool(settings: DriverSettings, size: int) -> Pool:
    """The pool for a `mysql:` or `mariadb:` URL."""
    arguments = connection_settings(settings.url, settings.timeout)
    longest = connection_settings(settings.url, settings.connect_timeout)["connect_timeout"]
    tls = arguments.pop("ssl")
    arguments |= {"charset": "utf8mb4", "autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS}

    async def connect(timeout: float) -> PooledConnection:
        client = pymysql.Connection(**arguments, **tls_settings(tls), defer_connect=True)
        return _MysqlConnection(client, settings.timeout, min(timeout, longest))

    return Pool(connect, size, settings.timeout)


class _MysqlConnection(PooledConnection):
    """Opens its own socket, so that it can watch it, and wait long for the server's greeting."""

    dialect = MysqlStatements.dialect

    def __init__(self, client: Any, timeout: float, connect_timeout: float) -> None:
        self._client, self._timeout, self._connect_timeout = client, timeout, connect_timeout
        self._longest_request, self._next_check = 2**30, inf
        if client.unix_socket:
            self._socket = socket.socket(socket.AF_UNIX)
        else:
            source = (client.bind_address, 0) if client.bind_address else None
            self._socket = socket.create_connection(
                (client.host, client.port), connect_timeout, source
            )
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # TLS keeps the descriptor, though it replaces the object.
        self._readable = watch(self._socket.fileno())

    async def set_up(self) -> None:
        if self._client.unix_socket:
            self._socket.settimeout(self._connect_timeout)
            self._socket.connect(self._client.unix_socket)
        if not self._readable(milliseconds(self._connect_timeout)):
            raise TimeoutError("timed out")
        self._client.connect(self._socket)
        self._cursor = self._client.cursor()
        # The server gives up first, so that the outcome is known.
        patience = max(whole_seconds(self._timeout * 0.8) - 1, 1)
        [(self._longest_request, self._read_only)] = await self.rows(
            "SELECT @@max_allowed_packet, @@read_only; "
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; "
            f"SET innodb_lock_wait_timeout = {patience}, lock_wait_timeout = {patience}, "
            # Settings of the server that would cut a result short or leave a transaction open.
            # Vitess takes no limit above this one.
            f"sql_select_limit = {2**63 - 1}, sql_safe_updates = 0, completion_type = 'NO_CHAIN'",
            {},
        )
        self._next_check = monotonic() + _SECONDS_PER_CHECK

    async def execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        request, cursor = render_for_mysql(statement, values, self.dialect), self._cursor
        if len(request) + 1 >= self._longest_request:  # the server would only hang up
            raise ConfigError(
                f"the server's max_allowed_packet is {self._longest_request} bytes; "
                "large messages need 4 MiB"
            )
        if monotonic() > self._next_check:  # a former primary would go on giving old answers
            self._next_check = monotonic() + _SECONDS_PER_CHECK
            if await self.rows("SELECT @@read_only", {}) != ((self._read_only,),):
                raise FaultError(Fault.BUSY, "the server has become read-only, or writable")
        changed, rows = cursor.execute(request), cursor.fetchall()
        while cursor.nextset():
            changed += cursor.rowcount
        return rows, changed

    def is_stale(self) -> bool:
        return bool(self._readable(0))  # a server speaks unasked when it ends the session

    def close(self) -> None:
        with suppress(pymysql.Error):  # it is closed already
            self._client.close()
        self._socket.close()
