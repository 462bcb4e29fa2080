"""The next revision of a memory, and the smallest commit that leads to it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from math import inf
from time import monotonic
from typing import Any

from msgspec.structs import replace

from chatkeep.messages import STARTS_TURN, SYSTEM, Message, traits_of, weight_of
from chatkeep.serializers.codec import Codec
from chatkeep.store._engine.format import (
    DERIVED,
    DIRECTORY,
    FORMAT_1_KINDS,
    MESSAGE,
    OLD_SUMMARY,
    OWN_KINDS,
    RECORD,
    REMEMBERED_STAMPS,
    STAMP_DIGITS,
    TRANSCRIPT_KINDS,
    TURN_START,
    Move,
    Slot,
    merged,
    new_revision,
    pack_frames,
    pack_head,
    spans_of,
    spans_without,
    stamp_of,
)
from chatkeep.store._engine.gaps import across_prompts
from chatkeep.store._engine.state import NO_GAPS, State
from chatkeep.store.driver import Commit, Frame, Span
from chatkeep.store.edits import Edit

# A cold read takes along at most this many archived frames in a row to save a round trip.
_WIDEST_GAP = 8
# A head lists this many spans as format 1 does, before any are joined across system prompts.
_MOST_SPANS_APART = 32
_EARLIER_STAMP_DIGITS = (REMEMBERED_STAMPS - 1) * STAMP_DIGITS
_APART_FROM_TRANSCRIPT = frozenset((DERIVED, RECORD, DIRECTORY))


class Draft:
    """Collects one commit over `base`. Write to it and change its `meta`, then `finish` it.

    `ttl` is the writer's: None leaves the memory's retention in force, and `math.inf` lifts it.
    """

    evicted = 0
    erases = False
    adds_messages = False
    abandons_summary = False  # the summary goes, and no newer or earlier one follows from it
    is_placeholder = False  # it only makes way for the change, which is then drafted again
    listed = True  # False for the store's own keys
    # The window's spans, weight and traits, unless they must be worked out afresh.
    _summary: tuple[list[Span], int, bytes] | None

    def __init__(self, base: State, codec: Codec, ttl: float | None) -> None:
        self.base, self.messages, self.slots = base, base.messages, base.slots
        self.dropped: list[Slot] = []
        self.meta = meta = replace(base.meta, origin="")
        if not (meta.window and meta.created):
            if not base.exists:  # what an emptied memory's head still says is not the next one's
                meta.created, meta.updated, meta.tokens = 0, 0, None
            if not meta.created:
                meta.count, meta.summarized = base.transcript_length, base.is_summarized
        if ttl is not None:
            meta.ttl = 0 if ttl == inf else ttl
        #: Seconds until the memory expires.
        self.ttl = meta.ttl or None
        if base.expires is not None and meta.ttl is None and base.exists:
            self.ttl = base.seconds_left  # its writer did not store how long that had been
        self._codec = codec
        self._revision = new_revision(base.revision)
        self.stamp = stamp_of(self._revision)
        self._frames: list[Frame] = []
        self._prompts: list[Slot] = []  # the system prompts that it writes
        self._summary = base.meta.window, base.weight, base.known_traits

    def write(self, kind: str, record: dict[str, Any], place: int | None = None) -> Slot:
        """Store a record, at the end or else in the `place` of one that is erased."""
        if kind == RECORD and "name" in record:  # not the store's own, such as an owner's index
            return self._write(kind, *self._codec.encode_bytes(record), place)
        return self._write(kind, self._codec.name, self._codec.encode(record), place)

    def write_message(
        self, message: Message, derived: bool = False, place: int | None = None
    ) -> Slot:
        """Store a message."""
        kind = TURN_START if message._traits & STARTS_TURN else MESSAGE
        if message.is_note:
            self.meta.version = 2
        if derived or message.is_summary:
            kind = DERIVED
        slot = self._write(kind, self._codec.name, self._codec.encode_message(message), place)
        if message._traits == SYSTEM:
            self._prompts.append(slot)
        return slot

    def write_old_summary(self, text: str, uncovered: Iterable[Slot]) -> None:
        """Store a summary that covers all earlier messages but these."""
        self.meta.old_summaries = True
        window = merged((slot.place, slot.place + 1) for slot in uncovered)
        self.write(OLD_SUMMARY, {"text": text, "window": [list(span) for span in window]})

    def _write(self, kind: str, serializer: str, data: bytes, place: int | None) -> Slot:
        first, meta = self.base.end + len(self._frames), self.meta
        if kind in TRANSCRIPT_KINDS:
            meta.count += 1
        elif kind not in FORMAT_1_KINDS:
            meta.version = 2
            meta.records += kind not in OWN_KINDS
        label = kind
        if place is None:
            place = first
        else:
            label, meta.version = f"{kind}@{place}", 2
        frames = pack_frames(self._revision, first, label, serializer, data)
        self._frames += frames
        return Slot(first, first + len(frames), kind, serializer, self.stamp, place)

    def erase(self, slots: Iterable[Slot]) -> None:
        """Remove stored records, because a user asked for that."""
        before = len(self.dropped)
        self.dropped += slots
        self.erases |= len(self.dropped) > before

    def drop_span(self, kind: str, span: Span) -> None:
        """Remove one stored record that has not been read."""
        self.dropped.append(Slot(*span, kind, "", "", span[0]))

    def drop_directory(self) -> None:
        """Forget where the named records lie, which must be done whenever any moves or goes."""
        if self.meta.directory:
            self.drop_span(DIRECTORY, self.meta.directory)
        self.meta.directory, self.meta.recent_records = None, ()

    def archive(self, slot: Slot) -> None:
        """Count a message as being in the transcript alone."""
        self.meta.archived += 1
        if slot.place != slot.first:  # the window no longer says where it lies
            self.meta.moves += (Move(slot.place, slot.place + 1, slot.first, slot.end),)

    def rearrange(self, messages: list[Message], slots: list[Slot]) -> None:
        """Make these the window."""
        self.messages, self.slots, self._summary = messages, slots, None

    def apply(self, edit: Edit) -> "Draft":
        """Make the edit to the window, writing only what is new and will be kept."""
        base, meta = self.base, self.meta
        meta.cut = edit.cut
        meta.history |= edit.history
        if edit.summarized is not None:
            meta.summarized = edit.summarized
        if edit.folds and meta.history:
            self._keep_old_summaries()
        slots: list[Any] = base.slots.copy()
        pool, stored = [*base.messages, *edit.added, *edit.derived], len(slots)
        gone = edit.gap if edit.keep is None else set(range(len(pool))).difference(edit.keep)
        if gone:
            self._retire(edit, gone)
        for index in range(stored, len(pool)):
            derived = index >= stored + len(edit.added) or pool[index].is_summary
            slots.append(None if index in gone else self.write_message(pool[index], derived))
            if index in gone and not derived and self._is_archived(index, edit):
                self.archive(self.write_message(pool[index]))
        if edit.keep is None and edit.gap.stop <= stored:
            self._slide(pool, slots, edit.gap)
        else:
            self.rearrange(edit.select(pool), edit.select(slots))
        self._count_in(self._less_replaced(edit) if edit.discard else edit.added)
        return self

    def _slide(self, messages: list[Message], slots: list[Slot], gap: range) -> None:
        """Make these the window, less a stretch of the stored ones, without going over the rest."""
        base, stored = self.base, len(self.base.slots)
        new, spans = messages[stored:], base.meta.window
        weight, traits = base.weight + weight_of(new), base.known_traits + traits_of(new)
        new_slots = slots[stored:]
        if gap:
            start, stop = gap.start, gap.stop
            spans = spans_without(spans, slots[start], slots[stop - 1])
            weight -= weight_of(messages[start:stop])
            traits = traits[:start] + traits[stop:]
            del messages[start:stop], slots[start:stop]
        self.messages, self.slots = messages, slots
        self._summary = spans_of(new_slots, spans), weight, traits

    def _retire(self, edit: Edit, gone: Collection[int]) -> None:
        """Archive or drop the stored messages that leave the window."""
        slots = self.base.slots
        for index in gone:
            if index >= len(slots):
                continue
            if slots[index].kind != DERIVED and self._is_archived(index, edit):
                self.archive(slots[index])
            else:
                self.dropped.append(slots[index])
                self.abandons_summary |= self.base.messages[index].is_summary and not edit.folds

    def _is_archived(self, index: int, edit: Edit) -> bool:
        """Count a message that is leaving the window, and say whether the transcript keeps it."""
        if index in edit.discard:
            return False
        self.evicted += 1
        return self.meta.history

    def _keep_old_summaries(self) -> None:
        if texts := [message.text for message in self.base.messages if message.is_summary]:
            window = zip(self.base.slots, self.base.messages, strict=True)
            uncovered = [slot for slot, m in window if slot.kind != DERIVED and m._traits != SYSTEM]
            self.write_old_summary("\n\n".join(texts), uncovered)

    def _less_replaced(self, edit: Edit) -> Sequence[Message]:
        """The added messages that are new. Notices when others are replaced or reordered."""
        stored = self.base.messages
        erased = {stored[index].id for index in edit.discard if index < len(stored)}
        added = [message for message in edit.added if message.id not in erased]
        is_replaced = bool(erased) and not _slides(edit, len(stored))
        self.meta.epoch += len(added) < len(edit.added) or (is_replaced and bool(added))
        self.erases |= is_replaced
        return added

    def _count_in(self, added: Sequence[Message]) -> None:
        self.adds_messages = bool(added)
        for message in added:
            if usage := message.usage:
                inputs, outputs = self.meta.tokens or (0, 0)
                self.meta.tokens = inputs + usage.input_tokens, outputs + usage.output_tokens

    def _across_prompts(self) -> tuple[list[Span], Mapping[int, int]]:
        standing = zip(self.base.slots, self.base.messages, strict=True)
        prompts = [slot for slot, _ in takewhile(lambda pair: pair[1]._traits == SYSTEM, standing)]
        gaps = {**self.base.gaps, **{slot.first: slot.end for slot in prompts + self._prompts}}
        window, crossed = across_prompts(self.messages, self.slots, gaps)
        self.meta.length = len(self.slots) if crossed else 0
        if crossed:
            self.meta.version = 2
        return window, crossed

    def finish(self) -> tuple[Commit, State]:
        """The commit to send, and the state that it leads to."""
        base, meta, revision = self.base, self.meta, self._revision
        end = base.end + len(self._frames)
        messages, slots, gaps = self.messages, self.slots, NO_GAPS
        window, weight, traits = self._summary or (
            spans_of(slots),
            weight_of(messages),
            traits_of(messages),
        )
        if meta.length or (self._prompts and len(window) > _MOST_SPANS_APART):
            window, gaps = self._across_prompts()
        meta.window = window
        meta.stamps = self.stamp + base.meta.stamps[:_EARLIER_STAMP_DIGITS]
        drop = []
        if self.dropped:
            drop = spans_of(sorted(self.dropped))
            kinds = [slot.kind for slot in self.dropped]
            meta.count -= kinds.count(TURN_START) + kinds.count(MESSAGE)
            if meta.records:
                meta.records -= sum(kind not in OWN_KINDS for kind in kinds)
            meta.edits += meta.history and not _APART_FROM_TRANSCRIPT.issuperset(kinds)
        if meta.owner or meta.details:
            meta.version = 2
        expires = None if self.ttl is None else monotonic() + self.ttl
        outlined = base.has_outlines
        state = State(
            messages, meta.cut, slots, meta, revision, end, weight, traits, expires, outlined, gaps
        )
        if meta.records:  # a turn must not have to read any
            start = _start_of(window, end, 0)
        elif meta.history:
            start = _start_of(window, end, _WIDEST_GAP)
        else:
            start = min(window)[0] if window else end
        head = pack_head(revision, start, end, self.listed and (bool(window) or state.exists), meta)
        return Commit(base.revision or None, head, self._frames, drop, self.ttl, self.erases), state


def _slides(edit: Edit, stored: int) -> bool:
    """Whether a caller's own window moves on, which is an eviction and no request to erase."""
    gone = {index for index in edit.discard if index < stored}
    is_oldest = min(gone) <= 1 and max(gone) - min(gone) == len(gone) - 1  # past a system prompt
    return bool(edit.added) and is_oldest and max(gone) < stored - 1


def _start_of(window: Sequence[Span], end: int, widest_gap: int) -> int:
    """Where the window's newest stretch begins; what is pinned before it is fetched apart."""
    start = end
    for low, high in sorted(window, reverse=True):
        if start - high > widest_gap:
            break
        start = low
    return start
