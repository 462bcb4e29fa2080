"""A cache bounded in bytes. The store checks every entry against the backend before trusting it."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from chatkeep.store.runtime import reset_after_fork


class Cache:
    """Drops the least recently used entries once their weights pass `capacity`."""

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
        """The entry, or None. Only `put` counts as a use."""
        entry = self._entries.get(key)
        return entry and entry[0]

    def put(self, key: Hashable, value: Any, weight: int) -> None:
        """Keep `value`, unless it is None or larger than the whole cache."""
        with self._lock:
            if old := self._entries.pop(key, None):
                self.weight -= old[1]
            if value is None or weight > self.capacity:
                return
            self._entries[key] = value, weight
            self.weight += weight
            while self.weight > self.capacity:
                self.weight -= self._entries.popitem(last=False)[1][1]
