"""Connections to MySQL and MariaDB, through PyMySQL. asyncio reaches them through a thread."""

from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from chatkeep.drivers.sql.links import Rows, Statement, Values, watch
from chatkeep.drivers.sql.mysql.address import connection_settings, tls_settings
from chatkeep.drivers.sql.mysql.literals import DIALECT, with_literals
from chatkeep.drivers.sql.mysql.statements import whole_seconds
from chatkeep.drivers.sql.pool import OwnLink, Pool
from chatkeep.errors import ConfigError
from chatkeep.store.driver import DriverSettings


def open_pool(settings: DriverSettings, size: int) -> Pool:
    """The pool for a `mysql:` or `mariadb:` URL."""
    arguments = connection_settings(settings.url, settings.timeout)
    tls = arguments.pop("ssl")

    async def connect() -> _Link:
        return _Link({**arguments, **tls_settings(tls)}, settings.timeout)

    return Pool(DIALECT, connect, size, settings.timeout)


class _Link(OwnLink):
    def __init__(self, arguments: dict[str, Any], timeout: float) -> None:
        self._connection = pymysql.connect(
            **arguments, charset="utf8mb4", autocommit=True, client_flag=CLIENT.MULTI_STATEMENTS
        )
        self._cursor = self._connection.cursor()
        # The server gives up first, so that the outcome is known.
        patience = max(whole_seconds(timeout * 0.8) - 1, 1)
        try:
            self._select = watch(self._connection._sock.fileno())  # type: ignore[attr-defined]
            self._cursor.execute(
                "SELECT @@max_allowed_packet; "
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                f"SET innodb_lock_wait_timeout = {patience}, lock_wait_timeout = {patience}, "
                # Settings of the server that would cut a result short or leave a transaction open.
                "sql_select_limit = 18446744073709551615, sql_safe_updates = 0, "
                "completion_type = 'NO_CHAIN'"
            )
            [(self._longest_request,)] = self._cursor.fetchall()
            while self._cursor.nextset():
                pass
        except BaseException:
            self.close()
            raise

    def _send(self, statement: Statement, values: Values) -> int:
        request = with_literals(statement, values)
        if len(request) + 1 >= self._longest_request:  # the server would only hang up
            raise ConfigError(
                f"the server's max_allowed_packet is {self._longest_request} bytes; "
                "large messages need 4 MiB"
            )
        return int(self._cursor.execute(request))

    async def rows(self, statement: Statement, values: Values) -> Rows:
        self._send(statement, values)
        rows: Rows = self._cursor.fetchall()
        return rows

    async def change(self, statement: Statement, values: Values) -> int:
        changed = self._send(statement, values)
        while self._cursor.nextset():
            changed += self._cursor.rowcount
        return changed

    def stale(self) -> bool:
        return bool(self._select(0))  # a server speaks unasked when it ends the session

    def close(self) -> None:
        with suppress(pymysql.Error):
            self._connection.close()
