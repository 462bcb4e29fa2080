"""Where a run happens, how large it is, and what it records."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from chatkeep_conformance.compare.timing import Timing
from chatkeep_conformance.faults.access import url_in
from chatkeep_conformance.servers import SERVERS, provide

BACKENDS = ("redis", "postgresql", "mysql", "sqlite", "mongodb", "file", "leveldb")


@dataclass(frozen=True)
class Sizes:
    """How much is measured."""

    rounds: int = 5
    conversations: int = 5
    tasks: int = 100
    processes: int = 8
    turns_per_process: int = 200
    pairs: int = 200
    transcript: int = 100_000
    memories: int = 10_000
    million: int = 1_000_000
    window: int = 2_000
    image_bytes: int = 5_000_000
    recall_turns: int = 10_000
    large: int = 2_000
    seconds_per_case: float = 0.2
    #: Other owners' conversations, and those of the owner who has most.
    crowd: int = 100_000
    owned: int = 10_000
    #: How many images outweigh the cache.
    images: int = 15


SMOKE = Sizes(1, 2, 3, 2, 3, 3, 400, 20, 30, 60, 10_000, 120, 40, 0, 150, 200)


@dataclass(frozen=True)
class Place:
    """A new server, or none, and an empty folder. Every contender gets the same."""

    backend: str
    url: str = field(repr=False)
    folder: Path


@dataclass(frozen=True)
class Setting:
    """One run's choices."""

    backends: tuple[str, ...] = BACKENDS
    sizes: Sizes = Sizes()
    source: str = "conda"
    redis_fsync: str = "off"

    @contextlib.contextmanager
    def place(self, backend: str) -> Iterator[Place]:
        """A server is always started anew, so that no earlier data weighs on a measurement."""
        with contextlib.ExitStack() as stack:
            temporary = tempfile.TemporaryDirectory(prefix="chatkeep-benchmark-")
            folder = Path(stack.enter_context(temporary))
            if backend not in SERVERS:
                yield Place(backend, url_in(folder, backend), folder)
                return
            off = self.redis_fsync == "off"
            persistence = ["--appendonly", "no"] if off else ["--appendfsync", self.redis_fsync]
            # PyMySQL takes up TLS where it is offered, and aiomysql does not.
            args = {"redis": persistence, "mysql": ["--tls-version="]}.get(backend, [])
            server = provide(backend, args=args, source=self.source, progress=lambda _: None)
            yield Place(backend, stack.enter_context(server).url, folder)


@dataclass(frozen=True)
class Record:
    """One contender in one case. `kind` is "chatkeep", "peer" or "bare"."""

    section: str
    backend: str
    case: str
    contender: str
    timing: Timing
    kind: str = "chatkeep"
    per_second: float | None = None
    bytes_sent: int | None = None
    #: For the large side of a pair, the most that it should cost, as a multiple of the small.
    at_most: float | None = None
