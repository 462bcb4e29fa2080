"""Messages of plain data as bytes, by which they are recognised and from which they are copied.

A fingerprint tells 1 from 1.0 and True, and keeps the order of keys. It never leaves the process.
"""

from collections import deque
from itertools import repeat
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
from pydantic import BaseModel

#: One message's class, and all that it holds.
Fingerprint = tuple[type[BaseMessage], bytes]

# A subclass may have state or validators of its own, so it always goes through the serializer.
_PLAIN_MESSAGES = frozenset((AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage))
# These options refuse all that could not be given back as it was.
_ONLY_PLAIN_DATA = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

# A copy is made as pydantic makes one, by setting the attributes that it documents for a model.
_ATTRIBUTES = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")
_fields_of, _extra_of, _fields_set_of, _ = map(attrgetter, _ATTRIBUTES)
_set_fields, _set_extra, _set_fields_set, _set_private = (
    vars(BaseModel)[name].__set__ for name in _ATTRIBUTES
)


def _packed(fields: list[Any]) -> bytes | None:
    try:
        return ormsgpack.packb(fields, option=_ONLY_PLAIN_DATA)
    except ormsgpack.MsgpackEncodeError:
        return None


def _packed_together(messages: list[Any]) -> bytes | None:
    fields: list[Any] = [None] * (2 * len(messages))
    fields[::2], fields[1::2] = map(_fields_of, messages), map(_extra_of, messages)
    return _packed(fields)


def _array_header(messages: int) -> bytes:
    data = ormsgpack.packb([None] * (2 * messages))  # each None takes one byte
    return data[: len(data) - 2 * messages]


def fingerprint_of(message: Any) -> Fingerprint | None:
    """None for anything but a message of plain data."""
    if (kind := type(message)) not in _PLAIN_MESSAGES:
        return None
    data = _packed([message.__dict__, message.__pydantic_extra__])
    return None if data is None else (kind, data)


def copy_from(fingerprint: Fingerprint, fields_set: frozenset[str]) -> BaseMessage:
    """A new message with this fingerprint, that was given these fields."""
    message = object.__new__(fingerprint[0])
    fields, extra = ormsgpack.unpackb(fingerprint[1])
    _set_fields(message, fields)
    _set_extra(message, extra)
    _set_fields_set(message, set(fields_set))
    _set_private(message, None)
    return message


class ListFingerprint(NamedTuple):
    """The same for a whole list, which is compared and copied with no loop in Python."""

    kinds: list[type[BaseMessage]]
    fields_sets: list[frozenset[str]]
    data: bytes  # one array, with each message's fields and then its extra ones

    def extended(self, messages: list[Any]) -> "ListFingerprint | None":
        """That of the list with these messages added; None unless all are of plain data."""
        kinds = list(map(type, messages))
        if not (_PLAIN_MESSAGES.issuperset(kinds) and (data := _packed_together(messages))):
            return None
        shared: dict[frozenset[str], frozenset[str]] = {}
        names = map(frozenset, map(_fields_set_of, messages))
        pieces = (
            _array_header(len(self.kinds) + len(kinds)),
            memoryview(self.data)[len(_array_header(len(self.kinds))) :],
            memoryview(data)[len(_array_header(len(kinds))) :],
        )
        fields_sets = self.fields_sets + [shared.setdefault(given, given) for given in names]
        return ListFingerprint(self.kinds + kinds, fields_sets, b"".join(pieces))

    def matches(self, messages: list[Any]) -> bool:
        """Whether the messages hold exactly what those of the list did."""
        return list(map(type, messages)) == self.kinds and _packed_together(messages) == self.data

    def copies(self) -> list[BaseMessage]:
        """New messages, which share nothing that can be changed."""
        fields = ormsgpack.unpackb(self.data)
        messages = list(map(object.__new__, self.kinds))
        for setter, values in (
            (_set_fields, fields[::2]),
            (_set_extra, fields[1::2]),
            (_set_fields_set, map(set, self.fields_sets)),
            (_set_private, repeat(None)),
        ):
            deque(map(setter, messages, values), maxlen=0)
        return messages


EMPTY_LIST = ListFingerprint([], [], _array_header(0))
