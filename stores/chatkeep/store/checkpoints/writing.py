"""One write to a thread, which stores only the bytes that the thread does not have yet."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chatkeep.store.checkpoints import packing
from chatkeep.store.checkpoints.cache import SentStep
from chatkeep.store.checkpoints.layout import (
    CHUNKS,
    LARGE_CHUNK,
    ROOT,
    STEP,
    Blob,
    Checkpoint,
    Key,
    Part,
    Payload,
    Ref,
    Run,
    Value,
    Write,
    digest_of,
    encode,
    large_chunks_among,
)
from chatkeep.store.checkpoints.reading import Thread
from chatkeep.store.checkpoints.splitting import MSGPACK, items_of, stretches_of

_LARGE_CHUNK_BYTES = 16 * 1024
# What lies between texts is mostly field names, which compress well where they are repeated.
_SHORTEST_SHARED_STRUCTURE = 512
_LONGEST_CHUNK = 8 * 1024 * 1024
# A graph saves in the background, so these few steps may have come in any order.
_OVERLAPPING_STEPS = 4
# So soon after packing, a step may repeat what a subgraph has just packed.
_STEPS_NEAR_A_PACK = 12
# A cold read decodes every step. But packing writes the index again, which grows with the packs.
_FEWEST_STEPS_PER_PACK = 20
_MOST_STEPS_PER_PACK = 50
_PACKS_PER_FURTHER_STEP = 4
_STEP_BYTES_PER_PACK = 128 * 1024


_Pieces = list[bytes | Run]
# An item names only chunks, so that reading it never leads on to further items.
_NO_ITEMS: dict[bytes, Ref] = {}


class NewWrite(NamedTuple):
    """A pending write as it is given. One with a negative index replaces an earlier one."""

    path: str
    task: str
    position: int
    channel: str
    blob: Blob


class Step:
    """Collects one write. Add to it, and then `finish` it."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.part = Part()
        self.ends_superstep = False
        self._new_refs: dict[Blob, Ref] = {}
        self._recognised: set[Key] = set()

    async def add_checkpoint(
        self, key: Key, checkpoint: Checkpoint, payloads: Mapping[str, Payload]
    ) -> None:
        """Store a checkpoint, with these values beside those that it has already."""
        thread, parent_key = self.thread, (key[0], checkpoint.parent or "")
        await self.recognise_around(parent_key)
        parent, values = await thread.checkpoint(parent_key), dict(checkpoint.values)
        for channel, payload in payloads.items():
            if parent and channel in parent.delta_channels:  # this snapshot sums up earlier writes
                seed, writes = await thread.replay(parent_key, channel)
                await thread.resolve(filter(None, [seed, *(w.value for w in writes)]))
            before = parent.values.get(channel) if parent else None
            values[channel] = self._value(payload, channel, before)
        self.part.checkpoints[key] = replace(checkpoint, values=values)
        self._recognised.add(key)

    async def add_writes(self, key: Key, writes: Sequence[NewWrite]) -> None:
        """Store a checkpoint's pending writes, but for those that are repeated."""
        added = self.part.writes.get(key, [])
        if earlier := await self.thread.writes(key) + added:
            stored = {(write.task, write.index) for write in earlier}
            writes = [w for w in writes if w.position < 0 or (w.task, w.position) not in stored]
        if writes:
            await self.recognise_around(key)
            self.part.writes[key] = added + [Write(*w[:-1], self._whole(w.blob)) for w in writes]

    async def finish(self) -> None:
        """Ask for the records that hold this step."""
        thread, part = self.thread, self.part
        if not (part.checkpoints or part.writes):
            return
        data, steps = encode(part, compress=False), len(thread.cache.steps)
        step_bytes = thread.cache.step_bytes + len(data)
        further = len(thread.cache.index.packs) // _PACKS_PER_FURTHER_STEP
        steps_per_pack = min(_FEWEST_STEPS_PER_PACK + further, _MOST_STEPS_PER_PACK)
        fullness = max(steps / steps_per_pack, step_bytes / _STEP_BYTES_PER_PACK)
        # Checkpoints that one bound has hidden must not come back under another.
        is_bound_changed = part.keep is not None and bool(thread.cache.recent.keep)
        if is_bound_changed or fullness >= 2 or (fullness >= 1 and self._is_at_rest()):
            await packing.pack(thread, part)
        else:
            thread.records.put(f"{STEP}{steps}", data)
            sent = SentStep(data, part, self._new_refs, self._recognised)
            thread.cache.contents.last_sent = sent

    def _is_at_rest(self) -> bool:
        """Whether all that has been written is in a checkpoint, and so can be packed by pool."""
        written = (*self.thread.cache.recent.writes, *self.part.writes)
        newest = max((key[1] for key in self.part.checkpoints), default="")
        return self.ends_superstep and all(key[1] < newest for key in written)

    async def recognise_around(self, key: Key) -> None:
        """Learn the entries that a value which follows this checkpoint is likely to repeat."""
        thread = self.thread
        if key in thread.cache.contents.recognised or key in self._recognised:
            return
        if not self._recognised:
            await self._recognise_latest()
        self._recognised.add(key)
        values = [write.value for write in await thread.writes(key)]
        checkpoint = await thread.checkpoint(key)
        for namespace in (key[0], ROOT):
            if checkpoint is None and (newest := await thread.newest(namespace)):
                checkpoint = newest[1]
        if checkpoint:
            values += checkpoint.values.values()
        await thread.resolve(values)

    async def _recognise_latest(self) -> None:
        """Learn the entries that were stored last, whichever checkpoint they belong to."""
        thread, steps = self.thread, self.thread.cache.steps
        if len(steps) < _STEPS_NEAR_A_PACK:
            packs = reversed(thread.cache.index.packs)
            await thread.learn_packs(takewhile(lambda pack: not pack.marks, packs))
        latest = steps[-_OVERLAPPING_STEPS:]
        await thread.put_together([ref for step in latest for ref in step.entries])

    def extended(self, value: Value, blobs: Sequence[Blob], pool: str) -> Value:
        """A list with more items, which are added to `pool` if they are new."""
        pieces: _Pieces = [piece for piece in value.pieces if isinstance(piece, Run)]
        for blob in blobs:
            _append_entry(pieces, self._find(blob) or self._new_item(blob, pool))
        return Value(None, pieces)

    def _value(self, payload: Payload, channel: str, before: Value | None) -> Value:
        """A channel's value in terms of entries. `before` is its last one."""
        if isinstance(payload, list):
            return self._list(payload, channel, before)
        kind, data = payload
        if kind == MSGPACK and (items := items_of(data)):
            header = data[: len(data) - sum(map(len, items))]
            runs = self._list([(kind, item) for item in items], channel, before).pieces
            return Value(kind, [header, *runs])
        return self._whole(payload)

    def _list(self, items: list[Blob], channel: str, before: Value | None) -> Value:
        try:
            earlier = self.thread.items_in(before) if before else []
        except KeyError:  # it was no list, and names a large chunk that has not been read
            earlier = []
        if before and earlier and items[: len(earlier)] == earlier:  # as a rule, a list only grows
            return self.extended(before, items[len(earlier) :], channel)
        return self.extended(Value(None, []), items, channel)

    def _whole(self, blob: Blob) -> Value:
        """A value that adds no items: those that never reach a channel would break up its runs."""
        return Value(blob[0], self._pieces(blob, self._find_item))

    def _find(self, blob: Blob) -> Ref | None:
        return self.thread.find(blob) or self._new_refs.get(blob)

    def _find_item(self, data: bytes) -> Ref | None:
        return self._find((MSGPACK, data))

    def _add(self, blob: Blob, pool: str) -> Ref:
        number = self.part.ends.get(pool) or self.thread.cache.recent.ends.get(pool, 0)
        self.part.ends[pool] = number + 1
        self._new_refs[blob] = pool, number
        return pool, number

    def _new_item(self, blob: Blob, pool: str) -> Ref:
        ref = self._add(blob, pool)
        self.part.entries[ref] = Value(blob[0], self._pieces(blob, _NO_ITEMS.get))
        return ref

    def _chunk(self, data: bytes) -> Ref:
        if ref := self._find(("", data)):
            return ref
        if len(data) >= _LARGE_CHUNK_BYTES:
            return self._large_chunk(data)
        ref = self._add(("", data), CHUNKS)
        self.part.entries[ref] = Value("", [data])
        return ref

    def _large_chunk(self, data: bytes) -> Ref:
        records, digest = self.thread.records, digest_of(data)
        for ref in large_chunks_among(name for name in records.versions if name.endswith(digest)):
            return ref
        ref = self._add(("", data), CHUNKS)
        records.put(f"{LARGE_CHUNK}{ref[1]}/{digest}", data)
        return ref

    def _pieces(self, blob: Blob, find_item: Callable[[bytes], Ref | None]) -> _Pieces:
        """Pieces that join to exactly the blob's bytes."""
        kind, data = blob
        pieces: _Pieces = []
        done = 0
        for stretch, ref in stretches_of(data, find_item) if kind == MSGPACK else ():
            start = data.index(stretch, done)
            self._append_structure(pieces, data[done:start])
            if ref:
                _append_entry(pieces, ref)
            else:
                self._append_chunks(pieces, stretch)
            done = start + len(stretch)
        self._append_structure(pieces, data[done:])
        return pieces

    def _append_structure(self, pieces: _Pieces, data: bytes) -> None:
        if len(data) >= _SHORTEST_SHARED_STRUCTURE:
            self._append_chunks(pieces, data)
        elif data:
            pieces.append(data)

    def _append_chunks(self, pieces: _Pieces, data: bytes) -> None:
        for start in range(0, len(data), _LONGEST_CHUNK):
            _append_entry(pieces, self._chunk(data[start : start + _LONGEST_CHUNK]))


def _append_entry(pieces: _Pieces, ref: Ref) -> None:
    """Name one more entry, in the last run if it follows that."""
    pool, number = ref
    if pieces and type(last := pieces[-1]) is Run and (last.pool, last.stop) == ref:
        pieces[-1] = Run(pool, last.start, number + 1)
    else:
        pieces.append(Run(pool, number, number + 1))
