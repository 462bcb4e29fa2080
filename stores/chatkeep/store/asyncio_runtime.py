"""Waiting on an event loop, and reaching a blocking driver from one."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, TypeVar

from chatkeep.store.driver import Commit, Driver, Fault, Frame, Snapshot, Span, Unchanged
from chatkeep.store.runtime import Runtime, Waiter, reset_after_fork, run_blocking

T = TypeVar("T")


# A loop holds its tasks only weakly.
_UNFINISHED: set[asyncio.Future[Any]] = set()


def _call_in_thread(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except StopIteration as error:  # no future can carry one, so its waiter would hang
        raise RuntimeError("the function raised StopIteration") from error


class _TaskWaiter(Waiter):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()

    async def wait(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                return await self._woken.wait()
        except TimeoutError:
            return False

    def wake(self) -> bool:
        try:
            self._loop.call_soon_threadsafe(self._woken.set)
        except RuntimeError:  # its loop is closed
            return False
        return True


class AsyncioRuntime(Runtime):
    """Waits without blocking the loop."""

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        result = await asyncio.to_thread(_call_in_thread, function, *args)
        return await result if inspect.isawaitable(result) else result

    async def see_through(self, work: Coroutine[Any, Any, T], then: Callable[[], None]) -> T:
        task = asyncio.ensure_future(work)
        _UNFINISHED.add(task)
        task.add_done_callback(_UNFINISHED.discard)
        task.add_done_callback(lambda _: then())
        return await asyncio.shield(task)

    def waiter(self) -> Waiter:
        return _TaskWaiter()


ASYNCIO = AsyncioRuntime()


class _QueuedTooLongError(Exception):
    def __str__(self) -> str:
        return "every thread of the store stayed busy"


class ThreadedDriver(Driver):
    """Runs each operation of a blocking driver in a bounded pool of threads."""

    blocking = False

    def __init__(self, driver: Driver, timeout: float) -> None:
        self._driver = driver
        self._timeout = timeout
        self.capabilities = driver.capabilities
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Start with no threads, as a forked child does."""
        self._pool = ThreadPoolExecutor(self._driver.threads, "chatkeep")

    def _hop(self, method: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> asyncio.Future[T]:
        latest_start = monotonic() + self._timeout

        def work() -> T:
            if monotonic() > latest_start:
                raise _QueuedTooLongError
            return run_blocking(method(*args))

        return asyncio.get_running_loop().run_in_executor(self._pool, work)

    async def open(self) -> None:
        await self._hop(self._driver.open)

    async def load(self, key: str, known: str | None, since: int) -> Snapshot | Unchanged | None:
        return await self._hop(self._driver.load, key, known, since)

    async def commit(self, key: str, commit: Commit) -> bool | Snapshot:
        return await self._hop(self._driver.commit, key, commit)

    async def frames(self, key: str, span: Span) -> list[Frame]:
        return await self._hop(self._driver.frames, key, span)

    async def delete(self, key: str, prefix: str) -> None:
        await self._hop(self._driver.delete, key, prefix)

    async def keys(self, cursor: Any) -> tuple[list[str], Any]:
        return await self._hop(self._driver.keys, cursor)

    async def purge(self, limit: int) -> int:
        return await self._hop(self._driver.purge, limit)

    async def describe(self) -> Mapping[str, Any]:
        return await self._hop(self._driver.describe)

    def schema(self) -> str:
        return self._driver.schema()

    def classify(self, error: Exception) -> Fault:
        return (
            Fault.BUSY if isinstance(error, _QueuedTooLongError) else self._driver.classify(error)
        )

    async def close(self) -> None:
        def finish() -> None:
            self._pool.shutdown()
            run_blocking(self._driver.close())

        await asyncio.to_thread(finish)
