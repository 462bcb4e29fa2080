"""Taking turns with other processes that write to the same key.

The last writer has no need to read first, so left alone it wins every race, and the others wait
for as long as it goes on. So a writer that met others stands back before its next write. An app
that calls a model in between never notices.
"""

from time import monotonic

from chatkeep._concurrency.jitter import jitter

# Longer or shorter times trade fairness against throughput. With 8 processes on one id on MySQL,
# these cut p99 to about a third, and throughput by a fifth.
_LONGEST_PAUSE = 0.03
# In multiples of what its write took, and at most in seconds.
_STAND_BACK, _LONGEST_STAND_BACK = 3, 0.05
# With each write that meets nobody it stands back less, and in the end not at all.
_DECAY, _SHORTEST_STAND_BACK = 0.8, 0.0005
_MOST_KEYS = 1000


def pause_after_conflicts() -> float:
    """Seconds before another attempt. It does not grow, or the longest waiter would try least."""
    return jitter() * _LONGEST_PAUSE


class Contention:
    """The keys that are contended. Threads may lose one another's notes, which costs only time."""

    def __init__(self) -> None:
        #: By key, how long its writer stands back, and until when.
        self.keys: dict[str, tuple[float, float]] = {}

    def seconds_left(self, key: str) -> float:
        """How long the key's next write should wait."""
        return max(self.keys.get(key, (0, 0))[1] - monotonic(), 0)

    def note_write(self, key: str, seconds: float, met_others: bool) -> None:
        """Learn from a write whose last attempt took this long."""
        span = max(_DECAY * self.keys.pop(key, (0, 0))[0], _STAND_BACK * seconds * met_others)
        if len(self.keys) >= _MOST_KEYS:
            self.keys.clear()
        if (span := min(span, _LONGEST_STAND_BACK)) > _SHORTEST_STAND_BACK:
            self.keys[key] = span, monotonic() + span * (0.5 + jitter())
