"""A `Revision` of a memory that a driver keeps, and the commit that it comes to."""

from collections.abc import AsyncIterator, Collection, Container
from operator import itemgetter
from typing import Any

import msgspec

from chatkeep.messages import Message
from chatkeep.store._engine import transcript
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import Engine
from chatkeep.store._engine.format import (
    DERIVED,
    EMBEDDER,
    OLD_SUMMARY,
    TRANSCRIPT_KINDS,
    TURN_START,
    VECTOR,
    Slot,
)
from chatkeep.store._engine.moves import Record
from chatkeep.store._engine.state import State
from chatkeep.store._engine.vectors import Embedding
from chatkeep.store.driver import Span
from chatkeep.store.edits import Entry
from chatkeep.store.revision import OldSummary, Revision

# These write an id of plain characters as it is, so a search can pass over most records undecoded.
_TRANSPARENT_SERIALIZERS = ("json", "msgpack", "pickle")
_VECTOR_KINDS = (VECTOR, EMBEDDER)
_ID = itemgetter("id")


class SummaryRecord(msgspec.Struct, frozen=True):
    """A summary that was replaced. It covers all that precedes it, but for what was in `window`."""

    text: str
    window: list[Span]  # of places

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "SummaryRecord":
        """Check a decoded record."""
        return msgspec.convert(record, cls)


class StoredRevision(Revision):
    """Reads the transcript only as far back as it is asked to."""

    def __init__(self, engine: Engine, key: str, state: State) -> None:
        super().__init__(state)
        self._engine, self._key, self._state = engine, key, state
        self._slots = {slot.place: slot for slot in state.slots}
        self._in_window = frozenset(self._slots)
        self._outdated: list[Slot] = []
        self._goes_back = False
        # A search has passed over the turns from this place on, and met no vector.
        self._no_vectors_from = state.end

    async def transcript(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        backwards: bool = False,
        skip: Container[int] = (),
    ) -> AsyncIterator[Entry]:
        span = start, self._state.end if stop is None else stop
        pages = transcript.entries(
            self._engine, self._key, self._state, span, backwards, lambda r: r[0].place not in skip
        )
        async for page in pages:
            for slot, message in page:
                if slot.place not in skip:
                    yield self._entry(slot, message)

    def _entry(self, slot: Slot, message: Message) -> Entry:
        self._slots[slot.place] = slot
        return Entry(message, slot.place)

    def _pages_before(self, stop: int) -> AsyncIterator[list[Record]]:
        return transcript.scan(self._engine, self._key, self._state, (0, stop), True)

    async def _backwards(self, stop: int) -> AsyncIterator[Record]:
        async for page in self._pages_before(stop):
            for record in page:
                yield record

    async def find_archived(self, message_ids: Collection[str]) -> dict[str, Entry]:
        wanted, found = set(message_ids), dict[str, Entry]()
        if not (wanted and self._state.meta.archived):
            return found
        mark, has_vectors = _mark_of(wanted), False
        async for page in self._pages_before(self._state.end):
            has_vectors = has_vectors or any(slot.kind in _VECTOR_KINDS for slot, _ in page)
            if not has_vectors:
                starts = (slot.place for slot, _ in reversed(page) if slot.kind == TURN_START)
                self._no_vectors_from = min(next(starts, self._state.end), self._no_vectors_from)
            for slot, data in page:
                is_ruled_out = data.find(mark) < 0 and slot.serializer in _TRANSPARENT_SERIALIZERS
                if is_ruled_out or slot.kind not in TRANSCRIPT_KINDS:
                    continue
                message_id = self._engine.codec.decode(slot.serializer, data, _ID)
                if message_id in wanted and slot.place not in self._in_window:
                    message = transcript.message_in(self._engine, (slot, data))
                    found[message_id] = self._entry(slot, message)
                    wanted.remove(message_id)
            if not wanted:
                break
        return found

    async def summary_before(self) -> OldSummary | None:
        self._goes_back = True
        changed = (self.removed | self.reworded) - self._in_window
        async for slot, data in self._backwards(self._state.end):
            if slot.kind != OLD_SUMMARY:
                continue
            self._outdated.append(slot)  # it either tells of the change, or is about to be in use
            record = self._engine.codec.decode(slot.serializer, data, SummaryRecord.from_record)
            summary = _old_summary(record, slot.place)
            if not any(map(summary.covers, changed)):
                return summary
        return None

    async def draft(self) -> Draft:
        """The change as a commit."""
        draft, slots = self._engine.draft(self._state), dict(self._slots)
        window, history = self.revised(self.window), draft.meta.history
        kept = {entry.place for entry in window}
        # Without a transcript, a replacement that is evicted at once is never written.
        self.removed |= {place for place in self.replaced if place not in kept and not history}
        replaced = {at: message for at, message in self.replaced.items() if at not in self.removed}
        draft.erase([*self._outdated, *(slots[place] for place in self.removed | set(replaced))])
        for place, message in replaced.items():
            slots[place] = draft.write_message(message, slots[place].kind == DERIVED, place)
        # Each archived message that changes is counted out here, and in again if it stays there.
        left_archive = (kept | self.removed | set(self.replaced)).intersection(
            slots
        ) - self._in_window
        draft.meta.archived -= len(left_archive)
        for place in (self._in_window | left_archive) - kept - self.removed:
            if history and slots[place].kind != DERIVED:
                draft.archive(slots[place])
            else:
                draft.dropped.append(slots[place])
        for entry in window:
            if entry.place not in slots:
                slots[entry.place] = draft.write_message(entry.message, derived=True)
        draft.rearrange([entry.message for entry in window], [slots[e.place] for e in window])
        summaries = {entry.place for entry in self.view.entries() if entry.message.is_summary}
        is_changed = bool(summaries & (self.removed | self.reworded))
        draft.abandons_summary = is_changed and not self._goes_back
        draft.meta.cut = min(self.cut, len(window))
        if changed := left_archive & (kept | self.removed | self.reworded):
            await self._erase_vectors(draft, changed)
        return draft

    async def _erase_vectors(self, draft: Draft, changed: set[int]) -> None:
        """Erase the vectors of turns that have changed, or are back in the window."""
        vectors: dict[int, Slot] = {}
        oldest, is_changed = min(changed), False
        is_emptied = not (draft.meta.archived or draft.slots)
        async for slot, data in self._backwards(self._no_vectors_from):
            if slot.kind == VECTOR:  # each is stored after its turn
                embedding = self._engine.codec.decode(slot.serializer, data, Embedding.from_record)
                vectors[embedding.turn] = slot
            elif slot.kind == EMBEDDER and is_emptied:
                draft.erase([slot])
            is_changed |= slot.place in changed
            if slot.kind == TURN_START:
                if is_changed and slot.place in vectors:
                    draft.erase([vectors[slot.place]])
                is_changed = False
                if slot.place <= oldest and not is_emptied:
                    return


def _mark_of(message_ids: set[str]) -> bytes:
    """Bytes that a transparent serializer's record has, if its id is one of these."""
    message_id, *others = message_ids
    is_plain = message_id.isascii() and not {'"', "\\"}.intersection(message_id)
    return message_id.encode() if is_plain and not others else b""


def _old_summary(record: SummaryRecord, place: int) -> OldSummary:
    def covers(at: int) -> bool:
        return at < place and not any(low <= at < high for low, high in record.window)

    return OldSummary(record.text, covers, min([place, *(low for low, _ in record.window)]))
