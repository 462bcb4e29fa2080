"""A cache bounded in bytes. The store checks every entry against the backend before trusting it.

Without it, a turn on a window of 20 messages takes 2.7 to 3.7 times as long (SQLite, files, Redis
and PostgreSQL). `functools.lru_cache` cannot bound bytes or drop one entry.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from chatkeep._concurrency.forks import reset_after_fork


class Cache:
    """Drops the entries that were put longest ago, once their weights pass `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget everything."""
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.weight = 0

    def get(self, key: Hashable) -> Any:
        """The entry, or None. This does not count as a use."""
        entry = self._entries.get(key)
        return entry and entry[0]

    def keep_longer(self, key: Hashable) -> None:
        """Count an entry as just put, if it is there."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)

    def put(self, key: Hashable, value: Any, weight: int) -> None:
        """Keep `value`, unless it is None or larger than the whole cache."""
        with self._lock:
            try:
                if old := self._entries.pop(key, None):
                    self.weight -= old[1]
                if value is not None and weight <= self.capacity:
                    self._entries[key] = value, weight
                    self.weight += weight
                while self.weight > self.capacity:
                    self.weight -= self._entries.popitem(last=False)[1][1]
            except BaseException:  # a signal handler's, between a change and its count
                self.weight = sum(entry[1] for entry in self._entries.values())
                raise
