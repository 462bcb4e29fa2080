"""A message as a record of plain data, with every stored field."""

from datetime import datetime
from typing import Any

import msgspec

from chatkeep import dialects
from chatkeep.messages import Message, Usage
from chatkeep.parts import parts_from_plain, parts_to_plain
from chatkeep.values import thaw


def to_record(message: Message) -> dict[str, Any]:
    """The message as fresh plain data."""
    record: dict[str, Any] = thaw(shared_record(message))
    return record


def shared_record(message: Message) -> dict[str, Any]:
    """The same, but sharing the message's read-only data."""
    record: dict[str, Any] = {"id": message.id, "at": message.created_at.isoformat()}
    if native := message.native:
        record["dialect"] = native.dialect
        record["body"] = native.body
    else:
        record["role"] = message.role
        record["parts"] = parts_to_plain(message.parts)
    if message.metadata:
        record["metadata"] = message.metadata
    if message.is_summary:
        record["summary"] = True
    if message.ends_cut:
        record["cut"] = True
    if message.is_note:
        record["note"] = True
    if message.request_id:
        record["request"] = message.request_id
    if message.usage:
        record["usage"] = msgspec.to_builtins(message.usage)
    return record


def from_record(record: dict[str, Any]) -> Message:
    """The message that `to_record` was given. A malformed record may raise any exception."""
    id_, created_at = record["id"], datetime.fromisoformat(record["at"])
    fields: dict[str, Any] = {}
    if "metadata" in record:
        fields["metadata"] = record["metadata"]
    if "cut" in record:
        fields["ends_cut"] = True
    if "note" in record:
        fields["is_note"] = True
    if "request" in record:
        fields["request_id"] = record["request"]
    if "usage" in record:
        fields["usage"] = msgspec.convert(record["usage"], Usage)
    if "dialect" in record:
        return dialects.restore(record["dialect"], record["body"], id_, created_at, **fields)
    parts, is_summary = parts_from_plain(record["parts"]), "summary" in record
    return Message(
        record["role"], parts, id=id_, created_at=created_at, is_summary=is_summary, **fields
    )
