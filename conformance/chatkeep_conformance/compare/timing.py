"""Summaries of timed calls."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Timing:
    """The median and 99th percentile of some calls, in seconds."""

    median: float
    p99: float
    samples: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """Summarise one duration or more."""
        ordered = sorted(seconds)
        p99 = ordered[math.ceil(len(ordered) * 99 / 100) - 1]
        return cls(statistics.median(ordered), p99, len(ordered))


def show_seconds(seconds: float) -> str:
    """A duration to about three figures, in the unit that suits it."""
    if seconds < 0.0009995:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"
