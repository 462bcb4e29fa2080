"""What every write to a memory keeps up beside its messages: times, indexes and guards."""

from collections.abc import Awaitable
from functools import partial
from math import inf

from chatkeep.errors import CorruptDataError, UnreadableDataError
from chatkeep.store._engine import transcript
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import PAST_EVERY_FRAME, Engine, Prepare
from chatkeep.store._engine.format import OLD_SUMMARY, Meta, is_sealed, unpack_head
from chatkeep.store._engine.info import microseconds_of, now_in_microseconds
from chatkeep.store._engine.internal_keys import note_key, write_note
from chatkeep.store._engine.moves import MOVES_IN_HEAD, page_out_moves
from chatkeep.store._engine.owner_index import OwnerIndex
from chatkeep.store._engine.reader import damaged
from chatkeep.store._engine.state import State
from chatkeep.store.driver import Snapshot

_ENCRYPTED = "encrypted"
_SAMPLED_MEMORIES = 20
_MINUTE = 60 * 10**6
_PLACEHOLDER_SECONDS = 3600.0


class Memories:
    """The memories of one store."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._must_mark = engine.encrypted

    def write(
        self, key: str, prepare: Prepare, known: State | None = None, takes_outlines: bool = False
    ) -> Awaitable[State]:
        """`Engine.modify`, for a key that holds a memory."""
        return self.engine.modify(key, partial(self._complete, key, prepare), known, takes_outlines)

    async def _complete(self, key: str, prepare: Prepare, state: State) -> Draft | None:
        if (draft := await prepare(state)) is None:
            return None
        meta, before = draft.meta, state.meta
        if self._must_mark or not state.revision:
            await self._guard_encryption()
            # An index entry names the revision that its commit replaces, so there must be one.
            if meta.owner and not state.revision:
                return _placeholder(self.engine, state)
        if not meta.created:
            meta.created, meta.updated = await self.times_of(key, state)
        if draft.adds_messages:
            now = now_in_microseconds()
            # Hosts' clocks differ a little, but a time that was imported may be years ahead.
            meta.updated = max(meta.updated, now) if meta.updated < now + _MINUTE else now
        if draft.abandons_summary and meta.old_summaries:  # or their text would outlive it
            async for page in transcript.scan(self.engine, key, state, (0, state.end)):
                draft.erase(slot for slot, _ in page if slot.kind == OLD_SUMMARY)
            meta.old_summaries = False
        if len(meta.moves) > MOVES_IN_HEAD:
            await page_out_moves(self.engine, key, draft)
        if meta.owner and not (
            meta.owner == before.owner and before.updated <= meta.updated <= before.indexed
        ):
            await OwnerIndex(self.engine, meta.owner).enter(key, draft)
        return draft

    async def times_of(self, key: str, state: State) -> tuple[int, int]:
        """When a memory was made and last added to, for a head that does not say."""
        times = [message.created_at for message in state.messages]
        if state.meta.archived:
            async for page in transcript.entries(self.engine, key, state, (0, state.end), False):
                if page:
                    times.append(page[0][1].created_at)
                    break
        now = now_in_microseconds()
        return (microseconds_of(min(times)), microseconds_of(max(times))) if times else (now, now)

    async def snapshot(self, key: str) -> Snapshot | None:
        """A memory's head as it is stored: one round trip, with no message read."""
        retrier = self.engine.retrier
        loaded = await retrier.call(
            retrier.deadline(), retrier.driver.load, key, None, PAST_EVERY_FRAME
        )
        return loaded if isinstance(loaded, Snapshot) else None

    async def head(self, key: str) -> tuple[Snapshot, Meta] | None:
        """The same, with what the head holds."""
        if (snapshot := await self.snapshot(key)) is None:
            return None
        try:
            return snapshot, unpack_head(snapshot.head)
        except CorruptDataError as error:
            raise damaged(key, error) from error.__cause__

    async def _guard_encryption(self) -> None:
        """Mark a store that is written with keys, and keep plain text out of one that is marked."""
        engine = self.engine
        is_marked = await self.snapshot(note_key(_ENCRYPTED)) is not None
        if engine.encrypted and not is_marked:
            await write_note(engine, _ENCRYPTED, b"")
        elif is_marked and not engine.encrypted:
            if await self._holds_sealed_memories():
                raise UnreadableDataError(
                    f"{engine.retrier.name} is encrypted, so it takes no plain text; "
                    "open it with encryption_keys"
                )
            await engine.delete(note_key(_ENCRYPTED))
        self._must_mark = False

    async def _holds_sealed_memories(self) -> bool:
        """Whether the mark is still true: a store that has been emptied may start afresh."""
        sampled = 0
        async for page in self.engine.keys():
            for key in page:
                snapshot = await self.snapshot(key)
                sampled += 1
                if snapshot and is_sealed(snapshot.head):
                    return True
                if sampled > _SAMPLED_MEMORIES:  # too many to tell, so the mark is believed
                    return True
        return False


def _placeholder(engine: Engine, state: State) -> Draft:
    """A head with nothing in it, which expires if its writer gets no further."""
    draft = Draft(state, engine.codec, inf)
    draft.meta.ttl, draft.ttl, draft.is_placeholder = None, _PLACEHOLDER_SECONDS, True
    return draft
