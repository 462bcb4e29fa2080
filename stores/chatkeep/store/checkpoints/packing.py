"""Gathering a thread's steps into compressed packs, and removing what is no longer needed.

A list's items are packed apart from the checkpoints, so that a process which reads the newest
checkpoint does not fetch the history.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from chatkeep.store.checkpoints.items import concatenated, reduced, take_whole
from chatkeep.store.checkpoints.layout import (
    CHUNKS,
    INDEX,
    PACK,
    PREFIX,
    Index,
    Items,
    Key,
    PackSummary,
    Part,
    Ref,
    Value,
    combined,
    encode,
    large_chunks_among,
    refs_in,
    summary_of,
    values_in,
)
from chatkeep.store.checkpoints.reading import Thread
from chatkeep.store.checkpoints.retention import retained

_ENTRY_BYTES_PER_PACK = 1024 * 1024
_BYTES_PER_PIECE = 16
_PACKS_GATHERED = 3
# Up to this size a pool is one pack, which comes with the index in a cold process's first read.
_SHORT_POOL_BYTES = 64 * 1024


async def pack(thread: Thread, step: Part) -> None:
    """Store `step` and the earlier steps as packs, less what has passed the thread's bound."""
    cache = thread.cache
    recent = combined([cache.recent, step])
    packs: dict[str, Part | None] = dict.fromkeys(summary.name for summary in cache.index.packs)
    if cache.recent.keep:
        kept = {*await thread.shown(), *step.checkpoints}
        packs, recent = await _reduced(thread, recent, kept, erase=False)
    gathered = await _gather_small_packs(thread, packs, recent)
    _store(thread, packs, recent, gathered, erase=False)


async def _gather_small_packs(
    thread: Thread, packs: dict[str, Part | None], recent: Part
) -> list[Items]:
    """Empty a pool's newest packs, once there are enough of one size.

    Their whole items are returned, and their other entries go to `recent`. So a long list is
    fetched in a few reads, and each item is written again only a few times.
    """
    gathered = []
    for pool, count in _item_counts(recent).items():
        due = _due_for_gathering(thread.cache.index, pool, count)
        for summary, stored in zip(due, await thread.packs(due), strict=True):
            part, packs[summary.name] = packs[summary.name] or stored, Part()
            recent.entries |= part.entries
            if part.items:
                gathered.append(part.items)
    return gathered


def _due_for_gathering(index: Index, pool: str, count: int) -> list[PackSummary]:
    """The pool's packs that should be written again with its `count` new entries."""
    earlier = [summary for summary in index.packs if pool in summary.pools]
    if sum(summary.size for summary in earlier) <= _SHORT_POOL_BYTES:
        return earlier
    due: list[PackSummary] = []
    while len(newest := earlier[-_PACKS_GATHERED:]) == _PACKS_GATHERED:
        counts = [stop - start for start, stop in (summary.pools[pool] for summary in newest)]
        size = sum(summary.size for summary in newest)
        if counts[0] > _PACKS_GATHERED * count or size > _ENTRY_BYTES_PER_PACK // 2:
            break
        due[:0] = newest
        count += sum(counts)
        del earlier[-_PACKS_GATHERED:]
    return due


def _item_counts(part: Part) -> Counter[str]:
    return Counter(pool for pool, _ in part.entries if pool != CHUNKS)


async def keep_only(thread: Thread, kept: Collection[Key]) -> None:
    """Erase all other checkpoints, with whatever only they needed."""
    if not kept:
        for name in thread.records.versions:
            if name.startswith(PREFIX):
                thread.records.remove(name)
        return
    packs, recent = await _reduced(thread, thread.cache.recent, kept, erase=True)
    _store(thread, packs, recent, [], erase=True)


async def _reduced(
    thread: Thread, recent: Part, kept: Collection[Key], erase: bool
) -> tuple[dict[str, Part | None], Part]:
    """What is left of each pack, or None if all of it is; and what is left of the recent steps."""
    summaries, records = thread.cache.index.packs, thread.records
    parts = await thread.packs(summaries)
    whole = combined([*parts, recent])
    left = retained(whole, kept)
    needed = set(refs_in(values_in(left)))
    needed.update(refs_in([whole.entries[ref] for ref in needed & whole.entries.keys()]))
    for ref, name in large_chunks_among(records.versions).items():
        if ref not in needed:
            records.remove(name, erase=erase)
    packs: dict[str, Part | None] = {}
    # Newest first, so that what is left of a row stays where its last version was.
    recent = _take_share(recent, left, needed)
    for summary, part in zip(reversed(summaries), reversed(parts), strict=True):
        share = _take_share(part, left, needed)
        packs[summary.name] = None if share == part else share
    return dict(reversed(packs.items())), recent


