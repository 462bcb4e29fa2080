"""All that `ChatMemory` needs of a store, for built-in and three-method stores alike."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, Protocol

from chatkeep._concurrency.runtime import Runtime
from chatkeep.messages import Message
from chatkeep.store.clearing import ClearWatch, watch_for_clear
from chatkeep.store.conversations import ConversationInfo, Page, needs_a_driver
from chatkeep.store.edits import Change, View
from chatkeep.store.revision import Revise, Revision


class NewVectors(NamedTuple):
    """Vectors to store, by turn. With an `embedder`, they take the place of all that are stored."""

    vectors: dict[int, bytes]
    embedder: bytes | None


class TurnVectors(Protocol):
    """One memory's turns and their stored vectors, as far as this process has read them.

    A turn is named by the place of its first message.
    """

    starts: list[int]
    embedder: bytes | None  # the stored vector by which the embedder is recognised

    async def catch_up(self, view: View) -> dict[int, bytes] | None:
        """Read what is new in `view`, and return its vectors; None if it has undone anything."""

    def is_ahead_of(self, view: View) -> bool:
        """Whether something later than `view` has been read."""

    def was_undone_between(self, earlier: View, later: View) -> bool:
        """Whether messages were taken out of the transcript between two views."""

    def starts_after(self, view: View) -> list[int]:
        """The turns that began after `view` was read."""

    async def read(self, view: View, turns: list[int], skipped: set[int]) -> list[list[Message]]:
        """The messages of each turn, but for those at the places `skipped`."""

    async def save(self, choose: Callable[[View], Awaitable[NewVectors | None]]) -> bool:
        """Store what `choose` gives, and say if that was anything. It must `catch_up` first."""


class MemoryAccess(ABC):
    """One memory in one store. Made for an owner, it raises `OwnerError` at anyone else's."""

    key: str
    runtime: Runtime
    #: Equal for two handles on the same memory through the same store object.
    identity: Hashable
    names_owner = False

    @abstractmethod
    def read(self) -> Awaitable[View]:
        """What is stored now."""

    @abstractmethod
    def edit(
        self, change: Change, known: View | None = None, takes_outlines: bool = False
    ) -> Awaitable[View]:
        """Apply the edit that `change` makes of what is stored. It may be called many times.

        Args:
            change: Gives the edit, or None for none.
            known: An earlier view, which saves reading again what the cache has no room for.
            takes_outlines: Whether both `change` and the caller can do with outlines of messages.
        """

    @abstractmethod
    async def revise(self, revise: Revise) -> View:
        """Make a change that may reach into the transcript, in one atomic write."""

    @abstractmethod
    async def inspect(self) -> Revision:
        """The memory as it is now, to look through and not to change."""

    @abstractmethod
    async def fork(self, key: str, revise: Revise | None) -> None:
        """Copy the memory, as `revise` would leave it, to a key that has nothing."""

    @abstractmethod
    async def delete(self) -> None:
        """Erase all that the memory has."""

    @abstractmethod
    def was_cleared(self, earlier: View, now: View) -> bool:
        """Whether the memory was erased between two views, and did not just expire."""

    def has_expired(self, earlier: View) -> bool:
        """Whether the memory that a view showed may have expired since."""
        return False

    def watch_for_clear(self) -> list[ClearWatch]:
        """Watches, of which one is set if the memory is erased through this store object."""
        return [watch_for_clear(self.identity)]

    async def clock_skew(self) -> timedelta:
        """How far the backend's clock is ahead of this host's."""
        return timedelta()

    # What follows needs a driver.

    def require_transcript(self, feature: str) -> None:
        """Raise `ConfigError` unless the store can keep more than a window."""
        raise needs_a_driver(feature)

    def pages(self, newest_first: bool) -> AsyncIterator[list[Message]]:
        """The whole transcript."""
        raise needs_a_driver("history()")

    async def page(self, limit: int, cursor: str | None, newest_first: bool) -> Page:
        """Up to `limit` messages of the transcript, from where `cursor` left off."""
        raise needs_a_driver("history_page()")

    async def info(self) -> ConversationInfo | None:
        """What is known of the conversation, from its head alone."""
        raise needs_a_driver("info()")

    async def update_info(self, changes: Mapping[str, Any]) -> ConversationInfo | None:
        """Set the `title`, `metadata` or `owner` that are among the changes."""
        raise needs_a_driver("update_info()")

    def vectors(self) -> TurnVectors:
        """A reader of the memory's turns and vectors, which has read nothing yet."""
        raise needs_a_driver("VectorRecall")

    def cached(self) -> Any:
        """What `cache` was last given for this memory, if the store still has room for it."""
        return None

    def cache(self, value: Any, weight: int) -> None:  # noqa: B027 - optional
        """Keep a value of `weight` bytes in the store's cache, until the memory is deleted."""
