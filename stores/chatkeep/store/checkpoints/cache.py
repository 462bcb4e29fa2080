"""What a process has decoded of a thread, brought up to date at the cost of what is new."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import filterfalse
from typing import NamedTuple

import msgspec

from chatkeep.store.checkpoints.items import chunks_in, refs_of
from chatkeep.store.checkpoints.layout import (
    CHUNKS,
    INDEX,
    STEP,
    Blob,
    Index,
    Items,
    Key,
    Part,
    Ref,
    Value,
    combined,
    decode,
    mark_of,
)
from chatkeep.store.record_set import RecordSet

# High estimates of what Python's objects add to the bytes that they hold.
_BYTES_PER_ENTRY = 700
_BYTES_PER_CHECKPOINT = 3000


class SentStep(NamedTuple):
    """What the writer of a step knows of it, and so need not work out again."""

    data: bytes
    part: Part
    refs: dict[Blob, Ref]  # its new entries
    recognised: set[Key]


class Contents(msgspec.Struct):
    """What has been read under one index. It only grows, so all the states that follow share it.

    It may therefore hold entries that an earlier state does not have yet.
    """

    packs: dict[Hashable, tuple[Part, int]] = {}  # by version, with their weights
    learned_packs: set[str] = set()
    step_versions: dict[str, Hashable] = {}
    entries: dict[Ref, Value] = {}
    blobs: dict[Ref, Blob] = {}
    refs: dict[Blob, Ref] = {}
    #: By a chunk's mark, the whole items that it lies within. Few are ever sliced out.
    holders: dict[int, Items] = {}
    runs: dict[Ref, list[Blob]] = {}  # by the first entry, as many as have been asked for
    #: The checkpoints whose entries, and those of their writes, are all in `refs`.
    recognised: set[Key] = set()
    last_sent: SentStep | None = None
    weight: int = 0

    def learn(self, entries: dict[Ref, Value]) -> None:
        """Take in entries. A chunk names no others, so it can be read and recognised at once."""
        refs, blobs = self.refs, self.blobs
        for ref, value in entries.items():
            if ref[0] == CHUNKS and isinstance(data := value.pieces[0], bytes):
                blobs[ref] = blob = "", data
                refs[blob] = ref
        self.entries |= entries

    def learn_items(self, items: Items) -> None:
        """Take in a pack's whole items."""
        refs = refs_of(items)
        self.holders.update(dict.fromkeys(items.marks, items))
        self.refs.update(zip(items.blobs, refs, strict=True))
        self.blobs.update(zip(refs, items.blobs, strict=True))

    def learn_chunks(self, items: Items) -> None:
        """Take in the chunks that lie within these items."""
        self.learn(chunks_in(items))

    def unknown_among(self, refs: Iterable[Ref]) -> list[Ref]:
        """Those that have not been taken in, in order."""
        unread = filterfalse(self.blobs.__contains__, refs)
        return sorted(filterfalse(self.entries.__contains__, unread))

    def ref_of_chunk(self, data: bytes) -> Ref | None:
        """The entry that is these bytes, if it or the item that it lies within has been read."""
        if ("", data) not in self.refs and (items := self.holders.get(mark_of(data))):
            self.learn_chunks(items)
        return self.refs.get(("", data))

    def learn_sent(self, step: SentStep) -> None:
        """Take in a step of this process's own, now that it is known to be stored."""
        for blob, ref in step.refs.items():
            if ref in step.part.entries:  # a large chunk is not
                self.refs[blob], self.blobs[ref] = ref, blob
                self.weight += len(blob[1])
        self.entries |= step.part.entries
        self.recognised |= step.recognised


class ThreadCache(msgspec.Struct, frozen=True):
    """One state of a thread: its index, and the steps since."""

    index_version: Hashable
    index: Index
    highest_packed_id: str
    contents: Contents
    recent: Part  # all the steps together
    step_names: list[str] = []
    steps: list[Part] = []
    step_bytes: int = 0
    step_weight: int = 0

    @property
    def weight(self) -> int:
        """A high estimate of the bytes that this takes in memory."""
        return self.step_weight + self.contents.weight


def weight_of(part: Part, size: int) -> int:
    """A high estimate of the bytes that a step or pack takes in memory."""
    rows = len(part.checkpoints) + len(part.writes) + len(part.transcripts)
    entries = len(part.entries)
    if part.items:
        entries += len(part.items.numbers) + len(part.items.marks)
    return 4 * size + _BYTES_PER_ENTRY * entries + _BYTES_PER_CHECKPOINT * rows


async def refreshed(records: RecordSet, cache: ThreadCache | None) -> ThreadCache:
    """The state that the records hold. `cache` is that of any other state."""
    versions = records.versions
    if cache is None or (names := _steps_after(cache, versions)) is None:
        cache = await _from_index(records, cache)
        names = [name for name in versions if name.startswith(STEP)]
        cache.contents.step_versions |= {name: versions[name] for name in names}
    return _with_steps(cache, names, await records.get_all(names)) if names else cache


def _steps_after(cache: ThreadCache, versions: Mapping[str, Hashable]) -> list[str] | None:
    """The names of the steps that follow the cached state, or None if the records do not."""
    shared = cache.contents.step_versions
    if cache.index_version != versions.get(INDEX):
        return None
    if cache.steps and shared[last := cache.step_names[-1]] != versions.get(last):
        return None
    names: list[str] = []
    while (name := f"{STEP}{len(cache.steps) + len(names)}") in versions:
        # After a failover, another step may have the name of one that was lost.
        if shared.setdefault(name, versions[name]) != versions[name]:
            return None
        names.append(name)
    return names


async def _from_index(records: RecordSet, earlier: ThreadCache | None) -> ThreadCache:
    """Start afresh, since entries may have gone. Packs never change, so they are kept."""
    data = await records.get(INDEX)
    index, size = (Index(), 0) if data is None else decode(data, Index)
    known = earlier.contents.packs if earlier else {}
    versions = [records.versions.get(pack.name) for pack in index.packs]
    packs = {version: known[version] for version in versions if version in known}
    weight = 10 * size + sum(weight for _, weight in packs.values())
    return ThreadCache(
        records.versions.get(INDEX),
        index,
        max((pack.highest_id for pack in index.packs), default=""),
        Contents(packs=packs, weight=weight),
        Part(ends=index.ends, keep=index.keep),
    )


def _with_steps(cache: ThreadCache, names: list[str], encoded: list[bytes]) -> ThreadCache:
    contents = cache.contents
    # The records give back the very bytes that they were given only if that commit landed.
    if (sent := contents.last_sent) and len(encoded) == 1 and sent.data is encoded[0]:
        steps, new = [sent.part], sent.part
        contents.learn_sent(sent)
    else:
        steps = [decode(data, Part)[0] for data in encoded]
        new = combined(steps)
        contents.learn(new.entries)
        contents.recognised.clear()  # they may add to any checkpoint
    size = sum(map(len, encoded))
    return ThreadCache(
        cache.index_version,
        cache.index,
        cache.highest_packed_id,
        contents,
        combined([cache.recent, new]),
        cache.step_names + names,
        cache.steps + steps,
        cache.step_bytes + size,
        cache.step_weight + weight_of(new, size),
    )