def _take_share(part: Part, left: Part, needed: set[Ref]) -> Part:
    """Take out of `left` the rows that `part` has a version of."""
    items, chunks = reduced(part.items, needed) if part.items else (None, {})
    return Part(
        {key: left.checkpoints.pop(key) for key in part.checkpoints if key in left.checkpoints},
        {key: left.writes.pop(key) for key in part.writes if key in left.writes},
        {key: left.transcripts.pop(key) for key in part.transcripts if key in left.transcripts},
        {ref: value for ref, value in part.entries.items() if ref in needed} | chunks,
        part.ends,
        part.keep,
        items,
    )


def _store(
    thread: Thread, packs: dict[str, Part | None], recent: Part, gathered: list[Items], erase: bool
) -> None:
    records, cache = thread.records, thread.cache
    summaries = {summary.name: summary for summary in cache.index.packs}
    new = dict(enumerate(_divided(recent, gathered), cache.index.next_pack))
    for name in (INDEX, *cache.step_names):
        records.remove(name, erase=erase)
    for name, part in (packs | {f"{PACK}{number}": part for number, part in new.items()}).items():
        if part is None:
            continue
        records.remove(name, erase=erase)
        if part.checkpoints or part.writes or part.transcripts or part.entries or part.items:
            # Every cold read takes a list's items, which would cost it more to decompress.
            data = encode(part, compress=not (part.items or _item_counts(part)))
            records.put(name, data)
            summaries[name] = summary_of(name, part, len(data))
        else:
            summaries.pop(name, None)
    next_pack = cache.index.next_pack + len(new)
    index = Index(list(summaries.values()), next_pack, recent.ends, recent.keep or 0)
    records.put(INDEX, encode(index, compress=True))


def _divided(recent: Part, gathered: list[Items]) -> Iterator[Part]:
    """The history, the loose chunks, and then each pool's items with their own chunks."""
    entries, parts = dict(recent.entries), list[Part]()
    for pool, refs in groupby(sorted(ref for ref in entries if ref[0] != CHUNKS), itemgetter(0)):
        earlier = [items for items in gathered if items.pool == pool]
        for batch in _batches(refs, recent.entries):
            parts.append(_pack_of_items(concatenated(pool, earlier), batch, entries))
            earlier = []
    yield Part(recent.checkpoints, recent.writes, recent.transcripts)
    for batch in _batches(entries, entries):
        yield Part(entries={ref: entries[ref] for ref in batch})
    yield from parts


def _pack_of_items(items: Items, refs: list[Ref], entries: dict[Ref, Value]) -> Part:
    """A pack of `items` and those of `refs`, which are taken from `entries` with their chunks."""
    part = Part()
    for ref in refs:
        if _size_with_chunks(ref, entries) > _ENTRY_BYTES_PER_PACK:  # they need packs of their own
            part.entries[ref] = entries.pop(ref)
        elif not take_whole(items, ref, entries):
            own = [ref, *refs_in([entries[ref]])]
            part.entries |= {at: entries.pop(at) for at in own if at in entries}
    part.items = items if items.numbers else None
    return part


def _batches(refs: Iterable[Ref], entries: dict[Ref, Value]) -> Iterator[list[Ref]]:
    """As many entries at a time as fill a pack, with the chunks that they name."""
    batch, size = list[Ref](), 0
    for ref in refs:
        batch.append(ref)
        size += _size_with_chunks(ref, entries)
        if size >= _ENTRY_BYTES_PER_PACK:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size_with_chunks(ref: Ref, entries: dict[Ref, Value]) -> int:
    values = filter(None, map(entries.get, [ref, *refs_in([entries[ref]])]))
    return sum(_BYTES_PER_PIECE + len(piece) for value in values for piece in value.pieces)
