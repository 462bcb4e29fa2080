"""Finding what a source has erased and its target still has, and erasing it there too."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from chatkeep.errors import InvalidInputError
from chatkeep.store import admin
from chatkeep.transfer.endpoint import FAULTS_OF_ONE, Endpoint, Selection
from chatkeep.transfer.notes import Leftover, Notes, Version
from chatkeep.transfer.overlap import overlapped
from chatkeep.transfer.report import Outcome, Status


class _InSource(Enum):
    KEPT = auto()
    BEGUN_AGAIN = auto()


class Survey:
    """A reading of the target before anything is written. It raises if that is unreadable."""

    def __init__(self, source: Endpoint, notes: Notes, ids: Selection, threads: int, quick: bool):
        self._source, self._notes, self._quick = source, notes, quick
        self._counts: Counter[_InSource] = Counter()
        self.leftovers: list[Leftover] = []
        for found in overlapped(self._examine, ids, threads):
            if isinstance(found, Leftover):
                self.leftovers.append(found)
            elif found:
                self._counts[found] += 1
        ids.require_readable()

    def _examine(self, key: str) -> Leftover | _InSource | None:
        notes, revision = self._notes, self._revision_in_source(key)
        if self._quick and revision and self._is_copy_of(key, revision):
            return _InSource.KEPT
        if not (present := notes.target.take_if_healthy(key)) or revision is None:
            return None
        if not revision:
            return notes.leftover(key, present)
        origin = Version.origin_of(present)
        if not origin or origin.store != notes.source_fingerprint:
            return _InSource.KEPT if notes.is_shared(key, revision, present) else None
        return _InSource.KEPT if origin.lives_on_in(revision) else _InSource.BEGUN_AGAIN

    def _is_copy_of(self, key: str, revision: str) -> bool:
        """Whether the target's head alone shows an untouched copy of the source's revision."""
        original = Version(self._notes.source_fingerprint, revision)
        try:
            head = self._notes.target.administer(admin.head_of, key)
            return bool(head) and admin.origin_of(head) == original.as_origin
        except FAULTS_OF_ONE:  # reading the memory will tell damage from a missing key
            return False

    def _revision_in_source(self, key: str) -> str | None:
        """Empty if the source surely lacks the memory, and None if it cannot tell."""
        if not self._source.is_built_in:
            return None
        try:
            if revision := self._source.revision_of(key):
                return revision
            backup = self._source.take(key)  # unlike a head alone, this checks for damage
        except FAULTS_OF_ONE:
            return None
        return backup.revision if backup else ""

    def require_most_kept(self) -> None:
        """Refuse to follow a source that looks emptied, as a restarted cache does."""
        erased = sum(not leftover.keep_because for leftover in self.leftovers)
        lost, kept = erased + self._counts[_InSource.BEGUN_AGAIN], self._counts[_InSource.KEPT]
        if lost > kept:
            raise InvalidInputError(
                f"the source has lost {lost:,} of the {lost + kept:,} memories that the target "
                "has copies of, so nothing was changed; if they were erased on purpose, "
                "add --force (force=True) to prune them"
            )


def stale(leftover: Leftover) -> Outcome:
    """The outcome for a leftover that stays."""
    detail = "the source has erased it, and the target still has it"
    if leftover.keep_because:
        detail += f"; {leftover.keep_because}, so only `chatkeep rm` erases it"
    return Outcome(leftover.key, Status.STALE, detail)


def pruned(
    target: Endpoint, leftovers: list[Leftover], threads: int, *, dry_run: bool
) -> Iterator[Outcome]:
    """Erase the leftovers that have not changed since they were found."""
    yield from overlapped(partial(_prune_one, target, dry_run), leftovers, threads)
    for owner in {leftover.owner for leftover in leftovers}:
        if owner and not dry_run:
            with suppress(*FAULTS_OF_ONE):
                target.ids_of(owner)  # so that the owner's index forgets them too


def _prune_one(target: Endpoint, dry_run: bool, leftover: Leftover) -> Outcome:
    if leftover.keep_because:
        return stale(leftover)
    try:
        if not dry_run:
            target.erase(leftover.key, leftover.revision)
    except FAULTS_OF_ONE as error:
        return stale(leftover._replace(keep_because=str(error)))
    return Outcome(leftover.key, Status.PRUNED)


def stale_besides(seen: set[str], notes: Notes) -> Iterator[Outcome]:
    """What the target took from a source that now has only the ids in `seen`."""

    def examine(key: str) -> Leftover | None:
        present = notes.target.take_if_healthy(key)
        return notes.leftover(key, present) if present else None

    others = (key for key in Selection(notes.target) if key not in seen)
    return map(stale, filter(None, overlapped(examine, others, notes.target.reading_threads())))
