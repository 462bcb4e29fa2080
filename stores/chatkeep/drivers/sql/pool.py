"""A bounded pool that threads, or the tasks of any event loop, wait on in turn.

SQLAlchemy's asyncio pool needs greenlet and is tied to one event loop, and its pool for threads
lets a newcomer overtake those who wait.
"""

import asyncio
from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from threading import Event, Lock

from sqlalchemy import Dialect

from chatkeep.drivers.sql.links import FaultError, Link, Source
from chatkeep.store.driver import Fault
from chatkeep.store.runtime import reset_after_fork


class OwnLink(Link):
    """A link that the driver opened itself."""

    @abstractmethod
    def stale(self) -> bool:
        """Whether the idle connection is known to be of no more use. Never waits."""

    def recover(self) -> bool:
        """Undo an operation that failed, if the link can then serve another. Never waits."""
        return False

    @abstractmethod
    def close(self) -> None:
        """Close the connection. Never waits for the server, and never raises."""


# Links that a forked child inherited. Closing or collecting one could end the parent's session.
_INHERITED: list[OwnLink] = []


class Pool(Source):
    """Up to `size` links, opened when needed; the one used last is used next."""

    def __init__(
        self,
        dialect: Dialect,
        connect: Callable[[], Awaitable[OwnLink]],
        size: int,
        timeout: float,
        *,
        blocking: bool = True,
    ) -> None:
        self.dialect, self.size, self.blocking = dialect, size, blocking
        self._connect, self._timeout = connect, timeout
        self._idle: list[OwnLink] = []
        self._closed = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Start empty, as a forked child must."""
        _INHERITED.extend(self._idle)
        self._idle = []
        self._guard = Lock()
        self._free = self.size
        self._waiters: deque[Callable[[], object]] = deque()

    async def take(self) -> OwnLink:
        if not self._claim():
            await self._wait_for_place()
        try:
            while link := self._pop_idle():
                if not link.stale():
                    return link
                link.close()
            return await self._connect()
        except BaseException:
            self._release()
            raise

    async def give(self, link: OwnLink, sound: bool) -> None:
        if sound or link.recover():
            self._idle.append(link)
        else:
            link.close()
        if self._closed:
            self.close_idle()
        self._release()

    def close(self) -> None:
        self._closed = True
        self.close_idle()

    def _pop_idle(self) -> OwnLink | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close_idle(self) -> None:
        while link := self._pop_idle():
            link.close()

    def _claim(self, wake: Callable[[], object] | None = None) -> bool:
        """Take a free place, or else queue `wake` to be called when one is handed over."""
        with self._guard:
            if self._free:
                self._free -= 1
                return True
            if wake:
                self._waiters.append(wake)
            return False

    def _release(self) -> None:
        with self._guard:
            while self._waiters:
                with suppress(RuntimeError):  # the waiter's event loop was closed
                    self._waiters.popleft()()
                    return
            self._free += 1

    async def _wait_for_place(self) -> None:
        wake: Callable[[], object]
        if self.blocking:
            handed = Event()
            wake = handed.set
        else:
            arrived = asyncio.Event()
            wake = partial(asyncio.get_running_loop().call_soon_threadsafe, arrived.set)
        if self._claim(wake):
            return
        try:
            if not self.blocking:
                async with asyncio.timeout(self._timeout):
                    await arrived.wait()
            elif not handed.wait(self._timeout):
                raise TimeoutError
        except TimeoutError:
            self._give_up(wake)
            raise FaultError(Fault.BUSY, f"all {self.size} connections stayed busy") from None
        except (asyncio.CancelledError, KeyboardInterrupt):
            self._give_up(wake)
            raise

    def _give_up(self, wake: Callable[[], object]) -> None:
        try:
            with self._guard:
                self._waiters.remove(wake)
        except ValueError:  # a place was handed over at that moment
            self._release()
