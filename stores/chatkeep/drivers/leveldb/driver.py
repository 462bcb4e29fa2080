"""The LevelDB driver: heads, frames and an index of expiry times, as ranges of keys."""

import re
import time
from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any

import msgspec
import plyvel

from chatkeep.drivers.disk import classify_os_error
from chatkeep.drivers.leveldb.database import SHARED, Change, Database, text_of
from chatkeep.errors import ConfigError, CorruptDataError, UnavailableError, UnreadableDataError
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
from chatkeep.store.urls import folder_of, refuse_unknown_options

_PAGE_KEYS = 1000
# LevelDB reports one of its own files that is gone, or cut short, as an I/O error.
_MISSING_OR_SHORT = re.compile(
    r"(MANIFEST-\S+|\.ldb): (No such file or directory|Invalid argument)$"
)
_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Entry(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A stored head."""

    revision: str
    start: _Number
    end: _Number
    listed: bool
    meta: bytes
    expires: _Number | None  # microseconds since 1970

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= _now()


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Entry).decode


def _now() -> int:
    return int(time.time() * 1e6)


def _parse(value: bytes) -> _Entry:
    try:
        return _decode(value)
    except ValueError:  # its checksum held, so it is as someone wrote it
        raise UnreadableDataError("a memory's head in LevelDB needs a newer chatkeep") from None


class LevelDBDriver(Driver):
    """One namespace of a database."""

    capabilities = frozenset({Capability.DURABILITY})

    def __init__(self, settings: DriverSettings) -> None:
        refuse_unknown_options(settings.url)
        if settings.client is not None and not isinstance(settings.client, plyvel.DB):
            raise ConfigError("the client for leveldb:// must be a plyvel.DB")
        self._settings = settings
        self._folder = str(folder_of(settings.url)) if settings.client is None else None
        self._timeout = settings.timeout
        self._database: Database | None = None
        namespace = settings.namespace.encode()
        self._prefix = b"chatkeep:%c%b" % (len(namespace), namespace)
        self._heads, self._expiries = self._prefix + b"h", self._prefix + b"x"

    async def open(self) -> None:
        if self._database is None:
            settings = self._settings
            self._database = SHARED.join(self._folder, settings.client, settings.create_schema)

    async def close(self) -> None:
        database, self._database = self._database, None
        if database:
            SHARED.leave(database)

    @property
    def _opened(self) -> Database:
        if self._database is None:
            raise UnavailableError("the LevelDB database is closed")
        return self._database

    def _frame_prefix(self, name: bytes) -> bytes:
        return b"%bf%b%b" % (self._prefix, len(name).to_bytes(2), name)

    def _expiry_key(self, name: bytes, expires: int) -> bytes:
        return self._expiries + expires.to_bytes(8) + name

    def _entry(self, source: Any, name: bytes) -> _Entry | None:
        value = source.get(self._heads + name, verify_checksums=True)
        return None if value is None else _parse(value)

    def _frames(self, source: Any, name: bytes, span: Span) -> list[Frame]:
        if span[0] >= span[1]:
            return []
        start, stop = (self._frame_prefix(name) + number.to_bytes(8) for number in span)
        with source.iterator(start=start, stop=stop, verify_checksums=True) as items:
            return [(int.from_bytes(key[-8:]), value) for key, value in items]

    def _snapshot(self, source: Any, name: bytes, entry: _Entry, since: int) -> Snapshot:
        head = Head(entry.revision, entry.start, entry.end, entry.listed, entry.meta)
        frames = self._frames(source, name, (max(since, head.start), head.end))
        ttl = None if entry.expires is None else max(entry.expires - _now(), 1) / 1e6
        return Snapshot(head, frames, ttl)

    def _deletions(self, db: Any, name: bytes, entry: _Entry | None) -> list[Change]:
        """The changes that delete all that a key has."""
        prefix = self._frame_prefix(name)
        with db.iterator(prefix=prefix, include_value=False, fill_cache=False) as frames:
            keys = [self._heads + name, *frames]
        if entry and entry.expires is not None:
            keys.append(self._expiry_key(name, entry.expires))
        return [(key, None) for key in keys]

    def _changes(self, name: bytes, live: _Entry | None, commit: Commit) -> list[Change]:
        """The changes that apply a commit."""
        head, prefix = commit.head, self._frame_prefix(name)
        changes: list[Change] = [(prefix + n.to_bytes(8), body) for n, body in commit.add]
        changes += [(prefix + n.to_bytes(8), None) for span in commit.drop for n in range(*span)]
        if live and live.expires is not None:
            changes.append((self._expiry_key(name, live.expires), None))
        expires = None if commit.ttl is None else _now() + int(commit.ttl * 1e6)
        if expires is not None:
            changes.append((self._expiry_key(name, expires), b""))
        entry = _Entry(head.revision, head.start, head.end, head.listed, head.meta, expires)
        return [*changes, (self._heads + name, _encode(entry))]

    def _ranges(self, name: bytes, spans: list[Span]) -> list[tuple[bytes, bytes]]:
        """The first and last key of any frames in ordered spans, and of their head."""
        prefix, head = self._frame_prefix(name), (self._heads + name, self._heads + name)
        if not spans:
            return [head]
        return [(prefix + spans[0][0].to_bytes(8), prefix + spans[-1][1].to_bytes(8)), head]

    async def load(self, key: str, known: str | None, since: int) -> Snapshot | Unchanged | None:
        def read(db: Any) -> Snapshot | Unchanged | None:
            if known and (entry := self._entry(db, name)) and entry.revision == known:
                return None if entry.expired else UNCHANGED
            with db.snapshot() as instant:
                entry = self._entry(instant, name)
                if entry is None or entry.expired:
                    return None
                return self._snapshot(instant, name, entry, since)

        name = key.encode()
        return self._opened.read(self._timeout, read)

    async def commit(self, key: str, commit: Commit) -> bool | Snapshot:
        def write(db: Any) -> bool | Snapshot:
            stored = self._entry(db, name)
            live = None if stored is None or stored.expired else stored
            if (live.revision if live else None) != commit.expected:
                since = commit.head.end - len(commit.add)
                return self._snapshot(db, name, live, since) if live else False
            changes = self._deletions(db, name, stored) if stored and not live else []
            changes += self._changes(name, live, commit)
            if commit.erases:
                database.write_and_erase(changes, self._ranges(name, commit.drop))
            else:
                database.write(changes)
            return True

        name, database = key.encode(), self._opened
        return database.change(self._timeout, write)

    async def frames(self, key: str, span: Span) -> list[Frame]:
        def read(db: Any) -> list[Frame]:
            with db.snapshot() as instant:
                entry = self._entry(instant, name)
                return [] if entry is None or entry.expired else self._frames(instant, name, span)

        name = key.encode()
        return self._opened.read(self._timeout, read)

    async def delete(self, key: str, prefix: str) -> None:
        def erase(db: Any) -> None:
            try:
                entry = self._entry(db, name)
            except CorruptDataError:
                if prefix:
                    raise
                entry = None
            # An absent key too, since what it held before it expired may still be in the files.
            if entry is None or entry.expired or entry.revision.startswith(prefix):
                ranges = self._ranges(name, [(0, 2**64 - 1)])
                database.write_and_erase(self._deletions(db, name, entry), ranges)

        name, database = key.encode(), self._opened
        database.change(self._timeout, erase)

    async def keys(self, cursor: Any) -> tuple[list[str], Any]:
        def read(db: Any) -> list[tuple[bytes, bytes]]:
            span = {"start": cursor or self._heads, "stop": self._prefix + b"i"}
            with db.iterator(**span, verify_checksums=True, fill_cache=False) as items:
                return list(islice(items, _PAGE_KEYS))

        page = self._opened.read(self._timeout, read)
        keys = [key[len(self._heads) :].decode() for key, value in page if _is_listed(value)]
        return keys, page[-1][0] + b"\0" if len(page) == _PAGE_KEYS else None

    async def purge(self, limit: int) -> int:
        def erase(db: Any) -> int:
            changes: list[Change] = []
            purged = 0
            span = {"start": self._expiries, "stop": self._expiry_key(b"", _now() + 1)}
            with db.iterator(**span, include_value=False, verify_checksums=True) as due:
                for key in due:
                    if purged >= limit:
                        break
                    name = key[len(self._expiries) + 8 :]
                    changes.append((key, None))
                    try:
                        entry = self._entry(db, name)
                    except CorruptDataError:  # its expiry is unknown, so it stays
                        continue
                    if entry and entry.expires and key == self._expiry_key(name, entry.expires):
                        changes += self._deletions(db, name, entry)
                        purged += 1
            if changes:
                database.write(changes)
            return purged

        database = self._opened
        return database.change(self._timeout, erase)

    async def describe(self) -> Mapping[str, Any]:
        def add_up(db: Any) -> int:
            with db.iterator(prefix=self._prefix, fill_cache=False) as items:
                return sum(len(key) + len(value) for key, value in items)

        return {
            "backend": "leveldb",
            "version": plyvel.__leveldb_version__,
            "durability": "each write is synced to disk",
            "durable": True,
            "bytes": self._opened.read(self._timeout, add_up),
        }

    def classify(self, error: Exception) -> Fault:
        if isinstance(error, plyvel.CorruptionError | UnicodeDecodeError):
            return Fault.CORRUPT
        if isinstance(error, plyvel.Error):
            reason = text_of(error)
            if reason.endswith(("Permission denied", "Read-only file system")):
                return Fault.CONFIG
            if _MISSING_OR_SHORT.search(reason):
                return Fault.CORRUPT
            return Fault.REFUSED  # a write that may have landed raises `OutcomeUnknownError`
        return classify_os_error(error)


def _is_listed(value: bytes) -> bool:
    try:
        entry = _parse(value)
    except CorruptDataError:
        return True  # so that whoever reads every memory meets the damage
    return entry.listed and not entry.expired
