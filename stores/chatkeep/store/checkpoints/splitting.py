"""Finding the stretches of serialized data that are worth storing once.

This only looks at the structure of MessagePack, and builds none of the objects that it describes.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import DecodeError, Raw
from msgspec.msgpack import Decoder, Ext

T = TypeVar("T")

MSGPACK = "msgpack"
#: Fewer bytes than this cost too little to be worth sharing.
SHORTEST_SHARED = 100
_SMALLEST_MEAN_ITEM = 12  # more than any number takes
_NOT_READABLE = (DecodeError, TypeError, RecursionError)

_ARRAYS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_MAPS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))
_SHORT_TEXTS = frozenset((*range(0xA0, 0xC0), 0xD9))
_EXTENSIONS = frozenset((0xC7, 0xC8, 0xC9))
# By the first byte of text or binary data, the length of its header.
_HEADER_BYTES = {0xD9: 2, 0xDA: 3, 0xDB: 5, 0xC4: 2, 0xC5: 3, 0xC6: 5}

_decode_array = Decoder(list[Raw]).decode
_decode_map = Decoder(dict[Any, Raw]).decode
_decode_extension = Decoder(Ext).decode


def items_of(data: bytes) -> list[bytes]:
    """The items of a list, with which its data ends; none if it is no list, or one of numbers.

    The list may be wrapped in an extension type, as a delta channel's snapshot is.
    """
    if len(data) < SHORTEST_SHARED or data[0] in _MAPS:
        return []
    with suppress(*_NOT_READABLE):
        if data[0] in _EXTENSIONS:
            data = _unwrapped(data)
            if len(data) < SHORTEST_SHARED or _is_object(data):
                return []
        if data[0] in _ARRAYS:
            return _items_in_array(data)
    return []


def stretches_of(data: bytes, find: Callable[[bytes], T | None]) -> list[tuple[bytes, T | None]]:
    """The long texts within the data, and the items of lists that `find` knows, in order."""
    found: list[tuple[bytes, T | None]] = []
    if len(data) >= SHORTEST_SHARED:
        _collect(data, find, found)
    return found


def _collect(
    data: bytes, find: Callable[[bytes], T | None], found: list[tuple[bytes, T | None]]
) -> None:
    first = data[0]
    fields: Iterable[Raw] = ()
    try:
        if first in _HEADER_BYTES:
            found.append((data[_HEADER_BYTES[first] :], None))
        elif first in _ARRAYS:
            for item in _items_in_array(data):
                if known := find(item):
                    found.append((item, known))
                elif len(item) >= SHORTEST_SHARED:
                    _collect(item, find, found)
        elif first in _MAPS:
            fields = _decode_map(data).values()
        elif first in _EXTENSIONS and len(inner := _unwrapped(data)) >= SHORTEST_SHARED:
            fields = _decode_array(inner) if _is_object(inner) else [Raw(inner)]
        for raw in fields:
            if len(raw) >= SHORTEST_SHARED:
                _collect(bytes(raw), find, found)
    except _NOT_READABLE:  # what has been found so far is still right
        return


def _is_object(unwrapped: bytes) -> bool:
    """Whether an extension holds an object's module, class and fields."""
    return unwrapped[0] in _ARRAYS and unwrapped[1] in _SHORT_TEXTS


def _unwrapped(extension: bytes) -> bytes:
    return bytes(_decode_extension(extension).data)


def _items_in_array(data: bytes) -> list[bytes]:
    items = _decode_array(data)
    return list(map(bytes, items)) if len(data) >= _SMALLEST_MEAN_ITEM * len(items) else []
