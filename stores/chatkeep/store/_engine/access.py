"""`MemoryAccess` to a memory that a driver keeps."""

from collections.abc import AsyncIterator, Awaitable, Mapping
from datetime import timedelta
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from msgspec.structs import replace

from chatkeep.errors import ChatkeepError, ConflictError, OwnerError
from chatkeep.messages import Message
from chatkeep.store._engine import copying, ownership, transcript
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import RefusalError, beside
from chatkeep.store._engine.format import lineage_of
from chatkeep.store._engine.info import checked_metadata, info_of, pack_details, unpack_details
from chatkeep.store._engine.memories import Memories
from chatkeep.store._engine.ownership import check_owner, not_yours
from chatkeep.store._engine.revising import StoredRevision
from chatkeep.store._engine.state import State
from chatkeep.store._engine.vectors import StoredVectors
from chatkeep.store.access import MemoryAccess
from chatkeep.store.backup import Backup
from chatkeep.store.clearing import ClearWatch, watch_for_clear
from chatkeep.store.conversations import ConversationInfo, Page, check_limit
from chatkeep.store.edits import Change, View
from chatkeep.store.ids import owner_of
from chatkeep.store.revision import Revise, Revision

_PAGE_ATTEMPTS = 10
# A backend's clock and ours never agree to the millisecond on when a memory expires.
_EXPIRY_SLACK = 0.25
# Smaller differences between two clocks cannot be told from the time that a call takes.
_NOTICEABLE_SKEW = 2.0


class StoredAccess(MemoryAccess):
    """One memory of a built-in store, for its owner or, with none, for the operator."""

    def __init__(self, memories: Memories, key: str, owner: str | None = None) -> None:
        self._memories = memories
        self._engine = engine = memories.engine
        self._owner = owner.encode() if owner else b""
        self.names_owner = bool(owner)
        self.key = key
        self.runtime = engine.runtime
        self.identity = id(engine), key

    async def read(self) -> State:
        state = await self._engine.current(self.key)
        if self._owner:
            check_owner(state, self._owner)
        return state

    def edit(
        self, change: Change, known: View | None = None, takes_outlines: bool = False
    ) -> Awaitable[State]:
        assert known is None or isinstance(known, State)
        prepare = partial(self._edited, change)
        return self._memories.write(self.key, prepare, known, takes_outlines)

    async def _edited(self, change: Change, state: State) -> Draft | None:
        if self._owner:
            check_owner(state, self._owner, RefusalError)
        try:
            edit = change(state)
        except ChatkeepError as error:
            raise RefusalError(error) from None
        return self._draft(state).apply(edit) if edit else None

    def _draft(self, state: State) -> Draft:
        draft = self._engine.draft(state)
        if self._owner:
            draft.meta.owner = self._owner
        return draft

    async def revise(self, revise: Revise) -> State:
        async def prepare(state: State) -> Draft | None:
            check_owner(state, self._owner, RefusalError)
            revision = StoredRevision(self._engine, self.key, state)
            try:
                return await revision.draft() if await revise(revision) else None
            except ConflictError:  # it read what another writer has since removed, so starts over
                raise
            except ChatkeepError as error:
                raise RefusalError(error) from None

        return await self._memories.write(self.key, prepare)

    async def inspect(self) -> Revision:
        return StoredRevision(self._engine, self.key, await self.read())

    async def fork(self, key: str, revise: Revise | None) -> None:
        copy = await copying.take(self._memories, self.key, self._owner, revise)
        copy = copy or Backup(messages=[], window=[])
        # A fork is a write, so the time that it has left starts afresh.
        if self._engine.ttl is not None:
            copy = replace(copy, ttl=None, retention=None)
        elif copy.retention is not None:
            copy = replace(copy, ttl=None)
        await copying.restore(self._memories, key, copy, "", owner=self._owner)

    async def delete(self) -> None:
        await ownership.delete(self._memories, self.key, self._owner)

    def was_cleared(self, earlier: View, now: View) -> bool:
        assert isinstance(earlier, State)
        assert isinstance(now, State)
        if not earlier.exists or lineage_of(earlier.revision) == lineage_of(now.revision):
            return False
        return not self.has_expired(earlier)

    def has_expired(self, earlier: View) -> bool:
        assert isinstance(earlier, State)
        slack = min(_EXPIRY_SLACK, (earlier.meta.ttl or inf) / 10)
        return earlier.expires is not None and monotonic() >= earlier.expires - slack

    def watch_for_clear(self) -> list[ClearWatch]:
        watches = super().watch_for_clear()
        if self._owner:  # an owner may be erased before a first turn has stored anything
            watches.append(watch_for_clear((id(self._engine), self._owner)))
        return watches

    async def clock_skew(self) -> timedelta:
        seconds = await self._engine.clock_skew()
        return timedelta(seconds=seconds if abs(seconds) > _NOTICEABLE_SKEW else 0)

    def require_transcript(self, feature: str) -> None:
        pass

    async def pages(self, newest_first: bool) -> AsyncIterator[list[Message]]:
        state = await self.read()
        span = 0, state.end
        async for page in transcript.entries(self._engine, self.key, state, span, newest_first):
            yield [message for _, message in page]

    async def page(self, limit: int, cursor: str | None, newest_first: bool) -> Page:
        for _ in range(_PAGE_ATTEMPTS):
            state = await self.read()
            check_limit(limit)
            page = await transcript.page(self._engine, self.key, state, limit, cursor, newest_first)
            if page is not None:
                return page
        raise transcript.changed_while_read(self.key)

    async def info(self) -> ConversationInfo | None:
        found = await self._memories.head(self.key)
        if not found or not found[0].head.listed:
            return None
        snapshot, meta = found
        if self._owner and meta.owner != self._owner:
            raise not_yours()
        if not meta.created:  # a head of format 1 may not say, so its messages do
            state = await self.read()
            meta.created, meta.updated = await self._memories.times_of(self.key, state)
            meta.count = state.transcript_length
        return info_of(self.key, meta, snapshot.ttl)

    async def update_info(self, changes: Mapping[str, Any]) -> ConversationInfo | None:
        merged = checked_metadata(changes.get("metadata", {}))
        pack_details(changes.get("title"), {})
        owner = None
        if "owner" in changes:
            owner = owner_of(changes["owner"]).encode()
            if self._owner and owner != self._owner:
                raise OwnerError("only a handle that names no owner can change the owner")

        async def prepare(state: State) -> Draft | None:
            check_owner(state, self._owner, RefusalError)
            title, metadata = unpack_details(state.meta)
            metadata = {k: value for k, value in (metadata | merged).items() if value is not None}
            draft = self._draft(state)
            try:
                draft.meta.details = pack_details(changes.get("title", title), metadata)
            except ChatkeepError as error:
                raise RefusalError(error) from None
            if owner is not None:
                draft.meta.owner = owner
            draft.erases = bool(state.meta.details or state.meta.owner)
            new, old = draft.meta, state.meta
            return None if (new.owner, new.details) == (old.owner, old.details) else draft

        if not changes:
            return await self.info()
        state = await self._memories.write(self.key, prepare)
        if state.exists and not state.meta.created:
            return await self.info()
        return info_of(self.key, state.meta, state.seconds_left) if state.exists else None

    def vectors(self) -> StoredVectors:
        return StoredVectors(self._memories, self.key)

    def cached(self) -> Any:
        return self._engine.cache.get(beside(self.key, "recall"))

    def cache(self, value: Any, weight: int) -> None:
        self._engine.cache.put(beside(self.key, "recall"), value, weight)
