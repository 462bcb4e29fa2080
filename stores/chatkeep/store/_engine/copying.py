"""A whole memory into a `Backup`, and out of one."""

import json
import re
from bisect import bisect_left
from datetime import UTC, datetime
from math import inf
from typing import Any

from chatkeep.errors import ConflictError, InvalidInputError
from chatkeep.messages import Message, Usage
from chatkeep.store._engine.directory import records_missing
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import RefusalError
from chatkeep.store._engine.format import (
    DERIVED,
    DIRECTORY,
    EMBEDDER,
    MOVES,
    OLD_SUMMARY,
    OWN_KINDS,
    TRANSCRIPT_KINDS,
    VECTOR,
    Meta,
    Slot,
)
from chatkeep.store._engine.info import (
    checked_metadata,
    microseconds_of,
    pack_details,
    time_of,
    unpack_details,
)
from chatkeep.store._engine.memories import Memories
from chatkeep.store._engine.ownership import check_owner
from chatkeep.store._engine.revising import StoredRevision, SummaryRecord
from chatkeep.store._engine.state import State
from chatkeep.store._engine.transcript import message_in, scan
from chatkeep.store._engine.vectors import Embedding
from chatkeep.store.backup import Backup, BackupInfo, check_backup
from chatkeep.store.ids import owner_of
from chatkeep.store.rereading import reread_on_conflict
from chatkeep.store.revision import Revise
from chatkeep.store.urls import as_seconds

_SHORTEST_TTL = 0.001


async def take(
    memories: Memories, key: str, owner: bytes = b"", revise: Revise | None = None
) -> Backup | None:
    """Read a memory as it was at one instant, and as `revise` would leave it; None if empty."""
    return await reread_on_conflict(lambda: _take(memories, key, owner, revise))


async def _take(memories: Memories, key: str, owner: bytes, revise: Revise | None) -> Backup | None:
    engine = memories.engine
    was_cached = engine.cache.get(key) is not None
    state = await engine.current(key)
    check_owner(state, owner)
    revision = StoredRevision(engine, key, state)
    draft = await revision.draft() if revise and await revise(revision) else engine.draft(state)
    if not state.exists:
        return None
    ttl = state.seconds_left
    if was_cached:  # then the backend has only said that the revision is the same
        if not (snapshot := await memories.snapshot(key)):
            return None
        ttl = snapshot.ttl
    contents = _Contents(memories, draft)
    if _has_more_than_a_window(state):
        await contents.read(key)
    slots = sorted(contents.messages, key=lambda slot: slot.place)
    places = [slot.place for slot in slots]
    index_of = {place: index for index, place in enumerate(places)}
    meta = state.meta
    return Backup(
        messages=[contents.messages[slot] for slot in slots],
        window=[index_of[slot.place] for slot in draft.slots],
        derived=[index for index, slot in enumerate(slots) if slot.kind == DERIVED],
        cut=draft.meta.cut,
        history=meta.history,
        vectors={index_of[at]: vector for at, vector in contents.vectors.items() if at in index_of},
        embedder=contents.embedder,
        ttl=ttl,
        revision=state.revision,
        origin=meta.origin,
        retention=inf if meta.ttl == 0 else meta.ttl,
        info=_info_of(meta),
        summarized=state.is_summarized,
        old_summaries=[
            (
                summary.text,
                bisect_left(places, place),
                [index_of[at] for span in summary.window for at in range(*span) if at in index_of],
            )
            for place, summary in contents.old_summaries.items()
        ],
        records=contents.records,
        unknown=meta.unknown.decode(),
    )


def _has_more_than_a_window(state: State) -> bool:
    meta = state.meta
    return bool(meta.records or meta.archived or (meta.history and meta.window != [(0, state.end)]))


class _Contents:
    """The records of a memory that a draft leaves."""

    def __init__(self, memories: Memories, draft: Draft) -> None:
        self._engine, self._draft = memories.engine, draft
        self.messages: dict[Slot, Message] = dict(zip(draft.slots, draft.messages, strict=True))
        self.vectors: dict[int, bytes] = {}
        self.embedder: bytes | None = None
        self.old_summaries: dict[int, SummaryRecord] = {}
        self.records: list[tuple[str, dict[str, Any]]] = []

    async def read(self, key: str) -> None:
        state, passed_over = self._draft.base, {*self._draft.dropped, *self.messages}
        async for records in scan(self._engine, key, state, (0, state.end)):
            for slot, data in records:
                if slot not in passed_over:
                    self._take(slot, data)
        if len(self.records) != state.meta.records:
            raise await records_missing(self._engine, key, state)

    def _take(self, slot: Slot, data: bytes) -> None:
        decode, name = self._engine.codec.decode, slot.serializer
        if slot.kind in TRANSCRIPT_KINDS:
            self.messages[slot] = message_in(self._engine, (slot, data))
        elif slot.kind == EMBEDDER:
            self.embedder = decode(name, data, Embedding.from_record).vector
        elif slot.kind == VECTOR:
            embedding = decode(name, data, Embedding.from_record)
            self.vectors[embedding.turn] = embedding.vector
        elif slot.kind == OLD_SUMMARY:
            self.old_summaries[slot.place] = decode(name, data, SummaryRecord.from_record)
        elif slot.kind not in OWN_KINDS:
            self.records.append((slot.kind, decode(name, data, dict)))


