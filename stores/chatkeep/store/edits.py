"""A stored window, and an atomic change to it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

import msgspec

from chatkeep.messages import SUMMARY, SYSTEM, Message, traits_of

T = TypeVar("T")

_BESIDE_EQUALITY = attrgetter("created_at", "ends_cut", "is_note", "request_id", "usage")


class ContentNeededError(Exception):
    """A change needs more of a message than its outline. The store reads that, and asks again."""


def require_content(messages: Iterable[Message]) -> None:
    """Raise `ContentNeededError` if any of the messages is only an outline."""
    for message in messages:
        if not isinstance(message, Message):
            raise ContentNeededError


class Entry(msgspec.Struct, frozen=True, eq=False):
    """A message, and where it stands."""

    message: Message
    place: int  # names it, and orders it in the conversation
    derived: bool = False  # made by chatkeep, so in the window but not in the transcript


class View(msgspec.Struct, frozen=True):
    """A stored window. Its list is shared, and is never changed."""

    messages: list[Message]
    cut: int  # how many of the messages predate the last cut

    def traits(self) -> bytes:
        """Those of each message."""
        return traits_of(self.messages)

    @property
    def exists(self) -> bool:
        """Whether the memory has anything, in its window or beside it."""
        return bool(self.messages)

    @property
    def has_transcript(self) -> bool:
        """Whether what is evicted is kept."""
        return False

    @property
    def archived(self) -> int:
        """How many messages are in the transcript alone."""
        return 0

    @property
    def is_summarized(self) -> bool:
        """Whether the store has noted that the memory is under a summary policy."""
        return False

    def entries(self) -> list[Entry]:
        """The window's messages with their places."""
        return [Entry(m, place, m.is_summary) for place, m in enumerate(self.messages)]


class Edit(msgspec.Struct):
    """A change to a window. Indexes count through the stored messages, `added`, then `derived`."""

    added: Sequence[Message] = ()
    keep: Sequence[int] | None = None  # the new window; None keeps all but `gap`, in order
    cut: int = 0
    derived: Sequence[Message] = ()  # made by chatkeep, so never in the transcript
    discard: Collection[int] = ()  # these leave the transcript too; others not kept are evicted
    history: bool = False  # turns the transcript on
    gap: range = range(0)  # most evictions take one stretch, and so need not list what stays
    summarized: bool | None = None  # whether the memory is under a summary policy, if that is known
    folds: bool = False  # a new summary replaces the last, which an undo may want back

    def select(self, pool: list[T]) -> list[T]:
        """What the new window has of `pool`, which has an item for each index and is used up."""
        if self.keep is not None:
            return [pool[index] for index in self.keep]
        del pool[self.gap.start : self.gap.stop]
        return pool

    def window(self, stored: Sequence[Message]) -> list[Message]:
        """The messages of the edited window."""
        return self.select([*stored, *self.added, *self.derived])


Change = Callable[[View], Edit | None]


def replacement(view: View, messages: Sequence[Message], reuse: bool = True) -> Edit:
    """The edit that makes `messages` the window, reusing those that are in it already."""
    stored = view.messages
    unused: dict[str, list[int]] = {}
    for index in reversed(range(len(stored))):
        unused.setdefault(stored[index].id, []).append(index)
    added: list[Message] = []
    keep = []
    newest = -1  # of the turns' messages so far
    for message in messages:
        candidates = unused.get(message.id)
        pinned = message._traits in (SYSTEM, SUMMARY)
        # Turns are stored in their order, so all that follows a new message is written again.
        if (
            reuse
            and candidates
            and (pinned or candidates[-1] > newest)
            and _same_in_every_field(stored[candidates[-1]], message)
        ):
            keep.append(candidates.pop())
        else:
            keep.append(len(stored) + len(added))
            added.append(message)
        newest = newest if pinned else keep[-1]
    discard = {index for indexes in unused.values() for index in indexes}
    return Edit(added, keep, cut_after(view, messages), discard=discard)


def cut_after(view: View, window: Sequence[Message]) -> int:
    """Where the last cut lies once `window` takes the stored one's place."""
    for old, new in zip(view.messages, window, strict=False):
        if old is not new and (old.role != new.role or old.parts != new.parts):
            return len(window)
    return min(view.cut, len(window))


def _same_in_every_field(stored: Message, given: Message) -> bool:
    # Reprs are compared because 1, 1.0 and True are equal, and must still be stored as given.
    return stored is given or (
        stored == given
        and _BESIDE_EQUALITY(stored) == _BESIDE_EQUALITY(given)
        and repr((stored, stored.native)) == repr((given, given.native))
    )
