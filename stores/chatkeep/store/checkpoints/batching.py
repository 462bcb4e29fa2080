"""Writes to one thread that are under way together go in one commit.

A graph saves in the background: each task's writes as it ends, and then the step's checkpoint. None
returns before it is stored. Each is safe to repeat, so after a failure each tries for itself.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from chatkeep._concurrency.locks import KeyLocks
from chatkeep._concurrency.runtime import Runtime, Waiter
from chatkeep.store.checkpoints.reading import Thread
from chatkeep.store.checkpoints.writing import Step

#: Commits what a function asks of the thread.
Update = Callable[[Callable[[Thread], Awaitable[None]]], Awaitable[None]]

# Each write ahead has the store's own deadline, so this is only a last resort.
_LONGEST_WAIT = 3600.0
# About what the commit would take that this wait saves.
_WAIT_FOR_CHECKPOINT = 0.002


@dataclass(eq=False, slots=True)
class QueuedWrite:
    """A checkpoint or a task's writes, as a function that adds them to a step."""

    add: Callable[[Step], Awaitable[None]]
    is_checkpoint: bool
    #: Whether, as far as this write tells, the next checkpoint can share a commit with its tasks.
    expects_checkpoint: bool
    #: For what it holds. It is then never sent by another write, which would fail with it.
    may_be_refused: bool = False
    is_stored: bool = False


class WriteQueue:
    """The writes that are under way to one thread, for one owner."""

    def __init__(self) -> None:
        self._lock = KeyLocks()
        self._waiting: list[QueuedWrite] = []
        self._expects_checkpoint = False  # by what the last one said
        self._senders: list[Waiter] = []  # the write that is waiting for it, until it is woken

    async def store(self, write: QueuedWrite, update: Update, runtime: Runtime) -> None:
        """Return once `write` is stored, by this call or by one ahead of it."""
        batch = [write]

        async def change(thread: Thread) -> None:
            batch[:] = [
                other
                for other in self._waiting.copy()
                if other is write or not (other.is_stored or other.may_be_refused)
            ]
            step = Step(thread)
            for member in batch:
                await member.add(step)
            await step.finish()

        async def send() -> None:
            if write.is_stored:
                return
            if self._expects_checkpoint and not write.is_checkpoint:
                await self._let_checkpoint_join(runtime)
            await update(change)
            for member in batch:
                member.is_stored = True

        self._waiting.append(write)
        try:
            if write.is_checkpoint:
                self._expects_checkpoint = write.expects_checkpoint
            if self._senders and _ends_wait(write):
                with suppress(IndexError):  # another thread has just woken it
                    self._senders.pop().wake()
            refusal = "earlier writes to this thread are still waiting"
            await self._lock.run("", runtime, _LONGEST_WAIT, send, refusal)
        finally:
            self._waiting.remove(write)

    async def _let_checkpoint_join(self, runtime: Runtime) -> None:
        """Wait a moment, since as a rule a task's writes are followed at once by a checkpoint."""
        self._senders = [waiter := runtime.waiter()]
        try:
            if not any(_ends_wait(write) for write in self._waiting.copy() if not write.is_stored):
                await waiter.wait(_WAIT_FOR_CHECKPOINT)
        finally:
            self._senders = []


def _ends_wait(write: QueuedWrite) -> bool:
    return write.is_checkpoint or not write.expects_checkpoint
