"""One thread in LangGraph's terms. The logic here serves the sync and the async methods alike."""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint import base
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.structs import replace

from chatkeep.integrations.langgraph import transcripts
from chatkeep.integrations.langgraph.values import ValueCodec
from chatkeep.integrations.store_calls import StoreCalls, result_of
from chatkeep.store.checkpoints.batching import QueuedWrite, WriteQueue
from chatkeep.store.checkpoints.cache import ThreadCache, refreshed
from chatkeep.store.checkpoints.layout import ROOT, Checkpoint, Key
from chatkeep.store.checkpoints.packing import keep_only
from chatkeep.store.checkpoints.reading import Thread
from chatkeep.store.checkpoints.retention import delta_channels_in, newest_checkpoints, root_in
from chatkeep.store.checkpoints.writing import NewWrite, Step
from chatkeep.store.ids import MemoryId
from chatkeep.store.records import RecordSet

T = TypeVar("T")

_BYTES_PER_THREAD = 4000

#: A write whose values have been serialized, and which is still to be made.
Pending = Callable[[], Coroutine[Any, Any, None]]


class Query(NamedTuple):
    """What `list` asks for. None matches anything."""

    namespace: str | None
    checkpoint_id: str | None
    before: str | None
    metadata: Mapping[str, Any] | None
    limit: int | None


class _Cached:
    """What the calls on one thread share, through the store's cache."""

    def __init__(self, serde: SerializerProtocol, thread: ThreadCache | None) -> None:
        self.codec, self.thread = ValueCodec(serde), thread
        self.queues: dict[str | None, WriteQueue] = {}  # by owner


def key_in(config: RunnableConfig) -> Key:
    """The namespace and checkpoint that a config names. The id is empty if it names none."""
    namespace = config["configurable"].get("checkpoint_ns") or ROOT
    return namespace, str(base.get_checkpoint_id(config) or "")


