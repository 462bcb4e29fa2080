"""Locks that hold across threads and processes, and that a killed holder gives up."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from filelock import lock_descriptor, unlock_descriptor

from chatkeep._concurrency.forks import reset_after_fork
from chatkeep.drivers.disk import pause_for_lock, with_private_file
from chatkeep.drivers.interrupts import LockTimeoutError, holding

T = TypeVar("T")


class Locks:
    """The lock files in one folder. A descriptor is open only while its lock is wanted."""

    def __init__(self, folder: str, timeout: float) -> None:
        self._folder, self._timeout = folder + os.sep, timeout
        self._descriptors: set[int] = set()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Let go of what other threads held at a fork, so that it cannot outlive the parent."""
        while self._descriptors:
            os.close(self._descriptors.pop())
        # Threads queue on these, so that only one of them polls the file.
        self._queues: dict[str, threading.Lock] = {}

    def run(self, name: str, action: Callable[..., T], *args: Any) -> T:
        """Call `action` while holding a lock, or raise `LockTimeoutError`."""
        path, deadline = self._folder + name, time.monotonic() + self._timeout

        def locked(descriptor: int) -> T:
            try:
                self._descriptors.add(descriptor)
                while not lock_descriptor(descriptor, blocking=False):
                    if time.monotonic() > deadline:
                        raise LockTimeoutError(f"another process holds the lock {path!r}")
                    pause_for_lock()
                try:
                    return action(*args)
                finally:
                    unlock_descriptor(descriptor)  # if this is interrupted, closing does it
            finally:
                self._descriptors.discard(descriptor)

        queue = self._queues.get(name) or self._queues.setdefault(name, threading.Lock())
        return holding(
            queue, self._timeout, path, lambda: with_private_file(path, os.O_RDONLY, locked)
        )
