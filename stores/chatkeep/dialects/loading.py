"""From a dialect's dicts and SDK objects to messages."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from chatkeep.dialects.base import Dialect
from chatkeep.dialects.fields import Item, MalformedError, describe
from chatkeep.dialects.recognise import recognise
from chatkeep.dialects.registry import NAMES, base_name, dialect_named
from chatkeep.dialects.usage import usage_in
from chatkeep.errors import InvalidInputError
from chatkeep.messages import Message, Native
from chatkeep.parts import ToolCall, ToolResult
from chatkeep.values import EMPTY, Freezer

# The dialects in which {"role": ..., "content": text} is a message.
_CHAT_DIALECTS = ("openai_chat", "anthropic", "openai_responses", "ollama")


def load(dialect: str, items: Iterable[Any]) -> list[Message]:
    """Messages from the dicts or SDK objects of `dialect`. A `Message` passes through.

    A whole response gives the messages in it. Anything else that is not a message of this
    dialect raises `InvalidInputError` with its position and the cause.
    """
    source = dialect_named(dialect if dialect in NAMES else base_name(dialect))
    if type(items) is not list and type(items) is not tuple:
        _check_sequence(items)
    messages: list[Message] = []
    for position, item in enumerate(items):
        if isinstance(item, Message):
            messages.append(item)
        else:
            messages += _load_item(source, item, f"messages[{position}]")
    return messages


def restore(dialect: str, body: Item, id: str, created_at: datetime, **fields: Any) -> Message:
    """The message whose native form is `body`."""
    freezer = Freezer()
    frozen = freezer.freeze(body, "body")
    fields["id"], fields["created_at"] = id, created_at
    try:
        return _read(dialect_named(dialect), frozen, freezer, fields)
    except MalformedError as error:
        raise InvalidInputError(f"not a message of the dialect {dialect}: {error}") from None


def _check_sequence(items: object) -> None:
    is_single = isinstance(items, str | bytes | Mapping) or hasattr(items, "model_dump")
    if is_single or not isinstance(items, Iterable):
        raise InvalidInputError(f"expected a list of messages, but it is {describe(items)}")


def _load_item(dialect: Dialect, item: object, place: str) -> list[Message]:
    freezer = Freezer(dialect.to_plain)
    # An SDK's object is frozen once it is unwrapped, since most of a whole response is not kept.
    dumped = None if type(item) is dict else _dumped(dialect, item, place)
    body = _frozen(freezer, item, place) if dumped is None else dumped
    if not isinstance(body, dict):
        raise InvalidInputError(
            f"{place} is {describe(body)}, not a message; pass a dict or SDK object of the "
            f"dialect {dialect.name}, or a Message such as Message.user(text)"
        )
    actual = recognise(body)
    # Whole responses are not alike, even where their messages are.
    if actual and actual != dialect.name and not (actual in dialect.also_reads and "role" in body):
        raise InvalidInputError(
            f"{place} looks like a message of the dialect {actual}, not {dialect.name}; "
            f"read it with chatkeep.dialects.load({actual!r}, ...)"
        )
    try:
        inner, usage = dialect.unwrap(body), usage_in(dialect.name, body)
        last = {"usage": usage} if usage else {}
        if inner is None:
            frozen = body if dumped is None else _frozen(freezer, body, place)
            return [_read(dialect, frozen, freezer, last)]
        messages: list[Message] = []
        for each in inner:  # one response may be several messages, and its last has the usage
            freezer = Freezer(dialect.to_plain)
            fields = last if len(messages) == len(inner) - 1 else {}
            messages.append(_read(dialect, _frozen(freezer, each, place), freezer, fields))
    except MalformedError as error:
        is_chat = "role" in body and "content" in body and dialect.name not in _CHAT_DIALECTS
        advice = " (it looks like openai_chat)" if is_chat else ""
        raise InvalidInputError(
            f"{place} is not a message of the dialect {dialect.name}{advice}: {error}"
        ) from None
    return messages


def _dumped(dialect: Dialect, item: object, place: str) -> Item | None:
    """The dict of an SDK's object; None for anything else."""
    if isinstance(item, (list, tuple)):
        raise InvalidInputError(f"{place} is a list, not a message; pass its messages one by one")
    try:
        plain = None if isinstance(item, Mapping) else dialect.to_plain(item)
    except MalformedError as error:
        raise InvalidInputError(f"{place}: {error}") from error.__cause__
    return plain if type(plain) is dict else None


def _frozen(freezer: Freezer, value: object, place: str) -> Any:
    try:
        return freezer.freeze(value, place)
    except MalformedError as error:
        raise InvalidInputError(f"{place}: {error}") from error.__cause__


def _read(dialect: Dialect, body: Any, freezer: Freezer, fields: dict[str, Any]) -> Message:
    """The message of a body that `freezer` has frozen."""
    role, located = dialect.read(body)
    listed = []
    for _, part in located:
        if type(part) is ToolCall and role != "assistant":
            raise MalformedError("only the model's messages can hold tool calls")
        if type(part) is ToolResult and role not in ("user", "tool"):
            raise MalformedError(f"a tool result cannot be in a message of the role {role}")
        listed.append(part)
    parts = tuple(listed)
    fragment = dialect.splits_responses and role == "assistant"
    developer = role == "system" and dialect.is_developer(body)
    native = Native(dialect.name, body, fragment, not freezer.holds_bytes, developer)
    native.note_reading(role, parts, freezer.footprint())
    return Message(role, parts, fields.pop("metadata", EMPTY), native=native, **fields)
