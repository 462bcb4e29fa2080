"""The one concrete store, as `open_store` returns it, for sync and for asyncio."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from time import perf_counter
from typing import Any, NamedTuple, Self

import msgspec

from chatkeep._concurrency.runtime import flatten, iterate_blocking, run_blocking
from chatkeep.errors import ChatkeepError, ConfigError, ConflictError, InvalidInputError
from chatkeep.messages import Message, checked_messages
from chatkeep.store._engine import copying, ownership
from chatkeep.store._engine.access import StoredAccess
from chatkeep.store._engine.engine import PAST_EVERY_FRAME, Engine
from chatkeep.store._engine.memories import Memories
from chatkeep.store._engine.owners import OwnedConversations
from chatkeep.store._engine.records import StoredRecords
from chatkeep.store._engine.state import State
from chatkeep.store.access import MemoryAccess
from chatkeep.store.backup import Backup
from chatkeep.store.contract import AsyncChatMemoryStore, ChatMemoryStore
from chatkeep.store.conversations import ConversationPage, SearchHit, needs_a_driver
from chatkeep.store.driver import Capability
from chatkeep.store.edits import Edit, View, replacement
from chatkeep.store.ids import MemoryId, key_of, owner_of
from chatkeep.store.records import AsyncRecords, Records
from chatkeep.store.three_method import ThreeMethodAccess

_ALWAYS = {Capability.ATOMIC_APPEND, Capability.LISTING, Capability.EXPIRY, Capability.HISTORY}


class Stored(NamedTuple):
    """A memory's messages, and the revision to give `update_messages`; empty for an unknown id."""

    messages: list[Message]
    revision: str


class Health(msgspec.Struct, frozen=True):
    """Whether the backend answered a read, and how quickly. True if it did."""

    ok: bool
    seconds: float
    error: str | None = None

    def __bool__(self) -> bool:
        return self.ok


class _BuiltInStore:
    """What the two stores share. Public methods differ only in how they run these coroutines."""

    def __init__(self, engine: Engine, namespace: str) -> None:
        self.engine = engine
        self.memories = Memories(engine)
        self.namespace = namespace
        self.serializer = engine.codec.name
        self.ttl = engine.ttl
        self.capabilities = engine.retrier.driver.capabilities | _ALWAYS

    def __repr__(self) -> str:
        options = f"namespace={self.namespace!r}, serializer={self.serializer!r}"
        return f"<{type(self).__name__} {self.engine.retrier.name} {options}>"

    def schema(self) -> str:
        """The statements that create what the backend needs; empty if it needs none."""
        return self.engine.retrier.driver.schema()

    async def _read(self, memory_id: MemoryId) -> Stored:
        state = await self.engine.current(key_of(memory_id))
        return Stored(list(state.messages), state.revision)

    async def _update(self, memory_id: MemoryId, messages: Any, expected: str | None) -> None:
        if not isinstance(expected, str | None):
            raise InvalidInputError("expected_revision must be a revision that read() returned")
        key, given = key_of(memory_id), checked_messages(messages)

        def change(state: View) -> Edit | None:
            assert isinstance(state, State)
            if expected is not None and state.revision != expected:
                raise ConflictError(f"memory {key[:80]!r} has changed since revision {expected!r}")
            if not (given or state.revision):
                return None
            # Without a transcript, whose order must hold, an update also changes the serializer.
            is_uniform = all(slot.serializer == self.serializer for slot in state.slots)
            return replacement(state, given, state.has_transcript or is_uniform)

        await StoredAccess(self.memories, key).edit(change)

    async def _append(self, memory_id: MemoryId, messages: Iterable[Message]) -> None:
        key, added = key_of(memory_id), checked_messages(messages)
        if added:
            access = StoredAccess(self.memories, key)
            await access.edit(lambda view: Edit(added, cut=view.cut), takes_outlines=True)

    def _records(self, memory_id: MemoryId, owner: MemoryId | None) -> StoredRecords:
        name = b"" if owner is None else owner_of(owner).encode()
        return StoredRecords(self.memories, key_of(memory_id), name)

    async def _health(self) -> Health:
        retrier, started = self.engine.retrier, perf_counter()
        try:
            # A moment's patience lets a connection that went stale be replaced.
            await retrier.call(
                retrier.deadline(0.1), retrier.driver.load, "health", None, PAST_EVERY_FRAME
            )
        except ChatkeepError as error:
            return Health(False, perf_counter() - started, str(error))
        return Health(True, perf_counter() - started)


