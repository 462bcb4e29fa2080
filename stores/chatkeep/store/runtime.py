"""How logic written once, as coroutines, waits: by blocking its thread, or on the event loop."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("a driver opened for blocking use awaited something that suspends")


def iterate_blocking(pages: AsyncIterator[list[T]]) -> Iterator[T]:
    """Iterate over the items of pages whose source never suspends."""

    async def next_page() -> list[T] | None:
        return await anext(pages, None)

    while (page := run_blocking(next_page())) is not None:
        yield from page


async def flatten(pages: AsyncIterator[list[T]]) -> AsyncIterator[T]:
    """Iterate over the items of pages."""
    async for page in pages:
        for item in page:
            yield item


class Runtime(ABC):
    """The few operations that differ between threads and asyncio."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Wait."""

    @abstractmethod
    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a user's function, which may be slow, and plain or async."""

    @abstractmethod
    def new_lock(self) -> Any:
        """A lock for `acquire`."""

    @abstractmethod
    async def acquire(self, lock: Any, timeout: float | None) -> bool:
        """Take the lock, or return False after `timeout` seconds. None is for a free lock."""

    def scoped(self, key: str) -> Hashable:
        """The key, made distinct wherever a lock cannot be shared."""
        return key


class BlockingRuntime(Runtime):
    """Waits by blocking the calling thread."""

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 - there is no loop to block

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        if not hasattr(result, "__await__"):
            return result
        from chatkeep.store.side_loop import wait_for  # asyncio is slow to import

        return wait_for(result)

    def new_lock(self) -> Any:
        return threading.Lock()

    async def acquire(self, lock: Any, timeout: float | None) -> bool:
        return bool(lock.acquire() if timeout is None else lock.acquire(True, max(timeout, 0)))


BLOCKING = BlockingRuntime()


class KeyLocks:
    """One lock for each key in use, so that writers in one process queue instead of colliding."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget all locks, whose holders do not exist in a forked child."""
        self._guard = threading.Lock()
        self._in_use: dict[Hashable, list[Any]] = {}

    async def acquire(self, key: str, timeout: float) -> bool:
        """Take the key's lock, or return False after `timeout` seconds."""
        scoped = self._runtime.scoped(key)
        with self._guard:
            entry = self._in_use.get(scoped)
            if entry is None:
                entry = self._in_use[scoped] = [self._runtime.new_lock(), 0]
            entry[1] += 1
            if entry[1] == 1:
                # Taken under the guard, so that it cannot wait and needs no timer.
                return await self._runtime.acquire(entry[0], None)
        acquired = False
        try:
            acquired = await self._runtime.acquire(entry[0], timeout)
        finally:
            if not acquired:
                self._leave(scoped)
        return acquired

    def release(self, key: str) -> None:
        """Release a lock that `acquire` took."""
        self._leave(self._runtime.scoped(key)).release()

    def _leave(self, scoped: Hashable) -> Any:
        with self._guard:
            entry = self._in_use[scoped]
            entry[1] -= 1
            if not entry[1]:
                del self._in_use[scoped]
        return entry[0]


_FORK_SENSITIVE: WeakSet[Any] = WeakSet()


def reset_after_fork(holder: Any) -> None:
    """Have `holder.reset()` called in each forked child, for as long as `holder` lives."""
    _FORK_SENSITIVE.add(holder)


def _reset_all() -> None:
    for holder in list(_FORK_SENSITIVE):
        holder.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
