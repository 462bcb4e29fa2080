"""Keeping a write whose caller was cancelled ahead of the next call on its key.

A write that is on the wire or in a thread cannot be called back. So it runs in a task of its own.
The caller is cancelled at once, and later calls on the key wait until that task has ended.
"""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, TypeVar

from chatkeep._concurrency.forks import reset_after_fork
from chatkeep.store.driver import Commit, Driver, Fault, Frame, Snapshot, Span, Unchanged
from chatkeep.store.driver.wrapper import DriverWrapper

T = TypeVar("T")

_POLL_SECONDS = 0.002


class _StillWritingError(Exception):
    def __str__(self) -> str:
        return "a cancelled write to this memory has not ended yet"


async def _write_and_tell(
    method: Callable[..., Coroutine[Any, Any, T]], key: str, what: Any, ended: asyncio.Future[None]
) -> T:
    """This wakes the caller a round of the loop sooner than `asyncio.wait` or `shield` would."""
    try:
        return await method(key, what)
    finally:
        if not ended.done() and not ended.get_loop().is_closed():
            ended.set_result(None)


class CancelSafeDriver(DriverWrapper):
    """The outermost driver of an asyncio store."""

    def __init__(self, inner: Driver, timeout: float) -> None:
        super().__init__(inner)
        self._timeout = timeout
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget the writes under way, which a forked child does not have."""
        self._abandoned: dict[asyncio.Task[Any], str] = {}  # with the key that each writes

    async def load(self, key: str, known: str | None, since: int) -> Snapshot | Unchanged | None:
        return await self._read(self.inner.load, key, known, since)

    async def frames(self, key: str, span: Span) -> list[Frame]:
        return await self._read(self.inner.frames, key, span)

    async def commit(self, key: str, commit: Commit) -> bool | Snapshot:
        return await self._write(self.inner.commit, key, commit)

    async def delete(self, key: str, prefix: str) -> None:
        await self._write(self.inner.delete, key, prefix)

    def classify(self, error: Exception) -> Fault:
        return Fault.BUSY if isinstance(error, _StillWritingError) else self.inner.classify(error)

    async def close(self) -> None:
        try:
            await self._wait_for_abandoned(None)
        finally:
            await self.inner.close()

    async def _read(self, method: Callable[..., Coroutine[Any, Any, T]], key: str, *args: Any) -> T:
        if self._abandoned:
            await self._wait_for_abandoned(key)
        task = asyncio.current_task()
        cancellations = task.cancelling() if task else 0
        result = await method(key, *args)
        # Before Python 3.12, a client's `asyncio.wait_for` can swallow a cancellation.
        if task and task.cancelling() > cancellations:
            raise asyncio.CancelledError
        return result

    async def _write(self, method: Callable[..., Coroutine[Any, Any, T]], key: str, what: Any) -> T:
        if self._abandoned:
            await self._wait_for_abandoned(key)
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        task = loop.create_task(_write_and_tell(method, key, what, ended))
        task.add_done_callback(ended.cancel)  # in case the task is cancelled before it starts
        try:
            await ended
        except asyncio.CancelledError:
            self._abandoned[task] = key
            task.add_done_callback(self._forget)
            raise
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._abandoned.pop(task, None)
        if not task.cancelled():
            task.exception()  # or asyncio would log it, with text that may quote a message

    async def _wait_for_abandoned(self, key: str | None) -> None:
        """Wait for the abandoned writes to `key`, or to any key. They may be on another loop."""
        give_up = monotonic() + self._timeout
        for task, written in self._abandoned.copy().items():
            while key in (written, None) and not task.done() and task.get_loop().is_running():
                if monotonic() > give_up:
                    raise _StillWritingError
                await asyncio.sleep(_POLL_SECONDS)
