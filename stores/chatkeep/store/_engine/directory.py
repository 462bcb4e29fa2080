"""Finding a memory's named records without reading them all.

The head names a directory of older records, and the frames of those written since. Both are only
hints: a copy or a rewrite drops them, a reader then scans, and the next writer makes them anew.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from chatkeep.errors import ChatkeepError, ConflictError, CorruptDataError
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import Engine
from chatkeep.store._engine.format import (
    DIRECTORY,
    OWN_KINDS,
    RECORD,
    Meta,
    Slot,
    merged,
    remembers,
    spans_of,
    stamp_of,
)
from chatkeep.store._engine.moves import Record, read_records
from chatkeep.store._engine.reader import damaged
from chatkeep.store._engine.state import State
from chatkeep.store._engine.transcript import scan
from chatkeep.store.driver import MAX_PAGE_FRAMES, Span

# A cold reader fetches all recent records, so a directory is written once they pass these bounds.
# The bounds grow with the directory, which keeps the cost of a write the same on average.
_RECENT_RECORDS = 128
_RECENT_BYTES = 256 * 1024
_STORED_BYTES_PER_NAME = 64
_NAMES_PER_RECENT_RECORD = 8
# Reading this many messages that lie between recent records costs less than a round trip.
_WIDEST_GAP = 4
_CACHED_BYTES_PER_NAME = 400


class RecordsChangedError(ConflictError):
    """Another writer removed records that were about to be read."""


#: The span of one record's frames, and the stamp of the commit that wrote them.
Location = tuple[int, int, str]


class Directory(NamedTuple):
    """Where the records lay after one commit. It is never changed."""

    stamp: str
    frames: Span | None  # of the stored directory that this goes on from
    end: int
    locations: dict[str, Location]
    recent: dict[str, bytes]  # the data of records that the stored directory does not list
    weight: int  # a high estimate of the bytes that this takes in memory


def _weight_of(names: Collection[str], data: Iterable[bytes]) -> int:
    return _CACHED_BYTES_PER_NAME * len(names) + 4 * sum(map(len, names)) + sum(map(len, data))


_EMPTY = Directory("", None, 0, {}, {}, 0)


async def records_missing(engine: Engine, key: str, state: State) -> ChatkeepError:
    """The error for records of `state` that cannot be read: a race, or else damage."""
    if (await engine.current(key)).revision != state.revision:
        return RecordsChangedError(f"the records of memory {key[:80]!r} changed as they were read")
    return damaged(key, CorruptDataError("a record is damaged or missing"))


def _has_hints(state: State) -> bool:
    meta = state.meta
    return bool(meta.directory or meta.recent_records or not meta.records)


def _goes_on_from(earlier: Directory, meta: Meta) -> bool:
    """Whether records have only been added since."""
    if not (earlier.stamp and earlier.frames == meta.directory and remembers(meta, earlier.stamp)):
        return False
    if meta.directory:
        return True
    # Removing every record leaves no directory either, and the next records start further on.
    oldest = [location[0] for location in islice(earlier.locations.values(), 1)]
    return oldest == [first for first, _ in meta.recent_records[:1]]


def _location_of(slot: Slot) -> Location:
    return slot.first, slot.end, slot.stamp


def _locations_in(record: dict[str, Any]) -> dict[str, Location]:
    return dict(msgspec.convert(record["names"], list[tuple[str, Location]]))


def _joined(spans: list[Span], directory: Directory, passing: Collection[str]) -> list[Span]:
    """The spans, joined where no record but those `passing` lies between, a page at a time."""
    starts = sorted(at[0] for name, at in directory.locations.items() if name not in passing)
    joined = spans[:1]
    for low, high in spans[1:]:
        first, end = joined[-1]
        if bisect_left(starts, end) == bisect_left(starts, low) and high - first <= MAX_PAGE_FRAMES:
            joined[-1] = first, high
        else:
            joined.append((low, high))
    return joined


class DirectoryReader:
    """Reads the records of one state."""

    def __init__(self, engine: Engine, key: str, state: State) -> None:
        self._engine, self._key, self._state = engine, key, state

    async def directory(self, known: Iterable[Directory]) -> Directory:
        """The state's directory, from the first of the `known` that it goes on from."""
        state, meta = self._state, self._state.meta
        if not meta.records:
            return _EMPTY
        stamp = stamp_of(state.revision)
        base = None
        for earlier in known:
            if earlier.stamp == stamp:
                return earlier
            if base is None and _goes_on_from(earlier, meta):
                base = earlier
        if not _has_hints(state):
            locations = await self._scan()
            return Directory(stamp, None, state.end, locations, {}, _weight_of(locations, ()))
        spans = list(meta.recent_records)
        if base:
            spans = [(max(low, base.end), high) for low, high in spans if high > base.end]
        elif meta.directory:
            spans.append(meta.directory)
        records = await self._read(merged(spans, _WIDEST_GAP))
        read = spans_of(slot for slot, _ in records)
        if merged([*read, *spans]) != read:
            raise await records_missing(self._engine, self._key, state)
        locations = dict(base.locations) if base else self._listed(records)
        recent = dict(base.recent) if base else {}
        for record in records:
            if named := self._named(record):
                locations[named[0]], recent[named[0]] = _location_of(record[0]), named[1]
        weight = _weight_of(locations, recent.values())
        return Directory(stamp, meta.directory, state.end, locations, recent, weight)

    async def data_of(
        self, names: list[str], directory: Directory, passing: Collection[str]
    ) -> list[bytes]:
        """The data of these records."""
        meta, locations = self._state.meta, [directory.locations[name] for name in names]
        spans = merged(location[:2] for location in locations)
        if len(spans) > 1 and not (meta.window or meta.archived):  # a message may be of any size
            spans = _joined(spans, directory, passing)
        found = {_location_of(record[0]): record for record in await self._read(spans)}
        data = [named[1] for at in locations if at in found and (named := self._named(found[at]))]
        if len(data) < len(locations):
            raise await records_missing(self._engine, self._key, self._state)
        return data

    def _listed(self, records: list[Record]) -> dict[str, Location]:
        """What the stored directory lists, if there is one. It is the first of the records."""
        if self._state.meta.directory is None:
            return {}
        slot, data = records[0]
        return self._engine.codec.decode(slot.serializer, data, _locations_in)

    async def _scan(self) -> dict[str, Location]:
        engine, state = self._engine, self._state
        locations, count = {}, 0
        try:
            async for page in scan(engine, self._key, state, (0, state.end)):
                for record in page:
                    count += record[0].kind not in OWN_KINDS
                    if named := self._named(record):
                        locations[named[0]] = _location_of(record[0])
        except ConflictError:
            count = -1
        if count != state.meta.records:
            raise await records_missing(engine, self._key, state)
        return locations

    async def _read(self, spans: list[Span]) -> list[Record]:
        """The records that lie in these spans."""
        engine, key, state = self._engine, self._key, self._state
        records: list[Record] = []
        try:
            for span in spans:
                records += await read_records(engine, key, state, span)
        except CorruptDataError as error:
            explained = await records_missing(engine, key, state)
            if isinstance(explained, ConflictError):
                raise explained from None
            raise damaged(key, error) from error.__cause__
        return records

    def _named(self, record: Record) -> tuple[str, bytes] | None:
        slot, encoded = record
        if slot.kind != RECORD:
            return None
        fields = self._engine.codec.decode(slot.serializer, encoded, dict)
        name, data = fields.get("name"), fields.get("data")
        return (name, data) if type(name) is str and type(data) is bytes else None


