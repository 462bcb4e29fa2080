"""A lock for each key in use, so that writers in one process queue instead of colliding."""

import threading
from collections import deque

from chatkeep.store.runtime import Runtime, Waiter, reset_after_fork


class KeyLocks:
    """First come, first served, among threads and the tasks of any event loops."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget all locks, whose holders do not exist in a forked child."""
        self._guard = threading.Lock()
        self._queues: dict[str, deque[Waiter] | None] = {}

    def take_if_free(self, key: str) -> bool:
        """Take the key's lock, unless that means waiting."""
        with self._guard:
            if key in self._queues:
                return False
            self._queues[key] = None
            return True

    async def acquire(self, key: str, runtime: Runtime, timeout: float) -> bool:
        """Take the key's lock, or return False after `timeout` seconds."""
        waiter = runtime.waiter()
        with self._guard:
            if key not in self._queues:
                self._queues[key] = None
                return True
            queue = self._queues[key] = self._queues[key] or deque()
            queue.append(waiter)
        try:
            return await waiter.wait(timeout) or not self._withdraw(queue, waiter)
        except BaseException:
            if not self._withdraw(queue, waiter):
                self.release(key)
            raise

    def _withdraw(self, queue: deque[Waiter], waiter: Waiter) -> bool:
        """Leave the queue. False means that the lock was handed over meanwhile."""
        with self._guard:
            if waiter in queue:
                queue.remove(waiter)
            return not waiter.holds

    def release(self, key: str) -> None:
        """Hand the lock to the next in line."""
        with self._guard:
            queue = self._queues[key]
            while queue:
                waiter = queue.popleft()
                waiter.holds = waiter.wake()
                if waiter.holds:
                    return
            del self._queues[key]
