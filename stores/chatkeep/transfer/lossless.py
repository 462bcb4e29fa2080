"""One memory, with all that it has, as a line of JSON."""

import json
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict

from chatkeep.errors import ChatkeepError, InvalidInputError
from chatkeep.messages import Message
from chatkeep.serializers import FORMAT_VERSION, require_known_version
from chatkeep.serializers.formats import JsonSerializer
from chatkeep.serializers.records import from_record, to_record
from chatkeep.store.backup import Backup, check_backup

MARK = "chatkeep"
_JSON = JsonSerializer()
_MALFORMED = "a field is missing, unknown or of the wrong type"


class _Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    chatkeep: int
    id: str
    messages: list[dict[str, Any]]
    window: list[int]
    derived: list[int] = []
    cut: int = 0
    history: bool = False
    vectors: dict[int, bytes] = {}
    embedder: bytes | None = None
    expires_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


_SHARED = ("window", "derived", "cut", "history", "vectors", "embedder")


def encode(key: str, backup: Backup) -> bytes:
    """The line, without its newline. Each message is the record that the JSON serializer stores."""
    records: list[Any] = [msgspec.Raw(_JSON.encode(to_record(m))) for m in backup.messages]
    expiry = None if backup.ttl is None else datetime.now(UTC) + timedelta(seconds=backup.ttl)
    shared = {name: getattr(backup, name) for name in _SHARED}
    return msgspec.json.encode(_Line(FORMAT_VERSION, key, records, expires_at=expiry, **shared))


def decode(data: dict[str, Any]) -> Backup:
    """The memory in a parsed line. Its `ttl` is not positive if it has expired since."""
    if type(data[MARK]) is int:
        require_known_version(data[MARK])
    try:
        line = msgspec.convert(data, _Line, str_keys=True)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInputError(f"not a memory as chatkeep exports it: {error}") from None
    backup = Backup(
        messages=[_message(record, at) for at, record in enumerate(line.messages)],
        ttl=(line.expires_at - datetime.now(UTC)).total_seconds() if line.expires_at else None,
        **{name: value for name, value in asdict(line).items() if name in _SHARED},
    )
    check_backup(backup, "")
    return backup


def _message(record: dict[str, Any], position: int) -> Message:
    try:
        # msgspec would write a NaN as null, and so hide it.
        return from_record(_JSON.decode(json.dumps(record).encode()))
    except Exception as error:
        detail = error if isinstance(error, ChatkeepError) else _MALFORMED
        raise InvalidInputError(f"messages[{position}] is malformed: {detail}") from None
