"""What a comparison found."""

import os
import platform
from dataclasses import dataclass, field

import psutil

from chatkeep_conformance.compare.timing import Timing


@dataclass(frozen=True)
class Conformance:
    """How many of the kit's clauses passed and were skipped, and which ones failed."""

    passed: int
    skipped: int
    failed: tuple[str, ...]


@dataclass(frozen=True)
class Row:
    """One store with one serializer. What could not be found out is None."""

    store: str
    serializer: str
    turn: Timing
    turns_per_second: float
    bytes_stored: int | None
    version: str | None
    durable: bool | None
    durability: str | None
    conformance: Conformance | None = None

    @property
    def failed(self) -> bool:
        """Whether a clause failed."""
        return bool(self.conformance and self.conformance.failed)


@dataclass
class Comparison:
    """All rows of one run, and the `errors` of the stores that could not be measured."""

    workload: str
    conversations: int
    messages: int
    threads: int
    machine: str
    rows: list[Row] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        """0 if all went well, 1 if a clause failed, 2 if a store could not be measured."""
        return 1 if any(row.failed for row in self.rows) else 2 if self.errors else 0


def this_machine() -> str:
    """The hardware and software that figures were measured on, with no name of a host or user."""
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, {platform.system()}, "
        f"{platform.python_implementation()} {platform.python_version()}"
    )
