"""One memory's records at one instant, and the changes to be made to them."""

from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from chatkeep.errors import InvalidInputError, LimitError
from chatkeep.limits import MAX_MESSAGE_BYTES
from chatkeep.values import Freezer

MAX_NAME_CHARACTERS = 2048
#: With its name, a record then fits in what a backup allows for a message.
MAX_RECORD_BYTES = MAX_MESSAGE_BYTES - 4 * MAX_NAME_CHARACTERS


class RecordSet:
    """What `Records.read` and `Records.update` hand to their function.

    Reading always gives the records as they were stored, whatever changes have been asked for.

    Attributes:
        versions: By name, oldest first, a value that is different whenever the data may be.
        metadata: The conversation's metadata. `update` stores any change to it.
        is_activity: Set it to move the conversation to the top of its owner's listing.
    """

    def __init__(
        self,
        versions: Mapping[str, Hashable],
        fetch: Callable[[Sequence[str], Collection[str]], Awaitable[list[bytes]]],
        metadata: dict[str, Any],
    ) -> None:
        self.versions: Mapping[str, Hashable] = MappingProxyType(versions)
        self.metadata = metadata
        self.is_activity = False
        self.added: dict[str, bytes] = {}
        self.removed: set[str] = set()
        self.erases = False
        self._fetch = fetch

    async def get(self, name: str) -> bytes | None:
        """Return a record's data, or None if there is none of that name."""
        return (await self._fetch([name], ()))[0] if name in self.versions else None

    async def get_all(self, names: Sequence[str], passing: Collection[str] = ()) -> list[bytes]:
        """Return the data of these records. Those that were stored together are fetched together.

        Args:
            names: The records'.
            passing: Small records that may be fetched too, and ignored, if that saves a request.

        Raises:
            KeyError: There is no record of one of the names.
        """
        return await self._fetch(names, passing)

    def put(self, name: str, data: bytes) -> None:
        """Store a record, and erase any that had the name.

        Raises:
            InvalidInputError: The name is not text, or the data is not bytes.
            LimitError: The name or the data is too large.
        """
        if not (isinstance(name, str) and name and isinstance(data, bytes)):
            raise InvalidInputError("a record has a name of text, which is not empty, and bytes")
        if len(name) > MAX_NAME_CHARACTERS:
            raise LimitError(f"a record's name is over {MAX_NAME_CHARACTERS:,} characters")
        if len(data) > MAX_RECORD_BYTES:
            raise LimitError(f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes")
        if not (type(name) is str and name.isascii()):
            name = Freezer().freeze(name, "a record's name")
        if name not in self.removed:
            self.remove(name)
        self.added[name] = bytes(data)

    def remove(self, name: str, *, erase: bool = True) -> None:
        """Remove a record, if there is one.

        Args:
            name: The record's.
            erase: Whether the backend must also clear it from its logs and free pages, as for a
                deleted message. Turn that off for data that lives on in another record.
        """
        self.added.pop(name, None)
        if name in self.versions:
            self.removed.add(name)
            self.erases |= erase
