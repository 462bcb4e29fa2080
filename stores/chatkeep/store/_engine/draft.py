"""The next revision of a memory, and the smallest commit that leads to it."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from math import inf
from time import monotonic
from typing import Any

from chatkeep.messages import STARTS_TURN, SYSTEM, Message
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
    lineage_of,
    merged,
    new_revision,
    pack_frames,
    pack_head,
    spans_of,
    spans_without,
    stamp_of,
)
from chatkeep.store._engine.state import State
from chatkeep.store.driver import Commit, Frame, Span
from chatkeep.store.edits import Edit

# A cold read takes along at most this many archived frames in a row to save a round trip.
_WIDEST_GAP = 8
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
    listed = True  # False for the store's own keys
    _window: list[Span] | None = None  # the spans of `slots`, if they are known already

    def __init__(self, base: State, codec: Codec, ttl: float | None) -> None:
        self.base = base
        self.messages = base.messages
        self.slots = base.slots
        self.dropped: list[Slot] = []
        self.meta = meta = copy(base.meta)
        meta.origin = ""
        if not base.exists:  # what an emptied memory's head still says is not the next one's
            meta.created, meta.updated, meta.tokens = 0, 0, None
        if not meta.created:
            meta.count, meta.summarized = base.transcript_length, base.is_summarized
        if ttl is not None:
            meta.ttl = 0 if ttl == inf else ttl
        #: Seconds until the memory expires.
        self.ttl = meta.ttl or None
        if meta.ttl is None and base.expires is not None and base.exists:
            self.ttl = base.seconds_left  # its writer did not store how long that had been
        self._codec = codec
        self._revision = revision = new_revision(base.revision)
        self._lineage, self.stamp = lineage_of(revision), stamp_of(revision)
        self._frames: list[Frame] = []

    def write(self, kind: str, record: dict[str, Any], place: int | None = None) -> Slot:
        """Store a record, at the end or else in the `place` of one that is erased."""
        return self._write(kind, self._codec.encode(record), place)

    def write_message(
        self, message: Message, derived: bool = False, place: int | None = None
    ) -> Slot:
        """Store a message."""
        kind = TURN_START if message._traits & STARTS_TURN else MESSAGE
        if message.is_note:
            self.meta.version = 2
        data = self._codec.encode_message(message)
        return self._write(DERIVED if derived or message.is_summary else kind, data, place)

    def write_old_summary(self, text: str, uncovered: Iterable[Slot]) -> None:
        """Store a summary that covers all earlier messages but these."""
        self.meta.old_summaries = True
        window = merged((slot.place, slot.place + 1) for slot in uncovered)
        self.write(OLD_SUMMARY, {"text": text, "window": [list(span) for span in window]})

    def _write(self, kind: str, data: bytes, place: int | None) -> Slot:
        first, name, meta = self.base.end + len(self._frames), self._codec.name, self.meta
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
        frames = pack_frames(self._lineage, self.stamp, first, label, name, data)
        self._frames += frames
        return Slot(first, first + len(frames), kind, name, self.stamp, place)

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
        self.messages, self.slots, self._window = messages, slots, None

    def apply(self, edit: Edit) -> "Draft":
        """Make the edit to the window, writing only what is new and will be kept."""
        base, meta, new = self.base, self.meta, (*edit.added, *edit.derived)
        meta.cut = edit.cut
        meta.history = meta.history or edit.history
        if edit.summarized is not None:
            meta.summarized = edit.summarized
        if edit.folds and meta.history:
            self._keep_old_summaries()
        self.messages = edit.window(base.messages)
        slots: list[Any] = base.slots.copy()
        stored = len(slots)
        gone: Collection[int] = edit.gap
        if edit.keep is not None:
            gone = set(range(stored + len(new))).difference(edit.keep)
        for index in gone:
            if index >= stored:
                continue
            if slots[index].kind != DERIVED and self._is_archived(index, edit):
                self.archive(slots[index])
            else:
                self.dropped.append(slots[index])
                self.abandons_summary |= base.messages[index].is_summary and not edit.folds
        derived_from = stored + len(edit.added)
        for index, message in enumerate(new, stored):
            derived = index >= derived_from or message.is_summary
            slot = None
            if index not in gone:
                slot = self.write_message(message, derived)
            elif not derived and self._is_archived(index, edit):
                self.archive(self.write_message(message))
            slots.append(slot)
        if edit.keep is None and edit.gap.stop <= stored:
            spans = base.meta.window
            if gone:
                spans = spans_without(spans, slots[edit.gap.start], slots[edit.gap.stop - 1])
            self._window = spans_of(slots[stored:], spans)
        self.slots = edit.select(slots)
        self._take_note_of(edit)
        return self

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

    def _take_note_of(self, edit: Edit) -> None:
        """Count the usage of new replies, and notice when messages are replaced or reordered."""
        meta, stored, added = self.meta, self.base.messages, edit.added
        if edit.discard:
            erased = {stored[index].id for index in edit.discard if index < len(stored)}
            added = [message for message in added if message.id not in erased]
            is_replaced = bool(erased) and not _slides(edit, len(stored))
            meta.epoch += len(added) < len(edit.added) or (is_replaced and bool(added))
            self.erases |= is_replaced
        self.adds_messages = bool(added)
        for message in added:
            if usage := message.usage:
                inputs, outputs = meta.tokens or (0, 0)
                meta.tokens = inputs + usage.input_tokens, outputs + usage.output_tokens

    def finish(self) -> tuple[Commit, State]:
        """The commit to send, and the state that it leads to."""
        base, meta, revision = self.base, self.meta, self._revision
        end = base.end + len(self._frames)
        meta.window = window = self._window or spans_of(self.slots)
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
        state = State(self.messages, meta.cut, self.slots, meta, revision, end, expires)
        if meta.records:  # a turn must not have to read any
            start = _start_of(window, end, 0)
        elif meta.history:
            start = _start_of(window, end, _WIDEST_GAP)
        else:
            start = min(window)[0] if window else end
        head = pack_head(revision, start, end, self.listed and state.exists, meta)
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
