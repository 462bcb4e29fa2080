"""A graph's values to and from bytes, through LangGraph's serializer.

A graph hands over all its messages at every step, and serializing them is most of a saver's work.
So each is serialized once, and recognised afterwards by a fingerprint of all that it holds. A node
may change a message in place, so its identity is never relied on, and every read gives new objects.
"""

from collections import deque
from collections.abc import Iterable
from itertools import repeat, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic import BaseModel

from chatkeep.store.checkpoints.layout import Blob, Payload

# A subclass may have state or validators of its own, so it always goes through the serializer.
_PLAIN_MESSAGES = frozenset((AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage))
# A fingerprint tells 1 from 1.0 and True, and keeps the order of keys. These options refuse all
# that it could not give back as it was.
_ONLY_PLAIN_DATA = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_BYTES_PER_MESSAGE = 1000
_PAIR_HEADER_BYTES = 1

_Fingerprint = tuple[type[BaseMessage], bytes]

# A copy is made as pydantic makes one, by setting the attributes that it documents for a model.
_new = object.__new__
_set_fields, _set_extra, _set_fields_set, _set_private = (
    vars(BaseModel)[name].__set__
    for name in (
        "__dict__",
        "__pydantic_extra__",
        "__pydantic_fields_set__",
        "__pydantic_private__",
    )
)


_fields_of, _extra_of = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


class _Decoded(NamedTuple):
    """A plain message as the serializer gave it."""

    kind: type[BaseMessage]
    data: bytes  # of its fingerprint
    fields_set: frozenset[str]


class _DecodedList(NamedTuple):
    """Several of those, held so that they are copied or compared all at once."""

    blobs: list[Blob]
    kinds: list[type[BaseMessage]]
    fields_sets: list[frozenset[str]]
    data: bytes  # one array of each message's fields and then its extra ones

    def extended(self, blobs: list[Blob], more: list[_Decoded]) -> "_DecodedList":
        """This with more messages, whose blobs end `blobs`."""
        count = len(self.blobs) + len(more)
        earlier = memoryview(self.data)[len(_array_header(2 * len(self.blobs))) :]
        later = [message.data[_PAIR_HEADER_BYTES:] for message in more]
        return _DecodedList(
            blobs[:count],
            self.kinds + [message.kind for message in more],
            self.fields_sets + [message.fields_set for message in more],
            b"".join([_array_header(2 * count), earlier, *later]),
        )

    def copies(self) -> list[Any]:
        """New messages that share nothing that can be changed."""
        fields = ormsgpack.unpackb(self.data)
        messages = list(map(_new, self.kinds))
        _exhaust(map(_set_fields, messages, fields[::2]))
        _exhaust(map(_set_extra, messages, fields[1::2]))
        _exhaust(map(_set_fields_set, messages, map(set, self.fields_sets)))
        _exhaust(map(_set_private, messages, repeat(None)))
        return messages

    def equals(self, messages: list[Any]) -> bool:
        """Whether these messages hold exactly the same."""
        if list(map(type, messages)) != self.kinds:
            return False
        fields: list[Any] = [None] * (2 * len(messages))
        fields[::2], fields[1::2] = map(_fields_of, messages), map(_extra_of, messages)
        return _packed(fields) == self.data


_NO_MESSAGES = _DecodedList([], [], [], ormsgpack.packb([]))


def _array_header(length: int) -> bytes:
    data = ormsgpack.packb([None] * length)  # each takes one byte
    return data[: len(data) - length]


def _exhaust(calls: Iterable[None]) -> None:
    deque(calls, 0)


def _packed(fields: list[Any]) -> bytes | None:
    try:
        return ormsgpack.packb(fields, option=_ONLY_PLAIN_DATA)
    except ormsgpack.MsgpackEncodeError:
        return None


def _fingerprint(message: Any) -> _Fingerprint | None:
    if (kind := type(message)) not in _PLAIN_MESSAGES:
        return None
    data = _packed([message.__dict__, message.__pydantic_extra__])
    return None if data is None else (kind, data)


class ValueCodec:
    """One thread's use of one serializer. What it remembers is true whatever is stored."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._weight = 0
        self._blobs: dict[_Fingerprint, Blob] = {}
        self._decoded: dict[Blob, _Decoded] = {}
        self._fields_sets: dict[frozenset[str], frozenset[str]] = {}
        # By channel, how the list began that was last read. As a rule, a list only grows.
        self._lists: dict[str, _DecodedList] = {}

    @property
    def weight(self) -> int:
        """A high estimate of the bytes that this takes in memory."""
        return self._weight + sum(len(known.data) for known in self._lists.copy().values())

    def dump(self, value: Any) -> Blob:
        """Serialize a value whole."""
        kind, data = self.serde.dumps_typed(value)
        return kind, bytes(data)

    def dump_channel(self, channel: str, value: Any) -> Payload:
        """Serialize a channel's value; a list of messages one by one."""
        if not (type(value) is list and value and isinstance(value[0], BaseMessage)):
            return self.dump(value)
        items, known = value.copy(), self._lists.get(channel)
        if known and known.equals(items[: len(known.blobs)]):
            return known.blobs + self.dump_items(items[len(known.blobs) :])
        return self.dump_items(items)

    def dump_items(self, items: list[Any]) -> list[Blob]:
        """Serialize each item."""
        return list(map(self._dump_item, items))

    def load(self, payload: Payload, channel: str = "") -> Any:
        """Make a new object of what was serialized. `channel` is only a hint."""
        if not isinstance(payload, list):
            return self.serde.loads_typed(payload)
        known = self._lists.get(channel, _NO_MESSAGES)
        if payload[: len(known.blobs)] != known.blobs:
            known = _NO_MESSAGES
        rest = payload[len(known.blobs) :]
        items = known.copies() + list(map(self._load_item, rest))
        more: list[Any] = list(takewhile(bool, map(self._decoded.get, rest)))
        if more:
            self._lists[channel] = known.extended(payload, more)
        return items

    def _dump_item(self, item: Any) -> Blob:
        if (before := _fingerprint(item)) and (blob := self._blobs.get(before)):
            return blob
        blob = self.dump(item)
        # The graph runs on meanwhile, and may have changed it.
        if before and before == _fingerprint(item):
            self._remember(before, blob)
        return blob

    def _remember(self, fingerprint: _Fingerprint, blob: Blob) -> None:
        self._blobs[fingerprint] = blob
        self._weight += _BYTES_PER_MESSAGE + len(fingerprint[1]) + len(blob[1])

    def _load_item(self, blob: Blob) -> Any:
        if not (decoded := self._decoded.get(blob)):
            message = self.serde.loads_typed(blob)
            if fingerprint := _fingerprint(message):
                names = frozenset(message.__pydantic_fields_set__)
                self._decoded[blob] = _Decoded(
                    *fingerprint, self._fields_sets.setdefault(names, names)
                )
                self._remember(fingerprint, blob)
            return message
        kind, data, fields_set = decoded
        message = _new(kind)
        fields, extra = ormsgpack.unpackb(data)
        _set_fields(message, fields)
        _set_extra(message, extra)
        _set_fields_set(message, set(fields_set))
        _set_private(message, None)
        return message
