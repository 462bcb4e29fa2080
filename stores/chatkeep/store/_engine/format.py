"""The bytes of heads and frames, which docs/format.md describes."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple
from zlib import crc32

import msgspec
from msgspec.structs import replace

from chatkeep.errors import CorruptDataError, UnreadableDataError
from chatkeep.serializers import require_known_version
from chatkeep.serializers.codec import NAME_PATTERN
from chatkeep.store.driver import Frame, Head, Span

PIECE_BYTES = 1024 * 1024
STAMP_DIGITS = 8
_LINEAGE_DIGITS = 16
REMEMBERED_STAMPS = 32
SEALED = b"sealed1 "  # starts a head or frame that is encrypted

# What a record is. Only the first two are part of the transcript. Other letters are kept unread.
TURN_START = "u"
MESSAGE = "m"
DERIVED = "d"  # a summary, or what is left of a message that mixed system and user parts
VECTOR = "v"
EMBEDDER = "e"
OLD_SUMMARY = "s"  # one that a later summary replaced, kept so that an undo can go back to it
MOVES = "p"  # a page of `Move`s that outgrew the head
RECORD = "r"  # a framework's data, which is no message
DIRECTORY = "x"  # where the named records lie
TRANSCRIPT_KINDS = (TURN_START, MESSAGE)
FORMAT_1_KINDS = (*TRANSCRIPT_KINDS, DERIVED, VECTOR, EMBEDDER)
OWN_KINDS = (*FORMAT_1_KINDS, OLD_SUMMARY, MOVES, DIRECTORY)

_Count = Annotated[int, msgspec.Meta(ge=0)]


class Move(NamedTuple):
    """Says that the records whose places are `low` to `high` lie in the frames `first` to `end`."""

    low: int
    high: int
    first: int
    end: int


class Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What the store keeps in a head. Only a draft changes one, and it changes its own copy."""

    window: list[tuple[_Count, _Count]] = []  # the window's frames, in its order
    stamps: str = ""  # of the last commits, newest first
    cut: _Count = 0  # how many of the window's messages predate its last cut
    history: bool = False
    archived: _Count = 0  # how many messages are in the transcript but not in the window
    edits: _Count = 0  # rises whenever something leaves the transcript
    origin: str = ""  # the revision that this is an untouched copy of
    # A reader of format 1 ignores these, and nothing is harmed if it drops them as it writes.
    ttl: float | None = None  # the memory's own retention; 0 if that was lifted
    summarized: bool = False
    epoch: _Count = 0  # rises whenever messages get new places, which ends paging cursors
    created: int = 0  # in microseconds since 1970, as is `updated`
    updated: int = 0
    count: _Count = 0  # the transcript's length, if `created` is set
    tokens: tuple[int, int] | None = None  # input and output, over all replies
    # These need format 2.
    version: int = 1
    owner: bytes = b""
    details: bytes = b""  # the title and metadata
    indexed: int = 0  # the owner's index holds for as long as `updated` is not above this
    # If not 0, the window has this many messages, and its spans also hold replaced system prompts.
    length: _Count = 0
    old_summaries: bool = False  # whether there may be any
    renewals: _Count = 0  # how often that time has been put off
    records: _Count = 0  # how many there are, of `RECORD` and of kinds not known here
    # The directory's frames, and those of the records written since. With neither, a reader scans.
    directory: tuple[_Count, _Count] | None = None
    recent_records: tuple[tuple[_Count, _Count], ...] = ()
    moves: tuple[Move, ...] = ()
    move_pages: tuple[tuple[_Count, _Count, _Count], ...] = ()  # frames, and how many moves
    unknown: bytes = b""  # keys of a later release as a JSON object, written back beside ours


class Slot(msgspec.Struct, frozen=True, order=True, gc=False):
    """Where one record is stored."""

    first: int
    end: int
    kind: str
    serializer: str
    stamp: str  # of the commit that wrote it
    place: int  # its order in the memory: `first`, unless it took an earlier record's place


def new_revision(previous: str) -> str:
    """A random revision, of the same lineage as `previous` if there is one."""
    return previous[:_LINEAGE_DIGITS] + os.urandom(8).hex() if previous else os.urandom(16).hex()


def lineage_of(revision: str) -> str:
    """The part of a revision that stays the same until the memory is deleted or expires."""
    return revision[:_LINEAGE_DIGITS]


def stamp_of(revision: str) -> str:
    """The short mark by which a commit is recognised later."""
    return revision[-STAMP_DIGITS:]


def remembers(meta: Meta, revision: str) -> bool:
    """Whether `revision` is among the head's last commits."""
    at = meta.stamps.find(stamp := stamp_of(revision))
    while at > 0 and at % STAMP_DIGITS:  # the end of one stamp and the start of the next
        at = meta.stamps.find(stamp, at + 1)
    return at >= 0


_encode_json = msgspec.json.Encoder().encode
_decode_known_keys = msgspec.json.Decoder(Meta).decode
_HEAD = re.compile(rb"chatkeep(\d{1,9}) (?:([0-9a-f]{8}) )?")


def _with_unknown_keys(meta: Meta) -> bytes:
    return _encode_json(replace(meta, unknown=b""))[:-1] + b"," + meta.unknown[1:]


def _decode_meta(body: bytes) -> Meta:
    try:
        return _decode_known_keys(body)
    except msgspec.ValidationError:
        keys = msgspec.json.decode(body, type=dict)
    known = {key: keys.pop(key) for key in Meta.__struct_fields__ if key in keys}
    meta = msgspec.convert(known, Meta)
    meta.unknown = json.dumps(keys, separators=(",", ":")).encode()  # ASCII, as a head must be
    return meta


