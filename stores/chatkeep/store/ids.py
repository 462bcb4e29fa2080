"""Memory ids and namespaces, as the text that drivers store."""

import sys
from typing import TYPE_CHECKING, TypeAlias

from chatkeep.errors import ConfigError, InvalidInputError, LimitError
from chatkeep.limits import MAX_ID_BYTES, MAX_INTEGER_BITS, MAX_NAMESPACE_BYTES

if TYPE_CHECKING:
    from uuid import UUID

MemoryId: TypeAlias = "str | int | UUID"


def key_of(memory_id: object) -> str:
    """The text that a memory id means."""
    key = memory_id if type(memory_id) is str else _as_text(memory_id)
    if not key:
        raise InvalidInputError("a memory id cannot be empty")
    try:
        if len(key) <= MAX_ID_BYTES and len(key.encode()) <= MAX_ID_BYTES:
            return key
    except UnicodeEncodeError as error:
        position = error.start
        raise InvalidInputError(
            f"the memory id has a lone surrogate at position {position}"
        ) from None
    raise _too_long()


def _as_text(memory_id: object) -> str:
    if isinstance(memory_id, int) and memory_id.bit_length() > MAX_INTEGER_BITS:
        raise _too_long()
    # Whoever holds a UUID has imported its module, which is slow to import for everyone else.
    uuid_type = getattr(sys.modules.get("uuid"), "UUID", str)
    if isinstance(memory_id, bool) or not isinstance(memory_id, str | int | uuid_type):
        kind = type(memory_id).__name__
        raise InvalidInputError(f"a memory id must be a str, an int or a UUID, not {kind}")
    return str.__str__(str(memory_id))


def _too_long() -> LimitError:
    return LimitError(f"the memory id is over the limit of {MAX_ID_BYTES:,} UTF-8 bytes")


def checked_namespace(namespace: object) -> str:
    """The namespace, if every backend can hold it."""
    try:
        if isinstance(namespace, str) and 0 < len(namespace.encode()) <= MAX_NAMESPACE_BYTES:
            return str.__str__(namespace)
    except UnicodeEncodeError:
        pass
    raise ConfigError(f"a namespace must be text of 1 to {MAX_NAMESPACE_BYTES} UTF-8 bytes")
