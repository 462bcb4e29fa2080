"""Writing with one serializer, and reading with whichever the stored bytes name."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from chatkeep._concurrency.signals import raise_if_interrupted
from chatkeep.errors import ChatkeepError, ConfigError, CorruptDataError, UnreadableDataError
from chatkeep.messages import Message
from chatkeep.plugins import installed, load_plugin, unknown_name
from chatkeep.serializers.base import Serializer
from chatkeep.serializers.formats import JsonSerializer, MsgpackSerializer
from chatkeep.serializers.records import shared_record, to_record

T = TypeVar("T")

NAME_PATTERN = "[a-z0-9_-]{1,32}"
_GROUP = "chatkeep.serializers"
_MSGPACK = MsgpackSerializer()


def _pickle() -> Serializer:
    from chatkeep.serializers.pickling import PickleSerializer  # pickle is slow to import

    return PickleSerializer()


_BUILT_IN: dict[str, Callable[[], Serializer]] = {
    "json": JsonSerializer,
    "msgpack": MsgpackSerializer,
    "pickle": _pickle,
}


def _find(name: str) -> Serializer | None:
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    factory = load_plugin(_GROUP, name)
    return _checked(factory()) if factory else None


def _checked(serializer: object) -> Serializer:
    if not isinstance(serializer, Serializer):
        kind = type(serializer).__name__
        raise ConfigError(f"serializer must be a name or a Serializer object, not {kind}")
    if not re.fullmatch(NAME_PATTERN, str(getattr(serializer, "name", ""))):
        raise ConfigError("a serializer's name is 1 to 32 lower-case letters, digits, '-' or '_'")
    return serializer


class Codec:
    """The serializers that one store writes and reads with."""

    def __init__(self, serializer: str | Serializer) -> None:
        writer = _find(serializer.lower()) if isinstance(serializer, str) else _checked(serializer)
        if writer is None:
            raise unknown_name("serializer", serializer, [*_BUILT_IN, *installed(_GROUP)])
        self.name = writer.name
        self.encode = writer.encode
        self._json = writer if type(writer) is JsonSerializer else None
        self._readers = {writer.name: writer}

    def encode_bytes(self, record: dict[str, Any]) -> tuple[str, bytes]:
        """A record that is mostly opaque bytes, and the name of the serializer that encoded it."""
        # JSON would make them a third larger, and no more readable.
        writer = _MSGPACK if self._json else self
        return writer.name, writer.encode(record)

    def encode_message(self, message: Message) -> bytes:
        """The bytes of a message's record."""
        # With no bytes to look for, the record is not changed, and so need not be copied.
        if self._json and not message._derived.holds_bytes:
            return self._json.encode_without_bytes(shared_record(message))
        return self.encode(to_record(message))

    def decode(self, name: str, data: bytes, build: Callable[[dict[str, Any]], T]) -> T:
        """Decode a record that the serializer `name` wrote, and build a value from it."""
        reader = self._readers.get(name) or self._add_reader(name)
        try:
            return build(reader.decode(data))
        except Exception as error:
            raise_if_interrupted(error)  # taken for damage, it would be hidden by a second read
            # Other exceptions' text can quote the data.
            detail = error if isinstance(error, ChatkeepError) else type(error).__name__
            raise CorruptDataError(f"a stored {name} record cannot be read: {detail}") from error

    def _add_reader(self, name: str) -> Serializer:
        reader = _find(name)
        if reader is None:
            raise UnreadableDataError(
                f"the data needs the serializer {name!r}, which is not installed"
            )
        if not reader.read_by_any_store:
            raise UnreadableDataError(
                f"the data was written with {name}, and is read only with serializer={name!r}"
            )
        self._readers[name] = reader
        return reader
