"""Cutting long lists into statements of a few shapes, so that few are compiled and prepared."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from chatkeep.drivers.sql.links import Values
from chatkeep.store.driver import MAX_FRAME_BYTES, Frame

# Within the 999 parameters that every SQLite takes.
_SIZES = (128, 32, 8, 2, 1)
_DATA = itemgetter(1)


def size_of(frames: Sequence[Frame]) -> int:
    """The bytes in these frames."""
    return sum(map(len, map(_DATA, frames)))


def put_frames(values: Values, frames: Sequence[Frame]) -> None:
    """Add the parameters of a statement that inserts these frames."""
    for index, (number, data) in enumerate(frames):
        values[f"number{index}"] = number
        values[f"data{index}"] = data


def frame_batches(frames: Sequence[Frame]) -> Iterator[Sequence[Frame]]:
    """Runs of frames that together are no larger than the largest frame."""
    done = 0
    while left := len(frames) - done:
        for count in _SIZES:
            if count <= left:
                batch = frames[done : done + count]
                if count == 1 or size_of(batch) <= MAX_FRAME_BYTES:
                    break
        yield batch
        done += count


def list_batches(name: str, items: Sequence[Any]) -> Iterator[Values]:
    """The parameters of `IN` lists that cover the items; a list is filled up with repeats."""
    for done in range(0, len(items), _SIZES[0]):
        batch = items[done : done + _SIZES[0]]
        count = min(size for size in _SIZES if size >= len(batch))
        yield {f"{name}{index}": batch[index % len(batch)] for index in range(count)}
