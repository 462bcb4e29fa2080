"""What the driver needs of a client library: connections, and somewhere to borrow them."""

import select
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ClauseElement, Dialect, LargeBinary, text

T = TypeVar("T")
# A tuple goes to the server as one request.
Statement = ClauseElement | str | tuple[ClauseElement | str, ...]
Values = dict[str, Any]  # each is bytes, an integer or None
Rows = Sequence[tuple[Any, ...]]


class Compiled(NamedTuple):
    """A statement in one dialect."""

    sql: str
    names: list[str]  # of its parameters, in order, if the dialect's are positional
    binary: list[bool]  # for each of those, whether it is bytes and not an integer
    constants: Values  # the values that it has itself


@lru_cache(maxsize=1024)
def compile_for(statement: Statement, dialect: Dialect) -> Compiled:
    """Compile a statement, once in a process. That takes from 0.3 to 3 ms."""
    parts = statement if isinstance(statement, tuple) else (statement,)
    clauses = [text(part) if isinstance(part, str) else part for part in parts]
    compiled: list[Any] = [clause.compile(dialect=dialect) for clause in clauses]
    places = [(c, name) for c in compiled for name in getattr(c, "positiontup", None) or ()]
    binary = [isinstance(part.binds[name].type, LargeBinary) for part, name in places]
    constants = {k: v for part in compiled for k, v in (part.params or {}).items() if v is not None}
    return Compiled("; ".join(map(str, compiled)), [name for _, name in places], binary, constants)


def render(statement: Statement, values: Values, dialect: Dialect) -> tuple[str, Any]:
    """The text and the parameters to give to a cursor.

    SQLAlchemy only compiles. With its engine running the statements too, a turn took 15% longer
    on MySQL, 57% on PostgreSQL and 93% on SQLite.
    """
    sql, names, _, constants = compile_for(statement, dialect)
    values = constants | values if constants else values
    return sql, [*map(values.__getitem__, names)] if dialect.positional else values


def render_for_mysql(statement: Statement, values: Values, dialect: Dialect) -> str:
    """The whole request, since MySQL's clients send values as text.

    Some quote bytes in a way that a server's SQL mode can undo. Hexadecimal cannot end a quote.
    """
    sql, cells = render(statement, values, dialect)
    return sql % tuple(
        [f"X'{c.hex()}'" if type(c) is bytes else "NULL" if c is None else f"{c:d}" for c in cells]
    )


class Connection(ABC):
    """One connection in autocommit mode. After any exception its source rolls it back."""

    #: What statements are compiled for.
    dialect: Dialect

    async def prepare(self, statement: Statement) -> None:
        """Do now what the first run of a statement would have to do, without running it."""
        compile_for(statement, self.dialect)

    @abstractmethod
    async def execute(self, statement: Statement, values: Values) -> tuple[Rows, int]:
        """Run a statement, and return its rows and how many it changed."""

    async def rows(self, statement: Statement, values: Values) -> Rows:
        """Run a query."""
        return (await self.execute(statement, values))[0]

    async def finds(self, statement: Statement, values: Values) -> bool:
        """Run a query, and say whether it has any row."""
        return bool((await self.execute(statement, values))[0])

    async def change(self, statement: Statement, values: Values) -> int:
        """Run a statement, and return how many rows it changed."""
        return (await self.execute(statement, values))[1]

    async def begin(self, statements: Sequence[Statement]) -> None:
        """Start a transaction that will write."""
        for statement in statements:
            await self.execute(statement, {})

    async def commit(self, statement: Statement, *, erased: bool = False) -> None:
        """End the transaction. If it `erased` text, leave no copy where that can be helped."""
        await self.execute(statement, {})


class ConnectionSource(ABC):
    """Lends connections: the driver's own pool, or the caller's engine."""

    #: Whether the connections block their thread.
    blocking: bool = True
    #: How many connections can be out at once.
    size: int = 8

    @abstractmethod
    async def lend(self, work: Callable[[Connection], Awaitable[T]], connect_timeout: float) -> T:
        """Call `work` with a connection, and take that back wherever an exception strikes."""

    def replace_connections(self) -> None:  # noqa: B027 - optional
        """Lend none of the connections that this source has opened so far again."""

    @abstractmethod
    def close(self) -> None:
        """Release what this source opened."""


def watch(socket: int, *, writing: bool = False) -> Callable[[float], object]:
    """A function that waits for a socket to be readable, or else writable if `writing`.

    It takes the most milliseconds to wait, below 2**31, and gives a false value if they ran out.
    """
    if not hasattr(select, "poll"):  # Windows, or eventlet
        return lambda most: any(select.select([socket], [socket] * writing, [], most / 1000))
    poll = select.poll()  # unlike select(), it takes descriptors above 1023
    poll.register(socket, select.POLLIN | select.POLLOUT * writing)
    return poll.poll


def milliseconds(seconds: float) -> int:
    """A timeout for `watch`, or as a server's setting, in which 0 would mean none."""
    return min(max(round(seconds * 1000), 1), 2**31 - 1)
