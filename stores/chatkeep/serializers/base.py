"""The interface for plugging in a serializer."""

from abc import ABC, abstractmethod
from typing import Any


class Serializer(ABC):
    """Turns a record of plain data into bytes and back, equal in every value and type.

    Plain data is text, bytes, integers of any size, finite floats, booleans, None, lists, and dicts
    with text keys. An entry point in the group `chatkeep.serializers` names a subclass.
    """

    #: Stored beside the bytes: up to 32 lower-case letters, digits, hyphens and underscores.
    name: str
    #: False if only a store opened with this serializer may read what it wrote.
    read_by_any_store: bool = True

    @abstractmethod
    def encode(self, record: dict[str, Any]) -> bytes:
        """Return the bytes of `record`, which is the serializer's own to change."""

    @abstractmethod
    def decode(self, data: bytes) -> dict[str, Any]:
        """Return the record that `encode` was given. Any exception is reported as damage."""
