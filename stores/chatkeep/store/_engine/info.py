"""A conversation's owner, title, metadata and times, as its head holds them."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from time import time_ns
from typing import Any

import msgspec

from chatkeep.errors import InvalidInputError, LimitError
from chatkeep.limits import MAX_METADATA_BYTES, MAX_TITLE_CHARACTERS
from chatkeep.messages import Usage
from chatkeep.serializers.formats import JsonSerializer
from chatkeep.store._engine.format import Meta
from chatkeep.store.conversations import ConversationInfo
from chatkeep.values import Freezer, thaw

_JSON = JsonSerializer()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now_in_microseconds() -> int:
    """The time, as a head holds it."""
    return time_ns() // 1000


def microseconds_of(time: datetime) -> int:
    """A time as a head holds it, where 0 means none."""
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInputError("a conversation's times must be datetimes with a time zone")
    return (time - _EPOCH) // _MICROSECOND or 1


def time_of(microseconds: int) -> datetime:
    """The time that a head holds."""
    return _EPOCH + microseconds * _MICROSECOND


def checked_metadata(metadata: object, name: str = "metadata") -> dict[str, Any]:
    """A copy of a caller's mapping, if it is plain data."""
    if not isinstance(metadata, Mapping):
        raise InvalidInputError(f"{name} must be a mapping, not {type(metadata).__name__}")
    copy: dict[str, Any] = thaw(Freezer().freeze(metadata, name))
    return copy


def pack_details(title: object, metadata: Mapping[str, Any]) -> bytes:
    """The title and metadata as a head holds them, if they are within their limits."""
    if not isinstance(title, str | None):
        raise InvalidInputError(f"a title must be text, not {type(title).__name__}")
    if title and len(title) > MAX_TITLE_CHARACTERS:
        raise LimitError(f"the title is over the limit of {MAX_TITLE_CHARACTERS:,} characters")
    title, metadata = Freezer().freeze(title, "title"), checked_metadata(metadata)
    if len(msgspec.json.encode(metadata)) > MAX_METADATA_BYTES:
        raise LimitError(f"the metadata is over the limit of {MAX_METADATA_BYTES:,} bytes as JSON")
    if title is None and not metadata:
        return b""
    return _JSON.encode({"title": title, "metadata": metadata})


def unpack_details(meta: Meta) -> tuple[str | None, dict[str, Any]]:
    """The title and the metadata."""
    details = _JSON.decode(meta.details) if meta.details else {}
    return details.get("title"), details.get("metadata", {})


def info_of(key: str, meta: Meta, seconds_left: float | None) -> ConversationInfo:
    """What a head says of its conversation."""
    title, metadata = unpack_details(meta)
    return ConversationInfo(
        id=key,
        owner=meta.owner.decode() or None,
        title=title,
        metadata=metadata,
        created_at=time_of(meta.created),
        updated_at=time_of(meta.updated),
        message_count=meta.count,
        usage=Usage(None, *(meta.tokens or (0, 0))),
        expires_at=None
        if seconds_left is None
        else datetime.now(UTC) + timedelta(seconds=seconds_left),
    )
