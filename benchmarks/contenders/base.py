"""What every contender does."""

import contextlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

from sqlalchemy import URL, make_url

from benchmarks.setting import Place
from chatkeep_conformance.compare.workload import WINDOW, Turn, invented_turns, items_of

LIMIT = WINDOW.limit
# Connections for each asyncio peer. Four such pools fit PostgreSQL's default of 100.
POOL = 16


class Contender(ABC):
    """Used in `async with`. A blocking contender's coroutines never suspend.

    A peer gets each benefit that an app could give it: shared clients, its history objects kept
    between requests, an index where it makes none, and no conversion of its window to a prompt.
    """

    name: str
    kind = "peer"

    def __init__(self, place: Place) -> None:
        self.place = place
        self.stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stack.aclose()

    @abstractmethod
    async def open(self) -> None:
        """Connect and make tables, leaving on `stack` whatever must be closed."""

    @abstractmethod
    async def seed(self, chat: str, items: list[dict[str, str]]) -> None:
        """Store a new conversation's earlier messages. Not timed."""

    @abstractmethod
    async def turn(self, chat: str, turn: Turn) -> Sequence[Any]:
        """Add the question, read the window, add the reply, and return the window."""

    async def begin(self, earlier: int) -> str:
        """A new conversation of `earlier` messages, whose last turn warms up and is checked."""
        chat = str(uuid.uuid4())
        *turns, last = islice(invented_turns(earlier), earlier // 2)
        await self.seed(chat, items_of(turns))
        window = await self.turn(chat, last)
        asked = last.asked[0]["content"]
        if self.kind != "bare" and not (LIMIT - len(window) in (0, 1) and asked in str(window[-1])):
            raise RuntimeError(f"{self.name} gave a wrong window on {self.place.backend}")
        return chat

    def sql_url(self, client: str) -> URL:
        """The SQLAlchemy URL of this place, through `client`."""
        if self.place.backend == "sqlite":
            return URL.create(f"sqlite+{client}", database=self.own_path())
        return make_url(self.place.url).set(drivername=f"{self.place.backend}+{client}")

    def own_path(self) -> str:
        """A path that no other contender uses."""
        return str(self.place.folder / type(self).__name__)

    def async_engine(self) -> Any:
        """A SQLAlchemy engine on the backend's usual asyncio client."""
        from sqlalchemy.ext.asyncio import create_async_engine

        client = {"postgresql": "asyncpg", "mysql": "aiomysql", "sqlite": "aiosqlite"}
        # SQLite has one writer at a time, and more connections only wait for its lock.
        size = 1 if self.place.backend == "sqlite" else POOL
        url = self.sql_url(client[self.place.backend])
        engine = create_async_engine(url, pool_size=size, max_overflow=0, pool_timeout=120)
        self.stack.push_async_callback(engine.dispose)
        return engine

    def async_redis(self) -> Any:
        """An asyncio Redis client with a connection for each task."""
        from redis.asyncio import Redis

        client = Redis.from_url(self.place.url, max_connections=1000, socket_timeout=120)
        self.stack.push_async_callback(client.aclose)
        return client
