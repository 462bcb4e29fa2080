"""Reading fields out of plain data of unknown shape."""

from typing import Any, TypeVar

import msgspec

Item = dict[str, Any]
# The keys and indexes that lead from a message's body to one of its nodes.
Path = tuple[str | int, ...]

_T = TypeVar("_T")
_KIND_NAMES: dict[type, str] = {str: "text", dict: "a dict", list: "a list"}


class MalformedError(Exception):
    """Says what is wrong with a message; the caller adds which message it was."""


def describe(value: object) -> str:
    """Name a value's type for an error, without quoting the value."""
    for kind, name in _KIND_NAMES.items():
        if isinstance(value, kind):
            return name
    return "null" if value is None else f"of type {type(value).__name__}"


def _wrong(key: str, kind: type, value: object) -> MalformedError:
    if value is None:
        return MalformedError(f"{key!r} is missing")
    return MalformedError(f"{key!r} must be {_KIND_NAMES[kind]}, but is {describe(value)}")


def optional(node: Item, key: str, kind: type[_T]) -> _T | None:
    """A field that may be missing or null."""
    value = node.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise _wrong(key, kind, value)


def required(node: Item, key: str, kind: type[_T]) -> _T:
    """A field that must be there."""
    value = node.get(key)
    if isinstance(value, kind):
        return value
    raise _wrong(key, kind, value)


def text_at(node: Item, key: str) -> str:
    """A text field, empty if it is missing or null."""
    return optional(node, key, str) or ""


def hint(node: object, key: str) -> str | None:
    """A field that is only worth having if it is text, and is no fault otherwise."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, str) and value else None


def choice(node: Item, key: str, options: dict[str, _T]) -> _T:
    """What a field's value stands for among `options`."""
    try:
        return options[node[key]]
    except (KeyError, TypeError):
        shown = required(node, key, str)[:40]
    raise MalformedError(f"{key!r} is {shown!r}, not one of {', '.join(options)}")


def dicts_at(node: Item, key: str) -> list[Item]:
    """A list of dicts, empty if it is missing or null."""
    if node.get(key) is None:
        return []
    items: list[Any] = required(node, key, list)
    for at, item in enumerate(items):
        if not isinstance(item, dict):
            raise MalformedError(f"{key}[{at}] must be a dict, but is {describe(item)}")
    return items


def follow(node: Any, path: Path) -> Any:
    """The node at `path`."""
    for step in path:
        node = node[step]
    return node


def as_text(value: object) -> str:
    """Text as it is, and any other plain data as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def arguments_at(node: Item, key: str) -> str:
    """A call's arguments, which a dialect may hold as text, as data or not at all."""
    value = node.get(key)
    return "{}" if value is None else as_text(value)


def parse_arguments(arguments: str) -> Item | None:
    """A call's arguments as a dict, if they are a JSON object."""
    try:
        value = msgspec.json.decode(arguments.strip() or "{}")
    except (msgspec.DecodeError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def arguments_object(arguments: str) -> Item:
    """Arguments for a dialect that takes only an object. Other text is kept under `input`."""
    parsed = parse_arguments(arguments)
    return {"input": arguments} if parsed is None else parsed


def present(**fields: Any) -> Item:
    """A dict of the fields that are not None."""
    return {key: value for key, value in fields.items() if value is not None}