class Store(_BuiltInStore, ChatMemoryStore):
    """A store on a built-in or plugged-in driver. Safe to share between threads."""

    def get_messages(self, memory_id: MemoryId) -> list[Message]:
        return list(run_blocking(self.engine.current(key_of(memory_id))).messages)

    def read(self, memory_id: MemoryId) -> Stored:
        """Return the messages with their revision."""
        return run_blocking(self._read(memory_id))

    def update_messages(
        self,
        memory_id: MemoryId,
        messages: Iterable[Message],
        *,
        expected_revision: str | None = None,
    ) -> None:
        """Replace the id's messages with exactly these, atomically.

        Args:
            memory_id: Text, an integer or a UUID.
            messages: The new window. No policy is applied.
            expected_revision: From `read`. The write is made only if nothing has been since.

        Raises:
            ConflictError: `expected_revision` is stale.
        """
        run_blocking(self._update(memory_id, messages, expected_revision))

    def append_messages(self, memory_id: MemoryId, messages: Iterable[Message]) -> None:
        """Add messages at the end, atomically."""
        run_blocking(self._append(memory_id, messages))

    def delete_messages(self, memory_id: MemoryId) -> None:
        run_blocking(ownership.delete(self.memories, key_of(memory_id)))

    def memory_ids(self) -> Iterator[str]:
        return iterate_blocking(self.engine.keys())

    def conversations(
        self,
        owner: MemoryId,
        limit: int = 50,
        cursor: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> ConversationPage:
        """Return a page of an owner's conversations, the one with the newest message first.

        Args:
            owner: As given to `ChatMemory`.
            limit: The most that the page holds.
            cursor: The previous page's, to go on from there.
            where: Metadata that a conversation must have. None asks that it lack the key.

        Raises:
            InvalidInputError: The owner, limit, cursor or `where` is not valid.
        """
        return run_blocking(OwnedConversations(self.memories, owner).page(limit, cursor, where))

    def search(self, owner: MemoryId, text: str, limit: int = 20) -> list[SearchHit]:
        """Return up to `limit` of an owner's messages that hold all the words of `text`.

        Case is ignored, and a word may be part of a longer one. This reads the owner's
        transcripts, from the newest conversation and message back.

        Raises:
            InvalidInputError: The owner, text or limit is not valid.
        """
        return run_blocking(OwnedConversations(self.memories, owner).search(text, limit))

    def delete_owner(self, owner: MemoryId) -> int:
        """Erase all that an owner has, and return how many conversations that was.

        Raises:
            CorruptDataError: One could not be read. The others have been erased.
        """
        return run_blocking(OwnedConversations(self.memories, owner).delete())

    def records(self, memory_id: MemoryId, owner: MemoryId | None = None) -> Records:
        """Return a handle on the named bytes that a memory holds beside its messages.

        Args:
            memory_id: Text, an integer or a UUID.
            owner: As given to `ChatMemory`.
        """
        return Records(self._records(memory_id, owner))

    def purge_expired(self) -> int:
        """Erase the bytes of expired memories, and return how many there were."""
        return run_blocking(self.engine.purge())

    def backup(self, memory_id: MemoryId) -> Backup | None:
        """Return all that the id has, or None if it has nothing."""
        return run_blocking(copying.take(self.memories, key_of(memory_id)))

    def restore(
        self,
        memory_id: MemoryId,
        backup: Backup,
        *,
        expected_revision: str | None = "",
        origin: str = "",
    ) -> None:
        """Make the id hold `backup`, in one write.

        By default the id must have nothing; give its revision, or None, to replace what it has.
        A later backup reports `origin` until something else is written. Of the backup's expiry
        and the store's `ttl`, the shorter holds.

        Raises:
            ConflictError: The id has something other than `expected_revision`.
            InvalidInputError: The backup's parts do not agree.
        """
        run_blocking(
            copying.restore(self.memories, key_of(memory_id), backup, expected_revision, origin)
        )

    def describe(self) -> dict[str, Any]:
        """Return what the backend says of its version, durability and size."""
        return run_blocking(self.engine.describe())

    def health(self) -> Health:
        """Try one read. Never raises."""
        return run_blocking(self._health())

    def close(self) -> None:
        run_blocking(self.engine.close())


class AsyncStore(_BuiltInStore, AsyncChatMemoryStore):
    """`Store` with its methods awaited. It connects in `async with`, or on first use."""

    async def get_messages(self, memory_id: MemoryId) -> list[Message]:
        return list((await self.engine.current(key_of(memory_id))).messages)

    async def read(self, memory_id: MemoryId) -> Stored:
        """See `Store.read`."""
        return await self._read(memory_id)

    async def update_messages(
        self,
        memory_id: MemoryId,
        messages: Iterable[Message],
        *,
        expected_revision: str | None = None,
    ) -> None:
        """See `Store.update_messages`."""
        await self._update(memory_id, messages, expected_revision)

    async def append_messages(self, memory_id: MemoryId, messages: Iterable[Message]) -> None:
        """See `Store.append_messages`."""
        await self._append(memory_id, messages)

    async def delete_messages(self, memory_id: MemoryId) -> None:
        await ownership.delete(self.memories, key_of(memory_id))

    def memory_ids(self) -> AsyncIterator[str]:
        return flatten(self.engine.keys())

    async def conversations(
        self,
        owner: MemoryId,
        limit: int = 50,
        cursor: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> ConversationPage:
        """See `Store.conversations`."""
        return await OwnedConversations(self.memories, owner).page(limit, cursor, where)

    async def search(self, owner: MemoryId, text: str, limit: int = 20) -> list[SearchHit]:
        """See `Store.search`."""
        return await OwnedConversations(self.memories, owner).search(text, limit)

    async def delete_owner(self, owner: MemoryId) -> int:
        """See `Store.delete_owner`."""
        return await OwnedConversations(self.memories, owner).delete()

    def records(self, memory_id: MemoryId, owner: MemoryId | None = None) -> AsyncRecords:
        """See `Store.records`."""
        return AsyncRecords(self._records(memory_id, owner))

    async def purge_expired(self) -> int:
        """See `Store.purge_expired`."""
        return await self.engine.purge()

    async def backup(self, memory_id: MemoryId) -> Backup | None:
        """See `Store.backup`."""
        return await copying.take(self.memories, key_of(memory_id))

    async def restore(
        self,
        memory_id: MemoryId,
        backup: Backup,
        *,
        expected_revision: str | None = "",
        origin: str = "",
    ) -> None:
        """See `Store.restore`."""
        await copying.restore(self.memories, key_of(memory_id), backup, expected_revision, origin)

    async def describe(self) -> dict[str, Any]:
        """See `Store.describe`."""
        return await self.engine.describe()

    async def health(self) -> Health:
        """See `Store.health`."""
        return await self._health()

    async def close(self) -> None:
        await self.engine.close()

    async def __aenter__(self) -> Self:
        await self.engine.retrier.open_or_close()
        return self


def access_to(
    store: object, memory_id: MemoryId, owner: MemoryId | None, asynchronous: bool
) -> MemoryAccess:
    """The way to one memory of any store, for its owner or, with none, for the operator."""
    if isinstance(store, AsyncStore if asynchronous else Store):
        name = None if owner is None else owner_of(owner)
        return StoredAccess(store.memories, key_of(memory_id), name)
    if isinstance(store, AsyncChatMemoryStore if asynchronous else ChatMemoryStore):
        if owner is not None:
            raise needs_a_driver("owner=")
        return ThreeMethodAccess(store, key_of(memory_id), asynchronous)
    if isinstance(store, ChatMemoryStore | AsyncChatMemoryStore):
        right = "chatkeep.ChatMemory" if asynchronous else "chatkeep.aio.ChatMemory"
        raise ConfigError(f"sync and asyncio are mixed up: this store goes with {right}")
    raise ConfigError(
        f"store must be a ChatMemoryStore, as from open_store, not {type(store).__name__}"
    )
