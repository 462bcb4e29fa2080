"""Reading a thread, fetching only the records that a question needs and this process lacks."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse, repeat
from math import inf
from operator import attrgetter

from chatkeep.errors import CorruptDataError
from chatkeep.store.checkpoints.cache import ThreadCache, refreshed, weight_of
from chatkeep.store.checkpoints.layout import (
    CHUNKS,
    ROOT,
    Blob,
    Checkpoint,
    Key,
    PackSummary,
    Part,
    Payload,
    Ref,
    Run,
    Transcript,
    Value,
    Write,
    decode,
    large_chunks_among,
    mark_of,
    refs_in,
)
from chatkeep.store.checkpoints.retention import newest_checkpoints
from chatkeep.store.record_set import RecordSet

# High estimates of what Python's objects add to the bytes that they hold.
_BYTES_PER_BLOB = 300
_BYTES_PER_POINTER = 8

# Reading about this much takes as long as a round trip to a server nearby.
_BYTES_PER_REQUEST = 48 * 1024

_WRITE_ORDER = attrgetter("path", "task", "index")


async def open_thread(records: RecordSet, cache: ThreadCache | None = None) -> "Thread":
    """The thread that the records hold. `cache` is that of any earlier state."""
    return Thread(records, await refreshed(records, cache))


class Thread:
    """A thread's checkpoints at one instant."""

    def __init__(self, records: RecordSet, cache: ThreadCache) -> None:
        self.records = records
        self.cache = cache
        self._contents = cache.contents

    async def newest(self, namespace: str) -> tuple[Key, Checkpoint] | None:
        """The checkpoint with the greatest id."""

        def ids_in(part: Part) -> list[str]:
            rows = part.checkpoints.items()
            return [key[1] for key, row in rows if key[0] == namespace and not row.hidden]

        best = max(ids_in(self.cache.recent), default="")
        marked = self._marked(namespace) if best < self.cache.highest_packed_id else []
        for summary in sorted(marked, key=lambda s: s.highest_id, reverse=True):
            if summary.highest_id > best:
                best = max([best, *ids_in(*await self.packs([summary]))])
        key = namespace, best
        # The outermost graph's newest is within any bound, so the others need not be read.
        checkpoint = await (self.checkpoint if namespace == ROOT else self.shown_checkpoint)(key)
        return (key, checkpoint) if checkpoint else None

    async def checkpoint(self, key: Key) -> Checkpoint | None:
        """A checkpoint, even one that is no longer shown."""
        if checkpoint := self.cache.recent.checkpoints.get(key):
            return checkpoint
        found = [part.checkpoints.get(key) for part in await self._packs_around(key)]
        return next(filter(None, reversed(found)), None)

    async def shown_checkpoint(self, key: Key) -> Checkpoint | None:
        """A checkpoint, unless it has been removed or has passed the thread's bound."""
        if self.cache.recent.keep:
            return (await self.shown()).get(key)
        checkpoint = await self.checkpoint(key)
        return None if checkpoint is None or checkpoint.hidden else checkpoint

    async def shown(self, namespace: str | None = None) -> dict[Key, Checkpoint]:
        """All checkpoints but those that have been removed or have passed the thread's bound."""
        keep = self.cache.recent.keep or 0
        shown = newest_checkpoints(await self.stored(None if keep else namespace), keep)
        return {key: checkpoint for key, checkpoint in shown.items() if namespace in (None, key[0])}

    async def stored(self, namespace: str | None = None) -> dict[Key, Checkpoint]:
        """The checkpoints that have not been removed: at least those of `namespace`, if given."""
        histories = [summary for summary in self.cache.index.packs if summary.marks]
        if namespace is not None:
            histories = self._marked(namespace)
        checkpoints: dict[Key, Checkpoint] = {}
        for part in (*await self.packs(histories), self.cache.recent):
            checkpoints |= part.checkpoints
        return newest_checkpoints(checkpoints, 0)

    async def replay(self, key: Key, channel: str) -> tuple[Value | None, list[Write]]:
        """A channel's value at the nearest ancestor that has one, and the writes since."""
        writes: list[Write] = []
        checkpoint, seen = await self.checkpoint(key), {key}
        while checkpoint and (key := (key[0], checkpoint.parent or "")) not in seen:
            seen.add(key)
            if checkpoint := await self.checkpoint(key):
                writes += (w for w in reversed(await self.writes(key)) if w.channel == channel)
                if channel in checkpoint.values:
                    return checkpoint.values[channel], writes[::-1]
        return None, writes[::-1]

    async def writes(self, key: Key) -> list[Write]:
        """A checkpoint's pending writes, in the order in which a graph applies them."""
        writes: list[Write] = []
        for part in (*await self._packs_around(key), self.cache.recent):
            writes += part.writes.get(key, ())
        if not writes:
            return writes
        return sorted({(w.task, w.index): w for w in writes}.values(), key=_WRITE_ORDER)

    async def transcript(self, key: Key) -> Transcript | None:
        """A transcript at its greatest length."""
        if transcript := self.cache.recent.transcripts.get(key):
            return transcript
        for summary in reversed(self._marked(key[1])):
            [part] = await self.packs([summary])
            if key in part.transcripts:
                return part.transcripts[key]
        return None

    async def payloads(self, values: Sequence[Value]) -> list[Payload]:
        """The values as they were given."""
        await self.resolve(values)
        return [self.items_in(v) if v.type is None else self._joined(v) for v in values]

    def items_in(self, value: Value) -> list[Blob]:
        """The entries that a value names. Raises `KeyError` if some have not been put together."""
        runs, blobs = self._contents.runs, self._contents.blobs
        items: list[Blob] = []
        for piece in value.pieces:
            if isinstance(piece, Run):
                pool, start, stop = piece
                items += (known := runs.get((pool, start), [])[: stop - start])
                items += [blobs[pool, n] for n in range(start + len(known), stop)]
        return items

    def find(self, blob: Blob) -> Ref | None:
        """The entry that holds these bytes, if it has been read."""
        contents = self._contents
        ref = contents.refs.get(blob) if blob[0] else contents.ref_of_chunk(blob[1])
        return ref if ref and ref[1] < self.cache.recent.ends.get(ref[0], 0) else None

    async def resolve(self, values: Iterable[Value]) -> None:
        """Put together the entries that the values name, to be read and recognised."""
        runs, blobs = self._contents.runs, self._contents.blobs
        growing: dict[Ref, tuple[list[Blob], list[Ref]]] = {}
        # In order, so that the longest of the runs with one start is what stays.
        for pool, start, stop in sorted({p for v in values for p in v.pieces if type(p) is Run}):
            known = runs.get((pool, start), [])
            if start + len(known) < stop:
                growing[pool, start] = known, [*zip(repeat(pool), range(start + len(known), stop))]
        if growing:
            await self.put_together([*chain.from_iterable(rest for _, rest in growing.values())])
        for first, (known, rest) in growing.items():
            runs[first] = [*known, *map(blobs.__getitem__, rest)]
            self._contents.weight += _BYTES_PER_BLOB + _BYTES_PER_POINTER * len(rest)

    async def put_together(self, refs: list[Ref]) -> None:
        """Make the blobs of these entries, where that has not been done."""
        contents = self._contents
        if not (unread := [*filterfalse(contents.blobs.__contains__, refs)]):
            return
        await self._fetch(unread)
        items = [*dict.fromkeys(filterfalse(contents.blobs.__contains__, unread))]
        values = [contents.entries[ref] for ref in items]
        try:
            blobs = list(map(self._joined, values))
        except KeyError:  # a chunk that is large, or was not packed with its item
            await self._fetch(refs_in(values))
            blobs = list(map(self._joined, values))
        contents.refs.update(zip(blobs, items, strict=True))
        contents.blobs.update(zip(items, blobs, strict=True))
        contents.weight += sum(_BYTES_PER_BLOB + len(data) for _, data in blobs)

    async def packs(self, summaries: Sequence[PackSummary]) -> list[Part]:
        """The contents of these packs."""
        contents, versions = self._contents, self.records.versions
        if any(summary.name not in versions for summary in summaries):
            raise CorruptDataError("a record of a thread's checkpoints is missing")
        if names := [s.name for s in summaries if versions[s.name] not in contents.packs]:
            passing = self._small_packs_between(names) if len(names) > 1 else ()
            for name, data in zip(names, await self.records.get_all(names, passing), strict=True):
                part, size = decode(data, Part)
                weight = weight_of(part, size)
                contents.packs[versions[name]] = part, weight
                contents.weight += weight
        return [contents.packs[versions[summary.name]][0] for summary in summaries]

    async def learn_packs(self, summaries: Iterable[PackSummary]) -> None:
        """Take in the entries of these packs."""
        contents = self._contents
        if new := [summary for summary in summaries if summary.name not in contents.learned_packs]:
            for summary, part in zip(new, await self.packs(new), strict=True):
                contents.learn(part.entries)
                if part.items:
                    contents.learn_items(part.items)
                contents.learned_packs.add(summary.name)

    def _small_packs_between(self, names: list[str]) -> set[str]:
        """The packs between these that cost less to read than one more request."""
        sizes = {summary.name: summary.size for summary in self.cache.index.packs}
        wanted, small, between, size = set(names), set[str](), list[str](), inf
        for name in self.records.versions:
            if name in wanted:
                if size <= _BYTES_PER_REQUEST:
                    small.update(between)
                between, size = [], 0
            else:
                between.append(name)
                size += sizes.get(name, inf)
        return small

    def _marked(self, name: str) -> list[PackSummary]:
        mark = mark_of(name)
        return [summary for summary in self.cache.index.packs if mark in summary.marks]

    async def _packs_around(self, key: Key) -> list[Part]:
        if key[1] > self.cache.highest_packed_id:
            return []
        summaries = self._marked(key[0])
        return await self.packs([s for s in summaries if s.lowest_id <= key[1] <= s.highest_id])

    def _joined(self, value: Value) -> Blob:
        blobs = self._contents.blobs
        data: list[bytes] = []
        for piece in value.pieces:
            if isinstance(piece, bytes):
                data.append(piece)
            else:
                pool, start, stop = piece
                for number in range(start, stop):
                    data.append(blobs[pool, number][1])
        return value.type or "", b"".join(data)

    async def _fetch(self, refs: Iterable[Ref]) -> None:
        contents = self._contents
        if not (missing := contents.unknown_among(refs)):
            return
        if missing[0][0] == CHUNKS:  # they sort first
            await self._fetch_large_chunks(set(missing))
            missing = contents.unknown_among(missing)
        summaries = [s for s in self.cache.index.packs if _may_hold(s, missing)]
        await self.learn_packs(summaries)
        if not (missing := contents.unknown_among(missing)):
            return
        # What is left can only be chunks that lie within whole items.
        for part in await self.packs([s for s in summaries if _may_hold(s, missing)]):
            if part.items:
                contents.learn_chunks(part.items)
        if contents.unknown_among(missing):
            raise CorruptDataError("a value of a thread's checkpoints is missing")

    async def _fetch_large_chunks(self, refs: set[Ref]) -> None:
        large = {r: n for r, n in large_chunks_among(self.records.versions).items() if r in refs}
        for ref, data in zip(large, await self.records.get_all([*large.values()]), strict=True):
            self._contents.learn({ref: Value("", [data])})
            self._contents.weight += len(data)


def _may_hold(summary: PackSummary, refs: list[Ref]) -> bool:
    return any(
        bisect_left(refs, (pool, start)) < bisect_left(refs, (pool, stop))
        for pool, (start, stop) in summary.pools.items()
    )
