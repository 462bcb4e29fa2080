"""`lmdb:///folder`: a chatkeep driver on LMDB.

LMDB's keys hold 511 bytes, so a memory goes by hashes: its head is under `namespace + id`, and
each frame under `namespace + id + number`.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import lmdb
import msgspec

from chatkeep.store.driver import (
    UNCHANGED,
    Capability,
    Commit,
    Driver,
    DriverSettings,
    Fault,
    Frame,
    Head,
    Snapshot,
    Span,
    Unchanged,
)
from chatkeep.store.urls import folder_of

_PAGE = 1000


class _Record(msgspec.Struct):
    key: str
    head: Head
    expires: float | None

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


_decode = msgspec.msgpack.Decoder(_Record).decode

# A process may open a folder only once, so its drivers share the environment.
_environments: dict[Path, Any] = {}
_users: Counter[Path] = Counter()
_opening = threading.Lock()


def _hash(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=20).digest()


def _number(number: int) -> bytes:
    return number.to_bytes(8, "big")


def _under(transaction: Any, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    """The entries whose keys begin with `prefix`, in order, from `prefix + start`."""
    cursor = transaction.cursor()
    if cursor.set_range(prefix + start):
        yield from takewhile(lambda entry: entry[0].startswith(prefix), cursor)


class LmdbDriver(Driver):
    """Each operation is one LMDB transaction, which makes it atomic across processes."""

    capabilities = frozenset({Capability.PROCESSES, Capability.DURABILITY})

    def __init__(self, settings: DriverSettings) -> None:
        self._folder = folder_of(settings.url).resolve()
        self._heads = b"h" + _hash(settings.namespace)
        self._frames = b"f" + _hash(settings.namespace)
        self._environment: Any = None

    async def open(self) -> None:
        with _opening:
            if not _users[self._folder]:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                _environments[self._folder] = lmdb.open(str(self._folder), 1 << 36, mode=0o600)
            _users[self._folder] += 1
            self._environment = _environments[self._folder]

    async def close(self) -> None:
        with _opening:
            if self._environment is not None:
                _users[self._folder] -= 1
                if not _users[self._folder]:
                    _environments.pop(self._folder).close()

    def _live(self, transaction: Any, name: bytes) -> _Record | None:
        data = transaction.get(self._heads + name)
        return None if data is None or (record := _decode(data)).expired else record

    def _read(self, transaction: Any, name: bytes, span: Span) -> list[Frame]:
        entries = _under(transaction, self._frames + name, _number(span[0]))
        frames = ((int.from_bytes(key[-8:], "big"), data) for key, data in entries)
        return list(takewhile(lambda frame: frame[0] < span[1], frames))

    def _erase(self, transaction: Any, name: bytes) -> None:
        for key in [key for key, _ in _under(transaction, self._frames + name)]:
            transaction.delete(key)
        transaction.delete(self._heads + name)

    async def load(self, key: str, known: str | None, since: int) -> Snapshot | Unchanged | None:
        with self._environment.begin() as transaction:
            record = self._live(transaction, name := _hash(key))
            if record is None:
                return None
            if record.head.revision == known:
                return UNCHANGED
            frames = self._read(transaction, name, (max(since, record.head.start), record.head.end))
            return Snapshot(record.head, frames, record.expires and record.expires - time.time())

    async def commit(self, key: str, commit: Commit) -> bool:
        with self._environment.begin(write=True) as transaction:
            record = self._live(transaction, name := _hash(key))
            if (record.head.revision if record else None) != commit.expected:
                return False
            if record is None:
                self._erase(transaction, name)  # what an expired memory left
            for span in commit.drop:
                for number in range(*span):
                    transaction.delete(self._frames + name + _number(number))
            for number, data in commit.add:
                transaction.put(self._frames + name + _number(number), data)
            record = _Record(key, commit.head, commit.ttl and time.time() + commit.ttl)
            transaction.put(self._heads + name, msgspec.msgpack.encode(record))
            return True

    async def frames(self, key: str, span: Span) -> list[Frame]:
        with self._environment.begin() as transaction:
            name = _hash(key)
            return self._read(transaction, name, span) if self._live(transaction, name) else []

    async def delete(self, key: str, prefix: str) -> None:
        with self._environment.begin(write=True) as transaction:
            name = _hash(key)
            record = self._live(transaction, name) if prefix else None
            if record is None or record.head.revision.startswith(prefix):
                self._erase(transaction, name)

    async def keys(self, cursor: Any) -> tuple[list[str], Any]:
        with self._environment.begin() as transaction:
            entries = list(islice(_under(transaction, self._heads, cursor or b""), _PAGE + 1))
        records = [_decode(data) for _, data in entries[:_PAGE]]
        following = entries[_PAGE][0].removeprefix(self._heads) if entries[_PAGE:] else None
        return [r.key for r in records if r.head.listed and not r.expired], following

    async def purge(self, limit: int) -> int:
        with self._environment.begin(write=True) as transaction:
            records = (_decode(data) for _, data in _under(transaction, self._heads))
            expired = list(islice((record for record in records if record.expired), limit))
            for record in expired:
                self._erase(transaction, _hash(record.key))
            return len(expired)

    def classify(self, error: Exception) -> Fault:
        damaged = isinstance(error, lmdb.CorruptedError | msgspec.DecodeError)
        return Fault.CORRUPT if damaged else Fault.REFUSED