def _head_checksum(revision: str, start: int, end: int, listed: bool, body: bytes) -> int:
    return crc32(b"%b %d %d %d %b" % (revision.encode(), start, end, listed, body))


def pack_head(revision: str, start: int, end: int, listed: bool, meta: Meta) -> Head:
    """The head that holds `meta`, under one checksum with its other fields."""
    body = _with_unknown_keys(meta) if meta.unknown else _encode_json(meta)
    checksum = _head_checksum(revision, start, end, listed, body)
    return Head(
        revision, start, end, listed, b"chatkeep%d %08x %b" % (meta.version, checksum, body)
    )


def is_sealed(head: Head) -> bool:
    """Whether a head is encrypted."""
    return head.meta[: len(SEALED)] == SEALED


def unpack_head(head: Head) -> Meta:
    """Check a stored head, and return what it holds."""
    try:
        if header := _HEAD.match(head.meta):
            require_known_version(int(header[1]))
            body = bytes(head.meta[header.end() :])
            checksum = _head_checksum(head.revision, head.start, head.end, head.listed, body)
            if header[2] == b"%08x" % checksum:
                return _decode_meta(body)
    except (ValueError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        raise CorruptDataError("its head is damaged") from error
    if is_sealed(head):
        raise UnreadableDataError("it is encrypted; open the store with encryption_keys")
    raise CorruptDataError("its head is damaged")


def _frame_checksum(revision: str, number: int, body: bytes | memoryview) -> int:
    # Seeded with the frame's place, so that one from elsewhere does not pass for it.
    return crc32(body, crc32(f"{revision[:_LINEAGE_DIGITS]} {number}".encode()))


def pack_frames(revision: str, number: int, kind: str, serializer: str, data: bytes) -> list[Frame]:
    """Split a record into frames, from `number` on, of a size that every backend takes.

    `kind` ends in `@` and a number if the record takes an earlier one's place.
    """
    frames = []
    for which, piece in _pieces(data) if len(data) > PIECE_BYTES else [("1/1", data)]:
        body = f"{kind} {which} {revision[-STAMP_DIGITS:]} {serializer} ".encode() + piece
        frames.append((number, b"%08x %b" % (_frame_checksum(revision, number, body), body)))
        number += 1
    return frames


def _pieces(data: bytes) -> Iterator[tuple[str, bytes]]:
    starts = range(0, len(data), PIECE_BYTES)
    for index, start in enumerate(starts, 1):
        yield f"{index}/{len(starts)}", data[start : start + PIECE_BYTES]


_FRAME = re.compile(
    rb"([0-9a-f]{8}) ([a-z](?:@\d{1,13})? [1-9]\d{0,5}/[1-9]\d{0,5} ([0-9a-f]{8}) %s) "
    % NAME_PATTERN.encode()
)


def stamp_in(frame: bytes) -> str | None:
    """The stamp of the commit that wrote a frame."""
    header = _FRAME.match(frame)
    return header[3].decode() if header else None


class Assembler:
    """Checks frames, which may come in any order, and joins them into whole records."""

    def __init__(self, revision: str, *, skips_moved: bool = False) -> None:
        self._revision = revision
        self._skips_moved = skips_moved
        self.unfinished: dict[tuple[int, int, str], dict[int, bytes]] = {}

    def add(self, number: int, frame: bytes) -> tuple[Slot, bytes] | None:
        """Take one frame, and return its record if that is now whole."""
        header = _FRAME.match(frame) if isinstance(frame, (bytes, memoryview)) else None
        if not header or int(header[1], 16) != _frame_checksum(self._revision, number, frame[9:]):
            raise CorruptDataError(f"frame {number} is damaged")
        kind, piece, stamp, serializer = header[2].decode().split()
        kind, place = kind[0], kind[2:]
        if place and self._skips_moved:
            return None
        data = bytes(frame[header.end() :])
        if piece == "1/1":
            return Slot(number, number + 1, kind, serializer, stamp, int(place or number)), data
        index, count = map(int, piece.split("/"))
        if index > count:
            raise CorruptDataError(f"frame {number} is damaged")
        first = number - index + 1
        pieces = self.unfinished.setdefault((first, count, kind), {})
        pieces[index] = data
        if len(pieces) < count:
            return None
        del self.unfinished[first, count, kind]
        data = b"".join(pieces[index] for index in sorted(pieces))
        return Slot(first, first + count, kind, serializer, stamp, int(place or first)), data


def spans_of(slots: Iterable[Slot], before: Iterable[Span] = ()) -> list[Span]:
    """The slots' frame numbers, in order and after `before`, with neighbours merged."""
    spans = list(before)
    low, high = spans.pop() if spans else (0, 0)
    for slot in slots:
        if slot.first != high:
            if high > low:
                spans.append((low, high))
            low = slot.first
        high = slot.end
    if high > low:
        spans.append((low, high))
    return spans


def spans_without(spans: list[Span], oldest: Slot, newest: Slot) -> list[Span]:
    """A window's spans, less the stretch of it from one slot to another."""
    left = 0
    while not spans[left][0] <= oldest.first < spans[left][1]:
        left += 1
    right = left
    while not spans[right][0] <= newest.first < spans[right][1]:
        right += 1
    kept = spans[:left]
    if spans[left][0] < oldest.first:
        kept.append((spans[left][0], oldest.first))
    if newest.end < spans[right][1]:
        kept.append((newest.end, spans[right][1]))
    return kept + spans[right + 1 :]


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """The spans in ascending order, with those at most `gap` frames apart made one."""
    joined: list[Span] = []
    for low, high in sorted(spans):
        if joined and low - joined[-1][1] <= gap:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return joined
