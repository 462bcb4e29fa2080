"""Reading a memory's current state, fetching and decoding only what this process has not seen."""

from time import monotonic

from chatkeep.errors import CorruptDataError
from chatkeep.messages import traits_of, weight_of
from chatkeep.serializers.codec import Codec
from chatkeep.store._engine.format import (
    Slot,
    lineage_of,
    remembers,
    stamp_in,
    unpack_head,
)
from chatkeep.store._engine.outlines import Outline
from chatkeep.store._engine.retrying import Retrier
from chatkeep.store._engine.state import ABSENT, State
from chatkeep.store._engine.window_reader import WindowReader
from chatkeep.store.driver import UNCHANGED, Snapshot, Unchanged


def damaged(key: str, reason: CorruptDataError) -> CorruptDataError:
    """The same error, naming the memory that cannot be read."""
    return type(reason)(f"memory {key[:80]!r} cannot be read: {reason}")


class Reader:
    """Brings a known state up to date."""

    def __init__(self, retrier: Retrier, codec: Codec) -> None:
        self._retrier = retrier
        self._codec = codec

    async def refresh(
        self,
        key: str,
        known: State,
        deadline: float,
        snapshot: Snapshot | None = None,
        whole: bool = False,
    ) -> State:
        """The stored state. `snapshot`, if given, has the frames from `known.end` on.

        With `whole`, messages are read in place of the outlines that `known` has.
        """
        retrier, suspect = self._retrier, None
        fills = whole and known.has_outlines
        while True:
            loaded: Snapshot | Unchanged | None = snapshot
            if loaded is None:
                same = None if fills else known.revision or None
                loaded = await retrier.call(deadline, retrier.driver.load, key, same, known.end)
            snapshot = None
            if loaded is UNCHANGED:
                return known
            if loaded is None:
                return ABSENT
            revision = str(loaded.head.revision)
            if known.revision and lineage_of(revision) != lineage_of(known.revision):
                known = ABSENT
                continue
            try:
                return await self._build(key, known, loaded, deadline, fills)
            except CorruptDataError as error:
                # A frame fetched apart may just have been dropped. Damage is what lasts.
                if revision == suspect:
                    raise damaged(key, error) from error.__cause__
                suspect = revision

    async def still_stored(self, key: str, slot: Slot, deadline: float) -> bool:
        """Whether a record, and so all before it, still has its numbers.

        A failover or a restored backup takes a memory back in time, and numbers are used again.
        """
        return await self.stamp_at(key, slot.first, deadline) == slot.stamp

    async def stamp_at(self, key: str, number: int, deadline: float) -> str | None:
        """The stamp of the commit that wrote a frame, if the frame is stored."""
        retrier = self._retrier
        frames = await retrier.call(deadline, retrier.driver.frames, key, (number, number + 1))
        return stamp_in(frames[0][1]) if frames else None

    async def _build(
        self, key: str, known: State, snapshot: Snapshot, deadline: float, fills: bool
    ) -> State:
        head = snapshot.head
        expires = None if snapshot.ttl is None else monotonic() + snapshot.ttl
        meta = unpack_head(head)
        if known.slots and not remembers(meta, known.revision):
            newest = max(known.slots)
            in_window = any(low <= newest.first < high for low, high in meta.window)
            if not (in_window and await self.still_stored(key, newest, deadline)):
                known = ABSENT
        window = WindowReader(
            self._retrier, self._codec, key, deadline, snapshot, bool(meta.length)
        )
        for span in window.go_on_from(known, meta.window, fills):
            await window.read(span)
        messages, slots = window.messages, window.slots
        if window.is_cut_short or meta.length not in (0, len(messages)):
            raise CorruptDataError("a message is missing, or cut short")
        return State(
            messages,
            meta.cut,
            slots,
            meta,
            head.revision,
            head.end,
            weight_of(messages),
            traits_of(messages),
            expires,
            known.has_outlines and Outline in map(type, messages),
            window.gaps,
        )
