"""All of one owner's conversations: listing, searching and erasing them."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import insort
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from chatkeep.errors import (
    ChatkeepError,
    ConfigError,
    CorruptDataError,
    InvalidInputError,
    UnreadableDataError,
)
from chatkeep.store._engine.format import Meta, stamp_of
from chatkeep.store._engine.info import checked_metadata, info_of
from chatkeep.store._engine.memories import Memories
from chatkeep.store._engine.owner_index import IndexEntry, OwnerIndex
from chatkeep.store._engine.retrying import log
from chatkeep.store._engine.searching import Search
from chatkeep.store.clearing import note_cleared
from chatkeep.store.conversations import ConversationInfo, ConversationPage, SearchHit, check_limit
from chatkeep.store.driver import Snapshot
from chatkeep.store.ids import owner_of
from chatkeep.store.rereading import reread_on_conflict

# A conversation's time and id. Conversations are listed from the greatest down.
_Position = tuple[int, str]

_FIRST_SEARCHED, _MOST_SEARCHED = 50, 1000  # conversations in a page
_CURSOR = re.compile(r"(-?\d{1,20})\.([A-Za-z0-9_-]+)")


class OwnedConversations:
    """The conversations of one owner."""

    def __init__(self, memories: Memories, owner: object) -> None:
        self._memories = memories
        self._owner = owner_of(owner).encode()
        self._index = OwnerIndex(memories.engine, self._owner)

    async def page(
        self, limit: int, cursor: str | None, where: Mapping[str, Any] | None
    ) -> ConversationPage:
        """Up to `limit` conversations that match `where`, from where `cursor` left off."""
        check_limit(limit)
        after = None if cursor is None else _position_in(cursor)
        wanted = {} if where is None else checked_metadata(where, "where")
        heads: dict[str, tuple[Snapshot, Meta] | None] = {}
        return await reread_on_conflict(partial(self._page, limit, after, wanted, heads))

    async def _page(
        self,
        limit: int,
        after: _Position | None,
        wanted: dict[str, Any],
        heads: dict[str, tuple[Snapshot, Meta] | None],
    ) -> ConversationPage:
        # A head from an earlier attempt may be older than an entry, and so cannot condemn it.
        earlier = {key: found for key, found in heads.items() if self._owns(found)}
        heads.clear()
        heads.update(earlier)
        best: list[tuple[_Position, ConversationInfo]] = []
        seen: set[str] = set()
        spare: list[IndexEntry] = []
        async for entry in self._index.newest_first(after and after[0]):
            if len(best) > limit and best[0][0] > (entry.until, entry.key):
                break
            if entry.key not in heads:
                try:
                    heads[entry.key] = await self._memories.head(entry.key)
                except CorruptDataError as error:
                    if isinstance(error, UnreadableDataError):
                        raise
                    log.warning("a damaged conversation is left out of its owner's listing")
                    continue
            found = heads[entry.key]
            if entry.key not in earlier and self._is_spare(entry, found):
                spare.append(entry)
            if not found or not self._owns(found) or entry.key in seen:
                continue
            seen.add(entry.key)
            position, info = (
                (found[1].updated, entry.key),
                info_of(entry.key, found[1], found[0].ttl),
            )
            if (after is None or position < after) and _matches(info.metadata, wanted):
                insort(best, (position, info))
                del best[: -limit - 1]
        if spare:
            with suppress(ChatkeepError):  # a listing must work on a read-only replica too
                for entry in spare:
                    if not heads[entry.key]:
                        await self._erase_remains(entry.key)
                await self._index.remove(spare)
        shown = best[::-1][:limit]
        return ConversationPage(
            [info for _, info in shown], _cursor_at(shown[-1][0]) if len(best) > limit else None
        )

    async def _erase_remains(self, key: str) -> None:
        """Erase what an expired memory has left, before its entry no longer says whose that was."""
        await self._memories.engine.delete(key, "")

    def _owns(self, found: tuple[Snapshot, Meta] | None) -> bool:
        return found is not None and found[1].owner == self._owner

    def _is_spare(self, entry: IndexEntry, found: tuple[Snapshot, Meta] | None) -> bool:
        """Whether nothing needs the entry, going by a head that was read after it."""
        if found is None:
            return True
        if stamp_of(found[0].head.revision) == entry.base:  # its commit may yet land
            return False
        return not self._owns(found) or entry.until < found[1].indexed

    async def search(self, text: str, limit: int) -> list[SearchHit]:
        """Messages that hold all the words, from the newest conversation and message back."""
        check_limit(limit)
        if not isinstance(text, str):
            raise InvalidInputError(f"search for text, not {type(text).__name__}")
        search, hits = Search(self._memories.engine, text), list[SearchHit]()
        if search.words:
            async for info in self._all():
                hits += await reread_on_conflict(
                    partial(self._hits_in, info.id, search, limit - len(hits))
                )
                if len(hits) == limit:
                    break
        return hits

    async def _all(self) -> AsyncIterator[ConversationInfo]:
        """Pages start small, as a search may end early, and grow, as each rereads some heads."""
        size, cursor = _FIRST_SEARCHED, None
        while True:
            conversations, cursor = await self.page(size, cursor, None)
            for info in conversations:
                yield info
            if cursor is None:
                return
            size = min(2 * size, _MOST_SEARCHED)

    async def _hits_in(self, key: str, search: Search, limit: int) -> list[SearchHit]:
        state = await self._memories.engine.current(key)
        return await search.hits_in(key, state, limit) if state.meta.owner == self._owner else []

    async def delete(self) -> int:
        """Erase every conversation and then the index, and return how many there were."""
        note_cleared((id(self._memories.engine), self._owner))
        erased = 0
        unreadable: CorruptDataError | None = None
        done: list[IndexEntry] = []
        for entry in await reread_on_conflict(self._entries):
            try:
                was_owned, is_done = await self._erase(entry)
            except CorruptDataError as error:  # whose it is cannot be told, so it stays
                unreadable = error
                continue
            erased += was_owned
            done += [entry] * is_done
        await self._index.remove(done)
        if unreadable:
            raise unreadable
        return erased

    async def _entries(self) -> list[IndexEntry]:
        return [entry async for entry in self._index.newest_first()]

    async def _erase(self, entry: IndexEntry) -> tuple[bool, bool]:
        """Erase an entry's conversation. Say if it was the owner's, and if the entry can go."""
        engine, was_owned = self._memories.engine, False
        deleted = None
        while found := await self._memories.head(entry.key):
            head = found[0].head
            if head.revision == deleted:
                raise ConfigError("the driver's delete must take a whole revision as its prefix")
            deleted = head.revision
            is_placeholder = not head.listed and stamp_of(head.revision) == entry.base
            if not (self._owns(found) or is_placeholder):
                break
            # The whole revision is named, since the memory may be changing hands.
            await engine.delete(entry.key, head.revision)
            note_cleared((id(engine), entry.key))
            was_owned |= not is_placeholder
        if not found and not deleted:
            await self._erase_remains(entry.key)
        return was_owned, self._is_spare(entry, found)


def _matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(
        metadata.get(name) == value
        and isinstance(metadata.get(name), bool) == isinstance(value, bool)
        for name, value in wanted.items()
    )


def _cursor_at(position: _Position) -> str:
    return f"{position[0]}.{urlsafe_b64encode(position[1].encode()).decode().rstrip('=')}"


def _position_in(cursor: object) -> _Position:
    if isinstance(cursor, str) and (match := _CURSOR.fullmatch(cursor)):
        with suppress(ValueError):
            return int(match[1]), urlsafe_b64decode(match[2] + "==").decode()
    raise InvalidInputError("the cursor is not one that conversations returned")
