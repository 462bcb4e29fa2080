"""Reading keys through the cache, and committing to them until no other writer comes first."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from math import inf
from time import monotonic, time
from typing import Any, Literal, TypeVar, get_args

import msgspec

from chatkeep._concurrency.locks import KeyLocks
from chatkeep._concurrency.runtime import Runtime
from chatkeep.errors import ChatkeepError, ConfigError, ConflictError, CorruptDataError
from chatkeep.serializers.codec import Codec
from chatkeep.store._engine.cache import Cache
from chatkeep.store._engine.contention import Contention, pause_after_conflicts
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.freshness import FreshnessGuess
from chatkeep.store._engine.outlines import lightened
from chatkeep.store._engine.reader import Reader
from chatkeep.store._engine.retrying import NO_RETRY, Retrier, log
from chatkeep.store._engine.state import ABSENT, State
from chatkeep.store._engine.writer import NO_LINEAGE, Writer, stored_lineage
from chatkeep.store._engine.writer import PAST_EVERY_FRAME as PAST_EVERY_FRAME
from chatkeep.store.edits import ContentNeededError
from chatkeep.telemetry import count, observed

T = TypeVar("T")

#: Drafts a change to a state, or gives None for no change. It is asked again after a conflict.
Prepare = Callable[[State], Awaitable[Draft | None]]

Beside = Literal["recall", "records", "derived from records"]

_BYTES_PER_STATE = 2000
# After this long, a connection may be dead and others may have written. A read finds out safely.
_TRUST_SECONDS = 60.0

_PURGE_BATCH = 500
_PURGE_AFTER_WRITE = 32
_WRITES_PER_PURGE = 16
_WRITES_PER_PURGE_WITHOUT_TTL = 1000
_SECONDS_PER_PURGE = 10.0


class RefusalError(Exception):
    """Carries an error that is raised only once the state that caused it proves to be current."""

    def __init__(self, error: ChatkeepError) -> None:
        self.error = error


class _Cached(msgspec.Struct):
    state: State
    checked_at: float  # when it was last known to be the stored one
    guess: FreshnessGuess  # whether it is likely still to be


class Engine:
    """Reads and edits memories through a driver. Keys are checked already.

    Attributes:
        ttl: Seconds. None leaves each memory's own retention in force, and `math.inf` lifts it.
        encrypted: Whether the store was opened with encryption keys.
    """

    def __init__(
        self,
        retrier: Retrier,
        runtime: Runtime,
        codec: Codec,
        ttl: float | None,
        cache_bytes: int,
        encrypted: bool,
    ) -> None:
        self.retrier = retrier
        self.runtime = runtime
        self.codec = codec
        self.ttl = ttl
        self.encrypted = encrypted
        self.cache = Cache(cache_bytes)
        self.reader = Reader(retrier, codec)
        self._locks, self._contention = KeyLocks(), Contention()
        self._still_waiting = f"{retrier.name}: earlier writes to this memory are still waiting"
        # The backend's time when the monotonic clock read zero, and when that was measured.
        self._clock: tuple[float | None, float] = None, -inf
        # Where workers share the conversations, a write that opens a turn usually finds the cache
        # stale, and is quicker if it reads first. One that follows a read does not. With three
        # workers, a turn took 11% longer on PostgreSQL without these guesses.
        self._after_read, self._after_write = FreshnessGuess(0.5), FreshnessGuess(0.5)
        self._writes_until_purge = _WRITES_PER_PURGE_WITHOUT_TTL
        self._next_purge = inf if ttl in (None, inf) else 0.0

    def _remember(self, key: str, state: State, checked_at: float, guess: FreshnessGuess) -> None:
        own = _BYTES_PER_STATE + 4 * len(key)
        if own + state.weight > self.cache.capacity:
            state = lightened(state, self.cache.capacity - own)
        self.cache.put(key, _Cached(state, checked_at, guess), own + state.weight)

    async def current(self, key: str) -> State:
        """What is stored now."""
        cached: _Cached | None = self.cache.get(key)
        known, now = cached.state if cached else ABSENT, monotonic()
        work = self.reader.refresh(key, known, now + self.retrier.patience, whole=True)
        state = await observed("read", self.retrier.backend, work)
        if cached and state.revision == known.revision:
            cached.checked_at, cached.guess = now, self._after_read
            self.cache.keep_longer(key)
        elif self.cache.get(key) is cached:  # or a write has come since, and knows better
            self._remember(key, state, now, self._after_read)
        return state

    def draft(self, base: State) -> Draft:
        """An empty change to `base`."""
        return Draft(base, self.codec, self.ttl)

    def modify(
        self, key: str, change: Prepare, known: State | None = None, takes_outlines: bool = False
    ) -> Awaitable[State]:
        """Commit what `change` makes of the stored state. It is asked again after a conflict.

        It may raise a `RefusalError`. `MemoryAccess.edit` describes the other arguments.
        """
        write = partial(self._commit_change, key, change, known, not takes_outlines, monotonic())
        return observed("write", self.retrier.backend, self._in_turn(key, write))

    def _in_turn(self, key: str, write: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Run `write` once this store's earlier writes to the key have ended."""
        return self._locks.run(key, self.runtime, self.retrier.patience, write, self._still_waiting)

    async def _commit_change(
        self, key: str, change: Prepare, known: State | None, whole: bool, began: float
    ) -> State:
        """Draft and commit until no other writer comes first.

        The first draft usually rests on the cache, with no read. If that is stale, it conflicts.
        """
        if is_contended := key in self._contention.keys:
            await self.runtime.sleep(self._contention.seconds_left(key))
        cached: _Cached | None = self.cache.get(key)
        state, must_read = known or ABSENT, True
        if cached:
            must_read = began - cached.checked_at > _TRUST_SECONDS or not cached.guess.holds
            if known and cached.state.has_outlines:
                must_read |= known.revision != cached.state.revision
            else:
                state = cached.state
        first, deadline, is_confirmed, conflicts = state, began + self.retrier.patience, False, 0
        refusal: ChatkeepError | None = None
        while True:
            tried_at = monotonic()
            if must_read or (whole and state.has_outlines):
                state = await self.reader.refresh(key, state, deadline, whole=whole)
                must_read, is_confirmed = False, True
            try:
                draft, refusal = await change(state), None
            except RefusalError as refused:
                draft, refusal = None, refused.error
            except ContentNeededError:
                whole = True
                continue
            except ConflictError:  # it read records that another writer has since removed
                conflicts, must_read = conflicts + 1, True
                await self._give_way(key, conflicts, deadline)
                continue
            if draft is None:
                if is_confirmed:
                    break
                must_read = True  # having nothing to do counts only for the stored state
                continue
            commit, after = draft.finish()
            winner = await Writer(self.retrier, self.reader, key, deadline).commit(commit, state)
            if winner is not None:
                state, is_confirmed, conflicts = winner, True, conflicts + 1
                must_read = await self._give_way(key, conflicts, deadline)
                continue
            if cached:
                cached.guess.note(state.revision != first.revision)
            if draft.evicted:
                count("evictions", self.retrier.backend, draft.evicted)
            state = after
            if not draft.is_placeholder:
                break
        if is_contended or conflicts > 1:
            self._contention.note_write(key, monotonic() - tried_at, conflicts > 1)
        self._remember(key, state, began, self._after_write)
        if refusal:
            raise refusal
        self._writes_until_purge -= 1
        if self._writes_until_purge < 0 or began >= self._next_purge:
            await self._purge_a_few()
        return state

    async def _give_way(self, key: str, conflicts: int, deadline: float) -> bool:
        """Pause after repeated conflicts, so that one writer gets through. Say if it did."""
        count("conflicts", self.retrier.backend)
        if conflicts > 1 and monotonic() > deadline:
            raise ConflictError(
                f"other writers kept changing memory {key[:80]!r} until the deadline"
            )
        if conflicts == 1:  # most often the cache was just stale
            return False
        await self.runtime.sleep(pause_after_conflicts())
        return True

    async def delete(self, key: str, lineage: str | None = None) -> None:
        """Erase all that the key has, damaged or not; or only a memory of `lineage`, if given."""
        deadline = self.retrier.deadline()
        work = self._in_turn(key, lambda: self._delete(key, lineage, deadline))
        await observed("delete", self.retrier.backend, work)

    async def _delete(self, key: str, lineage: str | None, deadline: float) -> None:
        # Naming the lineage makes a repeat harmless: it cannot erase what was written after it.
        if lineage is not None:
            prefix = lineage or NO_LINEAGE  # an absent memory's is empty, which would match any
        else:
            try:
                prefix = await stored_lineage(self.retrier, key, deadline)
            except CorruptDataError:
                prefix = ""
        try:
            await Writer(self.retrier, self.reader, key, deadline).delete(prefix)
        finally:
            self.cache.put(key, None, 0)
            for what in get_args(Beside):
                self.cache.put(beside(key, what), None, 0)

    async def keys(self) -> AsyncIterator[list[str]]:
        """Pages of the ids that have messages or a transcript."""
        retrier, cursor = self.retrier, None
        while True:
            page, cursor = await retrier.call(retrier.deadline(), retrier.driver.keys, cursor)
            yield page
            if cursor is None:
                return

    async def purge(self) -> int:
        """Erase every expired memory, and return how many there were."""
        retrier, total = self.retrier, 0
        while erased := await retrier.call(retrier.deadline(), retrier.driver.purge, _PURGE_BATCH):
            total += erased
        return total

    async def _purge_a_few(self) -> None:
        """Erase some expired memories. Writes do so now and then, so that no job has to."""
        if self.ttl in (None, inf):  # other writers may have set one
            self._writes_until_purge = _WRITES_PER_PURGE_WITHOUT_TTL
        else:
            self._writes_until_purge = _WRITES_PER_PURGE
            self._next_purge = monotonic() + _SECONDS_PER_PURGE
        try:
            await self.retrier.call(NO_RETRY, self.retrier.driver.purge, _PURGE_AFTER_WRITE)
        except ChatkeepError as error:  # the write itself has succeeded
            log.warning("%s: purging failed with %s", self.retrier.backend, type(error).__name__)

    async def clock_skew(self) -> float:
        """The seconds by which the backend's clock is ahead of this host's."""
        retrier, (origin, measured_at) = self.retrier, self._clock
        if monotonic() - measured_at > _TRUST_SECONDS:
            try:
                now = await retrier.call(retrier.deadline(), retrier.driver.now)
            except ConfigError:  # the account may not ask
                log.warning("%s: the server's clock cannot be read", retrier.backend)
                now = None
            origin = None if now is None else now - monotonic()
            self._clock = origin, monotonic()
        return 0.0 if origin is None else origin + monotonic() - time()

    async def describe(self) -> dict[str, Any]:
        """The driver's facts for operators."""
        return dict(await self.retrier.call(self.retrier.deadline(), self.retrier.driver.describe))

    async def close(self) -> None:
        """Close the driver, and forget what was cached."""
        await self.retrier.close()
        self.cache.reset()


def beside(key: str, what: Beside) -> tuple[str, str]:
    """Where something is cached that was worked out from a memory, and must go when it does."""
    return what, key