class StoredThread:
    """One call's handle on a thread."""

    def __init__(
        self, calls: StoreCalls, thread_id: MemoryId, owner: str | None, serde: SerializerProtocol
    ) -> None:
        self._thread_id, self._owner, self._runtime = thread_id, owner, calls.runtime
        self._records = calls.store.records(thread_id, owner)
        cached = self._records.cached()
        if not isinstance(cached, _Cached):
            cached = _Cached(serde, None)
        elif cached.codec.serde is not serde:  # it may have another key or allow-list
            cached = _Cached(serde, cached.thread)
        self._cached: _Cached = cached
        self._codec = self._cached.codec

    def config_of(self, key: Key) -> RunnableConfig:
        """The config that names a checkpoint of this thread."""
        names = {"thread_id": self._thread_id, "checkpoint_ns": key[0], "checkpoint_id": key[1]}
        return {"configurable": names}

    async def get(self, key: Key) -> base.CheckpointTuple | None:
        """A checkpoint; with an empty id, the newest of its namespace."""

        async def look(thread: Thread) -> base.CheckpointTuple | None:
            if not key[1]:
                newest = await thread.newest(key[0])
                return newest and await self._tuple(thread, *newest)
            checkpoint = await thread.shown_checkpoint(key)
            return await self._tuple(thread, key, checkpoint) if checkpoint else None

        return await self._read(look)

    async def get_all(self, keys: Sequence[Key]) -> list[base.CheckpointTuple]:
        """Those of the checkpoints that are still stored."""

        async def look(thread: Thread) -> list[base.CheckpointTuple]:
            found = [(key, await thread.checkpoint(key)) for key in keys]
            return [await self._tuple(thread, key, c) for key, c in found if c and not c.hidden]

        return await self._read(look)

    async def find(self, query: Query) -> list[Key]:
        """The checkpoints that match, newest first."""

        async def look(thread: Thread) -> list[Key]:
            shown, found = await thread.shown(query.namespace), list[Key]()
            for key in sorted(shown, key=lambda key: key[1], reverse=True):
                if query.limit is not None and len(found) >= query.limit:
                    break
                if self._matches(query, key[1], shown[key]):
                    found.append(key)
            return found

        return await self._read(look)

    async def delta_history(
        self, key: Key, channels: Sequence[str]
    ) -> dict[str, base.DeltaChannelHistory]:
        """What each channel replays to reach a checkpoint."""
        load = self._codec.load

        async def history_of(thread: Thread, at: Key, channel: str) -> base.DeltaChannelHistory:
            seed, writes = await thread.replay(at, channel)
            values = map(load, await thread.payloads([write.value for write in writes]))
            replayed = [(w.task, channel, value) for w, value in zip(writes, values, strict=True)]
            if seed is None:
                return {"writes": replayed}
            return {"writes": replayed, "seed": load(*await thread.payloads([seed]))}

        async def look(thread: Thread) -> dict[str, base.DeltaChannelHistory]:
            newest = None if key[1] else await thread.newest(key[0])
            at = newest[0] if newest else key
            return {channel: await history_of(thread, at, channel) for channel in channels}

        return await self._read(look)

    async def transcript(self, namespace: str, ref: Any) -> Any:
        """A transcript up to a pointer."""
        return await self._read(partial(transcripts.read, self._codec, namespace, ref))

    def putting(
        self,
        parent_key: Key,
        checkpoint: base.Checkpoint,
        metadata: base.CheckpointMetadata,
        changed: Collection[str],
        keep: int,
    ) -> Pending:
        """Serialize a checkpoint now, before the graph can change what it holds."""
        codec, key = self._codec, (parent_key[0], checkpoint["id"])
        body: dict[str, Any] = dict(checkpoint)
        values, versions = dict(body.pop("channel_values")), dict(body.pop("channel_versions"))
        additions = transcripts.take_additions(values, codec)
        payloads = {c: codec.dump_channel(c, v) for c, v in values.items() if c in changed}
        new = Checkpoint(
            parent=parent_key[1] or None,
            body=codec.dump(body),
            metadata=codec.dump(metadata),
            versions=versions,
            transcripts={channel: (a.name, a.head) for channel, a in additions.items()},
            delta_channels=delta_channels_in(metadata),
            root=root_in(metadata),
        )

        async def add(step: Step) -> None:
            thread = step.thread
            if additions and (stored := await thread.checkpoint(key)):
                return await transcripts.check_repeat(thread, key[0], stored, additions)
            for channel, addition in additions.items():
                await transcripts.add(step, parent_key, channel, addition, channel in changed)
            whole = _with_unchanged(new, await thread.checkpoint(parent_key), changed)
            given = payloads.copy()
            for channel, value in values.items():
                if channel not in payloads and channel not in whole.values:
                    given[channel] = codec.dump_channel(channel, value)
            await step.add_checkpoint(key, whole, given)
            if keep != thread.cache.recent.keep:
                step.part.keep = keep
            thread.records.is_activity = True
            step.ends_superstep = metadata.get("source") != "input"
            return None

        # The graph holds a checkpoint back until its delta channels' writes are stored.
        expects_next = not (new.delta_channels or additions)
        write = QueuedWrite(
            add, is_checkpoint=True, expects_checkpoint=expects_next, may_be_refused=bool(additions)
        )
        return partial(self._store, write)

    def putting_writes(
        self, key: Key, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Pending:
        """Serialize a task's writes now."""
        dump, index_of = self._codec.dump, base.WRITES_IDX_MAP.get
        new = [
            NewWrite(task_path, task_id, index_of(channel, index), channel, dump(value))
            for index, (channel, value) in enumerate(writes)
        ]
        # An interrupt or an error, which has a negative index, ends the run without a checkpoint.
        # Writes with no path come from `update_state`, which puts its own only after them.
        expects_next = bool(task_path) and all(write.position >= 0 for write in new)
        write = QueuedWrite(
            lambda step: step.add_writes(key, new),
            is_checkpoint=False,
            expects_checkpoint=expects_next,
        )
        return partial(self._store, write)

    async def keep_latest(self) -> None:
        """Erase all but the newest checkpoint of each namespace."""
        await self._erase_all_but(lambda shown: newest_checkpoints(shown, 1))

    async def delete_runs(self, run_ids: Collection[str]) -> None:
        """Erase the checkpoints that these runs made."""

        def others(shown: dict[Key, Checkpoint]) -> Collection[Key]:
            runs = {key: self._codec.load(c.metadata).get("run_id") for key, c in shown.items()}
            return {key for key, run in runs.items() if run is None or str(run) not in run_ids}

        await self._erase_all_but(others)

    async def _erase_all_but(
        self, choose: Callable[[dict[Key, Checkpoint]], Collection[Key]]
    ) -> None:
        async def change(thread: Thread) -> bool:
            shown = await thread.shown()
            kept = choose(shown)
            # A thread with a bound also holds checkpoints that it no longer shows.
            has_surplus = len(choose(stored := await thread.stored())) < len(stored)
            if len(kept) < len(shown) or has_surplus:
                await keep_only(thread, kept)
            return bool(thread.records.removed)

        if await self._update(change):
            self._records.cache(None, 0)

    def _matches(self, query: Query, checkpoint_id: str, checkpoint: Checkpoint) -> bool:
        if query.checkpoint_id not in (None, checkpoint_id):
            return False
        if query.before is not None and checkpoint_id >= query.before:
            return False
        metadata = self._codec.load(checkpoint.metadata) if query.metadata else {}
        return all(metadata.get(name) == value for name, value in (query.metadata or {}).items())

    async def _tuple(self, thread: Thread, key: Key, stored: Checkpoint) -> base.CheckpointTuple:
        load, writes = self._codec.load, await thread.writes(key)
        payloads = await thread.payloads([*stored.values.values(), *(w.value for w in writes)])
        values = iter(payloads)
        checkpoint = load(stored.body) | {
            "channel_versions": dict(stored.versions),
            "channel_values": {c: self._codec.load_channel(c, next(values)) for c in stored.values},
        }
        return base.CheckpointTuple(
            self.config_of(key),
            cast(base.Checkpoint, checkpoint),
            load(stored.metadata),
            self.config_of((key[0], stored.parent)) if stored.parent else None,
            [(write.task, write.channel, load(next(values))) for write in writes],
        )

    async def _store(self, write: QueuedWrite) -> None:
        queues = self._cached.queues
        queue = queues.get(self._owner) or queues.setdefault(self._owner, WriteQueue())
        await queue.store(write, self._update, self._runtime)

    async def _read(self, look: Callable[[Thread], Awaitable[T]]) -> T:
        return await result_of(self._records.read(partial(self._on_thread, look)))

    async def _update(self, change: Callable[[Thread], Awaitable[T]]) -> T:
        return await result_of(self._records.update(partial(self._on_thread, change)))

    async def _on_thread(self, work: Callable[[Thread], Awaitable[T]], records: RecordSet) -> T:
        cached = self._cached
        cached.thread = cache = await refreshed(records, cached.thread)
        try:
            return await work(Thread(records, cache))
        finally:
            self._records.cache(cached, _BYTES_PER_THREAD + cache.weight + cached.codec.weight)


def _with_unchanged(
    checkpoint: Checkpoint, parent: Checkpoint | None, changed: Collection[str]
) -> Checkpoint:
    """The checkpoint, with its parent's value for each channel whose version is the same."""
    if parent is None:
        return checkpoint
    values = {
        channel: parent.values[channel]
        for channel, version in checkpoint.versions.items()
        if channel in parent.values
        and channel not in changed
        and parent.versions.get(channel) == version
        and parent.transcripts.get(channel) == checkpoint.transcripts.get(channel)
    }
    return replace(checkpoint, values=values)
