"""A change that may reach behind the window: an undo, or the edit of one message."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Container
from typing import NamedTuple

from chatkeep.messages import Message
from chatkeep.store.edits import Edit, Entry, View


class OldSummary(NamedTuple):
    """A summary as it once stood, and a test of whether it covers the message at a place."""

    text: str
    covers: Callable[[int], bool]
    uncovered_from: int  # it covers everything before this place


class Revision:
    """Collects one atomic change. As it is, it serves a memory that is only a window.

    Attributes:
        window: The window after the change. A transcript keeps what is left out of it.
        cut: How many of those messages predate the last cut.
    """

    def __init__(self, view: View) -> None:
        self.view = view
        self.window = view.entries()
        self.cut = view.cut
        self.removed: set[int] = set()
        self.replaced: dict[int, Message] = {}
        self.reworded: set[int] = set()  # those replaced whose content changed
        self._next_place = -1

    async def transcript(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        backwards: bool = False,
        skip: Container[int] = (),
    ) -> AsyncIterator[Entry]:
        """The transcript between two places, window included, as it was before the change.

        The places in `skip` are left out, which spares decoding them.
        """
        entries = [entry for entry in self.view.entries() if entry.place not in skip]
        for entry in reversed(entries) if backwards else entries:
            if not entry.derived and entry.place >= start and (stop is None or entry.place < stop):
                yield entry

    async def find_archived(self, message_ids: Collection[str]) -> dict[str, Entry]:
        """For each of the ids, the newest message with it that is in the transcript alone."""
        return {}

    async def summary_before(self) -> OldSummary | None:
        """The newest earlier summary that covers nothing removed or replaced. Later ones go."""
        return None

    def remove(self, entry: Entry) -> None:
        """Erase a message from the window and the transcript."""
        self.removed.add(entry.place)

    def replace(self, entry: Entry, message: Message) -> None:
        """Put a message in another's place."""
        self.replaced[entry.place] = message
        if message.parts != entry.message.parts:
            self.reworded.add(entry.place)

    def derive(self, message: Message) -> Entry:
        """An entry for a message that chatkeep has made, to be put into `window`."""
        self._next_place -= 1
        return Entry(message, self._next_place, derived=True)

    def revised(self, entries: list[Entry]) -> list[Entry]:
        """Those of the entries that remain, as they will be."""
        return [
            Entry(self.replaced[entry.place], entry.place, entry.derived)
            if entry.place in self.replaced
            else entry
            for entry in entries
            if entry.place not in self.removed
        ]

    def as_edit(self) -> Edit:
        """The change, for a store that writes whole windows."""
        window = [entry.message for entry in self.revised(self.window)]
        stored = len(self.view.messages)
        return Edit(window, range(stored, stored + len(window)), min(self.cut, len(window)))


#: Makes its change to the revision, and says whether there is any. It may be called many times.
Revise = Callable[[Revision], Awaitable[bool]]
