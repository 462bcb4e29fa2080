"""The logic of every built-in store, written once for the sync and asyncio classes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

from chatkeep import telemetry
from chatkeep.errors import ChatkeepError, ConflictError, CorruptDataError, UnavailableError
from chatkeep.messages import Message
from chatkeep.serializers.codec import Codec
from chatkeep.store.cache import Cache
from chatkeep.store.driver import Snapshot
from chatkeep.store.format import lineage_of
from chatkeep.store.ledger import Change, replacement
from chatkeep.store.link import Link, jitter, log
from chatkeep.store.reader import Reader
from chatkeep.store.runtime import KeyLocks, Runtime
from chatkeep.store.state import ABSENT, Draft, State
from chatkeep.store.writer import Writer

Prepare = Callable[[State], Awaitable[Draft | None]]

_BYTES_PER_STATE = 2000
# After this long, a connection may be dead and others may have written. A read finds out safely.
_TRUST_SECONDS = 60.0
PAST_EVERY_FRAME = 10**13
_NO_LINEAGE = "-"

_PURGE_BATCH = 500
_PURGE_AFTER_WRITE = 32
_WRITES_PER_PURGE = 16
_WRITES_PER_PURGE_WITHOUT_TTL = 1000
_SECONDS_PER_PURGE = 10.0


class Engine:
    """Reads and edits memories through a driver. Keys are checked already."""

    def __init__(
        self, link: Link, runtime: Runtime, codec: Codec, ttl: float | None, cache_bytes: int
    ) -> None:
        self.link = link
        self.runtime = runtime
        self.codec = codec
        self.ttl = ttl
        self.cache = Cache(cache_bytes)
        self.reader = Reader(link, codec)
        self.locks = KeyLocks(runtime)
        self._writer = Writer(link, self.reader)
        self._writes_since_purge = 0
        self._next_purge = 0.0

    def _remember(self, key: str, state: State) -> State:
        weight = (
            _BYTES_PER_STATE + 4 * len(key) + sum([message.footprint for message in state.messages])
        )
        self.cache.put(key, (state, monotonic()) if state.revision else None, weight)
        return state

    async def current(self, key: str) -> State:
        """What is stored now."""
        cached = self.cache.get(key)
        work = self.reader.refresh(key, cached[0] if cached else ABSENT, self.link.deadline())
        state = await telemetry.observed("read", self.link.backend, work)
        if cached and state is cached[0]:
            self.cache.touch(key, cached, (state, monotonic()))
            return state
        return self._remember(key, state)

    def draft(self, base: State) -> Draft:
        """An empty change to `base`."""
        return Draft(base, self.codec, self.ttl)

    async def modify(self, key: str, change: Change) -> State:
        """Apply the edit that `change` makes of what is stored; it may be called many times."""

        async def prepare(state: State) -> Draft | None:
            edit = change(state)
            return edit and Draft(state, self.codec, self.ttl).apply(edit)

        return await self.transact(key, prepare)

    async def transact(self, key: str, prepare: Prepare) -> State:
        """Commit the draft that `prepare` makes of what is stored, starting over on a conflict."""
        link = self.link
        deadline = link.deadline()
        if not await self.locks.acquire(key, deadline - monotonic()):
            raise UnavailableError(f"{link.name}: earlier writes to this memory are still waiting")
        try:
            work = self._transact(key, prepare, deadline)
            state = self._remember(key, await telemetry.observed("write", link.backend, work))
        finally:
            self.locks.release(key)
        self._writes_since_purge += 1
        if self._purge_is_due():
            await self._purge_a_little()
        return state

    async def _transact(self, key: str, prepare: Prepare, deadline: float) -> State:
        state, checked_at = self.cache.get(key) or (ABSENT, 0.0)
        stale = not state.revision or monotonic() - checked_at > _TRUST_SECONDS
        fresh = False
        conflicts = 0
        while True:
            if stale:
                state, fresh, stale = await self.reader.refresh(key, state, deadline), True, False
            draft = await prepare(state)
            if draft is None:
                if fresh:
                    return state
                stale = True
                continue
            commit, after = draft.finish()
            winner = await self._writer.land(key, commit, state, fresh, deadline)
            if winner is None:
                if draft.evicted:
                    telemetry.count("evictions", self.link.backend, draft.evicted)
                return after
            state, fresh = winner, True
            conflicts += 1
            telemetry.count("conflicts", self.link.backend)
            if conflicts > 1 and monotonic() > deadline:
                raise ConflictError(
                    f"other writers kept changing memory {key[:80]!r} until the deadline"
                )
            if conflicts % 3 == 0:
                # Stepping back now and then lets one writer through, instead of all colliding.
                await self.runtime.sleep(jitter() * 0.01)
                stale = True

    async def replace(self, key: str, messages: Sequence[Message], expected: str | None) -> None:
        """Make `messages` the window, if the revision is `expected` or that is None."""
        refused = False

        async def prepare(state: State) -> Draft | None:
            nonlocal refused
            refused = expected is not None and state.revision != expected
            if refused or not (messages or state.revision):
                return None
            # Without a transcript, whose order must hold, a rewrite also changes the serializer.
            reuse = state.meta.history or all(s.serializer == self.codec.name for s in state.slots)
            return self.draft(state).apply(replacement(state, messages, reuse))

        await self.transact(key, prepare)
        if refused:
            raise ConflictError(f"memory {key[:80]!r} has changed since revision {expected!r}")

    async def delete(self, key: str) -> None:
        """Erase all that the key has, damaged or not."""
        await telemetry.observed("delete", self.link.backend, self._delete(key))
        self.cache.put(key, None, 0)
        self.cache.put(recall_key(key), None, 0)

    async def _delete(self, key: str) -> None:
        link, deadline = self.link, self.link.deadline()
        # Naming the lineage makes a repeat harmless: it cannot erase what was written after it.
        try:
            loaded = await link.call(deadline, link.driver.load, key, None, PAST_EVERY_FRAME)
            prefix = (
                lineage_of(loaded.head.revision) if isinstance(loaded, Snapshot) else _NO_LINEAGE
            )
        except CorruptDataError:
            prefix = ""
        await self._writer.delete(key, prefix, deadline)

    async def keys(self) -> AsyncIterator[list[str]]:
        """Pages of the ids that have messages or a transcript."""
        link, cursor = self.link, None
        while True:
            page, cursor = await link.call(link.deadline(), link.driver.keys, cursor)
            yield page
            if cursor is None:
                return

    async def purge(self) -> int:
        """Erase every expired memory, and return how many there were."""
        link, total = self.link, 0
        while erased := await link.call(link.deadline(), link.driver.purge, _PURGE_BATCH):
            total += erased
        return total

    def _purge_is_due(self) -> bool:
        if self.ttl is None:  # other writers may have set one
            return self._writes_since_purge >= _WRITES_PER_PURGE_WITHOUT_TTL
        return self._writes_since_purge >= _WRITES_PER_PURGE or monotonic() >= self._next_purge

    async def _purge_a_little(self) -> None:
        self._writes_since_purge = 0
        self._next_purge = monotonic() + _SECONDS_PER_PURGE
        try:
            await self.link.call(0.0, self.link.driver.purge, _PURGE_AFTER_WRITE)
        except ChatkeepError as error:  # the write itself has succeeded
            log.warning("%s: purging failed with %s", self.link.backend, type(error).__name__)

    async def describe(self) -> dict[str, Any]:
        """The driver's facts for operators."""
        return dict(await self.link.call(self.link.deadline(), self.link.driver.describe))

    async def close(self) -> None:
        """Close the driver, and forget what was cached."""
        await self.link.close()
        self.cache.reset()


def recall_key(key: str) -> tuple[str, str]:
    """Where a memory's recall index is cached."""
    return "recall", key
