"""One revision of a memory, decoded."""

from collections.abc import Mapping
from time import monotonic
from types import MappingProxyType

from chatkeep.store._engine.format import (
    DERIVED,
    TRANSCRIPT_KINDS,
    Meta,
    Slot,
)
from chatkeep.store.edits import Entry, View

_SHORTEST_TTL = 0.001
NO_GAPS: Mapping[int, int] = MappingProxyType({})


class State(View, frozen=True):
    """A window, with where its messages are stored. The revision of an absent memory is empty."""

    slots: list[Slot]
    meta: Meta
    revision: str
    end: int
    # These follow from the messages. They are kept, so that an add need not go over the window.
    weight: int
    known_traits: bytes
    expires: float | None = None  # by this process's monotonic clock
    has_outlines: bool = False  # whether some of the messages may be only outlines
    gaps: Mapping[int, int] = NO_GAPS  # what the spans pass over, from a first frame to an end

    def traits(self) -> bytes:
        return self.known_traits

    @property
    def exists(self) -> bool:
        meta = self.meta
        return bool(meta.window or meta.archived or meta.owner or meta.details or meta.records)

    @property
    def has_transcript(self) -> bool:
        return self.meta.history

    @property
    def archived(self) -> int:
        return self.meta.archived

    @property
    def is_summarized(self) -> bool:
        if self.meta.created:
            return self.meta.summarized
        return any(message.is_summary for message in self.messages)  # 0.1.0 kept no mark

    def entries(self) -> list[Entry]:
        pairs = zip(self.messages, self.slots, strict=True)
        return [Entry(message, slot.place, slot.kind == DERIVED) for message, slot in pairs]

    @property
    def transcript_length(self) -> int:
        """How many messages the transcript has."""
        return self.meta.archived + sum(slot.kind in TRANSCRIPT_KINDS for slot in self.slots)

    @property
    def seconds_left(self) -> float | None:
        """The time until the memory expires, if it does."""
        return None if self.expires is None else max(self.expires - monotonic(), _SHORTEST_TTL)


ABSENT = State([], 0, [], Meta(), "", 0, 0, b"")
