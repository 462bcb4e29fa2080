"""One end of a transfer: whole memories in and out of any store, by plain blocking calls."""

import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

from chatkeep._concurrency.runtime import run_blocking
from chatkeep.errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    InvalidInputError,
    LimitError,
    UnreadableDataError,
)
from chatkeep.store import admin
from chatkeep.store.backup import Backup
from chatkeep.store.contract import AsyncChatMemoryStore, ChatMemoryStore
from chatkeep.store.conversations import needs_a_driver
from chatkeep.store.ids import MemoryId, key_of, owner_of
from chatkeep.store.store import AsyncStore, Store
from chatkeep.store.three_method import ThreeMethodAccess
from chatkeep.store.urls import as_count, folder_of, scheme_of
from chatkeep.transfer.backups import backup_of, digest, owner_in
from chatkeep.transfer.overlap import WORKERS, overlapped
from chatkeep.transfer.report import Outcome, Status

#: These concern one memory, so a transfer goes on. Any other error would meet every memory.
FAULTS_OF_ONE = (ConflictError, CorruptDataError, InvalidInputError, LimitError)

_IDS_PER_PAGE = 500
_SAMPLE = 100  # memories that are read to see whether a store was opened rightly
_IN_PROCESS = ("memory:", "sqlite:", "file:", "leveldb:")


