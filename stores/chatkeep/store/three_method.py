"""A memory in any store that has just the three required methods."""

import os
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from chatkeep._concurrency.locks import KeyLocks
from chatkeep._concurrency.runtime import BLOCKING
from chatkeep.errors import ConfigError, ConflictError, UnavailableError
from chatkeep.messages import Message, checked_messages
from chatkeep.parts import Reasoning
from chatkeep.store.access import MemoryAccess
from chatkeep.store.clearing import note_cleared
from chatkeep.store.driver import Capability
from chatkeep.store.edits import Change, Edit, View
from chatkeep.store.revision import Revise, Revision

T = TypeVar("T")

_LOCK_SECONDS = 120.0
# The ids that this thread or task holds, so that a store may be built on another one.
_HOLDS: ContextVar[tuple[set[str], ...]] = ContextVar("chatkeep_holds", default=())
# By id alone: two store objects may well be handles on the same storage.
_PROCESS_LOCKS = KeyLocks()
# How many asyncio tasks hold or await each lock, by process and thread.
_TASKS: Counter[tuple[int, int, str]] = Counter()


class ThreeMethodAccess(MemoryAccess):
    """Edits a window by reading and rewriting it, under a lock that holds within this process."""

    def __init__(self, store: Any, key: str, asynchronous: bool = False) -> None:
        self._store = store
        self.key = key
        self.identity = id(store), key
        self.runtime = BLOCKING
        if asynchronous:
            from chatkeep._concurrency.asyncio_runtime import ASYNCIO  # asyncio is slow to import

            self.runtime = ASYNCIO

    async def _finish(self, result: Any) -> Any:
        return result if self.runtime is BLOCKING else await result

    async def read(self) -> View:
        messages = checked_messages(await self._finish(self._store.get_messages(self.key)))
        cut = max((at for at, message in enumerate(messages, 1) if message.ends_cut), default=0)
        return View(messages, cut)

    async def edit(
        self, change: Change, known: View | None = None, takes_outlines: bool = False
    ) -> View:
        async def work() -> View:
            view = await self.read()
            return await self._write(view, change(view))

        return await self._alone(work)

    async def revise(self, revise: Revise) -> View:
        async def work() -> View:
            revision = await self.inspect()
            return await self._write(
                revision.view, revision.as_edit() if await revise(revision) else None
            )

        return await self._alone(work)

    async def inspect(self) -> Revision:
        return Revision(await self.read())

    async def fork(self, key: str, revise: Revise | None) -> None:
        revision = await self.inspect()
        if revise:
            await revise(revision)
        copy = revision.as_edit()

        def change(view: View) -> Edit:
            if view.messages:
                raise ConflictError(f"memory {key[:80]!r} already has a conversation")
            return Edit(copy.added, cut=copy.cut)

        await ThreeMethodAccess(self._store, key, self.runtime is not BLOCKING).edit(change)

    async def _write(self, view: View, edit: Edit | None) -> View:
        if edit is None:
            return view
        store, window = self._store, edit.window(view.messages)
        only_adds = edit.keep is None and not (edit.gap or edit.derived) and edit.cut == view.cut
        if only_adds and Capability.ATOMIC_APPEND in store.capabilities:
            await self._finish(store.append_messages(self.key, list(edit.added)))
        else:
            await self._finish(store.update_messages(self.key, with_cut_marked(window, edit.cut)))
        return View(window, edit.cut)

    async def append(self, messages: Iterable[Message]) -> None:
        """Add messages at the end, as they are."""
        added = checked_messages(messages)

        async def rewrite() -> None:
            stored = (await self.read()).messages
            await self._finish(self._store.update_messages(self.key, stored + added))

        if added:
            await self._alone(rewrite)

    async def delete(self) -> None:
        await self._alone(lambda: self._finish(self._store.delete_messages(self.key)))
        note_cleared(self.identity)

    def was_cleared(self, earlier: View, now: View) -> bool:
        # Such a store leaves no trace of a delete, and one that expires could be either.
        return earlier.exists and not now.exists and not self.has_expired(earlier)

    def has_expired(self, earlier: View) -> bool:
        return Capability.EXPIRY in self._store.capabilities

    async def _alone(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` under the key's lock. A cancelled write keeps it, as it may yet land."""
        key, runtime = self.key, self.runtime
        if any(key in hold for hold in _HOLDS.get()):
            return await work()
        is_wanted = True

        async def holding() -> T:
            if not is_wanted:  # it was cancelled while it waited
                raise UnavailableError("the write was cancelled")
            hold = {key}
            try:
                _HOLDS.set((*filter(None, _HOLDS.get()), hold))
                return await work()
            finally:
                hold.clear()  # also for tasks that the store started, which outlive the hold

        caller = os.getpid(), threading.get_ident(), key
        refusal = f"an earlier write to this memory has taken over {_LOCK_SECONDS:g} s"
        locked = partial(_PROCESS_LOCKS.run, key, runtime, _LOCK_SECONDS, holding, refusal)
        if runtime is BLOCKING:
            if caller in _TASKS:
                raise ConfigError(
                    "a sync call cannot wait for a task on its own event loop, which is writing to "
                    "this memory; use the asyncio store, or make the call in a thread"
                )
            return await locked()
        _TASKS[caller] += 1
        try:
            return await runtime.see_through(locked(), partial(_task_ended, caller))
        finally:
            is_wanted = False


def _task_ended(caller: tuple[int, int, str]) -> None:
    _TASKS[caller] -= 1
    if not _TASKS[caller]:
        del _TASKS[caller]


def with_cut_marked(window: list[Message], cut: int) -> list[Message]:
    """The window with its cut marked on the last reasoning before it: no head can hold it."""
    marked = list(window)
    for index in reversed(range(cut)):
        message = marked[index]
        if any(isinstance(part, Reasoning) for part in message.parts):
            marked[index] = message if message.ends_cut else replace(message, ends_cut=True)
            break
    return marked
