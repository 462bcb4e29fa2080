"""Reading the records that lie outside the window, a page at a time."""

import re
from collections.abc import AsyncIterator, Callable
from itertools import starmap

from chatkeep.errors import ChatkeepError, ConflictError, CorruptDataError, InvalidInputError
from chatkeep.messages import Message
from chatkeep.serializers.records import from_record
from chatkeep.store._engine.engine import Engine
from chatkeep.store._engine.format import (
    DERIVED,
    MOVES,
    TRANSCRIPT_KINDS,
    Assembler,
    Slot,
    lineage_of,
)
from chatkeep.store._engine.moves import MovedRecords, Record
from chatkeep.store._engine.reader import damaged
from chatkeep.store._engine.state import State
from chatkeep.store.conversations import Page
from chatkeep.store.driver import MAX_PAGE_FRAMES, Frame, Span

_FIRST_PAGE_FRAMES = 32
_COMFORTABLE_PAGE_BYTES = 4 * 1024 * 1024
_CURSOR = re.compile(r"([0-9a-f]{16})\.(\d{1,13})(?:\.(\d{1,13}))?")


async def scan(
    engine: Engine, key: str, state: State, span: Span, backwards: bool = False
) -> AsyncIterator[list[Record]]:
    """Pages of all records whose places are in `span`, in the order of their places.

    A scan of everything also proves that no message is missing.
    """
    retrier, assembler = engine.retrier, Assembler(state.revision, skips_moved=True)
    moved = MovedRecords(engine, key, state, span, backwards)
    low, high = span
    width, seen = _FIRST_PAGE_FRAMES, 0
    try:
        while low < high:
            page = (max(low, high - width), high) if backwards else (low, min(high, low + width))
            low, high = (low, page[0]) if backwards else (page[1], high)
            frames: list[Frame] = []
            await moved.reach(page[0])
            if not moved.fill(page):
                frames = await retrier.call(retrier.deadline(), retrier.driver.frames, key, page)
            joined = starmap(assembler.add, sorted(frames, reverse=backwards))
            records = [record for record in joined if record and record[0].kind != MOVES]
            if others := await moved.at(page):
                records = sorted(records + others, key=lambda r: r[0].place, reverse=backwards)
            size = sum([len(frame) for _, frame in frames])
            width = (
                min(width * 2, MAX_PAGE_FRAMES)
                if size < _COMFORTABLE_PAGE_BYTES
                else max(width // 2, 8)
            )
            seen += sum([slot.kind in TRANSCRIPT_KINDS for slot, _ in records])
            yield records
        if any(kind in TRANSCRIPT_KINDS for _, _, kind in assembler.unfinished):
            raise CorruptDataError("a message is cut short")
        if span == (0, state.end) and seen != state.transcript_length:
            raise CorruptDataError(f"{state.transcript_length - seen} messages are missing")
    except CorruptDataError as error:
        raise await _explain(engine, key, state, error) from error.__cause__


async def has_changed_since(engine: Engine, key: str, state: State) -> bool:
    """Whether records that `state` had may have been erased or moved since."""
    latest = await engine.current(key)
    if lineage_of(latest.revision) != lineage_of(state.revision):
        return True
    if not state.meta.history:  # then every eviction erases
        return latest.revision != state.revision
    return latest.meta.edits != state.meta.edits


def changed_while_read(key: str) -> ConflictError:
    """The error for a transcript that did not hold still."""
    return ConflictError(f"memory {key[:80]!r} was cleared or rewritten while it was being read")


async def _explain(
    engine: Engine, key: str, state: State, error: CorruptDataError
) -> ChatkeepError:
    if await has_changed_since(engine, key, state):
        return changed_while_read(key)
    return damaged(key, error)


def message_in(engine: Engine, record: Record) -> Message:
    """Decode a record that holds a message."""
    return engine.codec.decode(record[0].serializer, record[1], from_record)


async def entries(
    engine: Engine,
    key: str,
    state: State,
    span: Span,
    backwards: bool,
    is_wanted: Callable[[Record], bool] | None = None,
) -> AsyncIterator[list[tuple[Slot, Message]]]:
    """Pages of the transcript's messages whose places are in `span`.

    `is_wanted` spares decoding the records that it rules out. It is not asked about a window that
    is the whole transcript, since that is decoded already.
    """
    if state.meta.archived:
        async for records in scan(engine, key, state, span, backwards):
            said = [record for record in records if record[0].kind in TRANSCRIPT_KINDS]
            yield [(record[0], message_in(engine, record)) for record in filter(is_wanted, said)]
        return
    window = zip(state.slots, state.messages, strict=True)
    found = [e for e in window if e[0].kind != DERIVED and span[0] <= e[0].place < span[1]]
    yield sorted(found, key=lambda entry: entry[0].place, reverse=backwards)


async def page(
    engine: Engine, key: str, state: State, limit: int, cursor: str | None, newest_first: bool
) -> Page | None:
    """Up to `limit` messages from where `cursor` left off; None if `state` is out of date."""
    span = 0, state.end
    if cursor is not None:
        boundary = _boundary(key, state, cursor)
        span = (0, boundary) if newest_first else (boundary, state.end)
    found: list[tuple[Slot, Message]] = []
    try:
        async for more in entries(engine, key, state, span, newest_first):
            found += more
            if len(found) > limit:
                break
    except ConflictError:
        return None
    # A message that was edited during the read is at neither of its places.
    if state.meta.archived and await has_changed_since(engine, key, state):
        return None
    messages = [message for _, message in found[:limit]]
    if len(found) <= limit:
        return Page(messages, None)
    following = found[limit][0]
    boundary = following.place
    if newest_first:
        boundary = following.end if following.first == following.place else boundary + 1
    return Page(messages, f"{lineage_of(state.revision)}.{boundary}.{state.meta.epoch}")


def _boundary(key: str, state: State, cursor: str) -> int:
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if not match:
        raise InvalidInputError("the cursor is not one that history_page returned")
    if not state.exists:  # what it pointed into has been cleared
        return 0
    if (match[1], int(match[3] or 0)) != (lineage_of(state.revision), state.meta.epoch):
        raise ConflictError(
            f"memory {key[:80]!r} has been replaced since this cursor was made; page from the start"
        )
    return min(int(match[2]), state.end)
