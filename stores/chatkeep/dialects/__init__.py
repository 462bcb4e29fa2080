"""Messages to and from the shapes that providers and frameworks use."""

from collections.abc import Iterable
from typing import Any

from chatkeep.errors import ConfigError, InvalidInputError
from chatkeep.messages import Message, Native
from chatkeep.parts import Part, Text, ToolCall, ToolResult
from chatkeep.values import Freezer, FrozenDict, thaw

NAMES = (
    "openai_chat",
    "openai_responses",
    "anthropic",
    "gemini",
    "langchain",
    "llamaindex",
    "pydantic_ai",
    "langchain4j",
)


def require(name: str) -> None:
    """Raise `ConfigError` unless `name` is a dialect."""
    if name not in NAMES:
        raise ConfigError(f"unknown dialect {name!r}; use one of {', '.join(NAMES)}")


def load(dialect: str, items: Iterable[Any]) -> list[Message]:
    """Messages from dicts of `dialect`."""
    require(dialect)
    return [
        item
        if isinstance(item, Message)
        else restore(dialect, Freezer().freeze(item, f"messages[{at}]"))
        for at, item in enumerate(items)
    ]


def restore(dialect: str, body: FrozenDict, **fields: Any) -> Message:
    """The message whose checked and frozen native form is `body`."""
    if not isinstance(body, dict) or "role" not in body:
        raise InvalidInputError("a message needs a role")
    role = "system" if body["role"] == "developer" else body["role"]
    content = body.get("content")
    parts: tuple[Any, ...] = (Text(content),) if isinstance(content, str) else ()
    if role == "tool":
        parts = (ToolResult(body["tool_call_id"], parts),)
    for call in body.get("tool_calls") or ():
        parts += (ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"]),)
    return Message(role, parts, native=Native(dialect, body), **fields)


def dump(dialect: str, messages: Iterable[Message]) -> list[Any]:
    """Messages as fresh plain data of `dialect`."""
    require(dialect)
    return [thaw(m.native.body) if m.native else _write(m) for m in messages]


def _write(message: Message) -> dict[str, Any]:
    item: dict[str, Any] = {"role": message.role, "content": message.text}
    for result in message.tool_results:
        item["tool_call_id"] = result.call_id
    if message.tool_calls:
        item["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return item


def with_parts(message: Message, parts: Iterable[Part]) -> Message:
    """A copy of `message` that holds just `parts`."""
    return Message(message.role, tuple(parts), message.metadata, message.id, message.created_at)
