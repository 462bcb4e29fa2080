"""Sending a write so that it lands at most once, and reporting its true outcome."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

import msgspec

from chatkeep.errors import ChatkeepError, OutcomeUnknownError, UnavailableError
from chatkeep.store._engine.format import lineage_of, remembers, stamp_of
from chatkeep.store._engine.reader import Reader
from chatkeep.store._engine.retrying import NO_RETRY, Retrier
from chatkeep.store._engine.state import State
from chatkeep.store.driver import Commit, Fault, Snapshot

T = TypeVar("T")
W = TypeVar("W")

PAST_EVERY_FRAME = 10**13
# A prefix that no revision has. A delete with it erases only the remains of an expired memory.
NO_LINEAGE = "-"


class Writer(msgspec.Struct):
    """One commit or delete of one key, with its retries."""

    _retrier: Retrier
    _reader: Reader
    _key: str
    _deadline: float
    _in_doubt: bool = False  # whether an attempt that failed may have taken effect
    _refusal: Exception | None = None  # what the driver called `REFUSED`

    async def commit(self, commit: Commit, base: State) -> State | None:
        """Return None if the commit landed; else the state that beat it, so that it never will."""
        try:
            outcome = await self._send(self._retrier.driver.commit, commit)
            return None if outcome is True else await self._settle(commit, base, outcome)
        except OutcomeUnknownError:
            raise
        except ChatkeepError as error:
            if self._in_doubt:
                raise self._unknown(error) from error.__cause__
            if self._refusal is None or not await self._is_stored(commit, base):
                raise
        # The driver said that this took no effect, so it is not an exception that it knows.
        raise self._refusal

    async def delete(self, prefix: str) -> None:
        """Erase the key if its revision starts with `prefix`."""
        try:
            await self._send(self._retrier.driver.delete, prefix)
        except ChatkeepError as error:
            if self._in_doubt or (self._refusal is not None and await self._is_erased(prefix)):
                raise self._unknown(error) from error.__cause__
            raise

    async def _send(self, write: Callable[[str, W], Awaitable[T]], what: W) -> T:
        """Repeating is safe, since a write names the revision or lineage that it applies to."""
        retrier = self._retrier
        if not retrier.ready:
            await retrier.open()
        attempt = 0
        while True:
            try:
                return await write(self._key, what)
            except Exception as error:
                fault = retrier.classify(error)
                self._in_doubt |= fault in (Fault.LOST, Fault.UNKNOWN)
                self._refusal = error if fault is Fault.REFUSED else None
                if fault is Fault.UNKNOWN and attempt == 0:
                    fault = Fault.LOST
                await retrier.pause_or_raise(error, fault, attempt, self._deadline)
            attempt += 1

    async def _settle(self, commit: Commit, base: State, outcome: bool | Snapshot) -> State | None:
        """Find out why a commit was not taken."""
        retrier = self._retrier
        while True:
            if outcome is True:
                return None
            latest = await self._reader.refresh(self._key, base, self._deadline, outcome or None)
            if latest.revision != base.revision:
                break
            if monotonic() > self._deadline:
                raise UnavailableError(f"{retrier.name} keeps refusing a write that is up to date")
            outcome = await self._send(retrier.driver.commit, commit)
        # Checked even with no doubt, since a caller's own client may have sent it twice.
        if _shows(latest, commit):
            return None
        if self._in_doubt and await self._landed_unseen(commit, base, latest):
            return None
        return latest

    async def _landed_unseen(self, commit: Commit, base: State, latest: State) -> bool:
        """Settle a commit of which the latest state shows no sign."""
        if not base.revision:
            # A commit that makes a memory also picks its lineage.
            return lineage_of(latest.revision) == lineage_of(commit.head.revision)
        if lineage_of(latest.revision) != lineage_of(base.revision):
            # Returning would claim a write that nobody can read. Writing it again could bring
            # back what a user has just erased.
            raise self._unknown("the memory has since expired, or been deleted or lost")
        if remembers(latest.meta, base.revision):
            return False
        if commit.add:
            stamp = await self._reader.stamp_at(self._key, commit.add[0][0], self._deadline)
            if stamp:
                return stamp == stamp_of(commit.head.revision)
        raise self._unknown("too many other writes have come since")

    # Some drivers call every exception that they do not know `REFUSED`, so a read checks that.

    async def _is_stored(self, commit: Commit, base: State) -> bool:
        with suppress(ChatkeepError):
            return _shows(await self._reader.refresh(self._key, base, NO_RETRY), commit)
        return False

    async def _is_erased(self, prefix: str) -> bool:
        with suppress(ChatkeepError):
            stored = await stored_lineage(self._retrier, self._key, NO_RETRY)
            return prefix != NO_LINEAGE and stored != prefix
        return False

    def _unknown(self, reason: object) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            f"the reply to a write to memory {self._key[:80]!r} was lost, and whether it landed "
            f"cannot be told: {reason}"
        )


async def stored_lineage(retrier: Retrier, key: str, deadline: float) -> str:
    """The lineage of the key's memory, or `NO_LINEAGE`. Reads no frame."""
    loaded = await retrier.call(deadline, retrier.driver.load, key, None, PAST_EVERY_FRAME)
    return lineage_of(loaded.head.revision) if isinstance(loaded, Snapshot) else NO_LINEAGE


def _shows(state: State, commit: Commit) -> bool:
    """Whether the state's head or window bears the commit's stamp."""
    if remembers(state.meta, commit.head.revision):
        return True
    # Windows can be long, and a commit's frames are among the newest.
    for slot in reversed(state.slots):
        if slot.first < commit.head.end:
            return slot.stamp == stamp_of(commit.head.revision)
    return False
