"""The seam between the driver and a client library: connections, and where they come from."""

import select
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import Dialect

from chatkeep.store.driver import Fault

Values = dict[str, Any]  # each is bytes, an integer or None
Rows = Sequence[tuple[Any, ...]]


class Statement:
    """SQL in a client's own style of parameters, and their names in the order it takes them."""

    def __init__(self, sql: str, names: tuple[str, ...] = ()) -> None:
        self.sql, self.names = sql, names
        #: Gives the parameters' values, in that order.
        self.pick: Callable[[Values], tuple[Any, ...]] = (
            itemgetter(*names) if len(names) > 1 else lambda values: tuple(map(values.get, names))
        )


class FaultError(Exception):
    """A failure whose meaning was plain where it happened."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


class Link(ABC):
    """One connection in autocommit mode. After any exception its source rolls it back."""

    @abstractmethod
    async def rows(self, statement: Statement, values: Values) -> Rows:
        """Run a query."""

    async def finds(self, statement: Statement, values: Values) -> bool:
        """Run a query, and say whether it gave a row."""
        return bool(await self.rows(statement, values))

    @abstractmethod
    async def change(self, statement: Statement, values: Values) -> int:
        """Run a statement, and return how many rows it changed."""

    async def begin(self, statements: Sequence[Statement]) -> None:
        """Start a transaction that will write."""
        for statement in statements:
            await self.change(statement, {})

    async def commit(self, statement: Statement, *, erased: bool = False) -> None:
        """End the transaction. If it `erased` a memory, leave no copy where that can be helped."""
        await self.change(statement, {})


class Source(ABC):
    """Lends links."""

    #: Compiles statements for these links.
    dialect: Dialect
    #: Whether the links block their thread.
    blocking: bool = True
    #: How many links can be out at once.
    size: int = 8
    #: Whether the connections are the caller's, whose settings must stay as they are.
    borrowed: bool = False

    def prepare(self) -> None:  # noqa: B027 - optional
        """Make what must exist before the first connection."""

    @abstractmethod
    async def take(self) -> Link:
        """Wait for a link. A failure here has sent nothing."""

    @abstractmethod
    async def give(self, link: Any, sound: bool) -> None:
        """Take a link back; it is `sound` unless its work ended in an exception."""

    def close_idle(self) -> None:  # noqa: B027 - optional
        """Close the unused links that this source opened."""

    def close(self) -> None:  # noqa: B027 - optional
        """Close the links that this source opened."""


def watch(socket: int, *, writing: bool = False) -> Callable[[float], object]:
    """A function that waits some milliseconds for a socket, and is true if it became ready.

    It holds no descriptor of its own, so a fork shares nothing.
    """
    if sys.platform == "win32":
        return lambda wait: any(select.select([socket], [socket] * writing, [], wait / 1000))
    poll = select.poll()
    poll.register(socket, select.POLLIN | select.POLLOUT * writing)
    return poll.poll
