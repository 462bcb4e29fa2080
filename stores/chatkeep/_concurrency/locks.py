"""A lock for each key in use, so that callers in one process queue instead of colliding."""

import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from chatkeep._concurrency.forks import reset_after_fork
from chatkeep._concurrency.runtime import BLOCKING, Runtime, Waiter
from chatkeep.errors import UnavailableError

T = TypeVar("T")


class _Holder(Waiter):
    """A caller that found no queue, and so never waits."""

    async def wait(self, timeout: float) -> bool:
        return True

    def wake(self) -> bool:
        return True


class KeyLocks:
    """First come, first served, among threads and the tasks of any event loops.

    Each key has a queue, and the first `width` callers in it hold the lock.
    """

    def __init__(self, width: int = 1) -> None:
        self._width = width
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget all locks, whose holders do not exist in a forked child."""
        self._guard = threading.RLock()  # the garbage collector may end a holder at any point
        self._queues: dict[str, list[Waiter]] = {}

    async def run(
        self,
        key: str,
        runtime: Runtime,
        timeout: float,
        work: Callable[[], Awaitable[T]],
        refusal: str,
    ) -> T:
        """Await `work()` under the key's lock, which no exception can leave held.

        Prefer this to `acquire`: a signal handler may raise just as `release` is entered.

        Raises:
            UnavailableError: The lock stayed taken for `timeout` seconds. Its text is `refusal`.
        """
        waiter: Waiter = _Holder()
        try:
            try:
                alone = [waiter]
                if self._queues.setdefault(key, alone) is not alone:
                    waiter = runtime.waiter()
                    if not (self._join(key, waiter) or await waiter.wait(timeout)):
                        raise UnavailableError(refusal)
                return await work()
            finally:
                self._leave(key, waiter)
        except BaseException:
            self._leave(key, waiter)  # the exception may have cut the first one short
            raise

    async def acquire(self, key: str, runtime: Runtime, timeout: float) -> bool:
        """Take the key's lock, or return False after `timeout` seconds."""
        waiter = runtime.waiter()
        try:
            waiter.acquired = self._join(key, waiter) or await waiter.wait(timeout)
        finally:
            if not waiter.acquired:
                self._leave(key, waiter)
        return waiter.acquired

    def take_if_free(self, key: str) -> bool:
        """Take the key's lock, unless that means waiting."""
        waiter = BLOCKING.waiter()
        try:
            waiter.acquired = self._join(key, waiter)
        finally:
            if not waiter.acquired:
                self._leave(key, waiter)
        return waiter.acquired

    def release(self, key: str) -> None:
        """Hand a lock from `acquire` or `take_if_free` to the next in line."""
        with self._guard:
            for waiter in self._queues.get(key, ()):
                if waiter.acquired:
                    self._leave(key, waiter)
                    return

    def _join(self, key: str, waiter: Waiter) -> bool:
        """Join the queue, and say whether that gives the lock at once."""
        with self._guard:
            queue = self._queues.setdefault(key, [])
            queue.append(waiter)
            return len(queue) <= self._width

    def _leave(self, key: str, waiter: Waiter) -> None:
        """Leave the queue, and wake those at its front. Safe to repeat."""
        with self._guard:
            if (queue := self._queues.get(key)) is None:
                return
            if waiter in queue:
                queue.remove(waiter)
            place = 0
            while place < len(queue) and place < self._width:
                if queue[place].acquired or queue[place].wake():
                    place += 1
                else:
                    del queue[place]
            if not queue and self._queues.get(key) is queue:
                del self._queues[key]
