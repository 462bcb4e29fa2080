"""One revision of a memory, decoded; and a draft of the next one."""

from collections.abc import Iterable, Sequence
from typing import Any

from chatkeep.messages import STARTS_TURN, Message
from chatkeep.serializers.codec import Codec
from chatkeep.serializers.records import to_record
from chatkeep.store.driver import Commit, Frame, Span
from chatkeep.store.format import (
    DERIVED,
    MESSAGE,
    REMEMBERED_STAMPS,
    STAMP_DIGITS,
    TRANSCRIPT_KINDS,
    TURN_START,
    Meta,
    Slot,
    new_revision,
    pack_frames,
    pack_head,
    spans_of,
    stamp_of,
)
from chatkeep.store.ledger import Edit, View

# A cold read takes along at most this many archived frames in a row to save a round trip.
_WIDEST_GAP = 8


class State(View, frozen=True):
    """A window, with where its messages are stored. The revision of an absent memory is empty."""

    slots: list[Slot]
    meta: Meta
    revision: str
    end: int

    @property
    def listed(self) -> bool:
        """Whether the memory has messages or a transcript."""
        return bool(self.messages or self.meta.archived)


ABSENT = State([], 0, [], Meta(), "", 0)


class Draft:
    """Collects one commit over `base`. Set its fields, then `finish` it."""

    def __init__(self, base: State, codec: Codec, ttl: float | None) -> None:
        self.base = base
        self.ttl = ttl
        self.messages = base.messages
        self.slots = base.slots
        self.cut = base.cut
        self.history = base.meta.history
        self.archived = base.meta.archived
        self.origin = ""
        self.evicted = 0
        self._codec = codec
        self._revision = new_revision(base.revision)
        self._stamp = stamp_of(self._revision)
        self._frames: list[Frame] = []
        self._dropped: list[Slot] = []
        self._only_appended = False

    def write(self, kind: str, record: dict[str, Any]) -> Slot:
        """Store a record."""
        first, serializer = self.base.end + len(self._frames), self._codec.name
        data = self._codec.encode(record)
        self._frames += pack_frames(self._revision, first, kind, serializer, data)
        end = self.base.end + len(self._frames)
        return Slot(first, end, kind, serializer, self._stamp)

    def write_message(self, message: Message, derived: bool = False) -> Slot:
        """Store a message."""
        if derived or message.is_summary:
            return self.write(DERIVED, to_record(message))
        return self.write(
            TURN_START if message.traits & STARTS_TURN else MESSAGE, to_record(message)
        )

    def erase(self, slots: Iterable[Slot]) -> None:
        """Remove stored records."""
        self._dropped += slots

    def apply(self, edit: Edit) -> "Draft":
        """Make the edit to the window, writing only what is new and will be kept."""
        base, keep = self.base, edit.keep
        self.cut = edit.cut
        self.history = self.history or edit.history
        self.messages = edit.window(base.messages)
        slots: list[Any] = base.slots.copy()
        stored = len(slots)
        derived_from = stored + len(edit.added)
        pool = (*edit.added, *edit.derived)
        gone = () if keep is None else set(range(stored + len(pool))).difference(keep)
        for index in gone:
            if index < stored and not self._archive(index, edit, slots[index].kind != DERIVED):
                self._dropped.append(slots[index])
        for index, message in enumerate(pool, stored):
            derived = index >= derived_from or message.is_summary
            wanted = index not in gone or self._archive(index, edit, not derived)
            slots.append(self.write_message(message, derived) if wanted else None)
        self.slots = slots if keep is None else [slots[index] for index in keep]
        self._only_appended = keep is None
        return self

    def _archive(self, index: int, edit: Edit, was_added: bool) -> bool:
        """Count a message that is leaving the window, and say whether the transcript keeps it."""
        evicted = was_added and index not in edit.discard
        self.evicted += evicted
        self.archived += evicted and self.history
        return evicted and self.history

    def finish(self) -> tuple[Commit, State]:
        """The commit to send, and the state that it leads to."""
        base, revision = self.base, self._revision
        if self._only_appended:
            window = spans_of(self.slots[len(base.slots) :], base.meta.window)
        else:
            window = spans_of(self.slots)
        stamps = self._stamp + base.meta.stamps[: (REMEMBERED_STAMPS - 1) * STAMP_DIGITS]
        edits = base.meta.edits
        if self._dropped and self.history:
            edits += any(slot.kind != DERIVED for slot in self._dropped)
        meta = Meta(window, stamps, self.cut, self.history, self.archived, edits, self.origin)
        end = base.end + len(self._frames)
        state = State(self.messages, self.cut, self.slots, meta, revision, end)
        start = min(window)[0] if window else end
        if self.history and len(window) > 1:
            start = _start_of(window, end)
        head = pack_head(revision, start, end, state.listed, meta)
        drop = spans_of(sorted(self._dropped)) if self._dropped else []
        return Commit(base.revision or None, head, self._frames, drop, self.ttl), state


def transcript_length(state: State) -> int:
    """How many messages the transcript has."""
    return state.meta.archived + sum(slot.kind in TRANSCRIPT_KINDS for slot in state.slots)


def _start_of(window: Sequence[Span], end: int) -> int:
    """Where the window's newest stretch begins; what is pinned before it is fetched apart."""
    start = end
    for low, high in sorted(window, reverse=True):
        if start - high > _WIDEST_GAP:
            break
        start = low
    return start
