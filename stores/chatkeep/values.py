"""Plain data: the values that every serializer gives back equal, checked and made read-only."""

from collections.abc import Callable, Mapping
from itertools import chain
from math import isfinite
from typing import Any, NoReturn, Self

from msgspec import Struct, to_builtins

from chatkeep.errors import InvalidInputError, LimitError
from chatkeep.limits import MAX_INTEGER_BITS, MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES, MAX_NESTING

# Gives plain data for an SDK's object, or NotImplemented.
Converter = Callable[[Any], Any]

# Field names and these labels are structure, so short ones do not count toward a message's size.
_LABELS = ("role", "type")
_LONGEST_LABEL = 64
_WORTH_COUNTING = 10_000
_CONTAINERS = (dict, list)


def _refuse_change(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("a message's data is read-only; copy it to change it")


class FrozenDict(dict[str, Any]):
    """A dict that cannot be changed, so that callers and the cache can share one message."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse_change
    clear = pop = popitem = setdefault = update = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    def __deepcopy__(self, _memo: object) -> Any:
        return thaw(self)


class FrozenList(list[Any]):
    """A list that cannot be changed."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)

    def __deepcopy__(self, _memo: object) -> Any:
        return thaw(self)


EMPTY = FrozenDict()
_EMPTY_LIST = FrozenList()
_KEPT_AS_THEY_ARE = (bytes,)

# High estimates of what Python's objects take, with the copy of each container that a prompt keeps.
_BYTES_PER_DICT = 370
_BYTES_PER_KEY = 220
_BYTES_PER_LIST = 180
_BYTES_PER_ITEM = 90


def thaw(value: Any) -> Any:
    """Copy plain data into ordinary dicts and lists of the caller's own.

    Text is shared. Decoding it afresh from stored bytes took 2.7 times as long for a window of 20
    messages, and a thousand times as long with a photo in it.
    """
    return to_builtins(value, builtin_types=_KEPT_AS_THEY_ARE)


class _BadValueError(Exception):
    """Collects the path of a refused value on the way out, so that good values pay nothing."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path = ""

    def under(self, key: str | int) -> Self:
        self.path = f"[{key[:_LONGEST_LABEL] if isinstance(key, str) else key!r}]{self.path}"
        return self


class Freezer(Struct, gc=False):
    """Checks, freezes and measures the values of one message, in one pass.

    A round trip through msgspec would check them too, but cannot stop at a limit.

    Attributes:
        holds_bytes: Whether any of them was bytes, for which JSON has no form.
    """

    _convert: Converter | None = None
    holds_bytes: bool = False
    _bytes: int = 0
    _overhead: int = 0
    _values: int = 0
    _unchecked_values: int = 0  # how many there may be before `_whole` is counted
    _whole: Any = None

    def footprint(self) -> int:
        """A high estimate of the bytes that the frozen values take in memory."""
        return self._bytes + self._overhead

    def freeze(self, value: Any, field: str) -> Any:
        """Return a read-only copy of `value`, or raise an error that names the field at fault."""
        self._whole, self._unchecked_values = value, _WORTH_COUNTING
        try:
            frozen = self._mapping(value, 1) if type(value) is dict else self._freeze(value, 1)
            if self._bytes > MAX_MESSAGE_BYTES:
                raise _too_large()
        except _BadValueError as bad:
            raise InvalidInputError(f"{field}{bad.path} {bad.reason}") from None
        except LimitError as error:
            raise LimitError(f"{field}: {error}") from None
        return frozen

    def _freeze(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self._mapping(value, depth)
        if isinstance(value, list):
            return self._list(value, depth)
        if value is None or value is True or value is False:
            return value
        if isinstance(value, int):
            if value.bit_length() > MAX_INTEGER_BITS:
                raise LimitError(f"an integer is over the limit of {MAX_INTEGER_BITS} bits")
            self._bytes += value.bit_length() // 8
            return int(value)
        if isinstance(value, float):
            if not isfinite(value):
                raise _BadValueError(f"is {value}, which cannot be stored")
            return float(value)
        if isinstance(value, (bytes, bytearray)):
            self._weigh(len(value))
            self.holds_bytes = True
            return bytes(value)
        if isinstance(value, Mapping):
            return self._mapping(value, depth)
        converted = self._convert(value) if self._convert else NotImplemented
        if converted is NotImplemented:
            raise _BadValueError(
                f"is of type {type(value).__name__}, which cannot be stored; "
                "use text, bytes, numbers, booleans, None, lists and dicts"
            )
        return self._freeze(converted, depth)

    def _text(self, text: str) -> str:
        length = len(text)
        self._weigh(length)
        if not text.isascii():
            try:
                self._bytes += len(text.encode()) - length
            except UnicodeEncodeError as error:
                raise _BadValueError(f"has a lone surrogate at position {error.start}") from None
            self._overhead += 4 * length  # its UTF-8 is kept beside it
        return text if type(text) is str else str.__str__(text)

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> FrozenDict:
        length = len(mapping)
        self._count(length, depth)
        if not length:
            return EMPTY
        self._overhead += _BYTES_PER_DICT + _BYTES_PER_KEY * length
        frozen = {}
        for key, item in mapping.items():
            try:
                if not (type(key) is str and len(key) <= _LONGEST_LABEL and key.isascii()):
                    key = self._key(key)
                if type(item) is str and item.isascii():  # most values, which need no call
                    if key not in _LABELS or len(item) > _LONGEST_LABEL:
                        self._bytes += len(item)
                elif item is not None:
                    item = self._freeze(item, depth + 1)
            except _BadValueError as bad:
                raise bad.under(key) if isinstance(key, str) else bad from None
            frozen[key] = item
        return FrozenDict(frozen)

    def _key(self, key: object) -> str:
        if not isinstance(key, str):
            raise _BadValueError(f"has a key of type {type(key).__name__}; keys must be text")
        return self._text(key)

    def _list(self, items: list[Any], depth: int) -> FrozenList:
        length = len(items)
        self._count(length, depth)
        if not length:
            return _EMPTY_LIST
        self._overhead += _BYTES_PER_LIST + _BYTES_PER_ITEM * length
        frozen = []
        try:
            for item in items:
                frozen.append(self._freeze(item, depth + 1))
        except _BadValueError as bad:
            raise bad.under(len(frozen)) from None
        return FrozenList(frozen)

    def _count(self, length: int, depth: int) -> None:
        """Count before copying more: lists that share lists can stand for any number of values."""
        if depth > MAX_NESTING:
            raise LimitError(f"nesting is over the limit of {MAX_NESTING} levels")
        self._values += length
        if self._values <= self._unchecked_values:
            return
        if self._values > MAX_MESSAGE_VALUES or _has_too_many_values(self._whole):
            raise LimitError(f"the message is over the limit of {MAX_MESSAGE_VALUES:,} values")
        self._unchecked_values = MAX_MESSAGE_VALUES

    def _weigh(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_MESSAGE_BYTES:
            raise _too_large()


def _too_large() -> LimitError:
    return LimitError(f"the message is over the limit of 32 MiB ({MAX_MESSAGE_BYTES} bytes)")


def _has_too_many_values(value: Any) -> bool:
    """Counts a level at a time, each before it is listed."""
    count, level = 0, [value]
    for _ in range(MAX_NESTING):
        level = [item for item in level if isinstance(item, _CONTAINERS) and item]
        count += sum(map(len, level))
        if count > MAX_MESSAGE_VALUES:
            return True
        level = [*chain.from_iterable(c.values() if isinstance(c, dict) else c for c in level)]
    return False
