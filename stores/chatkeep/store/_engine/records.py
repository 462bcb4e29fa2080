"""Reading and changing the named records of a memory that a driver keeps."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, TypeVar

from chatkeep._concurrency.signals import signal_error_in
from chatkeep.errors import UnavailableError
from chatkeep.store._engine import ownership
from chatkeep.store._engine.directory import (
    Directory,
    DirectoryReader,
    RecordsChangedError,
    write_records,
)
from chatkeep.store._engine.draft import Draft
from chatkeep.store._engine.engine import beside
from chatkeep.store._engine.info import pack_details, unpack_details
from chatkeep.store._engine.memories import Memories
from chatkeep.store._engine.state import State
from chatkeep.store.record_set import RecordSet
from chatkeep.store.rereading import reread_on_conflict

T = TypeVar("T")

_BYTES_PER_ENTRY = 1000


class StoredRecords:
    """One memory's records, for its owner or, with none, for the operator."""

    def __init__(self, memories: Memories, key: str, owner: bytes) -> None:
        self._memories, self._engine = memories, memories.engine
        self._key, self._owner = key, owner
        self._directories_key = beside(key, "records")
        self._value_key = beside(key, "derived from records")
        self._entry_bytes = _BYTES_PER_ENTRY + 4 * len(key)

    async def read(self, look: Callable[[RecordSet], Awaitable[T]]) -> T:
        """What `look` makes of the stored records."""

        async def attempt() -> T:
            records, _ = await self._open(await self._engine.current(self._key))
            return await look(records)

        return await reread_on_conflict(attempt)

    async def update(self, change: Callable[[RecordSet], Awaitable[T]]) -> T:
        """Commit what `change` asks for, and return its result."""
        result: Any = None
        refusal: Exception | None = None

        async def prepare(state: State) -> Draft | None:
            nonlocal result, refusal
            refusal = None
            try:
                records, directory = await self._open(state)
                result = await change(records)
                return self._draft(state, records, directory)
            except (RecordsChangedError, UnavailableError):
                raise
            except Exception as error:
                if signal_error_in(error):
                    raise
                refusal = error  # it counts only once the state proves to be current
                return None

        await self._memories.write(self._key, prepare)
        if refusal:
            raise refusal
        changed: T = result
        return changed

    async def delete(self) -> None:
        """Erase the whole memory."""
        await ownership.delete(self._memories, self._key, self._owner)
        self._forget()

    def cached(self) -> Any:
        """What `cache` was last given, if the store still has room for it."""
        return self._engine.cache.get(self._value_key)

    def cache(self, value: Any, weight: int) -> None:
        """Keep a value of `weight` bytes in the store's cache."""
        self._engine.cache.put(self._value_key, value, self._entry_bytes + weight)

    def _forget(self) -> None:
        self._engine.cache.put(self._directories_key, None, 0)
        self._engine.cache.put(self._value_key, None, 0)

    def _remember(self, *directories: Directory) -> None:
        # Two directories share most of their names and data.
        weight = self._entry_bytes + 2 * max(directories[0].weight, directories[-1].weight)
        self._engine.cache.put(self._directories_key, directories, weight)

    async def _open(self, state: State) -> tuple[RecordSet, Directory]:
        ownership.check_owner(state, self._owner)
        reader = DirectoryReader(self._engine, self._key, state)
        known = self._engine.cache.get(self._directories_key) or ()
        directory = await reader.directory(known)
        if state.meta.records and id(directory) not in map(id, known):
            self._remember(directory)

        async def fetch(names: Sequence[str], passing: Collection[str]) -> list[bytes]:
            found = directory.recent
            if missing := [name for name in names if name not in found]:
                data = await reader.data_of(missing, directory, passing)
                found = found | dict(zip(missing, data, strict=True))
            return [found[name] for name in names]

        return RecordSet(directory.locations, fetch, unpack_details(state.meta)[1]), directory

    def _draft(self, state: State, records: RecordSet, directory: Directory) -> Draft | None:
        title, metadata = unpack_details(state.meta)
        if not (records.added or records.removed or records.metadata != metadata):
            return None
        draft = self._engine.draft(state)
        if self._owner:
            draft.meta.owner = self._owner
        draft.adds_messages, draft.erases = records.is_activity, records.erases
        if records.metadata != metadata:
            draft.meta.details = pack_details(title, records.metadata)
        # Remembered before the commit, for the writer that follows at once. Only a head that
        # bears its stamp will match it.
        self._remember(write_records(draft, directory, records.removed, records.added), directory)
        return draft
