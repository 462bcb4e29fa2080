"""The seam between the driver and a client library: connections, and where they come from."""

import selectors
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Dialect

from chatkeep.store.driver import Fault

Values = dict[str, Any]  # each is bytes, an integer or None
Rows = Sequence[tuple[Any, ...]]


@dataclass(frozen=True, eq=False, slots=True)
class Statement:
    """SQL in a client's own style of parameters, and their names in the order it takes them."""

    sql: str
    names: tuple[str, ...] = ()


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


def watch(socket: int, events: int = selectors.EVENT_READ) -> selectors.BaseSelector:
    """A selector for one socket that holds no descriptor of its own, so a fork shares nothing."""
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
    selector.register(socket, events)
    return selector