def write_records(
    draft: Draft, before: Directory, removed: Iterable[str], added: dict[str, bytes]
) -> Directory:
    """Draft the change, and return the directory that it leads to."""
    meta, locations = draft.meta, dict(before.locations)
    for name in removed:
        draft.drop_span(RECORD, locations.pop(name)[:2])
    has_removed = len(locations) < len(before.locations)
    recent, end = before.recent | added, draft.base.end
    names, weight = len(locations) + len(added), before.weight
    if has_removed or not _has_hints(draft.base) or _is_directory_due(recent, names):
        draft.drop_directory()
        recent = _last_few(added)
        _write(draft, {name: data for name, data in added.items() if name not in recent}, locations)
        if names:
            listed = [[name, list(location)] for name, location in locations.items()]
            slot = draft.write(DIRECTORY, {"names": listed})
            meta.directory, end = (slot.first, slot.end), slot.end
        added, weight = recent, _weight_of(locations, ())
    if slots := _write(draft, added, locations):
        meta.recent_records, end = tuple(spans_of(slots, meta.recent_records)), slots[-1].end
    weight += _weight_of(added, added.values())
    return Directory(draft.stamp, meta.directory, end, locations, recent, weight)


def _write(draft: Draft, records: dict[str, bytes], locations: dict[str, Location]) -> list[Slot]:
    slots = []
    for name, data in records.items():
        slots.append(slot := draft.write(RECORD, {"name": name, "data": data}))
        locations[name] = _location_of(slot)
    return slots


def _last_few(added: dict[str, bytes]) -> dict[str, bytes]:
    """The records that follow a new directory, so that a cold reader gets them along with it."""
    last, size = list[tuple[str, bytes]](), 0
    for name, data in reversed(added.items()):
        size += len(data)
        if size > _RECENT_BYTES // 2 or len(last) == _RECENT_RECORDS // 2:
            break
        last.append((name, data))
    return dict(reversed(last))


def _is_directory_due(recent: dict[str, bytes], names: int) -> bool:
    if len(recent) > max(_RECENT_RECORDS, names // _NAMES_PER_RECENT_RECORD):
        return True
    return sum(map(len, recent.values())) > max(_RECENT_BYTES, _STORED_BYTES_PER_NAME * names)
