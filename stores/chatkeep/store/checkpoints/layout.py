"""What a thread's records hold. docs/format.md describes it."""

import zlib
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import msgspec

from chatkeep.errors import CorruptDataError, UnreadableDataError

T = TypeVar("T")

PREFIX = "langgraph/"
INDEX = PREFIX + "index"
STEP = PREFIX + "step/"  # one write, as it came
PACK = PREFIX + "pack/"  # many together
LARGE_CHUNK = PREFIX + "chunk/"  # bytes that are too many to move again

ROOT = ""  # the namespace of the outermost graph
CHUNKS = ""  # the pool of long texts and other stretches of bytes

#: A serializer's name for its encoding, and the bytes.
Blob = tuple[str, bytes]
#: A value as it is given and read back: whole, or a list with a blob for each item.
Payload = Blob | list[Blob]
#: A namespace, and the id of a checkpoint or transcript.
Key = tuple[str, str]
#: A pool, and the number of an entry in it. Each channel that holds a list has a pool.
Ref = tuple[str, int]
Version = str | int | float


class Run(NamedTuple):
    """Consecutive entries of a pool, from `start` up to `stop`."""

    pool: str
    start: int
    stop: int


class Value(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Bytes, and entries whose bytes go between them. With no `type`, a list of the entries."""

    type: str | None
    pieces: list[bytes | Run]


class Checkpoint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One checkpoint. What pruning must know of its metadata is repeated in plain form."""

    parent: str | None
    body: Blob  # the checkpoint less its values and versions
    metadata: Blob
    versions: dict[str, Version]
    values: dict[str, Value] = {}
    transcripts: dict[str, tuple[str, int]] = {}  # by channel, an id and a length
    delta_channels: list[str] = []
    root: str | None = None  # the outermost graph's checkpoint, under which a subgraph ran
    hidden: bool = False  # removed, but for what a delta channel replays


class Write(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One pending write. A later one with the same task and index takes its place."""

    path: str
    task: str
    index: int
    channel: str
    value: Value


class Transcript(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A list that only grows, with all that it inherits."""

    values: Value
    message_ids: Value
    fork: tuple[str, int] | None = None


class Items(msgspec.Struct, array_like=True):
    """Some of a pool's entries, each whole, in columns that are quick to decode."""

    pool: str
    numbers: list[int] = []
    blobs: list[Blob] = []
    #: Four for each chunk within them: its number, its item's, and where it starts and stops.
    slices: list[int] = []
    marks: list[int] = []  # of those chunks

    def __post_init__(self) -> None:
        if len(self.numbers) != len(self.blobs) or len(self.slices) != 4 * len(self.marks):
            raise ValueError("the columns differ in length")


class Part(msgspec.Struct, omit_defaults=True):
    """What one step or pack holds."""

    checkpoints: dict[Key, Checkpoint] = {}
    writes: dict[Key, list[Write]] = {}
    transcripts: dict[Key, Transcript] = {}
    entries: dict[Ref, Value] = {}
    ends: dict[str, int] = {}  # by pool, the next number
    keep: int | None = None  # how many checkpoints are shown from now on; 0 for all
    items: Items | None = None  # only in a pack


class PackSummary(msgspec.Struct, frozen=True, array_like=True):
    """Enough of a pack to tell whether it must be fetched."""

    name: str
    size: int
    pools: dict[str, tuple[int, int]]  # the numbers that its entries lie between
    lowest_id: str
    highest_id: str
    marks: list[int]  # of its namespaces and transcripts


class Index(msgspec.Struct, frozen=True, array_like=True):
    """The packs, oldest first, and what held when the last was made."""

    packs: list[PackSummary] = []
    next_pack: int = 0
    ends: dict[str, int] = {}
    keep: int = 0


def version_numbered(number: int) -> str:
    """A channel's version, which sorts among those of LangGraph's own savers."""
    return f"{number:032}"


def digest_of(chunk: bytes) -> str:
    """What ends the name of a large chunk, so that it is recognised without being read."""
    return sha256(chunk).hexdigest()


def large_chunks_among(names: Iterable[str]) -> dict[Ref, str]:
    """The names of the records that are large chunks."""
    return {(CHUNKS, int(n.split("/")[-2])): n for n in names if n.startswith(LARGE_CHUNK)}


def mark_of(name: str | bytes) -> int:
    """A short stand-in for a namespace, a transcript's id or a chunk. Two may share one."""
    return zlib.crc32(name.encode() if isinstance(name, str) else name)


def summary_of(name: str, part: Part, size: int) -> PackSummary:
    """What the index says of a pack."""
    numbers: dict[str, list[int]] = {}
    if items := part.items:
        numbers = {items.pool: items.numbers.copy(), CHUNKS: items.slices[::4]}
    for pool, number in part.entries:
        numbers.setdefault(pool, []).append(number)
    pools = {pool: (min(held), max(held) + 1) for pool, held in numbers.items() if held}
    keys = [*part.checkpoints, *part.writes]
    ids = [checkpoint_id for _, checkpoint_id in keys] or [""]
    names = {namespace for namespace, _ in keys} | {name for _, name in part.transcripts}
    return PackSummary(name, size, pools, min(ids), max(ids), sorted(map(mark_of, names)))


def combined(parts: Iterable[Part]) -> Part:
    """What the parts come to, oldest first, but for their whole items."""
    whole = Part()
    for part in parts:
        whole.checkpoints |= part.checkpoints
        whole.transcripts |= part.transcripts
        whole.entries |= part.entries
        whole.ends |= part.ends
        if part.keep is not None:
            whole.keep = part.keep
        if whole.writes:
            for key, writes in part.writes.items():
                whole.writes[key] = whole.writes.get(key, []) + writes
        else:
            whole.writes |= part.writes
    return whole


def values_in(part: Part) -> Iterator[Value]:
    """The values of the part's checkpoints, writes and transcripts."""
    for checkpoint in part.checkpoints.values():
        yield from checkpoint.values.values()
    for writes in part.writes.values():
        yield from (write.value for write in writes)
    for transcript in part.transcripts.values():
        yield from (transcript.values, transcript.message_ids)


def refs_in(values: Iterable[Value]) -> list[Ref]:
    """The entries that the values name, in order."""
    refs: list[Ref] = []
    for value in values:
        for piece in value.pieces:
            if not isinstance(piece, bytes):
                refs += zip(repeat(piece.pool), range(piece.start, piece.stop))
    return refs


def runs_of(refs: Iterable[Ref]) -> list[bytes | Run]:
    """The shortest way to name these entries in this order."""
    runs: list[bytes | Run] = []
    pool, start, stop = "", 0, 0
    for next_pool, number in refs:
        if number != stop or next_pool != pool:
            if stop > start:
                runs.append(Run(pool, start, stop))
            pool, start = next_pool, number
        stop = number + 1
    return [*runs, Run(pool, start, stop)] if stop > start else runs


# The first byte of a record says how the rest is encoded.
_PLAIN, _COMPRESSED = b"m", b"z"
_encode = msgspec.msgpack.Encoder().encode
_DECODERS: dict[type, Any] = {kind: msgspec.msgpack.Decoder(kind) for kind in (Part, Index)}


def encode(content: Part | Index, *, compress: bool) -> bytes:
    """The bytes of a record."""
    data = _encode(content)
    return _COMPRESSED + zlib.compress(data) if compress else _PLAIN + data


def decode(data: bytes, kind: type[T]) -> tuple[T, int]:
    """What a record holds, and its size when not compressed."""
    encoding, body = data[:1], memoryview(data)[1:]
    if encoding not in (_PLAIN, _COMPRESSED):
        raise UnreadableDataError("a thread's checkpoints need a newer chatkeep")
    try:
        plain = zlib.decompress(body) if encoding == _COMPRESSED else body
        return _DECODERS[kind].decode(plain), len(plain)
    except (zlib.error, msgspec.DecodeError) as error:
        raise CorruptDataError("a record of a thread's checkpoints is damaged") from error
