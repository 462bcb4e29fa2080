"""Which frames lie in a key's head document and which in overflow documents. No I/O.

A head holds the newest frames *inline*, so that an ordinary call touches one small document. Each
other frame is an overflow document, which counts only while one of the head's *extents* names it.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

import msgspec

from chatkeep.errors import CorruptDataError
from chatkeep.store.driver import Commit, Frame, Head, Span

# The server rewrites a whole document for any change. So a head is tidied once ROOM bytes have been
# added to it, and then keeps at most KEEP bytes of the window, and nothing older.
ROOM = 32 * 1024
KEEP = 128 * 1024
# Counted for each frame and dropped span, since the server's work also grows with their number.
FIELD_COST = 64

#: The revision of a head that only holds the place of a key whose first frames are on their way.
VACANT = ""

_EXTENT = struct.Struct(">QQ8s")
_Number = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Extent(NamedTuple):
    """Consecutive frames whose overflow documents have one token in their ids."""

    first: int
    stop: int
    token: bytes


class Record(msgspec.Struct):
    """A head document, with the fields of its state."""

    revision: Annotated[str, msgspec.Meta(pattern="^(.{32})?$")]
    start: _Number
    end: _Number
    listed: bool
    meta: bytes
    frames: dict[int, bytes] = {}
    extents: bytes = b""
    dropped: dict[int, int] = {}  # spans dropped since `extents` was written
    archive: bytes | None = None  # the token of frames that were once inline
    epoch: bytes | None = None  # changed to fail the commits that are writing overflow documents

    def head(self) -> Head:
        """The head as the store gave it."""
        return Head(self.revision, self.start, self.end, self.listed, self.meta)

    def overflow(self) -> list[Extent]:
        """The overflow documents that count, in order."""
        return split(unpack(self.extents), sorted(self.dropped.items()))[0]


# msgspec studies a class when it first meets it, which would add to a process's first read.
msgspec.msgpack.Decoder(Record)


def record_of(document: dict[str, Any]) -> Record:
    """Check a head document."""
    try:
        (state,) = msgspec.convert(document.get("state"), tuple[dict[str, Any]])
        return msgspec.convert(document | state, Record, str_keys=True, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise CorruptDataError(f"the memory's document is damaged, or not ours: {error}") from None


def pack(extents: Iterable[Extent]) -> bytes:
    """Extents as they are stored."""
    return b"".join(_EXTENT.pack(*extent) for extent in extents)


def unpack(packed: object) -> list[Extent]:
    """The reverse of `pack`."""
    if not isinstance(packed, bytes) or len(packed) % _EXTENT.size:
        raise CorruptDataError("the memory's list of overflow documents is damaged")
    return [Extent(*fields) for fields in _EXTENT.iter_unpack(packed)]


def covering(spans: list[Any], number: int) -> Any:
    """The one of some ordered spans or extents that holds `number`, or None."""
    index = bisect_right(spans, number, key=itemgetter(0)) - 1
    return spans[index] if index >= 0 and number < spans[index][1] else None


def split(extents: list[Extent], spans: list[Span]) -> tuple[list[Extent], list[Extent]]:
    """The parts of ordered extents that are outside, and inside, some ordered spans."""
    outside, inside = [], []
    for first, stop, token in extents:
        index = bisect_right(spans, first, key=itemgetter(1))
        while index < len(spans) and spans[index][0] < stop:
            low, high = max(first, spans[index][0]), min(stop, spans[index][1])
            if first < low:
                outside.append(Extent(first, low, token))
            inside.append(Extent(low, high, token))
            first, index = high, index + 1
        if first < stop:
            outside.append(Extent(first, stop, token))
    return outside, inside


def members(extents: Iterable[Extent]) -> Iterator[tuple[bytes, int]]:
    """The token and number of each frame in some extents."""
    return ((token, number) for first, stop, token in extents for number in range(first, stop))


def merged(extents: Iterable[Extent]) -> list[Extent]:
    """The extents in order, with neighbours of one token joined."""
    result: list[Extent] = []
    for extent in sorted(extents):
        if result and result[-1][1:] == (extent.first, extent.token):
            result[-1] = result[-1]._replace(stop=extent.stop)
        else:
            result.append(extent)
    return result


def cost(commit: Commit) -> int:
    """How much of a head's room the commit takes if it is applied inline."""
    dropped = sum(stop - first for first, stop in commit.drop)
    return sum(len(frame) for _, frame in commit.add) + FIELD_COST * (len(commit.add) + dropped)


class Plan(NamedTuple):
    """A commit that also tidies the head."""

    inline: list[Frame]  # what the head will hold
    copies: list[tuple[bytes, int, bytes]]  # overflow documents to write: token, number, frame
    extents: list[Extent]
    dead: list[Extent]  # overflow documents to erase afterwards
    archive: bytes


def plan(record: Record, commit: Commit, token: bytes) -> Plan:
    """Lay out `record` as it will be after `commit`.

    Rival writers number their new frames alike, so those go under `token`, which is random. Frames
    already committed are the same for all, and share one token, so a long history is one extent.
    """
    archive = record.archive or token
    staying = [frame for frame in record.frames.items() if not covering(commit.drop, frame[0])]
    budget, kept, copies = KEEP, [], []
    for number, frame in sorted([*staying, *commit.add], reverse=True):
        if number >= commit.head.start and len(frame) + FIELD_COST <= budget:
            budget -= len(frame) + FIELD_COST
            kept.append((number, frame))
        else:
            copies.append((archive if number in record.frames else token, number, frame))
    live, dead = split(unpack(record.extents), sorted([*record.dropped.items(), *commit.drop]))
    return Plan(
        inline=kept[::-1],
        copies=copies[::-1],
        extents=merged([*live, *(Extent(number, number + 1, tag) for tag, number, _ in copies)]),
        dead=dead,
        archive=archive,
    )
