"""A message as a record of plain data, with every stored field."""

from datetime import datetime
from typing import Any

from chatkeep import dialects
from chatkeep.messages import Message
from chatkeep.parts import parts_from_plain, parts_to_plain
from chatkeep.values import thaw


def to_record(message: Message) -> dict[str, Any]:
    """The message as fresh plain data."""
    record: dict[str, Any] = {"id": message.id, "at": message.created_at.isoformat()}
    if message.native:
        record["dialect"] = message.native.dialect
        record["body"] = thaw(message.native.body)
    else:
        record["role"] = message.role
        record["parts"] = parts_to_plain(message.parts)
    if message.metadata:
        record["metadata"] = thaw(message.metadata)
    if message.is_summary:
        record["summary"] = True
    if message.ends_cut:
        record["cut"] = True
    return record


def from_record(record: dict[str, Any]) -> Message:
    """The message that `to_record` was given. A malformed record may raise any exception."""
    fields: dict[str, Any] = {
        "id": record["id"],
        "created_at": datetime.fromisoformat(record["at"]),
    }
    if "metadata" in record:
        fields["metadata"] = record["metadata"]
    if "cut" in record:
        fields["ends_cut"] = True
    if "dialect" in record:
        return dialects.restore(record["dialect"], record["body"], **fields)
    parts = parts_from_plain(record["parts"])
    return Message(record["role"], parts, is_summary="summary" in record, **fields)