def _info_of(meta: Meta) -> BackupInfo | None:
    if not meta.created:
        return None
    title, metadata = unpack_details(meta)
    return BackupInfo(
        owner=meta.owner.decode() or None,
        title=title,
        metadata=metadata,
        created_at=time_of(meta.created),
        updated_at=time_of(meta.updated),
        usage=Usage(None, *meta.tokens) if meta.tokens else None,
    )


async def restore(
    memories: Memories,
    key: str,
    backup: Backup,
    expected: str | None,
    origin: str = "",
    *,
    owner: bytes = b"",
    keeps_expiry: bool = False,
) -> None:
    """Replace all that the key has, in one write.

    An `expected` revision must be the stored one; an empty one asks that the key have nothing.
    """
    check_backup(backup, origin)

    async def prepare(state: State) -> Draft:
        check_owner(state, owner, RefusalError)
        if expected is not None and (state.revision != expected if expected else state.exists):
            problem = "has changed" if expected else "already has a conversation"
            raise RefusalError(ConflictError(f"memory {key[:80]!r} {problem}"))
        ttl = None if keeps_expiry else memories.engine.ttl
        draft = Draft(state, memories.engine.codec, ttl)
        await _erase_all(memories, key, draft)
        _fill(draft, backup)
        _set_info(draft, backup)
        _set_expiry(draft, backup, ttl)
        draft.meta.origin = origin
        return draft

    await memories.write(key, prepare)


async def _erase_all(memories: Memories, key: str, draft: Draft) -> None:
    state, meta = draft.base, draft.meta
    if meta.history or meta.records:
        async for page in scan(memories.engine, key, state, (0, state.end)):
            draft.erase(slot for slot, _ in page if slot.kind != DIRECTORY)
    else:
        draft.erase(state.slots)
    for first, end, _ in meta.move_pages:
        draft.drop_span(MOVES, (first, end))
    meta.moves = meta.move_pages = ()
    draft.drop_directory()
    meta.epoch += state.exists
    meta.old_summaries = False
    draft.erases |= state.exists


def _fill(draft: Draft, backup: Backup) -> None:
    derived, meta = set(backup.derived), draft.meta
    slots: list[Slot] = []
    old_summaries = sorted(backup.old_summaries, key=lambda summary: summary[1])[::-1]
    for index, message in enumerate([*backup.messages, None]):
        while old_summaries and old_summaries[-1][1] <= index:
            text, _, uncovered = old_summaries.pop()
            draft.write_old_summary(text, [slots[at] for at in uncovered])
        if message:
            slots.append(draft.write_message(message, index in derived))
    if backup.embedder is not None:
        draft.write(EMBEDDER, {"vector": backup.embedder})
    for index, vector in backup.vectors.items():
        draft.write(VECTOR, {"turn": slots[index].place, "vector": vector})
    for kind, record in backup.records:
        if not re.fullmatch("[a-z]", kind) or kind in OWN_KINDS:
            raise InvalidInputError(f"the backup has a record of the kind {kind[:8]!r}")
        draft.write(kind, checked_metadata(record, "a record"))
    window = backup.window
    draft.rearrange([backup.messages[at] for at in window], [slots[at] for at in window])
    meta.archived = len(slots) - len(window)
    meta.cut, meta.history, meta.summarized = backup.cut, backup.history, backup.summarized
    meta.unknown = _checked_keys(backup.unknown)
    if meta.unknown:
        meta.version = 2


def _checked_keys(unknown: str) -> bytes:
    try:
        keys = {k: v for k, v in json.loads(unknown or "{}").items() if not hasattr(Meta, k)}
        return json.dumps(keys, separators=(",", ":"), allow_nan=False).encode() if keys else b""
    except (ValueError, AttributeError):
        raise InvalidInputError("the backup's unknown keys are not a JSON object") from None


def _set_info(draft: Draft, backup: Backup) -> None:
    """Take the backup's info. What it does not say of the owner and the title stays as it is."""
    info, meta = backup.info or BackupInfo(), draft.meta
    if info.owner is not None:
        meta.owner = owner_of(info.owner).encode()
    if backup.info:
        meta.details = pack_details(info.title, info.metadata)
    if not (backup.info or backup.messages or backup.records):  # an empty backup erases
        meta.owner = meta.details = b""
    times = [message.created_at for message in backup.messages] or [datetime.now(UTC)]
    meta.created = microseconds_of(info.created_at or min(times))
    meta.updated = microseconds_of(info.updated_at or max(times))
    usages = [info.usage] if info.usage else [m.usage for m in backup.messages if m.usage]
    tokens = sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)
    meta.tokens = tokens if usages else None


def _set_expiry(draft: Draft, backup: Backup, store_ttl: float | None) -> None:
    """Of the backup's time and the store's, the shorter holds. With neither, the memory's own."""
    if store_ttl == inf:
        return
    limit = store_ttl or inf
    if backup.retention is not None:
        given = inf if backup.retention == inf else as_seconds("retention", backup.retention)
        retention = min(given, limit)
        draft.meta.ttl, draft.ttl = (0, None) if retention == inf else (retention, retention)
    if backup.ttl is not None:
        draft.ttl = min(as_seconds("ttl", max(backup.ttl, _SHORTEST_TTL)), draft.ttl or inf)
        if draft.meta.ttl == 0:
            draft.meta.ttl = None
