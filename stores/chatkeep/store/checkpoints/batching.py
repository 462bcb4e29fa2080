"""Writes to one thread that are under way together go in one commit.

A graph saves in the background: each task's writes as it ends, and then the step's checkpoint. None
returns before it is stored. Each is safe to repeat, so after a failure each tries for itself.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from operator import attrgetter
from time import monotonic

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
    waiter: Waiter | None = None


class WriteQueue:
    """The writes that are under way to one thread, for one owner."""

    def __init__(self) -> None:
        self._lock = KeyLocks()
        self._waiting: list[QueuedWrite] = []
        self._expects_checkpoint = False  # by what the last one said
        self._idle_since = -inf  # infinite during a commit

    async def store(self, write: QueuedWrite, update: Update, runtime: Runtime) -> None:
        """Return once `write` is stored, by this call or by another."""
        self._waiting.append(write)
        try:
            if write.is_checkpoint:
                self._expects_checkpoint = write.expects_checkpoint
            elif write.expects_checkpoint and self._expects_checkpoint:
                await self._leave_to_checkpoint(write, runtime)
            if not write.is_stored:
                await self._in_turn(runtime, partial(self._send, write, update))
        finally:
            self._waiting.remove(write)

    def _in_turn(self, runtime: Runtime, work: Callable[[], Awaitable[None]]) -> Awaitable[None]:
        refusal = "earlier writes to this thread are still waiting"
        return self._lock.run("", runtime, _LONGEST_WAIT, work, refusal)

    async def _leave_to_checkpoint(self, write: QueuedWrite, runtime: Runtime) -> None:
        """Wait a moment, since as a rule a task's writes are followed at once by a checkpoint."""
        write.waiter, began = (waiter := runtime.waiter()), monotonic()
        if write.is_stored or await waiter.wait(_WAIT_FOR_CHECKPOINT):
            return
        if self._idle_since > began:  # the graph holds a checkpoint back until the last is stored
            await self._in_turn(runtime, _nothing)
            if not write.is_stored:
                await waiter.wait(_WAIT_FOR_CHECKPOINT)

    async def _send(self, write: QueuedWrite, update: Update) -> None:
        """Commit `write`, and with it the others that are waiting."""
        if write.is_stored:
            return
        batch = [write]

        async def change(thread: Thread) -> None:
            batch[:] = [
                other
                for other in self._waiting.copy()
                if other is write or not (other.is_stored or other.may_be_refused)
            ]
            step = Step(thread)
            # Checkpoints first, so that a task's writes can name the items that they became.
            for member in sorted(batch, key=attrgetter("is_checkpoint"), reverse=True):
                await member.add(step)
            await step.finish()

        try:
            self._idle_since = inf
            await update(change)
        finally:
            self._idle_since = monotonic()
        for member in batch:
            member.is_stored = True
            if member.waiter:
                member.waiter.wake()


async def _nothing() -> None:
    pass