def _call_here(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return function(*args, **options)


class Endpoint:
    """A built-in or three-method store. An asyncio one needs a `call` that runs on its loop."""

    def __init__(self, store: Any, call: Callable[..., Any] = _call_here) -> None:
        self.store, self.call = store, call
        self.is_built_in = isinstance(store, Store | AsyncStore)
        self._is_async = isinstance(store, AsyncChatMemoryStore)

    @classmethod
    def of(cls, store: object) -> "Endpoint":
        """The endpoint for an argument of a sync function."""
        if isinstance(store, Endpoint):
            return store
        if isinstance(store, ChatMemoryStore):
            return cls(store)
        if isinstance(store, AsyncChatMemoryStore):
            raise ConfigError("for an asyncio store, await the function in chatkeep.transfer.aio")
        raise ConfigError(
            f"a transfer takes stores from chatkeep.open_store, not {type(store).__name__}"
        )

    @cached_property
    def fingerprint(self) -> str:
        """A short mark of where the store keeps its data; empty if its URL does not say."""
        url = admin.place_of(self.store) if self.is_built_in else ""
        place, _, query = url.partition("://")[2].partition("?")
        if not place:
            return ""
        scheme = scheme_of(url).partition("+")[0]
        if scheme in ("sqlite", "file", "leveldb"):  # a relative path means other data elsewhere
            path = place.removeprefix("/") if scheme == "sqlite" else place
            place = str(folder_of(f"file://{path}").resolve())
        return digest(scheme, place, query, self.store.namespace)

    @property
    def is_encrypted(self) -> bool:
        """Whether the store was opened with keys."""
        return self.is_built_in and admin.is_encrypted(self.store)

    def threads(self, wanted: int = WORKERS) -> int:
        """How many threads to use. Someone's own store may be tied to the caller's thread."""
        count = as_count("workers", wanted)
        return count if self.is_built_in else 1

    def reading_threads(self) -> int:
        """How many to use for reads alone. With no server to wait for, more only cost time."""
        url = admin.place_of(self.store) if self.is_built_in else ""
        return 1 if url.lower().startswith(_IN_PROCESS) and not self._is_async else self.threads()

    def memory_ids(self) -> Iterator[str]:
        """The store's own listing."""
        if not self._is_async:
            yield from self.store.memory_ids()
            return
        ids = self.store.memory_ids()
        while True:
            page: list[str] = []
            try:
                self.call(_fill_page, page, ids)
            except CorruptDataError:
                yield from page  # the ids that came before the error are healthy
                raise
            yield from page
            if not page:
                return

    def take(self, key: str) -> Backup | None:
        """All that the id has, read from the backend itself and leaving nothing cached."""
        if not self.is_built_in:
            view = self._run(ThreeMethodAccess(self.store, key, self._is_async).read)
            return backup_of(view.messages, view.cut) if view.messages else None
        admin.forget(self.store, key)
        try:
            backup: Backup | None = self.call(self.store.backup, key)
        finally:
            admin.forget(self.store, key)
        return backup

    def restore(self, key: str, backup: Backup, expected: str, origin: str = "") -> None:
        """Write a whole memory. A built-in store must still have the `expected` revision."""
        if not self.is_built_in:
            self.call(self.store.update_messages, key, backup.messages)
            return
        try:
            self.call(self.store.restore, key, backup, expected_revision=expected, origin=origin)
        finally:
            admin.forget(self.store, key)

    def erase(self, key: str, revision: str) -> None:
        """Erase a built-in store's memory, owner and all, if it still has this revision."""
        # A delete cannot be made to depend on a revision, but a write of nothing can.
        self.restore(key, Backup(messages=[], window=[], ttl=0.001), revision)

    def revision_of(self, key: str) -> str:
        """A built-in store's revision of a memory, or "" if it has none. Reads no message."""
        head = self.administer(admin.head_of, key)
        return head.revision if head else ""

    def administer(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run a coroutine function of `chatkeep.store.admin` on the store."""
        return self._run(function, self.store, *args)

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._is_async:
            return self.call(function, *args)
        return self.call(lambda: run_blocking(function(*args)))

    def ids_of(self, owner: str) -> list[str]:
        """An owner's conversations. Listing them also clears stale entries from the index."""
        if not self.is_built_in:
            raise needs_a_driver("owner=")
        # One page, since a conversation that is added to would move past a cursor.
        page = self.call(self.store.conversations, owner, sys.maxsize)
        return [info.id for info in page.conversations]

    def take_if_healthy(self, key: str) -> Backup | None:
        """As `take`, with None for damage. Data that is only unreadable still raises."""
        try:
            return self.take(key)
        except UnreadableDataError:
            raise
        except FAULTS_OF_ONE:
            return None

    def require_readable(self, *, everything: bool = False) -> None:
        """Raise `UnreadableDataError` if one of the first memories does, or any of them."""
        if self.is_built_in:
            ids, most = Selection(self), None if everything else _SAMPLE
            deque(overlapped(self.take_if_healthy, islice(ids, most), self.reading_threads()), 0)
            ids.require_readable()


async def _fill_page(page: list[str], ids: AsyncIterator[str]) -> None:
    async for key in ids:
        page.append(key)
        if len(page) == _IDS_PER_PAGE:
            return


class Selection:
    """The ids that were asked for, each once; or else an owner's, or all that can be listed."""

    def __init__(
        self,
        store: Endpoint,
        ids: Iterable[MemoryId] | None = None,
        owner: "MemoryId | None" = None,
    ) -> None:
        if isinstance(ids, str):
            raise ConfigError("ids must be a list of memory ids, not one id")
        self._store = store
        self.named = None if ids is None else list(dict.fromkeys(map(key_of, ids)))
        self.owner = None if owner is None else owner_of(owner)
        #: After a pass: what kept some memories from being listed.
        self.damage: CorruptDataError | None = None

    def __iter__(self) -> Iterator[str]:
        try:
            if self.named is not None:
                yield from self.named
            else:
                yield from (
                    self._store.ids_of(self.owner) if self.owner else self._store.memory_ids()
                )
        except CorruptDataError as error:
            self.damage = error

    def take(self, key: str) -> Backup | None:
        """The memory. If an owner was named, another's is as good as absent."""
        backup = self._store.take(key)
        return backup if backup and self.owner in (None, owner_in(backup)) else None

    def require_readable(self) -> None:
        """Raise if the last pass met data that is unreadable, and so may be healthy."""
        if isinstance(self.damage, UnreadableDataError):
            raise self.damage

    def failures(self, where: str = "") -> Iterator[Outcome]:
        """The damage, if the last pass met any."""
        if self.damage:
            yield Outcome("", Status.FAILED, f"{where}{self.damage}")


@contextmanager
def refusing_unreadable(side: str) -> Iterator[None]:
    """Say which store is unreadable, and what to do about it."""
    try:
        yield
    except UnreadableDataError as error:
        raise UnreadableDataError(
            f"in the {side}, {error}. That may be no damage, so nothing replaces or prunes it; "
            f"open the {side} as its application does"
        ) from error
