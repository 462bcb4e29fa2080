"""A list's items as a pack holds them: each whole, so that a cold read has nothing to put together.

In a step an item names its chunks. Here it is the other way round, and a chunk is a slice of one.
"""

from collections.abc import Collection, Iterable
from itertools import repeat

from chatkeep.errors import CorruptDataError
from chatkeep.store.checkpoints.layout import CHUNKS, Items, Ref, Value, mark_of, refs_in


def take_whole(items: Items, ref: Ref, entries: dict[Ref, Value]) -> bool:
    """Move an item with its chunks out of `entries`, unless some are elsewhere or come twice."""
    value = entries[ref]
    named = refs_in([value])
    if len(entries.keys() & named) < len(named):
        return False
    data = bytearray()
    for piece in entries.pop(ref).pieces:
        if isinstance(piece, bytes):
            data += piece
            continue
        for number in range(piece.start, piece.stop):
            chunk = entries.pop((CHUNKS, number)).pieces[0]
            assert isinstance(chunk, bytes)
            items.slices += number, ref[1], len(data), len(data) + len(chunk)
            items.marks.append(mark_of(chunk))
            data += chunk
    items.numbers.append(ref[1])
    items.blobs.append((value.type or "", bytes(data)))
    return True


def concatenated(pool: str, several: Iterable[Items]) -> Items:
    """The items of one pool together."""
    whole = Items(pool)
    for items in several:
        whole.numbers += items.numbers
        whole.blobs += items.blobs
        whole.slices += items.slices
        whole.marks += items.marks
    return whole


def refs_of(items: Items) -> list[Ref]:
    """What each item is known by."""
    return list(zip(repeat(items.pool), items.numbers))


def chunks_in(items: Items) -> dict[Ref, Value]:
    """The chunks that lie within the items."""
    blobs = dict(zip(items.numbers, items.blobs, strict=True))
    try:
        return {
            (CHUNKS, number): Value("", [blobs[item][1][start:stop]])
            for number, item, start, stop in _slices(items)
        }
    except KeyError as error:
        raise CorruptDataError("a record of a thread's checkpoints is damaged") from error


def reduced(items: Items, needed: Collection[Ref]) -> tuple[Items | None, dict[Ref, Value]]:
    """The items that are needed, and the chunks of the others that are."""
    left = Items(items.pool)
    for ref, blob in zip(refs_of(items), items.blobs, strict=True):
        if ref in needed:
            left.numbers.append(ref[1])
            left.blobs.append(blob)
    if len(left.numbers) == len(items.numbers):
        return items, {}
    chunks = chunks_in(items)
    for place, mark in zip(_slices(items), items.marks, strict=True):
        if (items.pool, place[1]) in needed:
            left.slices += place
            left.marks.append(mark)
            del chunks[CHUNKS, place[0]]
    loose = {ref: value for ref, value in chunks.items() if ref in needed}
    return left if left.numbers else None, loose


def _slices(items: Items) -> Iterable[tuple[int, int, int, int]]:
    numbers = iter(items.slices)
    return zip(numbers, numbers, numbers, numbers, strict=True)
